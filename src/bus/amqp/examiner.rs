//! Looks at a zone's objects on the broker. It creates none, and takes no message.

use std::{sync::Arc, time::Duration};

use deadpool::managed::Object as Borrowed;
use futures_util::TryStreamExt;
use lapin::options::{BasicAckOptions, QueueDeclareOptions};
use serde::Serialize;

use super::{
    connector::Connector,
    declarer::{Declarer, Kind, Mode, Object, text},
    failure::{self, NOT_FOUND},
    host_key, journal,
    topology::Topology,
};
use crate::{
    bus::{Error, Names},
    model::COMPUTE,
    worker::Origin,
};

/// How many entries of the journal may be on their way.
const PREFETCH: u16 = 256;

pub struct Examiner {
    pub(super) connection: Borrowed<Connector>,
    pub(super) topology: Arc<Topology>,
}

/// What a queue holds. Messages that a consumer has in hand are not counted.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Depth {
    pub messages: u32,
    pub consumers: u32,
}

/// How an object compares with the one that the settings would declare.
#[derive(Debug, PartialEq, Eq)]
pub enum Likeness {
    Absent,
    /// It is the same if there are none.
    Differs(Vec<Difference>),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Difference {
    /// A flag or an argument, such as `durable`.
    pub aspect: String,
    /// What the object has; `None` if it lacks the argument.
    pub found: Option<String>,
}

impl Examiner {
    pub fn names(&self) -> &Names {
        &self.topology.names
    }

    /// `None` if there is no such queue.
    pub async fn depth(&self, queue: &str) -> Result<Option<Depth>, Error> {
        depth(&self.connection, queue).await
    }

    pub async fn host_depth(&self, host: &str) -> Result<Option<Depth>, Error> {
        let Some(queue) = host_key(COMPUTE, host) else { return Ok(None) };
        self.depth(queue.as_str()).await
    }

    /// Compares each of the zone's objects, which it calls "queue `scheduler`" and the like.
    pub async fn compare_all(&self) -> Vec<(String, Result<Likeness, Error>)> {
        let mut all = Vec::new();
        for object in self.topology.objects() {
            all.push((object.to_string(), self.compare(object).await));
        }
        all
    }

    /// AMQP cannot read flags. But to declare what exists changes nothing, and the broker's refusal
    /// names the first difference. Giving way on that one brings out the next.
    async fn compare(&self, mut object: Object) -> Result<Likeness, Error> {
        let mut declarer = Declarer::on(&self.connection);
        if !declarer.finds(&object).await? {
            return Ok(Likeness::Absent);
        }
        let mut differences = Vec::new();
        while let Err(error) = declarer.declare(&object, Mode::Create).await {
            let difference = failure::words(&error).and_then(Difference::read);
            let difference = difference.ok_or_else(|| failure::of(&format!("compare {object}"), &error))?;
            if differences.iter().any(|known: &Difference| known.aspect == difference.aspect) {
                break;
            }
            difference.concede(&mut object);
            differences.push(difference);
        }
        Ok(Likeness::Differs(differences))
    }

    /// Hands over each entry that enters the journal for a while, with its AMQP timestamp.
    pub async fn listen(
        &self,
        time: Duration,
        mut take: impl FnMut(Origin, &[u8], Option<u64>),
    ) -> Result<(), Error> {
        let names = self.names();
        let listen = async {
            let (_channel, mut entries) =
                journal::consume(&self.connection, &names.journal, text("next"), PREFETCH).await?;
            while let Some(entry) = entries.try_next().await? {
                take(super::senders::origin(&entry, names), &entry.data, *entry.properties.timestamp());
                entry.ack(BasicAckOptions::default()).await?;
            }
            Ok(())
        };
        let outcome = tokio::time::timeout(time, listen).await.unwrap_or(Ok(()));
        outcome.map_err(|error| failure::of(&format!("read stream `{}`", names.journal), &error))
    }
}

/// `None` if there is no such queue.
pub async fn depth(connection: &lapin::Connection, queue: &str) -> Result<Option<Depth>, Error> {
    let probe = async {
        let channel = connection.create_channel().await?;
        channel.queue_declare(queue.into(), QueueDeclareOptions::default().passive(), <_>::default()).await
    };
    match probe.await {
        Ok(found) => Ok(Some(Depth { messages: found.message_count(), consumers: found.consumer_count() })),
        Err(error) if failure::is(&error, &NOT_FOUND) => Ok(None),
        Err(error) => Err(failure::of(&format!("find queue `{queue}`"), &error)),
    }
}

impl Difference {
    /// From "inequivalent arg 'durable' for queue ...: received 'true' but current is 'false'".
    fn read(words: &str) -> Option<Self> {
        let aspect = words.split_once("inequivalent arg '")?.1.split('\'').next()?.into();
        // The broker cuts a long refusal short.
        let found = match words.rsplit_once("but current is ") {
            Some((_, "none")) => None,
            other => {
                Some(other.and_then(|(_, value)| value.split('\'').nth(1)).unwrap_or("another value").into())
            }
        };
        Some(Self { aspect, found })
    }

    /// Makes `object` like the one on the broker in this aspect, if that can be done.
    fn concede(&self, object: &mut Object) {
        match (&*self.aspect, &mut object.kind) {
            ("durable", _) => object.durable ^= true,
            ("auto_delete", _) => object.auto_delete ^= true,
            (aspect, Kind::Queue { arguments, .. }) => {
                let mut amended = arguments.inner().clone();
                amended.remove(aspect);
                let value = |found: &String| found.parse::<i64>().map_or_else(|_| text(found), Into::into);
                amended.extend(self.found.as_ref().map(|found| (aspect.into(), value(found))));
                *arguments = amended.into();
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_tells_what_an_object_has() {
        let cases = [
            ("received 'true' but current is 'false'", Some("false")),
            ("received the value 'x' of type 'longstr' but current is none", None),
            ("received none but current is the value 'quorum' of type 'longstr'", Some("quorum")),
            ("received the value 'a very long na...", Some("another value")),
        ];
        for (rest, found) in cases {
            let words =
                format!("PRECONDITION_FAILED - inequivalent arg 'a' for queue 'q' in vhost '/': {rest}");
            let expected = Difference { aspect: "a".into(), found: found.map(String::from) };
            assert_eq!(Difference::read(&words), Some(expected), "{rest}");
        }
        assert_eq!(Difference::read("ACCESS_REFUSED - access to queue 'q' refused"), None);
    }
}
