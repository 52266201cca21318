//! What was certainly on a host at some moment, and what possibly was.
//!
//! A claim is made at one of the bids for it, and it ends somewhere between the first evidence
//! being sent and the zone being sure to have read it. Overbooking is judged by the least that a
//! host held, and a refusal by the most.

use super::history::{Bid, Cast, History, NEVER, Report, Request, Span, in_force};
use super::messages::{Group, Kind, Size};
use crate::cluster::config::{Config, MAX_DRIFT_PERCENT, RESCUE_MS, SERVICE_DOWN_SECONDS};
use crate::cluster::trace::Moment;

/// A claim that a cast has shown to have held.
pub struct Claim<'a> {
    pub request: &'a Request,
    /// The first cast, and then its repeats.
    pub casts: Vec<&'a Cast>,
    pub instance: &'a str,
    pub host: &'a str,
    pub position: u64,
    /// The places in the history of the bids of which one held.
    pub bids: Vec<usize>,
    pub made: Span,
    /// Before this, its host had not failed it.
    pub failed_from: Moment,
    /// Before this, it had not ended.
    pub ended_from: Moment,
}

/// Room that the zone may have counted as taken.
pub struct PossibleClaim<'a> {
    pub instance: &'a str,
    pub host: &'a str,
    pub size: Size,
    group: Option<&'a Group>,
    /// Its first bid's place in the history.
    pub bid: usize,
    lasts: Span,
    /// Only its own worker counted it, while the bid was on its way.
    pub is_draft: bool,
}

pub struct Bounds<'a> {
    pub history: &'a History,
    pub claims: Vec<Claim<'a>>,
    possible_claims: Vec<PossibleClaim<'a>>,
}

impl<'a> Bounds<'a> {
    pub fn of(history: &'a History) -> Self {
        let mut bounds = Self { history, claims: Vec::new(), possible_claims: Vec::new() };
        for request in &history.requests {
            request.casts.iter().for_each(|cast| bounds.add_cast(request, cast));
        }
        for at in 0..bounds.claims.len() {
            let failed_from = bounds.first_sign_of_failure(&bounds.claims[at]);
            let ended_from = failed_from.min(bounds.first_sign_of_leaving(&bounds.claims[at]));
            (bounds.claims[at].failed_from, bounds.claims[at].ended_from) = (failed_from, ended_from);
        }
        let of_claims = bounds.claims.iter().map(|claim| bounds.possible_from_claim(claim));
        let other_bids = history.bids.iter().enumerate().filter(|(at, bid)| {
            history.has_lapse(bid.moment..=NEVER)
                || !bounds.claims.iter().any(|claim| claim.bids.first() == Some(at))
        });
        bounds.possible_claims =
            of_claims.chain(other_bids.map(|(at, bid)| bounds.possible_from_bid(at, bid))).collect();
        bounds
    }

    fn add_cast(&mut self, request: &'a Request, cast: &'a Cast) {
        let (history, Cast { instance, host, position, .. }) = (self.history, cast);
        let span = request.sent[0]..=cast.moment;
        let is_for_it =
            |bid: &Bid| (&bid.instance, &bid.host) == (instance, host) && span.contains(&bid.moment);
        let bids: Vec<usize> = (0..history.bids.len()).filter(|&at| is_for_it(&history.bids[at])).collect();
        let moment = |bid: Option<&usize>| bid.map_or(cast.moment, |&at| history.bids[at].moment);
        let made = moment(bids.first())..=moment(bids.last());
        // A journal that was lost may give the same position to another claim.
        let repeated = self.claims.iter_mut().find(|claim| {
            (claim.instance, claim.position) == (instance, *position)
                && history.is_unbroken_across(&claim.made, &made)
        });
        if let Some(claim) = repeated {
            return claim.casts.push(cast);
        }
        let (casts, position, failed_from, ended_from) = (vec![cast], *position, NEVER, NEVER);
        self.claims.push(Claim {
            request,
            casts,
            instance,
            host,
            position,
            bids,
            made,
            failed_from,
            ended_from,
        });
    }

