//! Chooses the zones that evict, for a request that the tree's free room is too little for.

use super::{Home, Source};
use crate::plan::EvictionOffer;

/// A victim's room may serve several instances, so this many of a zone's offers are priced together.
const LOOK_AHEAD: usize = 64;

/// What one zone could take: first the instances that fit, and then those that it would evict for.
pub struct Room<'a> {
    pub source: Source,
    pub free: usize,
    pub by_eviction: &'a [EvictionOffer],
}

/// One instance's zone, with its cost if it does not fit there now.
pub type Seat = (Source, Option<EvictionOffer>);

/// Seats up to `count` instances, with few victims. Those that fit come first.
pub fn seat(mut rooms: Vec<Room>, count: usize, home: &Home) -> Vec<Seat> {
    match home {
        Home::Unbound => {}
        Home::In(source) => rooms.retain(|room| room.source == *source),
        Home::Vacant => {
            let rank = |room: &Room| {
                let short = count.saturating_sub(room.free);
                let offers = &room.by_eviction[..short.min(room.by_eviction.len())];
                (short - offers.len(), sum(offers))
            };
            rooms = rooms.into_iter().min_by_key(rank).into_iter().collect();
        }
    }
    let free = rooms.iter().flat_map(|room| std::iter::repeat_n((room.source.clone(), None), room.free));
    let mut seats: Vec<Seat> = free.take(count).collect();
    while let Some((at, length)) = cheapest_run(&rooms, count - seats.len()) {
        let room = &mut rooms[at];
        let (taken, rest) = room.by_eviction.split_at(length);
        seats.extend(taken.iter().map(|&offer| (room.source.clone(), Some(offer))));
        room.by_eviction = rest;
    }
    seats
}

/// The zone and the number of its next offers that have the fewest victims for each instance.
fn cheapest_run(rooms: &[Room], most: usize) -> Option<(usize, usize)> {
    let runs = rooms.iter().enumerate().flat_map(|(at, room)| {
        let lengths = 1..=room.by_eviction.len().min(most).min(LOOK_AHEAD);
        lengths.map(move |length| (at, length, sum(&room.by_eviction[..length])))
    });
    let (at, length, _) = runs.min_by(|(_, length, one), (_, other_length, other)| {
        let each = |offer: &EvictionOffer, times: usize| u64::from(offer.victims) * times as u64;
        let by_victims = each(one, *other_length).cmp(&each(other, *length));
        by_victims.then(one.highest_priority.cmp(&other.highest_priority)).then(other_length.cmp(length))
    })?;
    Some((at, length))
}

fn sum(offers: &[EvictionOffer]) -> EvictionOffer {
    offers.iter().fold(EvictionOffer::default(), |sum, offer| EvictionOffer {
        victims: sum.victims.saturating_add(offer.victims),
        highest_priority: sum.highest_priority.max(offer.highest_priority),
    })
}
