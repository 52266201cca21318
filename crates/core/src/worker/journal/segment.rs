//! A run of journal entries, as the archive holds it. This is a stored format: one line of JSON, the
//! [`Header`], and then an LZ4 frame. In that, each entry is a line of JSON followed by its body.

use std::io::{self, BufRead, Read, Write};

use foldhash::HashMap;
use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};
use serde::{Deserialize, Serialize};

use crate::ledger::{Anchor, Header, Position, Unloadable};
use crate::worker::{Entry, Origin};

/// Where a worker stands between two entries.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Place {
    pub position: Position,
    /// The last entry that was folded.
    pub anchor: Anchor,
}

#[derive(Serialize, Deserialize)]
struct EntryHeader {
    follows: Place,
    offset: u64,
    origin: Origin,
    bytes: u64,
}

/// Each entry comes with the place that it follows. `header` has the place after the last.
pub fn encode<'a>(header: &Header, entries: impl Iterator<Item = &'a (Place, Entry)>) -> io::Result<Vec<u8>> {
    let mut segment = serde_json::to_vec(header)?;
    segment.push(b'\n');
    // The encoder holds two blocks, which would otherwise be of megabytes after a burst.
    let frame = FrameInfo::new().content_checksum(true).block_size(BlockSize::Max64KB);
    let mut plain = FrameEncoder::with_frame_info(frame, segment);
    for (follows, Entry { offset, origin, body, .. }) in entries {
        let bytes = body.len() as u64;
        serde_json::to_writer(
            &mut plain,
            &EntryHeader { follows: *follows, offset: *offset, origin: origin.clone(), bytes },
        )?;
        plain.write_all(b"\n")?;
        plain.write_all(body)?;
    }
    Ok(plain.finish()?)
}

/// The entries of several segments, which may overlap and come in any order.
#[derive(Default)]
pub struct ArchivedEntries(HashMap<Place, Entry>);

impl ArchivedEntries {
    /// Where two entries follow one place, the journal lost its end there, so the later stands.
    pub fn add(&mut self, segment: &[u8]) -> Result<(), Unloadable> {
        let (_, body) = Header::split(segment)?;
        self.0.extend(decode(body).map_err(|error| Unloadable::Damaged(error.to_string()))?);
        Ok(())
    }

    pub fn take_after(&mut self, place: Place) -> Option<Entry> {
        self.0.remove(&place)
    }
}

fn decode(frame: &[u8]) -> io::Result<Vec<(Place, Entry)>> {
    let mut plain = FrameDecoder::new(frame);
    let (mut entries, mut line) = (Vec::new(), Vec::new());
    while plain.read_until(b'\n', &mut line)? > 0 {
        let EntryHeader { follows, offset, origin, bytes } = serde_json::from_slice(&line)?;
        let mut body = Vec::new();
        if (&mut plain).take(bytes).read_to_end(&mut body)? as u64 != bytes {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        entries.push((follows, Entry { offset, origin, stamp_s: None, body: body.into() }));
        line.clear();
    }
    Ok(entries)
}
