//! What lies between a worker and the broker: delay, reordering, and connections that break.

use std::collections::VecDeque;

use super::coverage::{Fault, Outcome};
use super::trace::{Fact, Millis};
use super::world::World;
use crate::broker::{Lane, Mailbox, SessionId};
use zonecast_core::worker::{Command, Destination, Publication};

/// The longest that one end may take to notice a break, or a message to outlive its session.
const LINGER_MS: Millis = 3000;

/// The ways by which commands reach the broker. Each may overtake the others.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Channel {
    Records,
    /// These go to many queues, and so keep no order even among themselves.
    Casts,
    Snapshots,
    Requests,
}

const CHANNELS: usize = 4;

/// One session's connections.
pub struct Link {
    pub zone: usize,
    pub session: SessionId,
    /// The commands on their way, and the time before which none arrives, by channel.
    channels: [(VecDeque<Command>, Millis); CHANNELS],
    /// The time before which no input arrives, by lane.
    lanes: [Millis; Lane::ALL.len()],
    /// When its worker will notice that it broke.
    noticed_at: Option<Millis>,
    /// Its next record is confirmed, and goes nowhere.
    pub swallows: bool,
}

impl Link {
    pub fn is_known_dead(&self, now: Millis) -> bool {
        self.noticed_at.is_some_and(|at| at <= now)
    }

    pub fn is_broken(&self) -> bool {
        self.noticed_at.is_some()
    }

    pub fn is_carrying(&self, channel: Channel) -> bool {
        !self.channels[channel as usize].0.is_empty()
    }

    pub fn lose_commands(&mut self, channel: Channel) {
        self.channels[channel as usize].0.clear();
    }

    pub fn end_stalls(&mut self) {
        self.channels.iter_mut().map(|(_, until)| until).chain(&mut self.lanes).for_each(|until| *until = 0);
    }
}

impl World {
    pub fn open_link(&mut self, slot: usize) -> usize {
        let (zone, link, worker) = (self.slots[slot].zone, self.links.len(), self.process(slot).id);
        let session = self.zones[zone].broker.connect();
        self.note(zone, Fact::Log(format!("worker {worker} opens session {link}")));
        let (channels, lanes) = Default::default();
        self.links.push(Link { zone, session, channels, lanes, noticed_at: None, swallows: false });
        link
    }

    /// When a worker's next input can arrive, as things stand.
    pub fn next_input_at(&self, link: usize) -> Option<Millis> {
        let Link { zone, session, lanes, noticed_at, .. } = &self.links[link];
        let waiting =
            Lane::ALL.into_iter().filter(|&lane| self.zones[*zone].broker.backlog(*session, lane) > 0);
        noticed_at.or_else(|| waiting.map(|lane| lanes[lane as usize]).min())
    }

    pub fn lane_with_input(&mut self, link: usize) -> Option<Lane> {
        let link = &self.links[link];
        let mut lanes = Lane::ALL;
        self.rng.shuffle(&mut lanes);
        lanes.into_iter().find(|&lane| {
            !link.is_broken()
                && link.lanes[lane as usize] <= self.now
                && self.zones[link.zone].broker.backlog(link.session, lane) > 0
        })
    }

    pub fn submit(&mut self, link: usize, command: Command) {
        let channel = match &command {
            // Its worker cannot tell a message that is lost from one that was never sent.
            _ if self.links[link].is_broken() => return,
            // The real session holds back later commands until a reading has begun.
            Command::ReadJournal { .. } => return self.land(link, command),
            Command::Publish(Publication { to: Destination::Journal, .. }) => Channel::Records,
            Command::Publish(Publication { to: Destination::Snapshots | Destination::Archive, .. }) => {
                Channel::Snapshots
            }
            Command::Publish(_) => Channel::Casts,
            _ => Channel::Requests,
        };
        self.links[link].channels[channel as usize].0.push_back(command);
        self.soon(move |world| world.carry(link, channel));
    }

    fn carry(&mut self, link: usize, channel: Channel) {
        let (commands, stalled_until) = &mut self.links[link].channels[channel as usize];
        if commands.is_empty() {
            return;
        }
        if self.now < *stalled_until {
            // It looks again now and then, in case the stall is ended early.
            let wait_ms = (*stalled_until - self.now).min(250);
            return self.after(wait_ms, move |world| world.carry(link, channel));
        }
        let mut next = if channel == Channel::Casts { self.rng.usize(..commands.len()) } else { 0 };
        if let Some(queue) = reply_queue(&commands[next]) {
            next = commands.iter().position(|earlier| reply_queue(earlier) == Some(queue)).unwrap_or(next);
        }
        let command = commands.remove(next).expect("it is not empty");
        if channel == Channel::Casts {
            self.land_copies(link);
        }
        self.land(link, command);
    }

    /// No cast overtakes a segment or a snapshot.
    pub fn land_copies(&mut self, link: usize) {
        while let Some(copy) = self.links[link].channels[Channel::Snapshots as usize].0.pop_front() {
            self.land(link, copy);
        }
    }

