//! What a zone may have counted against its hosts at some moment, and so what room it certainly had.

use super::assignments;
use super::claims::{Claim, Claims, Purpose, by_instance, greatest, limit, sum};
use super::history::{Bid, Event, History, NEVER, Report, Request, Span, Step, overlap};
use super::messages::{Kind, Needs, Spec};
use crate::cluster::config::{MAX_DRIFT_PERCENT, RESCUE_MS, SERVICE_DOWN_SECONDS};
use crate::cluster::coverage::Fault;
use crate::cluster::trace::{Moment, Size};

/// Room that a zone may have counted as taken.
#[derive(Clone)]
pub struct Possible<'a> {
    pub instance: &'a str,
    pub host: &'a str,
    pub size: Size,
    pub spec: Option<&'a Spec>,
    /// Its first bid's place in the history, unless only a report tells of it.
    pub bid: Option<usize>,
    lasts: Span,
    /// By when it was surely made.
    made_by: Moment,
    /// Only its own worker counted it, while the bid was on its way.
    pub is_draft: bool,
}

pub struct Room<'a> {
    pub history: &'a History<'a>,
    pub claims: &'a Claims<'a>,
    possible: Vec<Possible<'a>>,
    /// Each lease's request, and when it may have had room booked.
    leases: Vec<(&'a Request, Span)>,
}

/// One instance that wants a host.
pub struct Newcomer<'a> {
    pub instance: &'a str,
    pub size: Size,
    pub spec: &'a Spec,
    /// The hosts that it may not go to.
    pub barred: Vec<&'a str>,
    pub most_instances: Option<u32>,
}

impl<'a> Room<'a> {
    pub fn of(claims: &'a Claims<'a>) -> Self {
        let history = claims.history;
        let leases = history.requests.iter().filter(|request| request.ask.kind == Kind::CreateLease);
        let leases = leases.map(|request| (request, request.sent[0]..=booked_until(history, request)));
        let mut room = Self { history, claims, possible: Vec::new(), leases: leases.collect() };
        let of_claims = claims.all.iter().filter(|claim| claim.purpose != Purpose::Resume).map(|claim| {
            let lasts = *claim.made.start()..=room.last_moment(claim);
            let possible = room.possible(claim.instance, claim.host, claim.bids.first().copied(), lasts);
            Possible { made_by: *claim.made.end(), ..possible }
        });
        let other_bids = history.bids.iter().enumerate().filter(|(at, bid)| {
            history.lapse(bid.moment..=NEVER).is_some()
                || !claims.all.iter().any(|it| it.bids.first() == Some(at))
        });
        room.possible = of_claims.chain(other_bids.filter_map(|(at, bid)| room.of_bid(at, bid))).collect();
        room
    }

