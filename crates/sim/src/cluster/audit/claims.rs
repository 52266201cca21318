//! The claims that casts show to have held, and how long each certainly had to last.
//!
//! A claim is made at one of the bids for it. Its zone may not free it while its host has the guest, or
//! may yet build it.

use std::collections::BTreeMap;

use super::history::{Bid, Cast, History, NEVER, Request, Span, Stay, Step};
use super::messages::{Kind, Spec, items};
use crate::cluster::config::Config;
use crate::cluster::coverage::Excuse;
use crate::cluster::trace::{Moment, Power, Size};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Build,
    Migrate,
    Resize,
    Resume,
}

pub struct Claim<'a> {
    pub purpose: Purpose,
    /// The first cast, and then its repeats.
    pub casts: Vec<&'a Cast>,
    /// The request that it serves, unless a lease made it.
    pub request: Option<&'a Request>,
    /// The request that first asked for the instance.
    pub origin: &'a Request,
    pub instance: &'a str,
    pub host: &'a str,
    pub zone: usize,
    /// The places in the history of the bids of which one held.
    pub bids: Vec<usize>,
    pub made: Span,
    /// The least that it took when it was made.
    pub size: Size,
    /// The size of its guest, if the host had that already.
    pub size_before: Option<Size>,
    /// The guest that came of it.
    pub stay: Option<&'a Stay<'a>>,
    /// The least that it held, until it may have ended.
    pub held: Size,
    pub may_end_at: Moment,
}

pub struct Claims<'a> {
    pub history: &'a History<'a>,
    pub all: Vec<Claim<'a>>,
    origins: BTreeMap<&'a str, &'a Request>,
}

impl<'a> Claim<'a> {
    pub fn spec(&self) -> &'a Spec {
        &self.origin.ask.spec
    }

    pub fn is_move(&self) -> bool {
        matches!(self.purpose, Purpose::Migrate | Purpose::Resize)
    }

    pub fn is_leased(&self) -> bool {
        self.origin.ask.kind == Kind::CreateLease
    }

    pub fn is_evacuation(&self) -> bool {
        self.request.is_some_and(|request| request.ask.is_evacuation)
    }

    pub fn cast_at(&self) -> Moment {
        self.casts[0].moment
    }

    pub fn position(&self) -> u64 {
        self.casts[0].position
    }

    /// From the first moment at which it may have been planned until it was surely made.
    pub fn planned(&self) -> Span {
        self.request.unwrap_or(self.origin).sent[0].min(*self.made.start())..=*self.made.end()
    }

    /// Whether the other claim stood throughout the time in which this one was made.
    pub fn is_beside(&self, other: &Self) -> bool {
        let is_earlier = other.bids.last().zip(self.bids.first()).is_some_and(|(theirs, ours)| theirs < ours);
        is_earlier && other.may_end_at > *self.made.end()
    }
}

impl<'a> Claims<'a> {
    pub fn of(history: &'a History<'a>) -> Self {
        let mut origins = BTreeMap::new();
        for request in history.requests.iter().filter(|request| request.ask.kind == Kind::Build) {
            request.ask.instances.iter().for_each(|id| _ = origins.entry(&**id).or_insert(request));
        }
        for cast in history.casts.iter().filter(|cast| cast.lease_id.is_some()) {
            let lease =
                cast.request.map(|at| &history.requests[at]).filter(|it| it.ask.kind == Kind::CreateLease);
            origins.extend(lease.map(|request| (&*cast.instance, request)));
        }
        // An instance can be lost and evacuated before its lease has cast its start.
        for request in history.requests.iter().filter(|request| request.ask.kind == Kind::CreateLease) {
            let instances =
                request.replies.iter().flat_map(|(_, reply)| items(&reply["result"]["instances"]));
            origins.extend(instances.filter_map(|it| Some((it["uuid"].as_str()?, request))));
        }
        let mut claims = Self { history, all: Vec::new(), origins };
        history.casts.iter().for_each(|cast| _ = claims.add_cast(cast));
        for at in 0..claims.all.len() {
            let claim = &claims.all[at];
            let (size, stay) = (claims.least_size(claim), claims.stay_of(claim));
            (claims.all[at].size, claims.all[at].stay) = (size, stay);
            let claim = &claims.all[at];
            let (held, may_end_at) =
                (least_held(claim, claims.resized_again_by(claim)), claims.first_end(claim));
            (claims.all[at].held, claims.all[at].may_end_at) = (held, may_end_at);
        }
        claims
    }

