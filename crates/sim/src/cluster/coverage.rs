//! Counts what runs have exercised, since a run in which nothing happens proves nothing.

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

labelled! {
    /// A fault that the simulator injects.
    Fault {
        Crash: "a worker crashes",
        CrashInBatch: "a worker crashes between two commands",
        Pause: "a worker pauses",
        Drain: "a worker drains and restarts",
        Reload: "a worker reloads other settings",
        WrongClock: "a worker's clock is a day ahead for a while",
        Disconnect: "a connection breaks",
        Stall: "a lane or channel stalls",
        SwallowedRecord: "a record is confirmed and dropped",
        BrokerCrash: "the broker crashes, and loses acknowledgements and unread entries",
        Retention: "the journal is trimmed up to a snapshot",
        LostSnapshot: "the snapshot is lost",
        LostTail: "the journal loses entries that were read",
        LostHead: "the journal is trimmed with no snapshot",
        DeletedJournal: "the journal is deleted",
        SlowNode: "a node is slow",
        SilentNode: "a node is silent",
        FailingNode: "a node fails its builds",
        NoQueue: "a node has no queue",
        LateReports: "a node's reports overtake each other",
        Fence: "a host is fenced and declared down",
        Poison: "a request crashes a worker",
        Outage: "all the workers of one zone in a tree are down",
        MuteChild: "a child zone never answers",
        SlowLink: "messages between zones are late, and overtake each other",
        RepeatingLink: "orders and answers arrive twice",
        LossyLink: "questions and replies are lost",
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
        Moved: "a move is cast",
        Released: "an instance is released",
        Replaced: "an instance of a dead host is requested again",
        Replied: "a call is answered",
        Redelivered: "a request is redelivered",
        SentTwice: "a request is sent twice",
        RepeatedCast: "a cast repeats",
        RepeatedResult: "a result repeats",
        ReturnedCast: "a cast comes back",
        LatePublication: "a publication outlives its session",
        StaleReport: "a stale report reaches the journal",
        Unreadable: "an unreadable request is rejected",
        PoisonRejected: "a request that crashes workers is rejected",
        Snapshot: "a worker is given a snapshot",
        Epoch: "an epoch begins",
        Rescued: "a survivor mends a break, and every check applies",
        Forgotten: "a break has no sure survivor, and some checks are relaxed",
        LeaseStarted: "a lease's instance is cast",
        LeaseResumed: "a preempted lease's instance is resumed",
        LeaseMoved: "a lease is moved off a host",
        LeaseEnded: "a lease ends in good order",
        ImageFetched: "a host is told to fetch an image",
        Tree: "a tree of zones is run",
        PlacedInChild: "an instance is cast in a child zone",
        PlacedInGrandchild: "an instance is cast two zones down",
        Spanning: "a request is placed in several zones",
        HandedBack: "a child hands instances back",
        Committed: "a child is told to commit a hold",
        Cancelled: "a child is told to cancel a hold",
        ChangedZone: "a failed build is cast in another zone",
        RefusedByTree: "a tree's refusal is found true",
    }
}

/// How often each fault and each outcome occurred.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Coverage {
    faults: [u64; Fault::ALL.len()],
    outcomes: [u64; Outcome::ALL.len()],
}

impl Default for Coverage {
    fn default() -> Self {
        Self { faults: [0; Fault::ALL.len()], outcomes: [0; Outcome::ALL.len()] }
    }
}

impl Coverage {
    pub(super) fn count_fault(&mut self, fault: Fault) {
        self.faults[fault as usize] += 1;
    }

    pub(super) fn count(&mut self, outcome: Outcome) {
        self.count_times(outcome, 1);
    }

    pub(super) fn count_if(&mut self, outcome: Outcome, is_seen: bool) {
        self.count_times(outcome, is_seen.into());
    }

    pub(super) fn count_times(&mut self, outcome: Outcome, times: u64) {
        self.outcomes[outcome as usize] += times;
    }

    pub fn add(&mut self, other: &Self) {
        let theirs = other.faults.iter().chain(&other.outcomes);
        self.faults
            .iter_mut()
            .chain(&mut self.outcomes)
            .zip(theirs)
            .for_each(|(ours, theirs)| *ours += theirs);
    }

    pub fn faults(&self) -> impl Iterator<Item = (&'static str, u64)> {
        Fault::ALL.iter().map(|fault| fault.label()).zip(self.faults)
    }

    pub fn outcomes(&self) -> impl Iterator<Item = (&'static str, u64)> {
        Outcome::ALL.iter().map(|outcome| outcome.label()).zip(self.outcomes)
    }
}