    fn possible(&self, instance: &'a str, host: &'a str, bid: Option<usize>, lasts: Span) -> Possible<'a> {
        let spec = self.claims.origin_of(instance).map(|origin| &origin.ask.spec);
        Possible {
            instance,
            host,
            size: self.greatest_size(instance, *lasts.end()),
            spec,
            bid,
            made_by: *lasts.start(),
            lasts,
            is_draft: false,
        }
    }

    pub fn greatest_size(&self, instance: &str, by: Moment) -> Size {
        let asked = self.history.about(instance).filter(|request| request.sent[0] <= by);
        asked
            .chain(self.claims.origin_of(instance))
            .map(|request| request.ask.spec.size)
            .fold([0; 2], greatest)
    }

    /// A bid that no cast followed has lost, unless it was a hold or waited for victims, or something kept the cast from being sent.
    fn of_bid(&self, at: usize, Bid { moment, instance, step, .. }: &'a Bid) -> Option<Possible<'a>> {
        let (history, Step::Place { host, request }) = (self.history, step) else { return None };
        let stops_casts =
            |it: &Request| it.rejected.is_some() || matches!(it.ask.kind, Kind::Delete | Kind::Other);
        let may_stand = history.lapse(*moment..=NEVER).is_some()
            || history.declared_down(host, *moment) != NEVER
            || history.about(instance).any(|it| it.last_seen > *moment && stops_casts(it))
            || history.evictions_of(instance).any(|it| it.moment > *moment);
        let may_wait = history.is_tree() || history.eviction_with(at).is_some();
        let held_until = request.filter(|_| may_wait).map(|at| history.requests[at].last_seen);
        let until = if may_stand { Some(NEVER) } else { held_until };
        let possible = self.possible(instance, host, Some(at), *moment..=until.unwrap_or(*moment));
        Some(Possible { is_draft: until.is_none(), ..possible })
    }

    /// By when the zone was sure to know that a claim had ended.
    fn last_moment(&self, claim: &Claim) -> Moment {
        let (history, made) = (self.history, *claim.made.end());
        if history.lapse_in(claim.zone, claim.origin.sent[0]..=NEVER).is_some() {
            // Any worker that was away may bring it back.
            return NEVER;
        }
        // Earlier evidence is of an earlier stay on this host.
        let since = claim.stay.map_or(NEVER, |stay| stay.from().max(made));
        let reports = history.hosts[claim.host].reports.iter().filter(|report| report.moment > since);
        let counted = reports.filter(|report| self.is_sure_to_count(claim.zone, report));
        // An overflow may push out a report before it is archived, unless an event has rested on it.
        let is_archived = history
            .told_of(claim.instance, "active")
            .any(|event| event.args["host"] == claim.host && event.position > claim.position());
        let overflow = history.faults.iter().rfind(|it| it.1 == claim.zone && it.2 == Fault::Overflow);
        let confirms = |report: &Report| {
            report.lists(claim.instance) && (is_archived || overflow.is_none_or(|it| it.0 < report.moment))
        };
        let unlisted = counted.skip_while(|it| !confirms(it)).find(|it| !it.lists(claim.instance));
        let sent_back = history.about(claim.instance).filter(|request| {
            request.ask.position == Some(claim.position())
                && !request.ask.tried.is_empty()
                && request.rejected.is_none()
        });
        let declared = history.calls_on(Kind::HostDown, claim.host).filter(|call| call.sent[0] > made);
        let told = history.events.iter().filter(|event| {
            // A resize that fails on the guest's own host leaves it there.
            (event.kind == "gone" || (event.kind == "failed" && claim.stay.is_none()))
                && event.args["instance"] == claim.instance
                && event.args["host"] == claim.host
                && event.position > claim.position()
        });
        (unlisted.map(|report| report.moment).into_iter())
            .chain(sent_back.flat_map(|request| request.acknowledged.first().copied()))
            .chain(
                declared
                    .filter(|call| call.rejected.is_none() && !call.replies.is_empty())
                    .map(|call| call.last_seen),
            )
            .chain(told.map(|event| event.moment))
            .min()
            .unwrap_or(NEVER)
    }

    /// From a break until the survivor's carryover has ended, a report may find no claim to confirm or end.
    fn is_sure_to_count(&self, zone: usize, report: &Report) -> bool {
        let (history, zone) = (self.history, &self.history.zones[zone]);
        let is_mended = zone.breaks.iter().rfind(|&&at| at < report.moment).is_none_or(|broken| {
            let epoch = zone.epochs.iter().rfind(|&epoch| (broken..&report.moment).contains(&epoch));
            epoch.is_some_and(|&epoch| history.time(epoch) + RESCUE_MS < history.time(report.moment))
        });
        let is_voided =
            zone.breaks.iter().chain(&zone.epochs).any(|at| (report.whole_at..report.moment).contains(at));
        is_mended && !is_voided && !report.may_not_count
    }

    /// The reports that may have been a host's last at some moment of a span.
    fn current_reports(&self, host: &str, span: &Span) -> &'a [Report] {
        let (reports, zone) = (&self.history.hosts[host].reports, self.history.zone_of(host));
        let reports = &reports[..reports.partition_point(|report| report.moment <= *span.end())];
        let sure =
            reports.iter().rposition(|it| it.moment <= *span.start() && self.is_sure_to_count(zone, it));
        // After a break, any older report may be back.
        let mut breaks = self.history.zones[zone].breaks.iter().filter(|&at| at <= span.end());
        let first = sure.filter(|&sure| breaks.all(|&at| at < reports[sure].moment));
        &reports[first.unwrap_or(0)..]
    }

    /// Whether a host was certainly open to new instances throughout a span.
    pub fn is_open(&self, name: &str, span: &Span) -> bool {
        let (history, host) = (self.history, &self.history.hosts[name]);
        let zone = &history.zones[host.layout.zone];
        let Some(report) = host.reports.iter().rfind(|it| it.moment <= *span.start() && !it.may_not_count)
        else {
            return false;
        };
        let since = report.whole_at..=*span.end();
        let quiet_ms = history.time(*span.end()) - history.time(report.moment);
        let is_undone = |disable: &Request| {
            history.lapse(disable.sent[0]..=*span.end()).is_none()
                && history.calls_on(Kind::Enable, name).any(|enable| {
                    enable.rejected.is_none()
                        && enable.sent[0] > disable.last_seen
                        && enable.last_seen < *span.start()
                })
        };
        quiet_ms * (100 + MAX_DRIFT_PERCENT) / 100 < u64::from(SERVICE_DOWN_SECONDS - 1) * 1000
            && !self.current_reports(name, span).iter().any(|report| report.is_disabled)
            && !zone.breaks.iter().chain(&zone.epochs).any(|moment| since.contains(moment))
            && history.declared_down(name, report.whole_at) > *span.end()
            && history.calls_on(Kind::Disable, name).all(|call| call.sent[0] > *span.end() || is_undone(call))
    }

    /// The most that may have been counted against the hosts within a span.
    pub fn at_most(&self, span: Span, counts: impl Fn(&Possible) -> bool) -> Peak<'_, 'a> {
        let claimed = self.possible.iter().filter(|possible| overlap(&possible.lasts, &span));
        let mut possible: Vec<_> = claimed.filter(|possible| counts(possible)).cloned().collect();
        for &host in self.history.hosts.keys() {
            for report in self.current_reports(host, &span) {
                for (instance, size) in &report.listed {
                    let spec = self.claims.origin_of(instance).map(|origin| &origin.ask.spec);
                    let lasts = report.moment..=NEVER;
                    possible.push(Possible {
                        instance,
                        host,
                        size: *size,
                        spec,
                        bid: None,
                        lasts,
                        made_by: report.moment,
                        is_draft: false,
                    });
                }
            }
        }
        Peak { room: self, possible, span }
    }
}

