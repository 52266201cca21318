//! Which hosts a lease gets.

use super::*;

fn site(hosts: &[Amounts]) -> Site {
    Site::of(hosts.to_vec(), Settings::default(), Clock::Simulated)
}

#[test]
fn an_amount_must_fit_inside_one_instance() {
    let mut site = site(&[amounts(&[40, 40], 320)]);
    assert_eq!(site.submit(1, sized(amounts(&[60], 1), immediate(1, 10))), Err(Denial::TooLarge));
    site.accept([sized(amounts(&[20, 20, 40], 1), immediate(1, 10))]);
    assert_eq!(site.run(1).seating.instances, [0, 0, 1, 0]);
}

#[test]
fn the_largest_vms_go_first_and_fill_one_host_after_another() {
    let mut site = site(&vec![amounts(&[200], 640); 3]);
    let vms = vec![VmGroup { count: 2, demand: amounts(&[50], 100) }, VmGroup { count: 3, demand: whole() }];
    site.accept([Terms { vms, ..immediate(1, 10) }]);
    assert_eq!(site.hosts(1), [1, 1, 0, 0, 1]);
}

#[test]
fn greedy_selection_prefers_empty_hosts_and_no_policy_the_first() {
    for (policy_host_selection, host) in
        [(HostSelectionPolicy::Greedy, 1), (HostSelectionPolicy::NoPolicy, 0)]
    {
        let mut site = Site::new(2, Settings { policy_host_selection, ..Settings::default() });
        site.accept(vec![sized(amounts(&[10], 10), immediate(1, 10)); 2]);
        assert_eq!(site.hosts(2), [host]);
    }
}

#[test]
fn host_rules_exclude_spread_and_gather() {
    let hosts = [amounts(&[200], 640), amounts(&[200], 640), amounts(&[300], 960)];
    for (rule, expected) in
        [("none", [0, 0, 1]), ("avoid", [1, 1, 2]), ("spread", [0, 1, 2]), ("together", [2; 3])]
    {
        let mut site = site(&hosts);
        site.accept([with_attribute(rule, "0", immediate(3, 10))]);
        assert_eq!(site.hosts(1), expected, "{rule}");
    }
}

#[test]
fn a_slot_is_not_shortened_when_a_later_host_has_it_in_full() {
    let mut site =
        Site::new(2, Settings { policy_host_selection: HostSelectionPolicy::NoPolicy, ..suspending() });
    site.accept([reservation(1, 100..200), best_effort(1, 500)]);
    assert_eq!((site.hosts(2), site.run(2).window()), (&[1][..], 0..500));
}

#[test]
fn a_partial_slot_is_the_longest_that_any_hosts_offer() {
    let mut site = Site::new(3, suspending());
    site.accept([
        reservation(1, 100..900),
        reservation(1, 300..900),
        reservation(1, 200..900),
        best_effort(2, 500),
    ]);
    assert_eq!((site.run(4).stop, site.run(4).end), (190, 200));
}

#[test]
fn a_partial_slot_must_reach_the_threshold() {
    for (free_s, begin) in [(20, 0), (19, 100)] {
        let mut site = Site::new(1, suspending());
        site.accept([reservation(1, free_s..100), best_effort(1, 500)]);
        assert_eq!(site.run(2).begin, begin);
    }
}

#[test]
fn neither_an_immediate_nor_an_unpreemptible_lease_gets_a_partial_slot() {
    let mut site = Site::new(1, suspending());
    site.accept([reservation(1, 100..200)]);
    assert_eq!(site.submit(2, immediate(1, 500)), Err(Denial::NoRoom { could_start: Some(200) }));
    site.accept([Terms { preemptible: false, ..best_effort(1, 500) }]);
    assert_eq!(site.finish()[1], (200, 700));
}

#[test]
fn a_site_may_bring_its_own_policies() {
    #[derive(Debug)]
    struct ShortAndCrowded;
    impl policies::Admission for ShortAndCrowded {
        fn admits(&self, terms: &Terms) -> bool {
            terms.duration_s <= 10
        }
    }
    impl policies::HostSelection for ShortAndCrowded {
        fn score(&self, _: &Terms, host: &policies::Outlook) -> f64 {
            host.leases.into()
        }
    }
    let mut site = Site::new(2, Settings::default());
    site.scheduler.policies.admission = Arc::new(ShortAndCrowded);
    site.scheduler.policies.host_selection = Arc::new(ShortAndCrowded);
    let small = sized(amounts(&[10], 10), immediate(1, 10));
    site.accept([with_attribute("avoid", "0", small.clone()), small]);
    assert_eq!(site.hosts(2), [1]);
    assert_eq!(site.submit(3, best_effort(1, 11)), Err(Denial::NotAdmitted));
}