    fn add_cast(&mut self, cast: &'a Cast) -> Option<()> {
        let (history, Cast { instance, host, .. }) = (self.history, cast);
        let (purpose, lease_step) = match (cast.method.as_str(), &cast.lease_id) {
            ("run_instance", _) => (Purpose::Build, Some(Step::LeaseStart)),
            ("live_migration", _) => (Purpose::Migrate, Some(Step::LeaseMigrate)),
            ("prep_resize", _) => (Purpose::Resize, None),
            ("resume_instance", Some(_)) => (Purpose::Resume, Some(Step::LeaseResume)),
            _ => return None,
        };
        let is_leases =
            cast.lease_id.is_some() && cast.request.is_none_or(|at| !history.requests[at].ask.is_evacuation);
        let own_step = match is_leases {
            true => lease_step?,
            false => Step::Place { host: host.clone(), request: cast.request },
        };
        let is_for_it =
            |bid: &Bid| bid.instance == *instance && bid.step == own_step && bid.moment < cast.moment;
        let bids: Vec<usize> = (0..history.bids.len()).filter(|&at| is_for_it(&history.bids[at])).collect();
        let moment = |bid: Option<&usize>| bid.map_or(cast.moment, |&at| history.bids[at].moment);
        let (made, zone) = (moment(bids.first())..=moment(bids.last()), history.zone_of(host));
        // A journal that was lost may give the same position to another claim.
        let repeated = self.all.iter_mut().find(|claim| {
            (claim.instance, claim.zone, claim.position()) == (instance, zone, cast.position)
                && history.lapse_in(zone, *claim.made.start().min(made.start())..=*made.end()).is_none()
        });
        if let Some(claim) = repeated {
            claim.casts.push(cast);
            return None;
        }
        let mut there = history.hosts[&**host].stays.iter().filter(|stay| stay.instance == instance);
        let state_before = there.find_map(|stay| stay.state_at(*made.start()).or(stay.state_at(*made.end())));
        let is_in_place = purpose == Purpose::Resize && !self.is_leftover(instance, host, *made.start());
        self.all.push(Claim {
            purpose,
            casts: vec![cast],
            request: cast.request.filter(|_| !is_leases).map(|at| &history.requests[at]),
            origin: self.origin_of(instance)?,
            instance,
            host,
            zone,
            bids,
            made,
            size: [0; 2],
            size_before: state_before.filter(|_| is_in_place).map(|state| state.size),
            stay: None,
            held: [0; 2],
            may_end_at: NEVER,
        });
        Some(())
    }

    /// Whether a host had been told that another has the instance, and had not run it since.
    fn is_leftover(&self, instance: &str, host: &str, by: Moment) -> bool {
        let mut told = self.history.hosts[host].supersessions.iter();
        let Some((told_at, _)) = told.rfind(|(at, id)| *at < by && id == instance) else { return false };
        let stays = self.history.hosts[host].stays.iter().filter(|stay| stay.instance == instance);
        let mut states = stays.flat_map(|stay| &stay.states).filter(|(at, _)| (*told_at..by).contains(at));
        states.all(|(_, state)| state.power == Power::Off)
    }

