//! A link to the test broker that a test can cut.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::{block_on, broker};

/// Forwards loopback connections to the broker. While it is cut, it hangs up on every one.
pub struct Proxy {
    url: String,
    open: watch::Sender<bool>,
    turned_away: Arc<AtomicUsize>,
    listener: JoinHandle<()>,
}

impl Proxy {
    pub fn start() -> Self {
        let (open, is_open) = watch::channel(true);
        let turned_away = Arc::<AtomicUsize>::default();
        block_on("a port for the proxy", async {
            let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = broker::url().replace(&broker::address(), &socket.local_addr().unwrap().to_string());
            Self {
                url,
                open,
                listener: tokio::spawn(serve(socket, is_open, turned_away.clone())),
                turned_away,
            }
        })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn cut(&self) {
        self.open.send_replace(false);
    }

    pub fn mend(&self) {
        self.open.send_replace(true);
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

async fn serve(socket: TcpListener, mut is_open: watch::Receiver<bool>, turned_away: Arc<AtomicUsize>) {
    while let Ok((near, _)) = socket.accept().await {
        if *is_open.borrow_and_update() {
            tokio::spawn(forward(near, is_open.clone()));
        } else {
            turned_away.fetch_add(1, Ordering::Relaxed);
        }
    }
}

async fn forward(mut near: TcpStream, mut is_open: watch::Receiver<bool>) -> std::io::Result<()> {
    let mut far = TcpStream::connect(broker::address()).await?;
    near.set_nodelay(true)?;
    far.set_nodelay(true)?;
    // Any change counts, so that a cut which is mended at once still drops the connection.
    tokio::select! {
        copied = tokio::io::copy_bidirectional(&mut near, &mut far) => copied.map(drop),
        _ = is_open.changed() => Ok(()),
    }
}