/// A lease that was refused books nothing after that. One that has ended may keep guests, and those are claims.
fn booked_until(history: &History, request: &Request) -> Moment {
    let may_return = history.faults.iter().any(|(_, _, fault, _)| *fault == Fault::WrongClock);
    if may_return || history.lapse(request.sent[0]..=NEVER).is_some() || request.rejected.is_some() {
        return NEVER;
    }
    let Some(id) = request.replies.iter().find_map(|(_, reply)| reply["result"]["id"].as_str()) else {
        return request.last_seen;
    };
    let events = || history.events.iter().filter(|event| event.args["lease_id"] == id);
    let ended = events().rfind(|it| it.kind == "lease_ended" || it.kind == "lease_failed");
    // No cast shows the claim of an instance whose lease ended before its start was sent.
    let is_started = |event: &&Event| {
        history
            .casts
            .iter()
            .any(|cast| cast.method == "run_instance" && event.args["instance"] == *cast.instance)
    };
    let unsent = events().filter(|it| it.kind == "gone" && !is_started(it));
    unsent.map(|it| it.moment).fold(ended.map_or(NEVER, |it| it.moment), Moment::max)
}

/// The zones at their fullest, within a span.
pub struct Peak<'r, 'a> {
    room: &'r Room<'a>,
    /// An instance may appear more than once on a host.
    pub possible: Vec<Possible<'a>>,
    span: Span,
}

