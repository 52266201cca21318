//! Lets many tasks publish on one channel, and tells each what became of its own message.

use std::{
    collections::VecDeque,
    future::poll_fn,
    task::{Context, Poll},
};

use tokio::sync::{mpsc, oneshot};

use super::publisher::{Message, Publisher};
use crate::{bus::Error, worker::Input};

type Reply = oneshot::Sender<Result<Input, Error>>;

/// Its task ends when it is dropped.
pub struct SharedPublisher(mpsc::UnboundedSender<(Message, Reply)>);

impl SharedPublisher {
    pub fn start(mut publisher: Publisher) -> Self {
        let (sender, mut submitted) = mpsc::unbounded_channel::<(Message, Reply)>();
        let mut in_flight = VecDeque::<Reply>::new();
        tokio::spawn(poll_fn(move |context: &mut Context<'_>| {
            while let Poll::Ready(next) = submitted.poll_recv(context) {
                let Some((message, reply)) = next else { return Poll::Ready(()) };
                publisher.publish(0, message);
                in_flight.push_back(reply);
            }
            while let Poll::Ready(outcome) = publisher.poll_confirmed(context) {
                let reply = in_flight.pop_front().expect("confirms come in order, one for each message");
                // The sender may have stopped waiting.
                let _ = reply.send(outcome);
            }
            Poll::Pending
        }));
        Self(sender)
    }

    /// Ends with [`Input::Confirmed`] or [`Input::Nacked`].
    pub async fn publish(&self, message: Message) -> Result<Input, Error> {
        let (reply, outcome) = oneshot::channel();
        // If the task is gone, so is `reply`.
        let _ = self.0.send((message, reply));
        outcome.await.unwrap_or_else(|_| Err(Error::Unavailable("the client has stopped".into())))
    }
}
