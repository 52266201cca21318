//! Reads a file that a person wrote.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::error::{Error, Origin};

/// A file's text, without a byte-order mark, and with `\n` at the end of each line.
pub fn read_text(path: &Path, kind: &str, max_mb: u64) -> Result<String, Error> {
    read_text_through(|file| file, path, kind, max_mb)
}

/// Reads the text of a file that `unpack` decodes. The limit is on what comes out, so it also ends a read
/// of an endless device, or of a small archive that unpacks to fill the memory.
pub fn read_text_through<R: Read>(
    unpack: impl FnOnce(File) -> R,
    path: &Path,
    kind: &str,
    max_mb: u64,
) -> Result<String, Error> {
    let read = || {
        let mut bytes = Vec::new();
        let mut content = unpack(File::open(path)?).take(max_mb << 20);
        content.read_to_end(&mut bytes)?;
        if content.limit() == 0 {
            return Err(io::Error::other(format!("{kind} must be smaller than {max_mb} MB")));
        }
        Ok(bytes)
    };
    let bytes = read()
        .map_err(|error| Error::new(&Origin::File(path.into()), format_args!("cannot be read: {error}")))?;
    let mut text = String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = 1 + memchr::memchr_iter(b'\n', valid).count();
        let problem = "this is not UTF-8 text; save the file as UTF-8, or unpack it if it is an archive";
        Error::new(&Origin::Line(path.into(), line), problem)
    })?;
    text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
    if text.contains('\r') {
        text = text.replace("\r\n", "\n");
        text = text.replace('\r', "\n");
    }
    Ok(text)
}
