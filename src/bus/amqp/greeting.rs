//! Reads a broker's version from its greeting, which lapin does not keep.

use std::{future::poll_fn, net::SocketAddr, pin::Pin};

use futures_io::{AsyncRead, AsyncWrite};
use lapin::{tcp::OwnedTLSConfig, uri::AMQPUri};

use super::socket;

const PROTOCOL_HEADER: &[u8] = b"AMQP\x00\x00\x09\x01";

/// The key `version` in a field table, and the mark of a long string.
const VERSION_FIELD: &[u8] = b"\x07versionS";

/// AMQP's bound on a frame until the peers have agreed on another.
const MAX_GREETING_BYTES: usize = 4096;

/// Hangs up without logging in.
pub async fn version(member: &AMQPUri, address: SocketAddr, tls: &OwnedTLSConfig) -> Option<String> {
    let mut socket = socket::open(member, address, tls).await.ok()?;
    poll_fn(|context| Pin::new(&mut socket).poll_write(context, PROTOCOL_HEADER)).await.ok()?;
    poll_fn(|context| Pin::new(&mut socket).poll_flush(context)).await.ok()?;
    let (mut greeting, mut length) = (vec![0; MAX_GREETING_BYTES], 0);
    loop {
        let read = poll_fn(|context| Pin::new(&mut socket).poll_read(context, &mut greeting[length..])).await;
        length += read.ok().filter(|&count| count > 0)?;
        if let Some(version) = find_version(&greeting[..length]) {
            return Some(version);
        }
    }
}

fn find_version(greeting: &[u8]) -> Option<String> {
    let start = memchr::memmem::find(greeting, VERSION_FIELD)? + VERSION_FIELD.len();
    let (length, rest) = greeting[start..].split_first_chunk()?;
    Some(String::from_utf8_lossy(rest.get(..u32::from_be_bytes(*length) as usize)?).into_owned())
}
