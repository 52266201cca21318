//! Puts questions to child zones on one broker, and hears their replies.

use std::{
    hash::{BuildHasher, RandomState},
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use futures_util::StreamExt;
use lapin::{Channel, Consumer, options::BasicPublishOptions, types::ShortString};

use super::requests::{cancelled, listen};
use super::{connector::Connections, failure, topology::Topology, transient_properties};
use crate::bus::{Error, Names};

/// Sends without confirms: a question that is lost is one that was not answered in time.
pub struct Questions {
    channel: Channel,
    reply_queue: ShortString,
}

/// The consumer of the private queue that questions name.
pub struct Replies(Consumer);

pub async fn open(connections: &Connections, asker: &Topology) -> Result<(Questions, Replies), Error> {
    let Connections { consuming, publishing } = connections;
    // A fresh name, since the broker may hold the last one for a connection that it thinks alive.
    let queue = asker.names.replies(RandomState::new().hash_one(()));
    asker.declare_reply_queue(consuming, &queue).await?;
    let opened = async {
        let replies = Replies(listen(consuming, &queue).await?);
        let channel = publishing.create_channel().await?;
        Ok((Questions { channel, reply_queue: queue.as_str().into() }, replies))
    };
    opened.await.map_err(|error| failure::of("listen for the replies of child zones", &error))
}

impl Questions {
    /// The first poll queues the question, and it ends once that is written to the socket.
    pub async fn ask(&self, child: &Names, body: &[u8], lifetime: Duration) -> Result<(), Error> {
        let properties = transient_properties()
            .with_reply_to(self.reply_queue.clone())
            .with_expiration(lifetime.as_millis().to_string().into());
        let (exchange, key) = (child.control_exchange.as_str().into(), child.questions.as_str().into());
        let sent =
            self.channel.basic_publish(exchange, key, BasicPublishOptions::default(), body, properties);
        sent.await
            .map(drop)
            .map_err(|error| failure::of(&format!("publish to `{}`", child.questions), &error))
    }
}

impl Replies {
    pub fn poll_reply(&mut self, context: &mut Context<'_>) -> Poll<Result<Bytes, Error>> {
        Poll::Ready(match ready!(self.0.poll_next_unpin(context)) {
            Some(Ok(delivery)) => Ok(delivery.data.into()),
            Some(Err(error)) => Err(failure::of("hear the replies of child zones", &error)),
            None => Err(cancelled(&self.0.queue())),
        })
    }
}
