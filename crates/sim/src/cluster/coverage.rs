//! Counts what runs have exercised, since a run in which nothing happens proves nothing, and what their
//! audits have excused.

use std::collections::BTreeMap;

use super::feature_names;

/// Declares an enum with a label for each variant, and the list of them all.
macro_rules! labelled {
    ($(#[$doc:meta])* $name:ident { $($variant:ident: $label:literal,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum $name { $(#[doc = $label] $variant,)* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn label(self) -> &'static str {
                match self { $(Self::$variant => $label,)* }
            }
        }
    };
}
pub(crate) use labelled;

labelled! {
    /// A fault that the simulator injects.
    Fault {
        Crash: "a worker crashes",
        CrashInBatch: "a worker crashes between two commands",
        Pause: "a worker pauses",
        Drain: "a worker drains and restarts",
        Reload: "a worker reloads other settings",
        WrongClock: "a worker's clock jumps, and later jumps back",
        Disconnect: "a connection breaks",
        Stall: "a lane or channel stalls",
        SwallowedRecord: "a record is confirmed and dropped",
        Outage: "all the workers of a zone are down",
        Poison: "a request crashes a worker",
        CrashingZone: "a zone's workers crash whenever they decide",
        Unreadable: "a request is unreadable",
        BrokerCrash: "the broker crashes, and loses acknowledgements and unread entries",
        Retention: "the journal is trimmed up to a snapshot",
        Overflow: "reports push any part of the journal out",
        LostSnapshot: "the snapshot is lost",
        LostTail: "the journal loses entries that were read",
        LostHead: "the journal is trimmed with no snapshot",
        DeletedJournal: "the journal is deleted",
        SlowNode: "a driver is slow",
        InertNode: "a node reports, and takes no casts",
        SilentNode: "a node's reports are lost",
        LateReports: "a node's reports overtake each other",
        FailingBuilds: "a driver fails its builds",
        FailingMoves: "a driver fails its moves",
        FailingActions: "a driver fails its other actions",
        NodeDisconnect: "a node's connection breaks",
        NoQueue: "a node's queue is deleted",
        AgentCrash: "an agent crashes, and its clock may jump",
        PowerCut: "a host loses its power for a while",
        Reboot: "a host shuts down, and boots again",
        GuestCrash: "a guest crashes",
        GuestShutdown: "a guest shuts itself down",
        Fence: "a host is fenced and declared down",
        SlowLink: "messages between zones are late, and overtake each other",
        RepeatingLink: "orders and answers arrive twice",
        LossyLink: "questions and replies are lost",
    }
}

impl Fault {
    /// Whether a zone's workers go on at their usual pace.
    pub fn spares_workers(self) -> bool {
        use Fault::*;
        matches!(
            self,
            SlowNode
                | InertNode
                | SilentNode
                | LateReports
                | FailingBuilds
                | FailingMoves
                | FailingActions
                | NodeDisconnect
                | NoQueue
                | AgentCrash
                | PowerCut
                | Reboot
                | GuestCrash
                | GuestShutdown
                | Fence
                | Unreadable
                | WrongClock
                | RepeatingLink
        )
    }
}

