//! Transfers and caches.

use super::*;

fn caching(diskimage_cache_size: i64) -> Settings {
    Settings { diskimage_reuse: Reuse::ImageCaches, diskimage_cache_size, ..sending(Mechanism::Multicast) }
}

fn cached(site: &Site) -> Vec<&str> {
    site.calendar.cache(0).iter().map(|cached| &*cached.image.id).collect()
}

#[test]
fn unicast_takes_a_copy_for_each_vm_and_multicast_one_for_all() {
    for (mechanism, start) in [(Mechanism::Unicast, 60), (Mechanism::Multicast, 20)] {
        let mut site = Site::new(3, sending(mechanism));
        site.accept([with_image("x", best_effort(3, 100))]);
        assert_eq!(site.state(1), State::Preparing);
        assert_eq!(site.finish(), [(start, start + 100)]);
    }
}

#[test]
fn reservations_with_one_start_get_the_latest_gaps_including_the_one_before_the_first() {
    let mut site = Site::new(3, sending(Mechanism::Multicast));
    site.accept(["x", "y"].map(|image| with_image(image, reservation(1, 50..100))));
    assert_eq!(site.state(1), State::Scheduled);
    let third = site.submit(3, with_image("z", reservation(1, 50..100)));
    assert_eq!(third, Err(Denial::ImageLate { could_start: Some(70) }));
    site.finish();
    assert_eq!(site.fetches(), [(2, 10..30), (1, 30..50)]);
}

#[test]
fn a_shared_transfer_outlives_the_plan_that_made_it() {
    let mut site = Site::new(2, sending(Mechanism::Multicast));
    site.accept([with_image("x", reservation(1, 30..100)), with_image("x", best_effort(1, 100))]);
    site.cancel(1);
    assert_eq!(site.finish()[1], (30, 130));
    assert_eq!(site.fetches(), [(2, 10..30)]);
}

#[test]
fn a_cancelled_plan_takes_its_transfer_along() {
    let mut site = Site::new(1, sending(Mechanism::Unicast));
    site.accept([with_image("x", reservation(1, 30..100))]);
    site.cancel(1);
    assert_eq!(site.calendar.next_event(), None);
}

#[test]
fn an_image_that_was_delivered_is_not_sent_again_after_rebooking() {
    let mut site = Site::new(1, sending(Mechanism::Unicast));
    site.accept([best_effort(1, 1000), with_image("x", best_effort(1, 100))]);
    site.run_until(500);
    site.end_early(1);
    assert_eq!(site.finish()[1], (500, 600));
    assert_eq!(site.fetches(), [(2, 0..20)]);
}

#[test]
fn a_reservation_counts_on_a_cached_image_only_while_it_is_kept() {
    for (start, transfer_count) in [(120, 1), (121, 2)] {
        let mut site = Site::new(1, caching(-1));
        site.accept([with_image("x", best_effort(1, 100))]);
        site.run_until(50);
        site.accept([with_image("x", reservation(1, start..200))]);
        site.run_until(300);
        site.accept([with_image("x", immediate(1, 10))]);
        assert_eq!((site.finish()[2], site.fetches().len()), ((300, 310), transfer_count));
    }
}

#[test]
fn eviction_takes_the_oldest_unused_images_and_makes_room_for_the_new_one() {
    let mut site = Site::new(1, caching(500));
    for image in ["x", "y", "x", "z"] {
        site.accept([with_image(image, best_effort(1, 10))]);
        site.run_until(site.now + 100);
    }
    assert_eq!(cached(&site), ["x", "z"]);
}

#[test]
fn a_cache_that_is_full_of_images_in_use_leaves_a_lease_its_own_copy() {
    let mut site = Site::new(1, caching(300));
    site.accept(["x", "y"].map(|image| with_image(image, best_effort(1, 100))));
    assert_eq!(site.finish(), [(20, 120), (120, 220)]);
    assert_eq!(cached(&site), ["x"]);
}