    pub fn origin_of(&self, instance: &str) -> Option<&'a Request> {
        self.origins.get(instance).copied()
    }

    pub fn of_instance<'s>(
        &'s self,
        instance: &str,
    ) -> impl DoubleEndedIterator<Item = &'s Claim<'a>> + Clone {
        self.all.iter().filter(move |claim| claim.instance == instance)
    }

    fn least_size(&self, claim: &Claim) -> Size {
        if claim.purpose != Purpose::Migrate {
            return claim.request.unwrap_or(claim.origin).ask.spec.size;
        }
        if claim.request.is_none() {
            // A lease moves a guest that is suspended.
            return [0; 2];
        }
        // The zone may not yet know how a resize has ended.
        let asked = self.history.about(claim.instance).filter(|request| {
            request.ask.kind == Kind::Resize
                && request.sent[0] < *claim.made.end()
                && request.results.iter().all(|(_, result)| result.error.is_none())
        });
        asked.map(|request| request.ask.spec.size).fold(claim.spec().size, least)
    }

    /// A guest comes of the newest claim that its host has been sent.
    fn stay_of(&self, claim: &Claim) -> Option<&'a Stay<'a>> {
        let mut stays =
            self.history.hosts[claim.host].stays.iter().filter(|it| it.instance == claim.instance);
        if claim.size_before.is_some() || claim.purpose == Purpose::Resume {
            return stays.find(|stay| stay.until > *claim.made.start());
        }
        // An evacuee that goes back to a host takes over the guest that is left there.
        if claim.is_evacuation()
            && claim.casts.iter().any(|cast| !cast.is_returned)
            && let Some(left) = stays.clone().find(|it| it.state_at(claim.cast_at()).is_some())
        {
            return Some(left);
        }
        let stay = stays.find(|stay| stay.from() > claim.cast_at())?;
        let mut later = self
            .of_instance(claim.instance)
            .filter(|other| other.host == claim.host && self.is_later(other, claim));
        let is_built_here = !stay.states[0].1.is_arriving;
        let is_its_own =
            is_built_here != claim.is_move() && !later.any(|other| other.cast_at() < stay.from());
        is_its_own.then_some(stay)
    }

    /// A journal that was lost may count from the start again, so across a lapse only the time tells.
    fn is_later(&self, one: &Claim, other: &Claim) -> bool {
        let (own, theirs) = (*one.made.end(), *other.made.end());
        if self.history.lapse_in(one.zone, own.min(theirs)..=own.max(theirs)).is_some() {
            return own > theirs;
        }
        (one.position(), one.cast_at()) > (other.position(), other.cast_at())
    }

    /// By when a later resize in place had been claimed.
    fn resized_again_by(&self, claim: &Claim) -> Moment {
        let resizes =
            self.of_instance(claim.instance).filter(|it| it.host == claim.host && it.size_before.is_some());
        resizes.filter(|it| self.is_later(it, claim)).map(|it| *it.made.end()).min().unwrap_or(NEVER)
    }

    fn first_end(&self, claim: &Claim) -> Moment {
        let (history, from) = (self.history, *claim.made.start());
        let about = || history.about(claim.instance).filter(|request| request.last_seen >= from);
        let is_from_its_host = |request: &&Request| request.sender.as_deref() == Some(claim.host);
        let by_guest = match claim.stay {
            Some(stay) => stay.until,
            // Nothing shows how long a move lasted that never began.
            None if claim.purpose != Purpose::Build => from,
            None => {
                let words = about().filter(|it| is_from_its_host(it) || it.ask.kind == Kind::Release);
                let returned = claim.casts.iter().filter(|cast| cast.is_returned).map(|cast| cast.moment);
                let left =
                    history.stays_of(claim.instance).map(|(_, stay)| stay.until).filter(|&at| at >= from);
                words.map(|request| request.sent[0]).chain(returned).chain(left).min().unwrap_or(NEVER)
            }
        };
        // A host may give up a build whose remains it cannot clear away.
        let sent_back = about().filter(is_from_its_host).filter(|request| !request.ask.tried.is_empty());
        let leaves = history.bids.iter().filter(|bid| {
            bid.moment >= from && bid.instance == claim.instance && bid.step == Step::LeaseLeave
        });
        let replaced = self.of_instance(claim.instance).filter(|other| {
            other.host == claim.host && other.size_before.is_some() && other.position() > claim.position()
        });
        (sent_back.map(|request| request.sent[0]))
            .chain(leaves.map(|bid| bid.moment))
            .chain(replaced.map(|other| *other.made.start()))
            .chain(self.superseded_at(claim))
            .fold(by_guest.min(history.declared_down(claim.host, from)), Moment::min)
    }

    /// When a guest came to be only disks: its host had been told that another has the instance, and it never
    /// ran again. That two hosts had it is judged by itself.
    fn superseded_at(&self, claim: &Claim) -> Option<Moment> {
        let mut told = self.history.hosts[claim.host].supersessions.iter();
        let (told_at, _) = told.find(|(at, id)| *at > claim.cast_at() && id == claim.instance)?;
        let last_states = claim.stay?.states.iter().rev();
        let (off_at, _) = last_states.take_while(|(_, state)| state.power == Power::Off).last()?;
        Some(*told_at.max(off_at))
    }

    /// The claims of other instances that certainly stood when this one was made, in any zone.
    pub fn beside<'s>(&'s self, claim: &'s Claim<'a>) -> impl Iterator<Item = &'s Claim<'a>> + Clone {
        self.all.iter().filter(|other| other.instance != claim.instance && claim.is_beside(other))
    }

    /// The sets of claims on its host beside which it had to fit. An evicting claim is made as if its victims were
    /// gone, and a lease's as if all spot instances were. So it must also fit beside what is left when it is cast.
    pub fn rivals<'s>(&'s self, claim: &'s Claim<'a>) -> Vec<Vec<&'s Claim<'a>>> {
        let evictions = |claim: &'s Claim| claim.bids.iter().filter_map(|&at| self.history.eviction_with(at));
        let is_leases = claim.request.is_none();
        let gives_way = |other: &&Claim| {
            evictions(claim).any(|it| it.names(other.instance)) || (is_leases && other.spec().is_spot)
        };
        let is_there_at_cast = |other: &&'s Claim<'a>| {
            let still_waits = other.cast_at() > claim.cast_at() && evictions(other).next().is_some();
            other.may_end_at > claim.cast_at() && !(is_leases && still_waits)
        };
        let there = self.beside(claim).filter(|other| other.host == claim.host);
        let mut sets = vec![there.clone().filter(|other| !gives_way(other)).collect()];
        if there.clone().any(|other| gives_way(&other)) {
            sets.push(there.filter(is_there_at_cast).collect());
        }
        sets
    }

    /// Why the zone may not have counted the room of `other` when it made `claim`.
    pub fn excuse_for_room(&self, other: &Claim, claim: &Claim) -> Option<Excuse> {
        let history = self.history;
        let lapse = history.zones[claim.zone].lapses.iter().rfind(|&at| at <= claim.made.end())?;
        let mut reports = history.hosts[other.host].reports.iter().filter(|report| !report.may_not_count);
        // A host tells the zone again of the guests that it has.
        let is_listed_again = reports.any(|report| {
            let lists_it =
                |(id, size): &(String, Size)| id == other.instance && least(*size, other.held) == other.held;
            (*lapse..*claim.made.start()).contains(&report.moment) && report.listed.iter().any(lists_it)
        });
        let is_remembered = lapse < other.made.start() || (is_listed_again && !other.is_leased());
        (!is_remembered).then_some(Excuse::JournalLost)
    }

    /// Why the zone may not have known, by some moment, what the instance of a claim was booted with.
    pub fn excuse_for_spec(&self, claim: &Claim, by: Moment) -> Option<Excuse> {
        let earlier = self.of_instance(claim.instance).filter(|other| other.made.start() <= claim.made.end());
        let since = boot_among(earlier).unwrap_or(claim.origin.sent[0]);
        let is_adopted =
            (claim.is_move() || claim.is_evacuation()) && self.may_be_adopted(claim.instance, since, by);
        self.history.lapse(since..=by).or(is_adopted.then_some(Excuse::Adopted))
    }

    /// The same, for whatever life an instance had at some moment.
    pub fn excuse_for_instance(&self, instance: &str, by: Moment) -> Option<Excuse> {
        let since = boot_among(self.of_instance(instance).filter(|it| *it.made.end() < by)).unwrap_or(0);
        self.history.lapse(since..=by).or(self.may_be_adopted(instance, since, by).then_some(Excuse::Adopted))
    }

    /// A host may list a guest once more after it was released, or after the host was declared down.
    fn may_be_adopted(&self, instance: &str, since: Moment, by: Moment) -> bool {
        let history = self.history;
        let is_listed_again = |claim: &Claim| {
            let span = history.declared_down(claim.host, since)..by;
            history.hosts[claim.host].reports.iter().any(|it| span.contains(&it.moment) && it.lists(instance))
        };
        let mut releases = history.about(instance).filter(|it| it.ask.kind == Kind::Release);
        self.of_instance(instance).filter(|it| *it.made.end() >= since).any(is_listed_again)
            || releases.any(|it| it.last_seen > since && it.sent[0] < by)
    }

    /// The settings under which a claim may have been planned. A lease's room was booked long before.
    pub fn configs_behind(&self, claim: &Claim) -> Vec<Config> {
        let history = self.history;
        if claim.is_leased() {
            return history.all_configs(*claim.made.end()).collect();
        }
        claim.bids.iter().flat_map(|&at| history.configs(history.bids[at].worker, claim.planned())).collect()
    }
}

