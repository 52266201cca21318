//! Checks, once all is at rest, that each zone holds room for just the guests that its hosts have.

use super::claims::{Claims, Purpose};
use super::history::{History, NEVER};
use super::messages::{Kind, Needs, items, size, text};
use super::{Findings, Promise};
use crate::cluster::coverage::{Excuse, Outcome};
use crate::cluster::trace::{Moment, Power, Size};

/// What a zone last said of a host.
pub struct Account {
    pub moment: Moment,
    /// It was declared down, and has not come back.
    pub is_down: bool,
    pub guests: Vec<(String, Size)>,
}

impl Account {
    pub fn of(history: &History, host: &str) -> Option<Self> {
        let (moment, reply) = history.calls_on(Kind::ShowHost, host).last()?.replies.first()?;
        let detail = &reply["result"][0];
        let guests = items(&detail["guests"]).map(|guest| (text(&guest["id"]), size(&guest["size"])));
        let is_down = detail["state"] != "up" && detail["state"] != "disabled";
        Some(Self { moment: *moment, is_down, guests: guests.collect() })
    }
}

/// Why the end of an instance may be amiss.
pub fn excuse(claims: &Claims, instance: &str) -> Option<Excuse> {
    let since = claims.origin_of(instance).map_or(0, |origin| origin.sent[0]);
    // A repeat that finds no queue stands, since nothing tells whether a first cast got through.
    let casts = || claims.history.casts.iter().filter(|cast| cast.instance == instance);
    let stands_unsent = casts().any(|cast| {
        let mut results = cast.request.iter().flat_map(|&at| &claims.history.requests[at].results);
        casts().all(|copy| copy.is_returned || (copy.position, &copy.host) != (cast.position, &cast.host))
            && results.any(|(_, result)| result.places(instance, &cast.host))
    });
    let no_queue = stands_unsent.then_some(Excuse::QueueLost);
    claims.history.lapse(since..=NEVER).or(claims.history.lost_cast(instance)).or(no_queue)
}

/// A guest that has left its cells or devices to be resized keeps the new size even if the resize fails.
fn awaits_size(claims: &Claims, instance: &str, host: &str, size: Size) -> bool {
    claims.of_instance(instance).any(|claim| {
        let is_one_way = claim.purpose == Purpose::Resize && claim.spec().needs != Needs::default();
        is_one_way && claim.size_before.is_none() && (claim.host, claim.size) == (host, size)
    })
}

pub fn check(claims: &Claims, findings: &mut Findings) {
    let history = claims.history;
    for (name, host) in &history.hosts {
        let Some(account) = Account::of(history, name) else { continue };
        let mut is_true = true;
        let mut violate = |instance: &str, what: String| {
            is_true = false;
            findings.violate_unless(excuse(claims, instance), Promise::TrueAccount, account.moment, what);
        };
        let guests = || host.stays.iter().filter_map(|stay| Some((stay.instance, stay.last_state()?)));
        for (instance, size) in &account.guests {
            match guests().find(|(id, _)| id == instance).filter(|_| !account.is_down) {
                None => violate(instance, format!("{instance} holds room on {name}, which does not run it")),
                Some((_, state))
                    if state.power == Power::Off && awaits_size(claims, instance, name, *size) => {}
                Some((_, state)) if state.size != *size => {
                    violate(
                        instance,
                        format!("{instance} holds {size:?} on {name}, and has {:?}", state.size),
                    );
                }
                Some(_) => {}
            }
        }
        for (instance, _) in guests().filter(|(_, state)| state.power != Power::Off && !account.is_down) {
            if !account.guests.iter().any(|(id, _)| id == instance) {
                violate(instance, format!("{instance} runs on {name}, and holds no room there"));
            }
        }
        findings.coverage.count_if(Outcome::TrueAccount, is_true);
    }
}