labelled! {
    /// Something that came of a run.
    Outcome {
        Placed: "an instance is cast to a host",
        PlacedInGroup: "a member of a server group is cast",
        PlacedInPart: "a request is placed in part",
        Refused: "a refusal is found true",
        OverQuota: "a quota's refusal is found true",
        BestChoice: "a lone worker's choice is found best",
        LostRace: "a claim loses a race",
        Solved: "a request is claimed as a solver placed it",
        Rescheduled: "a failed build is cast again",
        Migrated: "a live migration arrives",
        Resized: "a resize arrives",
        MoveFailed: "a move is cast, and does not arrive",
        MovedWithSpec: "an instance with traits, specs or a zone is moved",
        MovedWithHint: "an instance that a hint ties to another is moved",
        Assigned: "an instance is given pinned CPUs, huge pages or a device",
        MovedWithAssignment: "such an instance is moved or resized",
        Deleted: "a delete is carried out",
        Commanded: "a command is carried out",
        Released: "an instance is released",
        Replaced: "an instance of a dead host is requested again",
        HostReturned: "a host that was declared down returns",
        Fenced: "the leader fences a host",
        Evacuated: "an evacuated instance runs",
        EvacuatedInLease: "such an instance is a lease's",
        EvacueeWaits: "an evacuated instance is left waiting for room",
        LeftoverCleared: "a host clears the leftover of an instance that lives elsewhere",
        GuestReturned: "a guest runs again after a boot or a crash",
        GuestLeftOff: "a guest that shut itself down, or was lost, is left off",
        Replied: "a call is answered",
        Redelivered: "a request is redelivered",
        SentTwice: "a request is sent twice",
        RepeatedCast: "a cast repeats",
        RepeatedResult: "a result repeats",
        ReturnedCast: "a cast comes back",
        LatePublication: "a publication outlives its session",
        StaleReport: "a stale report reaches the journal",
        LoneHeartbeat: "a heartbeat reaches the journal without its report",
        PoisonRejected: "a request that crashes workers is rejected",
        Snapshot: "a worker is given a snapshot",
        Epoch: "an epoch begins",
        Rescued: "a survivor mends a break",
        Forgotten: "a break has no sure survivor",
        Waited: "an instance waits for room",
        StartedAfterWait: "an instance is cast after it has waited",
        WaitExpired: "an instance waits in vain",
        Evicted: "a spot instance is evicted for an ordinary one",
        EvictedForLease: "a spot instance is evicted for a lease",
        EvictedInChild: "a spot instance is evicted in a child zone",
        WaitedAgain: "an evicted instance waits again",
        LeaseStarted: "a lease's instance is cast",
        LeaseOnTime: "a reservation starts on time",
        LeaseResumed: "a preempted lease's instance is resumed",
        LeaseMoved: "a lease gets a new plan",
        LeaseEnded: "a lease ends in good order",
        ImageFetched: "a host is told to fetch an image",
        PlacedInChild: "an instance is cast in a child zone",
        PlacedInGrandchild: "an instance is cast two zones down",
        Spanning: "a request is placed in several zones",
        HandedBack: "a child hands instances back",
        Committed: "a child is told to commit a hold",
        Cancelled: "a child is told to cancel a hold",
        ChangedZone: "a failed build is cast in another zone",
        RefusedByTree: "a tree's refusal is found true",
        TrueAccount: "a zone's last account of a host is found true",
    }
}

labelled! {
    /// An assumption of `docs/guarantees.md` that a run broke, for which a broken promise is let pass.
    Excuse {
        JournalLost: "The streams keep what they have taken",
        QueueLost: "Queues are durable",
        Unavailable: "A reservation's hosts and a worker are up",
        WrongClocks: "Most clocks are right",
        Adopted: "An adopted instance has only the spec that its host reports",
    }
}

/// How often each feature, fault, outcome and excuse occurred.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Coverage(BTreeMap<&'static str, u64>);

impl Coverage {
    pub(super) fn count_feature(&mut self, name: &'static str) {
        self.count_label(name, 1);
    }

    pub(super) fn count_fault(&mut self, fault: Fault) {
        self.count_label(fault.label(), 1);
    }

    pub(super) fn count_excuse(&mut self, excuse: Excuse) {
        self.count_label(excuse.label(), 1);
    }

    pub(super) fn count(&mut self, outcome: Outcome) {
        self.count_times(outcome, 1);
    }

    pub(super) fn count_if(&mut self, outcome: Outcome, is_seen: bool) {
        self.count_times(outcome, is_seen.into());
    }

    pub(super) fn count_times(&mut self, outcome: Outcome, times: u64) {
        self.count_label(outcome.label(), times);
    }

    pub(crate) fn count_label(&mut self, label: &'static str, times: u64) {
        if times > 0 {
            *self.0.entry(label).or_default() += times;
        }
    }

    pub fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|(label, times)| self.count_label(label, *times));
    }

    pub fn times(&self, label: &str) -> u64 {
        self.0.get(label).copied().unwrap_or(0)
    }

    /// The counts under their headings.
    pub fn sections(&self) -> [(&'static str, Vec<(&'static str, u64)>); 4] {
        let counted = |label| (label, self.times(label));
        [
            ("features", feature_names().map(counted).collect()),
            ("faults", Fault::ALL.iter().map(|it| counted(it.label())).collect()),
            ("outcomes", Outcome::ALL.iter().map(|it| counted(it.label())).collect()),
            ("excuses", Excuse::ALL.iter().map(|it| counted(it.label())).collect()),
        ]
    }
}
