//! Spot instances beside leases. Their notice is 30 seconds.

use super::*;
use crate::evictions::spot;

impl Site {
    fn boot_spot(&mut self, id: &str, memory_mb: i64, host: &str) -> Result<Value, String> {
        self.call(spot(filtered(run_instance(&[id], memory_mb), json!({"force_hosts": [host]}))))
    }

    fn evicted(&self) -> Vec<&str> {
        let notices = self.cloud.events.iter().filter(|(_, event)| event.kind == "evicting");
        notices.filter_map(|(_, event)| event.instance.as_deref()).collect()
    }
}

#[test]
fn they_use_room_that_is_reserved_for_later_and_the_fewest_leave_in_time() {
    let mut site = Site::new(2, &[("h", 4096)]);
    site.book(reserve("class", 2048, 100, 120));
    site.run_to(2);
    site.refuses(run_instance(&["plain"], 4096), "leases have reserved");
    site.boot_spot("old", 2048, "h").unwrap();
    site.boot_spot("young", 2048, "h").unwrap();
    site.run_to(55);
    assert_eq!(site.evicted(), [""; 0]);
    site.run_to(97);
    assert_eq!((site.evicted(), site.guests.len()), (vec!["young"], 1));
    assert_says(&site.boot_spot("late", 2048, "h").unwrap_err(), "NoValidHost");
    site.run_to(101);
    assert_eq!(site.casts().last().unwrap(), "100 run h");
}

#[test]
fn a_reservation_takes_free_room_first_and_evicts_only_if_there_is_time() {
    let mut site = Site::new(1, &[("h", 4096), ("k", 4096), ("m", 4096)]);
    for (id, memory_mb, host) in [("a", 2048, "h"), ("b", 2048, "h"), ("c", 4096, "k")] {
        site.boot_spot(id, memory_mb, host).unwrap();
    }
    site.run_to(2);
    site.book(reserve("first", 4096, 5, 200));
    site.refuses(reserve("hasty", 4096, 10, 200), "can give way only to a start from");
    assert_eq!(site.book(best_effort("patient", 4096, 10))["periods"][0]["hosts"], json!(["m"]));
    site.book(reserve("second", 4096, 50, 200));
    site.run_to(52);
    assert_eq!(
        (site.host_of("first"), site.host_of("second"), site.evicted()),
        (json!("m"), json!("k"), vec!["c"])
    );
    assert_eq!(site.casts().last().unwrap(), "50 run k");
}

#[test]
fn a_lease_starts_only_once_a_slow_victim_is_gone() {
    let mut site = Site::new(1, &[("h", 4096)]);
    site.boot_spot("s", 4096, "h").unwrap();
    site.book(reserve("class", 4096, 40, 100));
    let guests = site.guests.clone();
    while site.cloud.now.as_secs() < 45 {
        site.cloud.wait(1);
        site.settle();
        site.guests = guests.clone();
        site.report();
    }
    assert_eq!(site.casts().iter().filter(|cast| cast.contains("run")).count(), 1);
    site.run_to(55);
    assert_eq!((site.guests.len(), site.host_of("class")), (1, json!("h")));
    assert!(site.guests.values().all(|guest| guest["lease_id"].is_string()));
}

#[test]
fn a_lease_that_gets_the_room_of_another_instead_starts_after_that_is_stopped() {
    let mut site = Site::new(1, &[("h", 4096)]);
    site.boot_spot("s", 2048, "h").unwrap();
    let stuck = site.guests.clone();
    site.book(reserve("early", 2048, 5, 44));
    site.book(reserve("late", 2048, 40, 100));
    for second in 1..48 {
        site.guests.extend(stuck.clone());
        site.report();
        site.cloud.wait(1);
        site.settle();
        assert!(second < 20 || site.evicted() == ["s"]);
    }
    let of_leases = site.cloud.sent.iter().filter(|(_, cast)| cast["lease_id"].is_string());
    let methods: Vec<_> = of_leases.map(|(_, cast)| cast["method"].as_str().unwrap()).collect();
    assert_eq!(methods, ["run_instance", "terminate_instance", "run_instance"]);
}

