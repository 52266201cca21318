//! Switches off one safeguard at a time, to show that the cluster simulator notices.
//! Only debug builds can.

use std::cell::Cell;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sabotage {
    /// An agent does not notice that its machine has booted.
    Autostart,
    /// A worker tells a host that every guest is its own, and may be started.
    Ownership,
    /// A worker has a leftover destroyed with its shared disk, though its instance lives on.
    SharedDisks,
    /// A claim holds whether or not it still fits.
    ClaimCheck,
    /// A claim holds whether or not its cells, CPUs, pages and devices are still free.
    AssignmentCheck,
    /// An agent offers its huge pages as ordinary memory too.
    OrdinaryMemory,
    /// A claim holds whether or not its project's quota still admits it.
    QuotaCheck,
    /// A redelivered request is taken for a new one.
    Redelivery,
    /// A report counts whatever its `sequence`.
    StaleReports,
    /// A request is acknowledged before its result is confirmed.
    WaitForConfirms,
    /// A refusal holds though room has appeared since it was planned.
    RefusalCheck,
    /// An instance or a server group may go to a second zone.
    ZoneCheck,
    /// A plain instance may take room that leases have reserved.
    ReservedRoom,
    /// A worker acts on records that it has not archived.
    Archive,
    /// A move is planned without the rules that its instance was booted with.
    KeptSpec,
    /// A move is planned without the rules that name its instance.
    OthersRules,
    /// A request is placed in part though it needs more.
    MinCount,
    /// A failed build is placed again however often it has failed.
    MaxAttempts,
    /// Every host's memory weighs the same.
    Weights,
    /// A result leaves out the way to a child zone.
    ZonePath,
    /// The leader passes over its events.
    Events,
    /// The leader drops the casts that end a lease's guests.
    LeaseStop,
    /// A move that fails keeps its destination's room.
    MoveEnd,
    /// `host down` does not list what was lost.
    LostList,
    /// Ordinary instances are evicted too.
    SpotOnly,
    /// All spot instances of a host are evicted, however few would do.
    FewestVictims,
    /// An instance is cast while its victims are still there.
    AwaitVictims,
    /// Spot instances stay in the room of a lease that is about to begin.
    LeaveInTime,
    /// A waiting request keeps no host from those behind it.
    WaitTurn,
    /// A waiting request whose time has run out leaves the queue, and nobody is told.
    WaitEnd,
    /// A host counts as fenced whatever the fence program says.
    Fence,
    /// An evacuee is told of, and never joins the queue.
    Evacuation,
    /// A snapshot's reader starts one position further on, and so has another ledger than its writer.
    SameLedger,
}

thread_local! {
    static CURRENT: Cell<Option<Sabotage>> = const { Cell::new(None) };
}

impl Sabotage {
    pub fn is_on(self) -> bool {
        cfg!(debug_assertions) && CURRENT.get() == Some(self)
    }
}

/// Does some work on this thread, with a safeguard off.
pub fn with<T>(sabotage: Sabotage, work: impl FnOnce() -> T) -> T {
    CURRENT.set(Some(sabotage));
    let done = work();
    CURRENT.set(None);
    done
}
