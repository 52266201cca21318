//! The state that all of a worker's parts share, and the view of it that each is lent.

use std::time::Duration;

use super::journal::{JournalClient, JournalWriter, Phase, Waiter};
use super::observe::{History, Metrics};
use super::outbox::Outbox;
use super::{Command, Destination, FenceSettings};
use crate::ledger::{About, Epoch, Lead, Ledger, Op, Verdict, WorkerId};
use crate::model::{COMPUTE, Name};
use crate::plan::{ClusterView, Planner};
use crate::policy::Policy;
use crate::wire::{self, Heard, ReportReader};
use crate::zones::{self, Sealer};

pub struct Config {
    pub id: WorkerId,
    pub topic: Name,
    pub mode: Mode,
    pub about: Option<About>,
    pub zones: zones::Config,
    pub fencing: FenceSettings,
    /// How many requests a session may have in hand.
    pub prefetch: usize,
    pub page_size: PageSize,
    /// It answers none of Nova's calls.
    pub is_shadow: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Serve,
    /// The worker only exports or imports the ledger.
    Transfer,
}

/// A page ends at this size, so that no reply holds up requests for long.
#[derive(Debug, Clone, Copy)]
pub struct PageSize {
    /// The limit for a page of hosts or aggregates.
    pub bytes: usize,
    /// The limit for a page of leases.
    pub lease_instances: usize,
}

impl Config {
    /// Whether a name is the zone's topic, or lies under it.
    pub fn owns(&self, name: &str) -> bool {
        name.strip_prefix(&*self.topic).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }
}

/// What a part of the worker may use. It can only read the ledger, which changes through the journal.
pub struct Context<'a> {
    pub config: &'a Config,
    pub now: Duration,
    pub is_draining: bool,
    pub ledger: &'a Ledger,
    pub planner: &'a mut Planner,
    pub journal: &'a mut JournalWriter,
    pub outbox: &'a mut Outbox,
    pub sealer: &'a mut Sealer,
    pub metrics: &'a mut Metrics,
    pub history: &'a History,
}

impl Context<'_> {
    pub fn view(&self) -> ClusterView<'_> {
        self.planner.view(self.ledger)
    }

    /// The step is lost if another worker has taken the lead by the time that it lands.
    pub fn append_as_leader(&mut self, step: Lead) {
        self.journal.append(&Op::Lead { term: self.ledger.term(), step }, Waiter::Nobody);
    }

    pub fn ask_all_nodes_to_report(&mut self) {
        self.ask_for_reports(Destination::AllNodes);
    }

    /// For a host whose heartbeats stand for a report that the ledger lacks.
    fn ask_to_report(&mut self, host: &Name) {
        self.ask_for_reports(Destination::Host { topic: COMPUTE.into(), host: host.clone() });
    }

    fn ask_for_reports(&mut self, to: Destination) {
        let unique_id = u128::from(self.config.id) << 64 | u128::from(self.ledger.position());
        self.outbox.publish(to, wire::publish_service_capabilities(unique_id), None);
    }
}

/// Owns what a [`Context`] lends, and keeps the planner and the history in step with the ledger.
pub struct Shared {
    pub config: Config,
    /// The time that the worker was last told.
    pub now: Duration,
    pub is_draining: bool,
    pub ledger: Ledger,
    pub planner: Planner,
    pub journal: JournalClient,
    pub outbox: Outbox,
    pub metrics: Metrics,
    pub history: History,
    sealer: Sealer,
    reports: ReportReader,
}

impl Shared {
    pub fn new(id: WorkerId, topic: &str, mode: Mode, policy: Policy, journal: JournalClient) -> Self {
        let ledger = Ledger::default();
        Self {
            config: Config {
                id,
                topic: topic.into(),
                mode,
                about: None,
                zones: zones::Config::default(),
                fencing: FenceSettings::default(),
                prefetch: usize::MAX,
                page_size: PageSize { bytes: 1 << 20, lease_instances: 2000 },
                is_shadow: false,
            },
            now: Duration::ZERO,
            is_draining: false,
            planner: Planner::new(&ledger, policy, id).keeping_choices(),
            ledger,
            journal,
            outbox: Outbox::default(),
            metrics: Metrics::default(),
            history: History::default(),
            sealer: Sealer::new(id),
            reports: ReportReader::default(),
        }
    }

