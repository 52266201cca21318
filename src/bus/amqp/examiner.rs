//! Looks at a zone's objects on the broker. It creates none, and takes no message.

use std::{sync::Arc, time::Duration};

use deadpool::managed::{Manager, Object as Borrowed};
use futures_util::TryStreamExt;
use lapin::options::BasicAckOptions;

use super::{
    connector::Connector,
    declarer::{
        DELIVERY_LIMIT, Declarer, Depth, Kind, Mode, Object, QUEUE_TYPE, SINGLE_CONSUMER, explain, is_absent,
        is_down, text,
    },
    failure::{self, PRECONDITION_FAILED},
    host_key, journal,
    topology::Topology,
};
use crate::{
    bus::{Error, Links, Names},
    model::COMPUTE,
    worker::Origin,
};

/// How many entries of the journal may be on their way.
const PREFETCH: u16 = 256;

pub struct Examiner {
    pub(super) connection: Borrowed<Connector>,
    pub(super) topology: Arc<Topology>,
}

/// A host's queue, as any account may see it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HostQueue {
    Absent,
    /// The broker cannot run the queue; see [`Likeness::Down`].
    Down,
    Up(Depth),
}

/// How an object compares with the one that the settings would declare.
#[derive(Debug, PartialEq, Eq)]
pub enum Likeness {
    Absent,
    /// The broker cannot run it, or is silent about it, as RabbitMQ 4 is for a minute before it says so.
    Down,
    /// An empty list means that the object is the same.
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

    pub async fn host_queue(&self, host: &str, timeout: Duration) -> Result<HostQueue, Error> {
        let Some(queue) = host_key(COMPUTE, host) else { return Ok(HostQueue::Absent) };
        let count = Depth::of(&self.connection, queue.as_str());
        let Ok(counted) = tokio::time::timeout(timeout, count).await else {
            return Ok(HostQueue::Down);
        };
        match counted {
            Ok(depth) => Ok(HostQueue::Up(depth)),
            Err(error) if is_absent(&error) => Ok(HostQueue::Absent),
            Err(error) if is_down(&error) => Ok(HostQueue::Down),
            Err(error) => Err(failure::of(&format!("find queue `{queue}`"), &error)),
        }
    }

    /// Compares each of the zone's objects, which it calls "queue `scheduler`" and the like. Of the
    /// queues for children, it takes those that exist.
    pub async fn compare_all(
        &self,
        links: &Links,
        timeout: Duration,
    ) -> Vec<(String, Result<Likeness, Error>)> {
        let mut all = Vec::new();
        for object in self.topology.objects() {
            all.push((object.to_string(), self.compare_within(object, timeout).await));
        }
        for queue in self.topology.link_queues(links) {
            let (name, likeness) = (queue.to_string(), self.compare_within(queue, timeout).await);
            if likeness != Ok(Likeness::Absent) {
                all.push((name, likeness));
            }
        }
        all
    }

    /// Compares a host's queue with the one that its agent would declare.
    pub async fn compare_host_queue(&self, host: &str, timeout: Duration) -> Result<Likeness, Error> {
        let Some(queue) = host_key(COMPUTE, host) else { return Ok(Likeness::Absent) };
        self.compare_within(self.topology.host_queue(queue.as_str()), timeout).await
    }

    async fn compare_within(&self, object: Object, timeout: Duration) -> Result<Likeness, Error> {
        let silence = match object.kind {
            Kind::Queue { .. } => Ok(Likeness::Down),
            Kind::Exchange(_) => Err(Error::Unavailable(format!("the broker did not answer about {object}"))),
        };
        tokio::time::timeout(timeout, self.compare(object)).await.unwrap_or(silence)
    }

    /// Opens one more connection, which goes to the next member in turn, and returns the zone's
    /// streams of which that member runs no replica.
    pub async fn streams_lacking_on_next_member(&self) -> Result<Vec<&str>, Error> {
        let pool = Borrowed::pool(&self.connection).expect("the bus outlives its examiner");
        let connection = pool.manager().create().await?;
        let mut lacking = Vec::new();
        for stream in self.names().streams() {
            let refusal = journal::consume(&connection, stream, text("next"), 1).await.err();
            let lacks_replica = |error: lapin::Error| {
                let is_absent = failure::is(&error, &PRECONDITION_FAILED)
                    && failure::words(&error)
                        .is_some_and(|words| words.contains("replica on the local node"));
                // A replica that keeps crashing may be caught as it starts.
                is_absent || failure::is(&error, &failure::INTERNAL_ERROR)
            };
            // The other checks tell of a stream that is missing, or that this account may not read.
            if refusal.is_some_and(lacks_replica) {
                lacking.push(stream.as_str());
            }
        }
        Ok(lacking)
    }

    /// AMQP cannot read flags. But to declare what exists changes nothing, and the broker's refusal
    /// names the first difference. Giving way on that one brings out the next.
    async fn compare(&self, mut object: Object) -> Result<Likeness, Error> {
        let mut declarer = Declarer::on(&self.connection);
        match declarer.declare(&object, Mode::Probe).await {
            Ok(()) => {}
            Err(error) if is_absent(&error) => return Ok(Likeness::Absent),
            Err(error) if is_down(&error) => return Ok(Likeness::Down),
            Err(error) => return Err(failure::of(&format!("find {object}"), &error)),
        }
        let mut differences = Vec::new();
        while let Err(error) = declarer.declare(&object, Mode::Create).await {
            let difference = failure::words(&error).and_then(Difference::read);
            let difference = difference.ok_or_else(|| failure::of(&format!("compare {object}"), &error))?;
            if differences.iter().any(|known: &Difference| known.aspect == difference.aspect) {
                break;
            }
            difference.adopt_into(&mut object);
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
    match Depth::of(connection, queue).await {
        Ok(depth) => Ok(Some(depth)),
        Err(error) if is_absent(&error) => Ok(None),
        Err(error) => Err(explain(&format!("find queue `{queue}`"), &error)),
    }
}

impl Difference {
    pub fn is_of_type(&self) -> bool {
        self.aspect == QUEUE_TYPE
    }

    /// Whether it is to be expected of a classic queue that stands in for a quorum queue.
    pub fn follows_from_type(&self) -> bool {
        let only_for_quorum = [DELIVERY_LIMIT, "x-dead-letter-strategy", "x-overflow"];
        self.is_of_type() || (self.found.is_none() && only_for_quorum.contains(&self.aspect.as_str()))
    }

    pub fn is_of_single_consumer(&self) -> bool {
        self.aspect == SINGLE_CONSUMER
    }

    pub fn is_missing_delivery_limit(&self) -> bool {
        self.aspect == DELIVERY_LIMIT && self.found.is_none()
    }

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
    fn adopt_into(&self, object: &mut Object) {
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
