//! The timeline and the transactions. The scheduler's random tests exercise the rest.

use std::ops::Range;

use super::changes::Unfit;
use super::timeline::{Timeline, cell};
use super::*;
use crate::model::lease::{CPU, Fate, Terms, VmGroup};

#[test]
fn a_timeline_that_is_edited_in_place_agrees_with_its_holds() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut timeline = Timeline::default();
    let mut holds: Vec<(Range<Seconds>, usize, i64)> = Vec::new();
    for _ in 0..1000 {
        if holds.len() > rng.usize(..12) {
            let (window, column, amount) = holds.swap_remove(rng.usize(..holds.len()));
            timeline.change(&window, &[(column, amount)], -1);
        } else {
            let start = rng.i64(0..20);
            let (window, column, amount) = (start..start + rng.i64(1..10), rng.usize(..4), rng.i64(1..9));
            timeline.change(&window, &[(column, amount)], 1);
            holds.push((window, column, amount));
        }
        let (time, column) = (rng.i64(-1..30), rng.usize(..4));
        let covering = || holds.iter().filter(|hold| hold.0.contains(&time));
        let held: i64 = covering().filter(|hold| hold.1 == column).map(|hold| hold.2).sum();
        assert_eq!(timeline.rows(&(time..time + 1)).map(|row| cell(row, column)).sum::<i64>(), held);
        let edges = holds.iter().flat_map(|hold| [hold.0.start, hold.0.end]);
        assert_eq!(timeline.outlook(time), (covering().count() as u32, edges.filter(|&at| at > time).min()));
        assert_eq!(
            timeline.end_after(time),
            holds.iter().map(|hold| hold.0.end).filter(|&at| at > time).min()
        );
    }
}

fn lease(id: LeaseId, hosts: &[HostNumber]) -> Lease {
    let vms = vec![VmGroup { count: 2, demand: Amounts::from([(CPU.into(), vec![30])]) }];
    let run = Run {
        seating: Seating { hosts: hosts.into(), instances: Vec::new(), spares: Vec::new() },
        migrations: Vec::new(),
        begin: 10,
        start: 10,
        stop: 20,
        end: 20,
        close: Close::Shutdown,
        stage: Stage::Planned,
        is_booking: false,
    };
    Lease {
        runs: vec![run],
        ..Lease::new(id, Arc::new(Terms { vms, duration_s: 10, ..Terms::default() }), 0, id)
    }
}

fn changes(calendar: &mut Calendar, leases: impl IntoIterator<Item = Lease>) -> Changes {
    let mark = calendar.mark();
    leases.into_iter().for_each(|lease| calendar.put_lease(lease, 0));
    let changes = calendar.changes_since(&mark);
    calendar.roll_back(mark);
    changes
}

#[test]
fn of_two_changes_to_one_version_only_the_first_applies() {
    let mut calendar = Calendar::default();
    let [first, second] = [1, 2].map(|id| changes(&mut calendar, [lease(id, &[3, 3])]));
    assert_eq!((calendar.apply(&first), calendar.apply(&second)), (Ok(()), Err(Unfit::Stale)));
    assert_eq!((calendar.peak(3, CPU), calendar.next_event()), (60, Some(10)));
}

#[test]
fn changes_with_one_damaged_record_apply_not_at_all() {
    let mut calendar = Calendar::default();
    let sound =
        serde_json::to_string(&changes(&mut calendar, [lease(1, &[0, 1]), lease(2, &[4, 5])])).unwrap();
    let damaged = serde_json::from_str(&sound.replace("[4,5]", "[4]")).unwrap();
    assert_eq!(calendar.apply(&damaged), Err(Unfit::Damaged("a run's hosts")));
    assert_eq!(calendar, Calendar::default());
}

#[test]
fn an_outer_roll_back_undoes_an_inner_commit() {
    let mut calendar = Calendar::default();
    let (outer, inner) = (calendar.mark(), calendar.mark());
    calendar.put_lease(lease(1, &[0, 0]), 5);
    calendar.commit(inner);
    calendar.roll_back(outer);
    assert_eq!((calendar.peak(0, CPU), &calendar), (0, &Calendar::default()));
}

#[test]
fn only_a_finished_lease_can_be_forgotten() {
    let mut calendar = Calendar::default();
    calendar.put_lease(lease(1, &[0, 0]), 0);
    calendar.put_lease(Lease { runs: Vec::new(), ended: Some((5, Fate::Done)), ..lease(2, &[]) }, 5);
    assert_eq!([1, 2, 3].map(|id| calendar.forget(id)), [false, true, false]);
    assert_eq!(calendar.leases().count(), 1);
}
