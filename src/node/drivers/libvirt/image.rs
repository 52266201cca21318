//! Finds images, and makes and grows the disks that lie over them.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::fs::{self, File};
use tokio::io::AsyncReadExt;

use super::files::cannot;
use crate::node::drivers::Error;
use crate::node::drivers::program::Program;

const SUFFIXES: [&str; 4] = ["", ".qcow2", ".img", ".raw"];
const QCOW_MAGIC: &[u8] = b"QFI\xfb";
const HEADER_BYTES: u64 = 80;
/// A bit among the incompatible features of a header of version 3.
const EXTERNAL_DATA_FILE: u64 = 1 << 2;

/// An image or a disk. Its header is read here, since QEMU would open the files that it names.
pub struct Image {
    path: PathBuf,
    format: &'static str,
    pub size_bytes: u64,
    names_other_files: bool,
}

impl Image {
    /// The image with this id, if it is safe to build on.
    pub async fn find(image_dir: &Path, id: Option<&str>) -> Result<Self, Error> {
        let id = id.filter(|id| !id.is_empty()).unwrap_or("default");
        if id.len() > 200 || id.starts_with('.') || id.contains(|c: char| c == '/' || c.is_control()) {
            return Err(failed!("an image's id must be the name of a file in {}", image_dir.display()));
        }
        for suffix in SUFFIXES {
            // A disk must go on reading the same file when a link such as `default` is turned.
            let path = fs::canonicalize(image_dir.join(format!("{id}{suffix}"))).await;
            let Some(path) = path.ok().filter(|path| path.is_file()) else { continue };
            let image = Self::open(path).await?;
            if image.names_other_files {
                return Err(failed!(
                    "image {id:?} has a backing file or a data file, which could show a guest the host's \
                     files; if you trust it, flatten it with `qemu-img convert`"
                ));
            }
            return Ok(image);
        }
        Err(failed!("there is no image {id:?} in {}, bare or as .qcow2, .img or .raw", image_dir.display()))
    }

    pub async fn open(path: PathBuf) -> Result<Self, Error> {
        let mut header = Vec::new();
        let read = async {
            let file = File::open(&path).await?;
            let file_bytes = file.metadata().await?.len();
            file.take(HEADER_BYTES).read_to_end(&mut header).await.map(|_| file_bytes)
        };
        let file_bytes = read.await.map_err(cannot("read", &path))?;
        if !header.starts_with(QCOW_MAGIC) {
            return Ok(Self { path, format: "raw", size_bytes: file_bytes, names_other_files: false });
        }
        let field = |at: usize, bytes: usize| {
            header.iter().skip(at).take(bytes).fold(0, |number, &byte| number << 8 | u64::from(byte))
        };
        let (version, backing_name_at, size_bytes, features) =
            (field(4, 4), field(8, 8), field(24, 8), field(72, 8));
        let names_other_files = backing_name_at != 0 || (version >= 3 && features & EXTERNAL_DATA_FILE != 0);
        Ok(Self { path, format: "qcow2", size_bytes, names_other_files })
    }

    /// The size of a disk of `disk_gb` that holds this. As in Nova, 0 means its own size.
    pub fn size_within(&self, disk_gb: i64) -> Result<u64, Error> {
        match u64::try_from(disk_gb).unwrap_or(0).saturating_mul(1 << 30) {
            0 => Ok(self.size_bytes),
            bytes if bytes >= self.size_bytes => Ok(bytes),
            _ => {
                let (path, needed_gb) = (self.path.display(), self.size_bytes.div_ceil(1 << 30));
                Err(failed!("{path} needs a disk of {needed_gb} GB, and the flavor has {disk_gb} GB"))
            }
        }
    }

    /// Makes a copy-on-write disk. It records the image's format, so that nothing guesses it later.
    pub async fn overlay(&self, disk: &Path, size_bytes: u64, limit: Duration) -> Result<(), Error> {
        let create = qemu_img("create").args(["-F", self.format, "-b"]).args([&self.path, disk]);
        create.args([size_bytes.to_string()]).run(&[], limit).await?.output().map(drop)
    }
}

pub async fn grow(disk: &Path, size_bytes: u64, limit: Duration) -> Result<(), Error> {
    qemu_img("resize").args([disk]).args([size_bytes.to_string()]).run(&[], limit).await?.output().map(drop)
}

/// Makes a copy of a disk that needs no image.
pub async fn flatten(disk: &Path, copy: &Path, limit: Duration) -> Result<(), Error> {
    qemu_img("convert").args(["-O", "qcow2"]).args([disk, copy]).run(&[], limit).await?.output().map(drop)
}

fn qemu_img(verb: &str) -> Program {
    Program::new(format!("`qemu-img {verb}`"), "qemu-img").args([verb, "-q", "-f", "qcow2"])
}