/// A lease's host is evacuated, and only the spot instance `s` has room to give.
fn evacuating_a_lease() -> Site {
    let mut site = Site::new(2, &[("h", 4096), ("k", 4096)]);
    site.boot_spot("s", 4096, "k").unwrap();
    site.book(reserve("class", 4096, 1, 1000));
    site.run_to(3);
    site.live.remove(0);
    site.guests.retain(|(host, _), _| host == "k");
    site.book(admin("host_down", json!({"host": "h", "evacuate": true})));
    site.run_to(6);
    site
}

#[test]
fn an_evacuee_whose_lease_is_cancelled_while_it_awaits_victims_is_not_said_to_be_placed() {
    let mut site = evacuating_a_lease();
    let ledger = site.cloud.workers[0].ledger();
    let id = ledger.leases().live().next().unwrap().0.clone();
    assert!(!ledger.evictions().is_empty());
    site.book(admin("cancel_lease", json!({"lease_id": id})));
    site.run_to(50);
    let result = site.cloud.results().pop().unwrap();
    assert_eq!((&result["placements"], &result["error"]), (&json!([]), &json!("InstanceInvalidState")));
}

#[test]
fn an_evacuee_of_a_lease_still_waits_for_its_victim_in_a_new_epoch() {
    let site = evacuating_a_lease();
    let before = site.cloud.workers[0].ledger();
    let (host, evacuee) = (before.hosts_named("k")[0], before.leases().live().next().unwrap());
    let evacuee = evacuee.1.status.instances[0].clone();
    assert!(before.is_uncast(host, &evacuee));

    let (ledger, mut next) = (before.clone(), Cloud::new(2, &[]));
    next.import(7, ledger);
    next.wait(1);
    let after = next.workers[0].ledger();
    assert!(after.epoch() == 1 && after.is_uncast(after.hosts_named("k")[0], &evacuee));
}

#[test]
fn an_immediate_lease_that_races_a_spot_instance_for_its_room_is_refused() {
    let mut site = Site::new(2, &[("h", 4096)]);
    site.run_to(2);
    let now = create("now", 1, 4096, json!({"start": "now", "duration": 10}));
    let [boot, lease] = site.race([spot(run_instance(&["s"], 4096)), now]);
    assert!(boot.is_ok() && lease.is_err(), "{boot:?} {lease:?}");
}

#[test]
fn a_lease_cannot_have_spot_instances() {
    Site::new(1, &[("h", 4096)]).refuses(spot(reserve("class", 1024, 5, 10)), "zonecast_preemptible");
}

#[test]
fn a_reservation_of_several_evicts_the_fewest_in_all() {
    let mut site = Site::new(1, &[("h", 4096), ("k", 4096)]);
    let on_k = [("k1", 2048, "k"), ("k2", 2048, "k")];
    let on_h = [("h1", 2048, "h"), ("h2", 1024, "h"), ("h3", 1024, "h")];
    on_k.into_iter()
        .chain(on_h)
        .for_each(|(id, memory_mb, host)| _ = site.boot_spot(id, memory_mb, host).unwrap());
    site.run_to(2);
    site.book(create("pair", 2, 2048, json!({"start": at(50), "end": at(100)})));
    site.run_to(52);
    assert_eq!((site.evicted().len(), site.told("pair")), (2, vec!["started"]));
}

#[test]
fn an_extension_is_refused_if_spot_instances_could_not_leave_in_time_for_the_next_lease() {
    let mut site = Site::new(1, &[("h", 4096)]);
    site.book(reserve("first", 2048, 1, 60));
    site.book(reserve("next", 2048, 62, 200));
    site.run_to(2);
    site.boot_spot("s", 2048, "h").unwrap();
    site.run_to(50);
    site.refuses(update("first", json!({"end": at(100)})), "LeaseRefused");
    assert_eq!(site.evicted(), [""; 0]);
}
