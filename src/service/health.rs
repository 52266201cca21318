//! What a running worker shows to the rest of its process.

use std::fmt;

use tokio::sync::{mpsc, oneshot, watch};

use crate::{bus::RejectedDepth, worker::Worker};

/// Past this many, further inspectors wait their turn.
const MAX_WAITING_INSPECTIONS: usize = 16;

pub type Inspection = Box<dyn FnOnce(&mut Worker) + Send>;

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
pub struct Monitor {
    health: watch::Receiver<Health>,
    rejected_depth: watch::Receiver<Option<RejectedDepth>>,
    inspections: mpsc::Sender<Inspection>,
}

/// The worker's end of its monitors.
pub struct Window {
    pub health: watch::Sender<Health>,
    pub rejected_depth: watch::Sender<Option<RejectedDepth>>,
    pub inspections: mpsc::Receiver<Inspection>,
}

impl Monitor {
    pub(super) fn new() -> (Self, Window) {
        let (shown, health) = watch::channel(Health::Disconnected);
        let (inspections, waiting) = mpsc::channel(MAX_WAITING_INSPECTIONS);
        let (measured, rejected_depth) = watch::channel(None);
        (
            Self { health, rejected_depth, inspections },
            Window { health: shown, rejected_depth: measured, inspections: waiting },
        )
    }

    /// Runs `look` on the worker's thread, which does nothing else meanwhile, so keep it short. It
    /// works without a broker too. `None` if the worker has stopped.
    pub async fn inspect<T: Send + 'static>(
        &self,
        look: impl FnOnce(&mut Worker) -> T + Send + 'static,
    ) -> Option<T> {
        let (reply, seen) = oneshot::channel();
        self.inspections.send(Box::new(move |worker| _ = reply.send(look(worker)))).await.ok()?;
        seen.await.ok()
    }

    pub fn health(&self) -> Health {
        // However the worker's thread ends, it drops the sender.
        if self.health.has_changed().is_err() { Health::Stopped } else { *self.health.borrow() }
    }

    /// `None` while the worker has no word of it from the broker.
    pub fn rejected_depth(&self) -> Option<RejectedDepth> {
        *self.rejected_depth.borrow()
    }

    /// Waits until the worker has stopped.
    pub async fn stopped(&self) {
        let _ = self.health.clone().wait_for(|_| false).await;
    }

    /// Waits until the worker is ready. False if it stops first.
    pub async fn ready(&self) -> bool {
        self.health.clone().wait_for(|&health| health == Health::Ready).await.is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_worker_whose_thread_has_died_is_not_ready() {
        let (monitor, window) = Monitor::new();
        window.health.send_replace(Health::Ready);
        assert_eq!(monitor.health(), Health::Ready);
        drop(window);
        assert_eq!(monitor.inspect(|_| ()).await, None);
        assert_eq!(monitor.health(), Health::Stopped);
    }
}