impl<'a> Peak<'_, 'a> {
    pub fn on<'s>(&'s self, host: &'s str) -> impl Iterator<Item = &'s Possible<'a>> + Clone {
        self.possible.iter().filter(move |possible| possible.host == host)
    }

    /// Takes the room of some instances for free. They still count for every other rule.
    pub fn vacate(&mut self, is_gone: impl Fn(&Possible) -> bool) {
        self.possible.iter_mut().filter(|it| is_gone(it)).for_each(|it| it.size = [0; 2]);
    }

    /// The leases of a zone that may have had room booked. Nothing tells on which hosts.
    pub fn leases(&self, zone: usize) -> impl Iterator<Item = &'a Request> + Clone {
        let booked =
            self.room.leases.iter().filter(move |(it, span)| it.zone == zone && overlap(span, &self.span));
        booked.map(|(request, _)| *request)
    }

    /// Its size, without memory that was certainly in huge pages. A guest that moves to be resized has none
    /// meanwhile, and a zone that has lost its journal may not know of them.
    fn charge(&self, it: &Possible<'a>) -> (&'a str, Size) {
        let history = self.room.history;
        let has_huge_pages = it.spec.is_some_and(|spec| spec.needs.has_huge_pages)
            && history.about(it.instance).all(|request| request.ask.kind != Kind::Resize)
            && history.lapse(0..=*self.span.end()).is_none();
        (it.instance, [if has_huge_pages { 0 } else { it.size[0] }, it.size[1]])
    }

    /// The sizes of all that a host may have had, or have had booked.
    pub fn sizes(&self, host: &str) -> Vec<Size> {
        let guests = by_instance(self.on(host).map(|possible| self.charge(possible)));
        // A report that is older than a claim counts an earlier guest of that id.
        let is_earlier = |listed: &&Possible| {
            let mut claims = self.on(host).filter(|it| it.bid.is_some() && it.instance == listed.instance);
            listed.bid.is_none() && claims.any(|claim| claim.made_by > listed.made_by)
        };
        let earlier = by_instance(self.on(host).filter(is_earlier).map(|it| self.charge(it)));
        let leases = self.leases(self.room.history.zone_of(host));
        let booked = leases.flat_map(|it| std::iter::repeat_n(it.ask.spec.size, it.ask.count));
        guests.into_values().chain(earlier.into_values()).chain(booked).collect()
    }

    /// How many instances like this one a host could certainly have taken.
    pub fn room(&self, host: &str, new: &Newcomer) -> usize {
        let (history, spec) = (self.room.history, new.spec);
        let layout = history.hosts[host].layout;
        let is_apart = |other: &Possible| {
            spec.different_host.iter().any(|id| id == other.instance)
                || other.spec.is_some_and(|theirs| theirs.different_host.iter().any(|id| id == new.instance))
        };
        // A rack's rules depend on more than this host.
        let is_named = |theirs: &Spec| theirs.same_rack.iter().any(|id| id == new.instance);
        let is_tied = !spec.same_rack.is_empty()
            || spec.most_per_rack.is_some()
            || self.possible.iter().any(|other| other.spec.is_some_and(is_named));
        if is_tied
            || new.barred.contains(&host)
            || self.on(host).any(|other| other.instance == new.instance || is_apart(other))
            || super::specs::objection(spec, layout).is_some()
            || !self.room.is_open(host, &self.span)
        {
            return 0;
        }
        let (sizes, ratio) = (self.sizes(host), history.ratios(layout.zone, self.span.clone()).0);
        let used = sum(sizes.iter().copied());
        let by_size = [0, 1].map(|part| match new.size[part] {
            _ if part == 0 && spec.needs.has_huge_pages => usize::MAX,
            wanted if wanted > layout.shared()[part] => 0,
            wanted => ((limit(layout.shared()[part], ratio) - used[part]) / wanted.max(1)).max(0) as usize,
        });
        let by_count = new.most_instances.map(|most| (most as usize).saturating_sub(sizes.len()));
        let by_group = spec.group.as_ref().map(|group| {
            let is_member = |spec: &Spec| spec.group.as_ref() == Some(group);
            let mut members = self.possible.iter().filter(|other| other.spec.is_some_and(is_member));
            match group.most_per_host {
                // A group is kept in the zone that last had it.
                _ if history.is_tree() || self.leases(layout.zone).any(|it| is_member(&it.ask.spec)) => 0,
                Some(most) => {
                    let there = members.filter(|member| member.host == host);
                    most.saturating_sub(by_instance(there.map(|it| (it.instance, it.size))).len())
                }
                None if members.all(|member| member.host == host) => usize::MAX,
                None => 0,
            }
        });
        let by_cells = (spec.needs != Needs::default())
            .then(|| assignments::has_room(layout, new, self.on(host)).into());
        by_size.into_iter().chain(by_count).chain(by_group).chain(by_cells).min().unwrap_or(0)
    }
}