    pub fn context(&mut self) -> Context<'_> {
        Context {
            config: &self.config,
            now: self.now,
            is_draining: self.is_draining,
            ledger: &self.ledger,
            planner: &mut self.planner,
            journal: &mut self.journal.writer,
            outbox: &mut self.outbox,
            sealer: &mut self.sealer,
            metrics: &mut self.metrics,
            history: &self.history,
        }
    }

    pub fn is_serving(&self) -> bool {
        self.journal.phase() == Phase::Serving
    }

    pub fn is_ready(&self) -> bool {
        let is_able = match self.config.mode {
            Mode::Serve => !self.ledger.is_recovering(),
            Mode::Transfer => self.journal.has_carried_over(),
        };
        self.is_serving() && !self.is_draining && is_able
    }

    /// Returns whether the ledger took the report.
    pub fn fold_report(&mut self, body: &[u8], only_host: Option<&str>) -> bool {
        let first_event = self.ledger.unpublished().end();
        let folded = self.reports.fold_from(only_host, body, &mut self.ledger);
        match &folded {
            Ok(Some(host)) if self.is_serving() && self.ledger.leader() == Some(self.config.id) => {
                self.context().ask_to_report(host)
            }
            Ok(_) => {}
            Err(problem) => {
                self.metrics.stats.bad_reports += 1;
                tracing::warn!("ignored a bad report: {problem}");
            }
        }
        self.planner.note_changes(self.ledger.take_changes());
        self.history.note_events(&self.ledger, first_event);
        folded.is_ok()
    }

    /// Keeps a report that lies past a break, for the next epoch.
    pub fn keep_report(&mut self, body: &[u8], only_host: Option<&str>) {
        if let Ok(Heard::Report(report)) =
            self.reports.read_from(only_host, body, &self.ledger.rules().report_units, None)
        {
            self.journal.keep_report(report, &self.ledger);
        }
    }

    pub fn fold_op(&mut self, op: &Op, writer: WorkerId) -> Verdict {
        if let Op::Rules(rules) = op
            && self.is_serving()
            && **rules != *self.ledger.rules()
        {
            if writer == self.config.id && rules.report_units != self.ledger.rules().report_units {
                // A heartbeat would repeat the figures as they were read in the old units.
                self.context().ask_all_nodes_to_report();
            }
            let rules = serde_json::json!(rules);
            tracing::warn!(%rules, "a worker has changed the rules by which the whole zone reads reports");
        }
        let first_event = self.ledger.unpublished().end();
        let verdict = self.ledger.apply(op);
        self.planner.note_changes(self.ledger.take_changes());
        self.journal.on_folded(op, verdict, &self.ledger, self.now);
        self.history.note_op(&self.ledger, op, verdict, writer);
        // The events that come over from the last epoch are in the history already.
        if !matches!(op, Op::Carryover(_)) {
            self.history.note_events(&self.ledger, first_event);
        }
        match (op, verdict) {
            (&Op::Tick { number, .. }, Verdict::Diverged) => self.metrics.note_disagreement(number, writer),
            (&Op::Lead { term, step: Lead::Take(leader) }, Verdict::Held) if leader == self.config.id => {
                tracing::info!(term, "this worker now leads the zone");
            }
            _ => {}
        }
        verdict
    }

    /// Does what is due once the record with a tick has been folded whole.
    pub fn after_tick(&mut self, is_own_tick: bool) {
        self.journal.after_tick(is_own_tick, &self.ledger, &mut self.outbox);
        if self.is_ready() {
            self.journal.show_presence(self.config.id, &self.ledger);
        }
        // Each ask is further from the last, so that few pile up for a host that is dead.
        if is_own_tick && self.ledger.tick().is_power_of_two() && self.ledger.awaits_reports() {
            let cx = &mut self.context();
            let hosts = cx.ledger.hosts().iter().filter(|host| host.profile.sends_heartbeats);
            for host in hosts.filter(|host| cx.ledger.awaits_report(host)) {
                cx.ask_to_report(&host.name);
            }
        }
    }

    /// Loads a snapshot, if it is ahead of the ledger. The error says why the worker must stop.
    pub fn load(&mut self, snapshot: Option<&[u8]>) -> Result<(), String> {
        if self.journal.load(snapshot, &mut self.ledger)? {
            self.planner.reset(&self.ledger);
        }
        Ok(())
    }

    pub fn begin_epoch(&mut self, epoch: &Epoch, writer: WorkerId) {
        self.journal.begin_epoch(epoch, writer == self.config.id, &mut self.ledger);
        self.planner.reset(&self.ledger);
    }

    pub fn on_caught_up(&mut self) {
        if !self.journal.on_caught_up(&self.ledger, &mut self.outbox) || self.config.mode == Mode::Transfer {
            return;
        }
        self.announce_membership();
        self.planner.warm_up(&self.ledger);
        self.journal.start_tick_timer(self.now);
        if !self.is_draining {
            self.outbox.push(Command::Consume);
        }
        let has_own_nodes = !self.planner.policy().settings().serves_nova;
        if has_own_nodes && (self.ledger.host_count() == 0 || self.ledger.is_recovering()) {
            // Asking is quicker than waiting out the nodes' periods.
            self.context().ask_all_nodes_to_report();
        }
        tracing::info!(hosts = self.ledger.host_count(), "caught up with the journal");
    }

    pub fn drain(&mut self) {
        let was_draining = std::mem::replace(&mut self.is_draining, true);
        if !was_draining && self.is_serving() {
            self.outbox.push(Command::StopConsuming);
            self.announce_membership();
        }
    }

    pub fn run_timers(&mut self) {
        self.planner.follow_admin_changes(&self.ledger);
        self.journal.append_due(&self.ledger, self.now);
    }

    /// Closes the next record, if one may leave, and takes all that is to be done on the bus.
    pub fn flush(&mut self) -> Vec<Command> {
        self.journal.flush(&self.ledger, &mut self.outbox, self.now);
        self.outbox.take()
    }

    /// Tells the journal that this worker has begun or ceased to serve, unless that is known.
    fn announce_membership(&mut self) {
        let worker = self.config.id;
        let listed = self.ledger.members().find(|(id, ..)| *id == worker).map(|(_, about, _)| about);
        let about = if self.is_draining { None } else { self.config.about.as_ref() };
        if listed != about {
            self.journal.writer.append(&Op::Register { worker, about: about.cloned() }, Waiter::Nobody);
        }
    }
}