    /// The requests that name an instance.
    fn about(&self, instance: &str) -> impl Iterator<Item = &'a Request> {
        self.history
            .requests
            .iter()
            .filter(move |request| request.spec.instances.iter().any(|id| id == instance))
    }

    fn reschedules(&self, claim: &Claim) -> impl Iterator<Item = &'a Request> {
        self.about(claim.instance)
            .filter(|request| request.spec.tried.last().is_some_and(|host| host == claim.host))
    }

    fn releases(&self, instance: &str) -> impl Iterator<Item = &'a Request> {
        self.about(instance).filter(|request| request.spec.kind == Kind::Release)
    }

    fn reports(&self, host: &str) -> &'a [Report] {
        self.history.reports.get(host).map_or(&[], Vec::as_slice)
    }

    /// When an operator declared a host down.
    pub fn declared_down(&self, host: &str) -> Moment {
        let is_it = |request: &&Request| matches!(&request.spec.kind, Kind::HostDown(down) if down == host);
        self.history.requests.iter().find(is_it).map_or(NEVER, |request| request.sent[0])
    }

    pub fn group_of(&self, instance: &str) -> Option<&'a Group> {
        self.about(instance).next()?.spec.group.as_ref()
    }

    pub fn project_of(&self, instance: &str) -> Option<&'a str> {
        self.about(instance).next()?.spec.project.as_deref()
    }

    /// The settings under which a claim may have been planned.
    pub fn configs_behind(&self, claim: &Claim) -> impl Iterator<Item = Config> {
        let (history, planned) = (self.history, claim.request.sent[0]..=*claim.made.end());
        claim.bids.iter().flat_map(move |&at| history.configs(history.bids[at].worker, planned.clone()))
    }

    /// Whether the zone may have forgotten something about an instance by some moment.
    pub fn may_have_forgotten(&self, instance: &str, by: Moment) -> bool {
        self.about(instance).next().is_some_and(|first| self.history.has_lapse(first.sent[0]..=by))
    }

    /// The casts of a claim that were sent with no lapse since some moment.
    pub fn remembered_casts(&self, claim: &Claim<'a>, since: Moment) -> impl Iterator<Item = &'a Cast> {
        claim.casts.iter().copied().filter(move |cast| !self.history.has_lapse(since..=cast.moment))
    }

    fn first_sign_of_failure(&self, claim: &Claim<'a>) -> Moment {
        // A break may take the record that a cast came back, and the cast is then sent again.
        let first = claim.casts[0].moment;
        let reached_nobody =
            self.remembered_casts(claim, first).all(|cast| cast.is_returned).then_some(first);
        let rescheduled = self.reschedules(claim).map(|request| request.sent[0]);
        rescheduled.chain(reached_nobody).fold(self.declared_down(claim.host), Moment::min)
    }

    fn first_sign_of_leaving(&self, claim: &Claim) -> Moment {
        let lists = |report: &&Report| report.listed.iter().any(|id| id == claim.instance);
        let reports = self.reports(claim.host).iter();
        let listed_in = reports.clone().filter(lists).map(|report| report.sequence).min().unwrap_or(u64::MAX);
        let unlisted = reports.filter(|report| report.sequence > listed_in && !lists(report));
        let moves = self.claims.iter().filter(|other| {
            other.instance == claim.instance
                && other.host != claim.host
                && other.request.spec.kind == Kind::Move
        });
        let arrived = moves.flat_map(|other| self.reports(other.host).iter().find(lists));
        let released = self.releases(claim.instance).map(|request| request.sent[0]);
        unlisted.chain(arrived).map(|report| report.moment).chain(released).min().unwrap_or(NEVER)
    }

    /// By when the zone was sure to know that a claim had ended.
    fn last_moment(&self, claim: &Claim) -> Moment {
        if self.may_have_forgotten(claim.instance, NEVER) {
            // Any worker that was away may bring it back.
            return NEVER;
        }
        let lists = |report: &&Report| report.listed.iter().any(|id| id == claim.instance);
        // Earlier evidence is of an earlier stay on this host.
        let since = self.reports(claim.host).iter().filter(|report| report.moment > *claim.made.end());
        let counted = since.filter(|report| self.is_sure_to_count(report));
        let unlisted = counted.skip_while(|report| !lists(report)).find(|report| !lists(report));
        let endings = self.reschedules(claim).chain(self.releases(claim.instance));
        let ended = endings
            .filter(|request| request.rejected.is_none() && request.sent[0] > *claim.made.end())
            .flat_map(|request| request.acknowledged.first());
        let is_elsewhere = |placements: &[(String, String)]| {
            !placements.iter().any(|(instance, host)| instance == claim.instance && host == claim.host)
        };
        let taken_back = (claim.request.results.iter())
            .filter(|(moment, outcome)| *moment > claim.casts[0].moment && is_elsewhere(&outcome.placements))
            // The result of an earlier copy, repeated, says nothing of this claim.
            .filter(|_| claim.request.spec.has_unique_id || claim.request.sent.len() == 1);
        let moments = unlisted.map(|report| &report.moment).into_iter().chain(ended);
        moments.chain(taken_back.map(|(moment, _)| moment)).min().copied().unwrap_or(NEVER)
    }

    /// From a break until the survivor's carryover has ended, a report may find no claim to confirm or end.
    fn is_sure_to_count(&self, report: &Report) -> bool {
        let history = self.history;
        let is_mended = history.breaks.iter().rfind(|&&at| at < report.moment).is_none_or(|broken| {
            let epoch = history.epochs.iter().find(|&epoch| epoch > broken);
            epoch.is_some_and(|&epoch| history.time(epoch) + RESCUE_MS < history.time(report.moment))
        });
        is_mended && !report.is_stale && !report.is_lost
    }

    fn possible_from_claim(&self, claim: &Claim<'a>) -> PossibleClaim<'a> {
        PossibleClaim {
            instance: claim.instance,
            host: claim.host,
            size: claim.request.spec.size,
            group: self.group_of(claim.instance),
            bid: claim.bids.first().copied().unwrap_or(0),
            lasts: *claim.made.start()..=self.last_moment(claim),
            is_draft: false,
        }
    }

    /// A bid that no cast followed has lost, unless something kept the cast from being sent.
    fn possible_from_bid(&self, at: usize, Bid { moment, instance, host, .. }: &'a Bid) -> PossibleClaim<'a> {
        let may_have_held = self.history.has_lapse(*moment..=NEVER)
            || self.declared_down(host) != NEVER
            || self.about(instance).any(|request| request.rejected.is_some());
        let sizes = self.about(instance).map(|request| request.spec.size);
        PossibleClaim {
            instance,
            host,
            size: sizes.fold([0; 2], |most, size| [0, 1].map(|part| size[part].max(most[part]))),
            group: self.group_of(instance),
            bid: at,
            lasts: *moment..=if may_have_held { NEVER } else { *moment },
            is_draft: !may_have_held,
        }
    }

    /// The other claims that certainly stood when this one was made, on any host.
    pub fn certain_beside(&self, claim: &Claim) -> impl Iterator<Item = &Claim<'a>> {
        self.claims.iter().filter(move |other| {
            (other.position, other.bids.first()) < (claim.position, claim.bids.first())
                && other.ended_from > *claim.made.end()
                && self.history.is_unbroken_across(&other.made, &claim.made)
        })
    }

    /// The reports of a host that may have been its last at some moment of a span.
    fn current_reports(&self, host: &str, span: Span) -> impl Iterator<Item = &'a Report> {
        let counted = self.reports(host).iter().filter(|report| !report.is_stale && !report.is_lost);
        in_force(counted.map(|report| (report.moment, report)), span)
    }

    pub fn total(&self, host: &str) -> Size {
        self.reports(host).first().map_or([0; 2], |report| report.total)
    }

    /// Whether a host was certainly open to new instances throughout a span.
    fn is_live(&self, host: &str, span: &Span) -> bool {
        let history = self.history;
        let Some(report) = self.current_reports(host, *span.start()..=*span.start()).next() else {
            return false;
        };
        let since = report.moment..=*span.end();
        let quiet_ms = history.time(*span.end()) - history.time(report.moment);
        report.moment <= *span.start()
            && quiet_ms * (100 + MAX_DRIFT_PERCENT) / 100 < u64::from(SERVICE_DOWN_SECONDS) * 1000
            && !history.breaks.iter().chain(&history.epochs).any(|moment| since.contains(moment))
            && self.declared_down(host) > *span.end()
    }

    /// The most that may have been counted against the hosts within a span.
    pub fn at_most(&self, span: Span, counts: impl Fn(&PossibleClaim) -> bool) -> PeakUsage<'_> {
        let is_listed = |possible: &PossibleClaim| {
            // Around an epoch a stale report may count too.
            let since = if self.history.breaks.is_empty() {
                *span.start()
            } else {
                self.last_before(possible.host, &span)
            };
            let mut reports = self.current_reports(possible.host, since..=*span.end());
            !possible.is_draft && reports.any(|report| report.listed.iter().any(|id| id == possible.instance))
        };
        let possible_claims = self.possible_claims.iter().filter(|possible| {
            possible.lasts.start() <= span.end()
                && counts(possible)
                && (possible.lasts.end() >= span.start() || is_listed(possible))
        });
        PeakUsage { bounds: self, possible_claims: possible_claims.collect(), span }
    }

    /// A host that has not reported since an epoch began may yet be described by any older report.
    fn last_before(&self, host: &str, span: &Span) -> Moment {
        if self.is_live(host, &(*span.start()..=*span.start())) { *span.start() } else { 0 }
    }
}