/// When the last of these builds was planned that took its spec from a request.
fn boot_among<'s, 'a: 's>(mut claims: impl DoubleEndedIterator<Item = &'s Claim<'a>>) -> Option<Moment> {
    let boot = claims.rfind(|claim| claim.purpose == Purpose::Build && !claim.is_evacuation());
    boot.map(|claim| *claim.planned().start())
}

/// A guest that is not resized after all keeps its old size. Any that it takes from `until` on is a later claim's.
fn least_held(claim: &Claim, until: Moment) -> Size {
    let states = claim
        .stay
        .iter()
        .flat_map(|stay| &stay.states)
        .filter(|(at, _)| at > claim.made.start() && *at < until);
    let sizes = states.map(|(_, state)| state.size).chain(claim.size_before);
    if sizes.clone().any(|size| size == claim.size) { claim.size } else { sizes.fold(claim.size, least) }
}

pub fn least(one: Size, other: Size) -> Size {
    [one[0].min(other[0]), one[1].min(other[1])]
}

pub fn greatest(one: Size, other: Size) -> Size {
    [one[0].max(other[0]), one[1].max(other[1])]
}

pub fn sum(sizes: impl Iterator<Item = Size>) -> Size {
    sizes.fold([0; 2], |sum, size| [sum[0] + size[0], sum[1] + size[1]])
}

/// Each instance counts once, at its largest.
pub fn by_instance<'a>(sizes: impl Iterator<Item = (&'a str, Size)>) -> BTreeMap<&'a str, Size> {
    let mut largest = BTreeMap::new();
    for (instance, size) in sizes {
        largest.entry(instance).and_modify(|most| *most = greatest(*most, size)).or_insert(size);
    }
    largest
}

pub fn limit(total: i64, ratio: f64) -> i64 {
    (total as f64 * ratio) as i64
}
