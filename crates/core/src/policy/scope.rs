//! How a built-in rule tells the index what its answer depends on.

use std::hash::{Hash, Hasher};

use crate::ledger::HostId;

/// What a rule reads when it judges hosts for one instance. The index trusts this, and a property
/// test holds it to the plain scan. A filter that is indexed gives all hosts the same cause.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Scope {
    /// Nothing: every host passes, or has the raw value 0.
    Nothing,
    /// The host alone. A rule that says so must say so for every instance.
    Host,
    /// The host's room for the standard resource at this place in `fit::STANDARD`.
    Room(usize),
    /// The class key, and the host's platform and aggregates, which many hosts share. For filters only.
    Kind,
    /// The class key, and the host's name, aggregates and profile. For filters only.
    Profile,
    /// The class key, and anything about the host. For filters only.
    Usage,
    /// Only these hosts can pass. For filters only.
    Only(Vec<HostId>),
    /// All other hosts pass, or have the raw value 0.
    Except(Vec<HostId>),
    /// A host passes if it has fewer members of the instance's server group than this, or has the instance.
    /// For filters only.
    PeersBelow(u32),
    /// The rule must be asked about every host.
    Anything,
}

/// The parts of a request that a filter reads. Requests with the same key share cached verdicts.
/// The key keeps the bytes rather than a hash, so two classes never collide.
#[derive(Debug, Default)]
pub struct ClassKey(Vec<u8>);

impl ClassKey {
    /// Adds a part of the request.
    pub fn push(&mut self, part: impl Hash) {
        part.hash(self);
    }

    /// Adds the parts of the request that a filter of this `scope` reads. Without any, the filter
    /// has nothing to do.
    pub(super) fn of(&mut self, scope: Scope, parts: impl IntoIterator<Item = impl Hash>) -> Scope {
        let before = self.0.len();
        parts.into_iter().for_each(|part| self.push(part));
        if self.0.len() > before { scope } else { Scope::Nothing }
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl Hasher for ClassKey {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(&self.0)
    }
}