/// The zone at its fullest, within a span.
pub struct PeakUsage<'a> {
    bounds: &'a Bounds<'a>,
    possible_claims: Vec<&'a PossibleClaim<'a>>,
    span: Span,
}

impl PeakUsage<'_> {
    /// An instance may appear more than once.
    pub fn sizes(&self) -> impl Iterator<Item = (&str, Size)> {
        self.possible_claims.iter().map(|possible| (possible.instance, possible.size))
    }

    pub fn used(&self, host: &str) -> Size {
        sum(self
            .possible_claims
            .iter()
            .filter(|possible| possible.host == host)
            .map(|possible| possible.size))
    }

    /// How many of a request's instances a host could certainly have taken.
    pub fn room(&self, host: &str, request: &Request, instance: &str, most_instances: Option<u32>) -> usize {
        let (bounds, spec) = (self.bounds, &request.spec);
        let there = || self.possible_claims.iter().filter(|possible| possible.host == host);
        let is_barred = spec.tried.iter().chain(&spec.source).any(|tried| tried == host)
            || request.casts.iter().any(|cast| cast.is_returned && cast.host == host)
            || there().any(|possible| possible.instance == instance);
        if is_barred || !bounds.is_live(host, &self.span) {
            return 0;
        }
        let (total, used, ratio) =
            (bounds.total(host), self.used(host), bounds.history.ratios(self.span.clone()).0);
        let by_size = [0, 1].map(|part| match spec.size[part] {
            wanted if wanted > total[part] => 0,
            wanted => ((limit(total[part], ratio) - used[part]) / wanted).max(0) as usize,
        });
        let by_count = most_instances.map(|most| (most as usize).saturating_sub(there().count()));
        let by_group = bounds.group_of(instance).map(|group| {
            let mut members = self.possible_claims.iter().filter(|possible| possible.group == Some(group));
            match group.most_per_host {
                Some(most) => most.saturating_sub(members.filter(|member| member.host == host).count()),
                None if members.all(|member| member.host == host) => usize::MAX,
                None => 0,
            }
        });
        by_size.into_iter().chain(by_count).chain(by_group).min().unwrap_or(0)
    }
}

pub fn limit(total: i64, ratio: f64) -> i64 {
    (total as f64 * ratio) as i64
}

pub fn sum(sizes: impl Iterator<Item = Size>) -> Size {
    sizes.fold([0; 2], |sum, size| [sum[0] + size[0], sum[1] + size[1]])
}
