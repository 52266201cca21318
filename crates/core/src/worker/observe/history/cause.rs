//! Sorts refusals into a few causes, for counting.

use crate::ledger::Refused;
use crate::model::ErrorClass;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RefusalCause {
    Ram,
    Vcpus,
    Disk,
    Quota,
    Group,
    NoLiveHost,
    Attempts,
    /// Any other rule, such as a trait that no host has.
    Filter,
    /// No search for a host failed: the instance was not found, say.
    Other,
}

/// The words by which a reason tells the causes apart.
const WORDS: [(&str, RefusalCause); 9] = [
    ("short of RAM ", RefusalCause::Ram),
    ("short of vCPUs ", RefusalCause::Vcpus),
    ("short of disk ", RefusalCause::Disk),
    ("apart from the affinity group", RefusalCause::Group),
    ("at their limit of members of the anti-affinity group", RefusalCause::Group),
    ("silent for", RefusalCause::NoLiveHost),
    ("closed until", RefusalCause::NoLiveHost),
    ("forced down", RefusalCause::NoLiveHost),
    ("disabled", RefusalCause::NoLiveHost),
];

impl RefusalCause {
    /// In the order of their declaration.
    pub const ALL: [Self; 9] = [
        Self::Ram,
        Self::Vcpus,
        Self::Disk,
        Self::Quota,
        Self::Group,
        Self::NoLiveHost,
        Self::Attempts,
        Self::Filter,
        Self::Other,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ram => "ram",
            Self::Vcpus => "vcpus",
            Self::Disk => "disk",
            Self::Quota => "quota",
            Self::Group => "group",
            Self::NoLiveHost => "no_live_host",
            Self::Attempts => "attempts",
            Self::Filter => "filter",
            Self::Other => "other",
        }
    }

    /// What ruled out the hosts that came closest. It goes by the reason's words, since those are all
    /// that comes back from a child zone. A reason counts hosts by cause, the commonest first.
    pub fn of(refused: &Refused) -> Self {
        let reason = &*refused.reason;
        let tally = [" hosts: ", " host: "].into_iter().find_map(|mark| reason.split_once(mark));
        match tally {
            _ if refused.error == ErrorClass::InstanceLimitExceeded => Self::Quota,
            Some((_, tally)) => {
                let causes = tally.split(", ").filter_map(Self::of_clause);
                causes.min_by_key(|cause| cause.distance()).unwrap_or(Self::NoLiveHost)
            }
            None if reason.contains("no attempt is left") => Self::Attempts,
            None if refused.error == ErrorClass::NoValidHost => Self::Filter,
            None => Self::Other,
        }
    }

    /// How far a host was from fitting. Room is checked last, so one that lacks it was otherwise right.
    fn distance(self) -> u8 {
        match self {
            Self::Ram | Self::Vcpus | Self::Disk => 0,
            Self::Group => 1,
            Self::NoLiveHost => 3,
            _ => 2,
        }
    }

    /// `None` unless it starts with a count of hosts.
    fn of_clause(clause: &str) -> Option<Self> {
        let (_, words) = clause.split_once(' ').filter(|(count, _)| count.parse::<usize>().is_ok())?;
        Some(
            WORDS
                .iter()
                .find(|(start, _)| words.starts_with(start))
                .map_or(Self::Filter, |&(_, cause)| cause),
        )
    }
}