    fn land(&mut self, link: usize, command: Command) {
        let Link { zone, session, .. } = self.links[link];
        if let Command::Publish(Publication { id, to: Destination::Journal, body }) = &command
            && std::mem::take(&mut self.links[link].swallows)
            && !self.zones[zone].journal_faults.is_rescuing(self.now)
        {
            self.note_fault(zone, Fault::SwallowedRecord, format!("session {link}"));
            self.note(zone, Fact::Recorded { session: link, is_kept: false, body: body.clone() });
            return self.zones[zone].broker.swallow(session, *id);
        }
        match &command {
            Command::Publish(publication) => self.note_publication(link, publication),
            Command::Acknowledge(tag) => {
                let body = self.zones[zone].broker.delivered(session, *tag);
                if let Some(body) = body.filter(|body| !is_question(body)) {
                    self.note(zone, Fact::Acknowledged(body.clone()));
                }
            }
            _ => {}
        }
        let broker = &mut self.zones[zone].broker;
        if broker.is_connected(session) {
            broker.apply(session, command).expect("a worker sends only commands that make sense");
        } else if let Command::Publish(Publication { to, body, .. }) = command {
            self.coverage.count(Outcome::LatePublication);
            broker.route(to, body);
        }
    }

    /// Notes a publication that is about to land, and lets those who listen react.
    fn note_publication(&mut self, link: usize, Publication { to, body, .. }: &Publication) {
        let (zone, body) = (self.links[link].zone, body.clone());
        match to {
            Destination::Journal => {
                if mentions(&body, "\"begins\"") {
                    self.zones[zone].journal_faults.note_epoch(self.now);
                }
                self.note(zone, Fact::Recorded { session: link, is_kept: true, body });
            }
            Destination::Snapshots => {
                self.zones[zone].journal_faults.note_snapshot();
                self.note(zone, Fact::Log(format!("snapshot from session {link}")));
            }
            Destination::Host { topic, host } => {
                let mailbox = Mailbox::Host { topic: topic.clone(), host: host.clone() };
                let is_returned = self.zones[zone].broker.mailbox(&mailbox).is_none();
                self.note(zone, Fact::Cast { queue: host.to_string(), is_returned, body });
                self.expect_cast(self.node_named(host));
            }
            Destination::AllNodes => self.cast_to_all_nodes(zone, &body),
            Destination::Child { name: to } | Destination::Parent { address: to } => {
                self.note(zone, Fact::Posted { to: to.to_string(), body });
            }
            Destination::Archive | Destination::Question { .. } | Destination::Asker { .. } => {}
            Destination::Results => {
                self.note(zone, Fact::Result(body.clone()));
                self.read_result(&body);
            }
            Destination::Events => self.note(zone, Fact::Event(body)),
            Destination::Reply { queue } => {
                self.note(zone, Fact::Reply { queue: queue.to_string(), body: body.clone() });
                self.read_reply(queue, &body);
            }
            Destination::Rejected { cause, .. } => {
                self.note(zone, Fact::Rejected { cause: cause.clone(), body: body.clone() });
                self.retry_rejected(zone, body);
            }
        }
    }

    /// Holds up one of a session's channels or lanes.
    pub fn stall(&mut self, link: usize, until: Millis) {
        let Link { channels, lanes, .. } = &mut self.links[link];
        // A worker that is behind its journal has the most to get wrong.
        let journal = CHANNELS + Lane::Journal as usize;
        match if self.rng.u8(..3) == 0 { journal } else { self.rng.usize(..CHANNELS + lanes.len()) } {
            channel @ ..CHANNELS => channels[channel].1 = until,
            lane => lanes[lane - CHANNELS] = until,
        }
    }

    /// Breaks a session. Each end notices in its own time, and what was on its way is lost from
    /// some point on, or lands, perhaps long after.
    pub fn sever(&mut self, link: usize) {
        if self.links[link].is_broken() {
            return;
        }
        self.links[link].noticed_at = Some(self.now + self.lingering());
        let copies = self.links[link].channels[Channel::Snapshots as usize].0.len();
        for channel in 0..CHANNELS {
            let late = self.now + self.lingering();
            let (commands, stalled_until) = &mut self.links[link].channels[channel];
            commands.truncate(self.rng.usize(..=commands.len() * 2));
            *stalled_until = late.max(*stalled_until);
        }
        if self.links[link].channels[Channel::Snapshots as usize].0.len() < copies {
            self.links[link].lose_commands(Channel::Casts);
        }
        let delay = self.lingering();
        let Link { zone, session, .. } = self.links[link];
        self.after(delay, move |world| world.zones[zone].broker.disconnect(session));
    }

    /// Has the workers notice the sessions that the broker has ended.
    pub fn sever_orphans(&mut self) {
        for link in 0..self.links.len() {
            let Link { zone, session, .. } = self.links[link];
            if !self.zones[zone].broker.is_connected(session) {
                self.sever(link);
            }
        }
    }

    fn lingering(&mut self) -> Millis {
        if self.one_in(3) { self.rng.u64(..=LINGER_MS) } else { self.latency() }
    }
}

/// A caller's replies keep their order, since the last says that no more will come.
fn reply_queue(command: &Command) -> Option<&str> {
    let Command::Publish(Publication { to: Destination::Reply { queue }, .. }) = command else { return None };
    Some(queue)
}

/// Questions are left out of the trace: they are many, and bind nobody.
pub fn is_question(body: &[u8]) -> bool {
    body.starts_with(br#"{"zonecast_post":{"question""#)
}

pub fn mentions(body: &[u8], text: &str) -> bool {
    memchr::memmem::find(body, text.as_bytes()).is_some()
}
