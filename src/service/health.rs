//! What a running worker shows to the rest of its process.

use std::fmt;

use tokio::sync::watch;

/// Whether a worker takes requests, and if not, why.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Health {
    Disconnected,
    CatchingUp,
    Ready,
    Draining,
    Stopped,
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Disconnected => "not connected to the broker",
            Self::CatchingUp => "catching up with the journal",
            Self::Ready => "ready",
            Self::Draining => "draining",
            Self::Stopped => "stopped",
        })
    }
}

/// A view of a running worker, which is cheap to clone.
#[derive(Debug, Clone)]
pub struct Monitor(pub(super) watch::Receiver<Health>);

impl Monitor {
    pub fn health(&self) -> Health {
        // However the worker's thread ends, it drops the sender.
        if self.0.has_changed().is_err() { Health::Stopped } else { *self.0.borrow() }
    }

    /// Waits until the worker has stopped.
    pub async fn stopped(&self) {
        let _ = self.0.clone().wait_for(|_| false).await;
    }

    /// Waits until the worker is ready. False if it stops first.
    pub async fn ready(&self) -> bool {
        self.0.clone().wait_for(|&health| health == Health::Ready).await.is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_whose_thread_has_died_is_not_ready() {
        let (sender, receiver) = watch::channel(Health::Ready);
        let monitor = Monitor(receiver);
        assert_eq!(monitor.health(), Health::Ready);
        drop(sender);
        assert_eq!(monitor.health(), Health::Stopped);
    }
}
