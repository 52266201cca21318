//! Makes readable, in place, what a publisher may put in a frame and lapin cannot parse.
//!
//! RabbitMQ passes on any bytes in a routing key, a property or a header's name. lapin gives up the
//! whole connection if they are not UTF-8, or if headers nest too deeply. Such a message would come
//! back from the queue, or stay in the journal, for ever. Bodies are never touched.

use lapin::{
    protocol::constants::{FRAME_HEADER, FRAME_METHOD},
    types::parsing::parse_value,
};

/// A frame's type, channel and size.
const PRELUDE_BYTES: usize = 7;

/// Headers that nest deeper become plain bytes. The broker's own have three levels.
const MAX_DEPTH: usize = 8;

#[derive(Clone, Copy)]
enum Field {
    Text,
    Table,
    Fixed(usize),
}
use Field::{Fixed, Table, Text};

/// The properties of a message, from `content_type` to `cluster_id`. A flag says whether each is there.
const PROPERTIES: [Field; 14] =
    [Text, Text, Table, Fixed(1), Fixed(1), Text, Text, Text, Text, Fixed(8), Text, Text, Text, Text];

/// Sanitizes the frame that starts `bytes`, and returns its length, or `None` if more must arrive first.
/// The length of a frame that needs no change may reach past the end.
pub fn sanitize_frame(bytes: &mut [u8]) -> Option<usize> {
    let (&mut [kind, _, _, size @ ..], rest) = bytes.split_first_chunk_mut::<PRELUDE_BYTES>()?;
    let size = u32::from_be_bytes(size) as usize;
    // What is malformed is left as it is, for lapin to report.
    let _ = match kind {
        FRAME_METHOD => Unread(rest.get_mut(..size)?).method(),
        FRAME_HEADER => Unread(rest.get_mut(..size)?).content_header(),
        _ => None,
    };
    Some(size.saturating_add(PRELUDE_BYTES + 1))
}

/// The rest of a payload. Each step gives `None` if that ends too soon.
struct Unread<'a>(&'a mut [u8]);

impl<'a> Unread<'a> {
    fn method(&mut self) -> Option<()> {
        // Each ends with the exchange and the routing key.
        let fields: &[Field] = match (self.number(2)?, self.number(2)?) {
            (60, 60) => &[Text, Fixed(9), Text, Text], // basic.deliver
            (60, 71) => &[Fixed(9), Text, Text],       // basic.get-ok
            _ => &[],
        };
        fields.iter().try_for_each(|&field| self.field(field))
    }

    fn content_header(&mut self) -> Option<()> {
        // The class, the weight and the body's size.
        self.take(12)?;
        let flags = self.number(2)?;
        let mut present = PROPERTIES.iter().enumerate().filter(|(at, _)| flags & (0x8000 >> at) != 0);
        present.try_for_each(|(_, &field)| self.field(field))
    }

    fn field(&mut self, field: Field) -> Option<()> {
        match field {
            Text => self.text(),
            Table => self.sized(4)?.table(1),
            Fixed(bytes) => self.take(bytes).map(drop),
        }
    }

    fn text(&mut self) -> Option<()> {
        let Unread(text) = self.sized(1)?;
        if str::from_utf8(text).is_err() {
            text.iter_mut().filter(|byte| !byte.is_ascii()).for_each(|byte| *byte = b'?');
        }
        Some(())
    }

    fn table(mut self, depth: usize) -> Option<()> {
        while !self.0.is_empty() {
            self.text()?;
            self.value(depth)?;
        }
        Some(())
    }

    fn array(mut self, depth: usize) -> Option<()> {
        while !self.0.is_empty() {
            self.value(depth)?;
        }
        Some(())
    }

    fn value(&mut self, depth: usize) -> Option<()> {
        if !matches!(self.0.first()?, b'F' | b'A') {
            let left = parse_value(&*self.0).ok()?.0.len();
            return self.take(self.0.len() - left).map(drop);
        }
        let (kind, inner) = (self.take(1)?.first_mut()?, self.sized(4)?);
        match *kind {
            // A byte array is laid out as they are: a length, and that many bytes.
            _ if depth == MAX_DEPTH => *kind = b'x',
            b'F' => inner.table(depth + 1)?,
            _ => inner.array(depth + 1)?,
        }
        Some(())
    }

    /// What follows a length of this many bytes.
    fn sized(&mut self, length_bytes: usize) -> Option<Self> {
        let length = self.number(length_bytes)?;
        self.take(length).map(Unread)
    }

    fn number(&mut self, bytes: usize) -> Option<usize> {
        Some(self.take(bytes)?.iter().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }

    fn take(&mut self, bytes: usize) -> Option<&'a mut [u8]> {
        self.0.split_off_mut(..bytes)
    }
}

#[cfg(test)]
pub mod tests {
    use lapin::protocol::basic::parse_properties;

    use super::*;

    pub fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
        [&[kind, 0, 1], &*sized(payload), &[0xCE]].concat()
    }

    fn sized(bytes: &[u8]) -> Vec<u8> {
        [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
    }

    pub fn content_header(flags: u16, properties: &[u8]) -> Vec<u8> {
        frame(FRAME_HEADER, &[&[0; 12][..], &flags.to_be_bytes(), properties].concat())
    }

    fn headers(entries: &[u8]) -> Vec<u8> {
        content_header(0x2000, &sized(entries))
    }

    #[test]
    fn only_text_that_is_not_utf8_changes() {
        type Around = fn(&[u8]) -> Vec<u8>;
        let places: [(&str, Around); 5] = [
            ("correlation_id", |text| content_header(0x1400, &[b"\xFF\x03", text].concat())),
            ("app_id", |text| content_header(0x0048, &[&[0xFF; 8][..], b"\x03", text].concat())),
            ("a header's name", |text| headers(&[b"\x01aS\0\0\0\x01\xFF\x03", text, b"V"].concat())),
            ("a name in a list", |text| headers(&[b"\x01aA\0\0\0\x0AF\0\0\0\x05\x03", text, b"V"].concat())),
            ("a routing key", |text| {
                frame(FRAME_METHOD, &[b"\0\x3C\0\x3C\x01c", &[0xFF; 9][..], b"\x01e\x03", text].concat())
            }),
        ];
        for (place, around) in places {
            for (sent, read) in [(&b"a\xFF\xC3"[..], "a??"), ("aé".as_bytes(), "aé")] {
                let mut frame = around(sent);
                assert_eq!(sanitize_frame(&mut frame), Some(frame.len()), "{place}");
                assert_eq!(frame, around(read.as_bytes()), "{place}");
            }
        }
    }

    #[test]
    fn headers_of_any_depth_become_readable() {
        let nested = (0..1000).fold(b"V".to_vec(), |inner, _| [b"A", &*sized(&inner)].concat());
        let mut frame = headers(&[b"\x01a", &*nested].concat());
        let is_readable = |frame: &[u8]| parse_properties(&frame[PRELUDE_BYTES + 12..]).is_ok();
        assert!(!is_readable(&frame));
        sanitize_frame(&mut frame);
        assert!(is_readable(&frame));
    }

    #[test]
    fn a_damaged_frame_keeps_its_length() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let mut frame = headers(b"\x01aA\0\0\0\x08F\0\0\0\x03\x01bV\x01cS\0\0\0\x01d");
            let at = random.usize(PRELUDE_BYTES..frame.len());
            frame[at] = random.u8(..);
            assert_eq!(sanitize_frame(&mut frame), Some(frame.len()));
        }
    }
}
