//! What runs of this mode count.

use crate::cluster::{Coverage, labelled};

labelled! {
    /// Something that a seed's cloud has.
    Feature {
        Workers: "several workers",
        Cells: "two cells",
        Guessing: "workers guess from the mirror",
        ReadingWhole: "workers read the whole cloud for each call",
        Hardware: "NUMA cells, huge pages and PCI pools",
        Nested: "a nested provider",
        Groups: "server groups",
        Labels: "zones and traits",
        SlowJournal: "workers hear of the journal late",
        HostCasts: "hosts send casts",
        Stock: "a stock scheduler works beside zonecast",
        Shadow: "the workers are shadows",
    }
}

labelled! {
    /// A fault that the simulator injects.
    Fault {
        Crash: "a worker crashes",
        CrashInBatch: "a worker crashes between two commands",
        Pause: "a worker pauses",
        Disconnect: "a connection breaks",
        Blackout: "all workers are down until the callers give up",
        BrokerCrash: "the broker crashes, and loses acknowledgements",
        SentTwice: "a call is sent twice",
        Unreadable: "a call is unreadable",
        PlacementDown: "Placement is down",
        PlacementSlow: "Placement answers late",
        PlacementConflict: "Placement finds a concurrent update",
        LostAnswer: "Placement acts, and its answer is lost",
        ConductorDown: "the top conductor is down",
        CellDown: "a cell is down",
        Starvation: "calls hold all the conductor's threads",
        FailedBuild: "a host fails a build or a move",
        EarlyDelete: "a server is deleted before it has a host",
        Disable: "an operator disables or enables a host",
        ForceDown: "an operator forces a host down or up",
        Silence: "a host's heartbeats stop or resume",
        Regroup: "an operator moves a host between aggregates",
        Retrait: "an operator changes a host's traits",
    }
}

labelled! {
    /// Something that came of a run.
    Outcome {
        Booted: "a server is built on zonecast's choice",
        Batch: "a batch is placed",
        InGroup: "a member of a server group is placed",
        WithHardware: "a server with pinned CPUs, huge pages or a device is placed",
        OnNested: "a server is given a nested provider",
        OnTarget: "a requested host is given",
        Alternate: "a server goes to an alternate",
        Resized: "a resize arrives",
        Migrated: "a live migration arrives",
        Evacuated: "an evacuation arrives",
        Deleted: "a server is deleted",
        Checked: "a guess is checked",
        AskedForAll: "Placement is asked for every candidate",
        LostRace: "a claim loses a race",
        NoRoom: "Placement lacks the room that it offered",
        Conflict: "a consumer's generation is another",
        Released: "a worker gives allocations back",
        Redelivered: "a call is redelivered",
        Repeated: "an answer is repeated",
        Abandoned: "a worker finds that Nova has stopped waiting",
        Refused: "a refusal is found true",
        Failed: "a failure is found to have its outage",
        Rejected: "a call is rejected",
        Compared: "a shadow compares a choice",
    }
}

labelled! {
    /// A known limit of this mode, for which a broken promise is let pass.
    Excuse {
        Starved: "the conductor was silent for 10 s with 8 calls open, so the mirror had to do",
        GaveUp: "the caller gave up before any worker had its call",
        SetAside: "a call was with a worker at five failures in a row, and was set aside unread",
        LateWrite: "Placement carried out a write that its worker had lost track of, after the refusal",
        SlowRival: "another call's claim stayed unallocated for the 5 s that a refusal waits",
        LiveClaim: "a live migration's destination had named itself, and not yet saved its figures",
    }
}

/// The counts under their headings.
pub fn sections(coverage: &Coverage) -> [(&'static str, Vec<(&'static str, u64)>); 4] {
    let counted = |label| (label, coverage.times(label));
    [
        ("features", Feature::ALL.iter().map(|it| counted(it.label())).collect()),
        ("faults", Fault::ALL.iter().map(|it| counted(it.label())).collect()),
        ("outcomes", Outcome::ALL.iter().map(|it| counted(it.label())).collect()),
        ("excuses", Excuse::ALL.iter().map(|it| counted(it.label())).collect()),
    ]
}
