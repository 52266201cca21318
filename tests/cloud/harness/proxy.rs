//! A link to the test broker that a test can cut, stall or tamper with.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, block_in_place};

use super::{block_on, broker};

/// What becomes of the connections that are open.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Link {
    Whole,
    Cut,
    Frozen,
    Stranded,
}

/// Sees, and may change, each stretch of bytes before it goes on to the broker.
type Tap = Arc<Mutex<dyn FnMut(&mut [u8]) + Send>>;

/// Forwards loopback connections to the broker. While it is cut, it hangs up on every one.
pub struct Proxy {
    url: String,
    link: watch::Sender<Link>,
    turned_away: Arc<AtomicUsize>,
    listener: JoinHandle<()>,
}

impl Proxy {
    pub fn start() -> Self {
        Self::tapped(|_| {})
    }

    /// One that shows `tap` all that clients send, and waits for it.
    pub fn tapped(tap: impl FnMut(&mut [u8]) + Send + 'static) -> Self {
        let (link, state) = watch::channel(Link::Whole);
        let turned_away = Arc::<AtomicUsize>::default();
        block_on("a port for the proxy", async {
            let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = broker::url().replace(&broker::address(), &socket.local_addr().unwrap().to_string());
            Self {
                url,
                link,
                listener: tokio::spawn(serve(socket, state, Arc::new(Mutex::new(tap)), turned_away.clone())),
                turned_away,
            }
        })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn cut(&self) {
        self.link.send_replace(Link::Cut);
    }

    pub fn mend(&self) {
        self.link.send_replace(Link::Whole);
    }

    /// Leaves the present connections open at both ends, and silent, until the next change.
    pub fn freeze(&self) {
        self.link.send_replace(Link::Frozen);
    }

    /// Hangs up on the present clients, and leaves the broker's ends open until the next change.
    pub fn strand(&self) {
        self.link.send_replace(Link::Stranded);
    }

    /// How many attempts to connect have met a cut link.
    pub fn turned_away(&self) -> usize {
        self.turned_away.load(Ordering::Relaxed)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

async fn serve(
    socket: TcpListener,
    mut link: watch::Receiver<Link>,
    tap: Tap,
    turned_away: Arc<AtomicUsize>,
) {
    while let Ok((near, _)) = socket.accept().await {
        if *link.borrow_and_update() == Link::Cut {
            turned_away.fetch_add(1, Ordering::Relaxed);
        } else {
            tokio::spawn(forward(near, link.clone(), tap.clone()));
        }
    }
}

async fn forward(mut near: TcpStream, mut link: watch::Receiver<Link>, tap: Tap) -> std::io::Result<()> {
    let mut far = TcpStream::connect(broker::address()).await?;
    near.set_nodelay(true)?;
    far.set_nodelay(true)?;
    let ((mut from_near, mut to_near), (mut from_far, mut to_far)) = (near.split(), far.split());
    let upstream = async {
        let mut buffer = vec![0; 1 << 16];
        while let count @ 1.. = from_near.read(&mut buffer).await? {
            block_in_place(|| tap.lock().unwrap()(&mut buffer[..count]));
            to_far.write_all(&buffer[..count]).await?;
        }
        Ok(())
    };
    // Any change counts, so that a cut which is mended at once still drops the connection.
    tokio::select! {
        copied = upstream => return copied,
        copied = tokio::io::copy(&mut from_far, &mut to_near) => return copied.map(drop),
        _ = link.changed() => {}
    }
    let state = *link.borrow();
    match state {
        Link::Whole | Link::Cut => return Ok(()),
        Link::Stranded => drop(near),
        Link::Frozen => {}
    }
    let _ = link.changed().await;
    Ok(())
}
