//! Every later step of a lease keeps to what it asked for.

use super::*;

fn on_nvme(message: Value) -> Value {
    in_flavor(message, "extra_specs", json!({"trait:CUSTOM_NVME": "required"}))
}

fn with_different_host(site: Site) -> Site {
    let filters = json!({"filter_scheduler": {"enabled_filters": ["ComputeFilter", "DifferentHostFilter"]}});
    Site { cloud: site.cloud.under(filters), ..site }
}

fn site(with_nvme: &[&'static str]) -> Site {
    let mut site = Site::new(1, &[("h", 4096), ("plain", 8192), ("k", 4096)]);
    site.with_nvme = with_nvme.to_vec();
    site.report();
    site
}

#[test]
fn a_booking_leaves_a_host_that_has_ceased_to_suit_it_or_fails_when_due() {
    let mut site = site(&["h", "k"]);
    site.book(on_nvme(reserve("a", 4096, 30, 40)));
    assert_eq!(site.host_of("a"), "h");
    site.with_nvme = vec!["k"];
    site.run_to(12);
    assert_eq!(site.host_of("a"), "k");
    site.with_nvme.clear();
    site.run_to(31);
    assert_eq!((site.told("a"), site.log.len()), (vec!["moved", "at_risk", "failed"], 0));
    assert_says(site.lease("a")["reason"].as_str().unwrap(), "no longer suits it");
}

#[test]
fn its_instance_moves_and_is_extended_only_where_its_spec_allows() {
    let mut site = site(&["h"]);
    site.book(on_nvme(reserve("a", 4096, 1, 40)));
    site.run_to(3);
    let instance = site.instance_of("a");
    let migrate = admin("live_migration", json!({"instance_uuid": instance}));
    site.refuses(migrate.clone(), "CUSTOM_NVME");
    site.with_nvme = vec!["k"];
    site.report();
    site.refuses(update("a", json!({"extend_by": 10})), "no longer suits it");
    site.book(update("a", json!({"extend_by": -10})));
    site.book(migrate);
    site.carry(&instance, "h", "k");
    site.book(update("a", json!({"extend_by": 10})));
}

#[test]
fn a_booking_leaves_the_host_that_an_instance_named_in_different_host_has_since_taken() {
    let mut site = with_different_host(site(&[]));
    site.book(filtered(reserve("a", 512, 5, 10), json!({"scheduler_hints": {"different_host": ["vm"]}})));
    let booked = site.host_of("a");
    site.run_to(2);
    site.book(filtered(run_instance(&["vm"], 512), json!({"force_hosts": [booked]})));
    site.run_to(6);
    assert_eq!(site.lease("a")["state"], "active");
    assert_ne!(site.host_of("a"), booked);
}

#[test]
fn a_suspended_lease_does_not_resume_beside_an_instance_that_was_kept_apart_from_it() {
    let migration = zonecast_core::lease::MigrationMode::YesNotransfer;
    let mut site =
        with_different_host(Site::new(1, &[("h", 4096)])).with(LeaseSettings { migration, ..settings() });
    site.book(best_effort("batch", 4096, 100));
    site.run_to(3);
    site.book(reserve("urgent", 4096, 10, 40));
    let hints = json!({"scheduler_hints": {"different_host": [site.instance_of("batch")]}});
    site.live.push(("k", 8192));
    site.report();
    site.book(filtered(run_instance(&["vm"], 512), hints));
    site.run_to(30);
    assert_eq!(site.host_of("batch"), "h");
    site.guests.remove(&("k".into(), "vm".into()));
    site.run_to(35);
    assert_eq!(site.host_of("batch"), "k");
}
