//! What a parent knows of a child without asking: enough to choose whom to ask first.

use serde::{Deserialize, Serialize};

use crate::ledger::Ledger;
use crate::ledger::fit::STANDARD;
use crate::model::{COMPUTE, Request, Resources};
use crate::plan::{Planner, Purpose};

/// Of a zone and all below it. It holds no sums, which would grow without end round a cycle.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    /// The most RAM, vCPUs and disk that any live host could give one instance. `None` if none is live.
    largest: Option<[i64; 3]>,
    /// The most of each that any host has in all. `None` if no host is known.
    largest_in_all: Option<[i64; 3]>,
    /// The cost of the best host, for an instance of no size.
    cost: Option<f64>,
}

impl Summary {
    /// Of a zone's own hosts.
    pub fn of(planner: &mut Planner, ledger: &Ledger) -> Self {
        let nothing = Request { topic: COMPUTE.into(), instances: vec!["".into()], ..Request::default() };
        let plan = planner.plan(ledger, &nothing, Purpose::Advice, None);
        let cost = planner.costs(ledger, &nothing, &plan).first().copied();
        let rooms = planner.view(ledger).hosts_in_service(COMPUTE);
        let rooms =
            rooms.map(|host| STANDARD.each_ref().map(|resource| host.room(resource).unwrap_or(i64::MAX)));
        let hosts =
            ledger.known_ids().map(|id| ledger.view().host(id)).filter(|it| *it.host.topic == *COMPUTE);
        let totals = hosts.map(|host| {
            STANDARD
                .each_ref()
                .map(|it| host.limit(it).and(host.gauge(it)).map_or(i64::MAX, |gauge| gauge.total))
        });
        Self { largest: rooms.reduce(larger), largest_in_all: totals.reduce(larger), cost }
    }

    /// Takes in a child's, whose costs are to be adjusted like this.
    pub fn include(&mut self, child: &Self, adjust: impl Fn(f64) -> f64) {
        self.largest = self.largest.into_iter().chain(child.largest).reduce(larger);
        self.largest_in_all = self.largest_in_all.into_iter().chain(child.largest_in_all).reduce(larger);
        self.cost = self.cost.into_iter().chain(child.cost.map(adjust)).reduce(f64::min);
    }

    pub fn might_fit(&self, size: &Resources) -> bool {
        let fits = |(resource, room): (_, i64)| size.amount(resource) <= room.max(0);
        self.largest.is_some_and(|largest| STANDARD.iter().zip(largest).all(fits))
    }

    /// Whether any host is large enough, however full it is.
    pub fn might_ever_fit(&self, size: &Resources) -> bool {
        self.largest_in_all.is_none()
            || Self { largest: self.largest_in_all, ..Self::default() }.might_fit(size)
    }

    pub fn cost(&self) -> Option<f64> {
        self.cost
    }
}

fn larger(a: [i64; 3], b: [i64; 3]) -> [i64; 3] {
    std::array::from_fn(|at| a[at].max(b[at]))
}
