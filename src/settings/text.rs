//! Reads a file that a person wrote.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::error::{Error, Origin};

/// Its text, without a byte-order mark. The limit also ends a read of an endless device.
pub fn read_text(path: &Path, kind: &str, max_mb: u64) -> Result<String, Error> {
    let read = || {
        let mut file = File::open(path)?.take(max_mb << 20);
        let mut text = io::read_to_string(&mut file)?;
        if file.limit() == 0 {
            return Err(io::Error::other(format!("{kind} must be smaller than {max_mb} MB")));
        }
        text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
        Ok(text)
    };
    read().map_err(|error| Error::new(&Origin::File(path.into()), format_args!("cannot be read: {error}")))
}
