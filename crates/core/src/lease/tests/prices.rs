//! Admission and pricing.

use super::*;

fn site(policy_pricing: PricingPolicy) -> Site {
    Site::new(2, Settings { policy_pricing, rate: 2.0, min_rate: 1.0, max_rate: 3.0, ..suspending() })
}

fn paying(rate: &str, terms: Terms) -> Terms {
    with_attribute(USER_RATE, rate, terms)
}

#[test]
fn a_site_may_refuse_all_reservations_even_by_way_of_an_update() {
    let mut site =
        Site::new(1, Settings { policy_admission: AdmissionPolicy::NoReservations, ..Settings::default() });
    assert_eq!(site.submit(1, reservation(1, 10..20)), Err(Denial::NotAdmitted));
    site.accept([best_effort(1, 10), best_effort(1, 10)]);
    assert_eq!(site.update(2, Revision { start: Some(50), ..Revision::default() }), Err(Denial::NotAdmitted));
}

#[test]
fn victims_add_a_surcharge_and_a_declined_lease_preempts_nobody() {
    let mut site = site(PricingPolicy::Constant);
    site.accept([best_effort(1, 5000)]);
    let price = Price { rate: 2.0, base: 4.0, surcharge: 20.0 / 3600.0 * 2.0 };
    assert_eq!(site.submit(2, paying("2", reservation(2, 100..3700))), Err(Denial::Declined(price)));
    assert_eq!(site.lease(1).planned_stop(), Some(5000));
    assert_eq!(site.submit(2, paying("2.1", reservation(2, 100..3700))).unwrap().price, Some(price));
}

#[test]
fn rates_are_absent_fixed_drawn_or_the_owners_limit() {
    let rate =
        |policy, id| Some(site(policy).submit(id, paying("7", best_effort(1, 10))).unwrap().price?.rate);
    assert_eq!(
        [PricingPolicy::Free, PricingPolicy::Maximum].map(|policy| rate(policy, 1)),
        [None, Some(7.0)]
    );
    let [first, again, second] = [1, 1, 2].map(|id| rate(PricingPolicy::Random, id).unwrap());
    assert!(first == again && first != second && (1.0..=3.0).contains(&first));
}

#[test]
fn adaptive_pricing_closes_in_on_what_users_will_pay() {
    let mut site = site(PricingPolicy::Adaptive);
    let answers: Vec<_> = (1..20).map(|id| site.submit(id, paying("7", best_effort(1, 10)))).collect();
    let rate = answers.iter().flatten().last().unwrap().price.unwrap().rate;
    assert!((6.99..=7.0).contains(&rate), "{rate}");
}
