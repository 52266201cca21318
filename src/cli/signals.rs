//! Waits for signals.

use std::future::poll_fn;
use std::task::Poll;

use anyhow::Context;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub const HANGUP: SignalKind = SignalKind::hangup();
pub const INTERRUPT: SignalKind = SignalKind::interrupt();
pub const TERMINATE: SignalKind = SignalKind::terminate();

pub struct Signals(Vec<Signal>);

impl Signals {
    /// From now on these signals no longer end the process. Call it inside a tokio runtime.
    pub fn catch(kinds: &[SignalKind]) -> anyhow::Result<Self> {
        let signals: Result<_, _> = kinds.iter().copied().map(signal).collect();
        signals.map(Self).context("cannot listen for signals")
    }

    /// Completes once any of them has come, even before this call.
    pub async fn next(&mut self) {
        poll_fn(|context| {
            let has_come = self.0.iter_mut().any(|signal| signal.poll_recv(context).is_ready());
            if has_come { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }
}
