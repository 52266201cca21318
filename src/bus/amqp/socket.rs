//! Puts [`sanitize_frame`] between lapin and its socket, above TLS.

use std::{
    io::{self, IoSlice, Read, Write},
    net::SocketAddr,
    os::fd::{AsFd, AsRawFd},
    pin::Pin,
    sync::Mutex,
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use async_rs::{Runtime, Tokio, traits::Reactor, util::RuntimeParts};
use futures_io::{AsyncRead, AsyncWrite};
use futures_util::{Stream, TryFutureExt};
use lapin::{
    AsyncTcpStream, Connection, ConnectionProperties,
    tcp::OwnedTLSConfig,
    uri::{AMQPScheme, AMQPUri},
};

use super::sanitize::sanitize_frame;

type Socket = AsyncTcpStream<<Tokio as Reactor>::TcpStream>;

/// Opens a connection that no message can break, to one of a member's addresses.
pub async fn connect(
    member: AMQPUri,
    address: SocketAddr,
    tls: OwnedTLSConfig,
    properties: ConnectionProperties,
    timeout: Duration,
) -> lapin::Result<Connection> {
    let tokio = Tokio::current();
    let runtime = Runtime::new(RuntimeParts::new(tokio.clone(), SanitizingReactor(tokio)));
    let attempt = async {
        // Here, and not on lapin's thread, so that giving up on a dead address leaves nothing behind.
        let socket = Mutex::new(Some(open(&member, address, &tls).await?));
        let hand_over = async move |_, _| {
            let socket = socket.lock().ok().and_then(|mut socket| socket.take());
            Ok(AsyncTcpStream::Plain(Sanitized::new(
                socket.ok_or(io::Error::from(io::ErrorKind::NotConnected))?,
            )))
        };
        Connection::connector(member, runtime, hand_over, properties).await
    };
    tokio::time::timeout(timeout, attempt).await.map_err(io::Error::from)?
}

/// Opens a socket that has `TCP_NODELAY` set. With TLS, the certificate must bear the member's name.
pub async fn open(member: &AMQPUri, address: SocketAddr, tls: &OwnedTLSConfig) -> io::Result<Socket> {
    let socket = AsyncTcpStream::connect(&Tokio::current(), address).await?;
    match member.scheme {
        AMQPScheme::AMQP => Ok(socket),
        AMQPScheme::AMQPS => socket.into_tls(&member.authority.host, tls.as_ref()).await,
    }
}

/// A socket whose incoming frames are sanitized.
struct Sanitized<S> {
    socket: S,
    arrived: Vec<u8>,
    /// How much of that has been handed over.
    taken: usize,
    /// Where the first frame starts that has not been looked at. It may be yet to arrive.
    cleared: usize,
}

impl<S> Sanitized<S> {
    fn new(socket: S) -> Self {
        Self { socket, arrived: Vec::new(), taken: 0, cleared: 0 }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Sanitized<S> {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, out: &mut [u8]) -> Poll<io::Result<usize>> {
        let Self { socket, arrived, taken, cleared } = self.get_mut();
        while *taken == arrived.len().min(*cleared) {
            arrived.drain(..*taken);
            *cleared -= std::mem::take(taken);
            match ready!(Pin::new(&mut *socket).poll_read(context, out))? {
                0 => return Poll::Ready(Ok(0)),
                count => arrived.extend_from_slice(&out[..count]),
            }
            while let Some(length) = arrived.get_mut(*cleared..).and_then(sanitize_frame) {
                *cleared = cleared.saturating_add(length);
            }
        }
        let count = Read::read(&mut &arrived[*taken..arrived.len().min(*cleared)], out)?;
        *taken += count;
        Poll::Ready(Ok(count))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Sanitized<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(context, slices)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_close(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_close(context)
    }
}

/// tokio's reactor with another type of socket, since lapin accepts only its reactor's own.
#[derive(Debug, Clone)]
struct SanitizingReactor(Tokio);

impl Reactor for SanitizingReactor {
    type TcpStream = Sanitized<Socket>;
    type Sleep = <Tokio as Reactor>::Sleep;

    fn register<H: Read + Write + AsFd + AsRawFd + Send + 'static>(
        &self,
        socket: H,
    ) -> io::Result<impl AsyncRead + AsyncWrite + Send + Unpin + 'static> {
        self.0.register(socket)
    }

    fn sleep(&self, duration: Duration) -> Self::Sleep {
        self.0.sleep(duration)
    }

    fn interval(&self, period: Duration) -> impl Stream<Item = Instant> + Send + 'static {
        self.0.interval(period)
    }

    fn tcp_connect_addr(
        &self,
        address: SocketAddr,
    ) -> impl Future<Output = io::Result<Self::TcpStream>> + Send + 'static {
        self.0.tcp_connect_addr(address).map_ok(|socket| Sanitized::new(AsyncTcpStream::Plain(socket)))
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use lapin::protocol::constants::FRAME_BODY;

    use super::*;
    use crate::bus::amqp::sanitize::tests::{content_header, frame};

    #[test]
    fn frames_are_mended_however_they_are_cut_and_a_body_never_is() {
        let (bad, good) = (content_header(0x0400, b"\x01\xFF"), content_header(0x0400, b"\x01?"));
        let body = frame(FRAME_BODY, &bad);
        let sent = [&*bad, &body, &bad].concat();
        for step in 1..=sent.len() {
            let (mut socket, mut out, mut read) = (Sanitized::new(&*sent), vec![0; step], Vec::new());
            while let Poll::Ready(Ok(count @ 1..)) =
                Pin::new(&mut socket).poll_read(&mut Context::from_waker(Waker::noop()), &mut out)
            {
                read.extend_from_slice(&out[..count]);
            }
            assert_eq!(read, [&*good, &body, &good].concat(), "{step} bytes at a time");
        }
    }
}
