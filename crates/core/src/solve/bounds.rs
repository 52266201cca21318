//! Bounds that take one pass over the offers.

use super::model::Model;

/// No assignment places more: in each dimension, the smallest instances fill all useful room.
pub fn most_placed(model: &Model) -> u64 {
    let by_dimension = (0..model.scales.len()).map(|dimension| {
        let mut usable = vec![0_i128; model.rooms.len()];
        for (offers, size) in model.offers.iter().zip(&model.sizes) {
            offers
                .iter()
                .for_each(|one| usable[one.host] += i128::from(one.cap) * i128::from(size[dimension]));
        }
        let rooms = model.rooms.iter().zip(usable);
        let room = rooms.map(|(room, usable)| usable.min(room[dimension].into())).sum();
        let classes = model.classes.iter().map(|class| (model.sizes[class.kind][dimension], class.most));
        smallest_first(classes.collect(), room)
    });
    attainable(model, by_dimension.fold(model.classes.iter().map(|class| class.most).sum(), u64::min))
}

/// The most instances that fit in a room, given each size and how many there are of it.
pub fn smallest_first(mut sizes: Vec<(i64, u64)>, mut room: i128) -> u64 {
    sizes.sort_unstable();
    let take = |(size, most): (i64, u64)| {
        let count = room.checked_div(size.into()).map_or(most, |fit| fit.min(most.into()) as u64);
        room -= i128::from(count) * i128::from(size);
        count
    };
    sizes.into_iter().map(take).sum()
}

/// Lowers a bound to a total that the counts which the requests accept can add up to.
pub fn attainable(model: &Model, bound: u64) -> u64 {
    const MOST_WORK: u64 = 1 << 20;
    if bound.saturating_mul(model.most.len() as u64) > MOST_WORK {
        return bound;
    }
    let mut reached = vec![false; bound as usize + 1];
    reached[0] = true;
    for (request, &most) in model.problem.requests.iter().zip(&model.most) {
        let (least, most) = (request.least() as usize, most as usize);
        let before = reached.clone();
        // The greatest earlier total that leaves this request at least its least.
        let mut nearest = None;
        for total in 0..reached.len() {
            if total >= least && before[total - least] {
                nearest = Some(total - least);
            }
            let without = before[total] && request.required == 0;
            reached[total] = without || nearest.is_some_and(|earlier| total - earlier <= most);
        }
    }
    reached.iter().rposition(|&reached| reached).map_or(bound, |total| total as u64)
}

/// No assignment of `placed` instances costs less: each kind has its cheapest offers to itself.
pub fn least_cost(model: &Model, placed: u64) -> f64 {
    if placed > 1 && model.offers.iter().flatten().any(|offer| offer.step < 0.0) {
        return f64::NEG_INFINITY;
    }
    let mut wanted = vec![0; model.offers.len()];
    model.classes.iter().for_each(|class| wanted[class.kind] += class.most);
    let mut prices = Vec::new();
    for (offers, wanted) in model.offers.iter().zip(wanted) {
        let wanted = wanted.min(placed) as usize;
        let mut own = Vec::new();
        // The offer of rank n has n cheaper prices before it.
        for (offer, places) in offers.iter().zip((1..=wanted).rev()) {
            own.extend((0..offer.cap).take(places).map(|nth| offer.cost + f64::from(nth) * offer.step));
            if own.len() > 2 * wanted {
                keep_least(&mut own, wanted);
            }
        }
        keep_least(&mut own, wanted);
        prices.append(&mut own);
    }
    keep_least(&mut prices, placed as usize);
    prices.iter().sum()
}

fn keep_least(prices: &mut Vec<f64>, count: usize) {
    if prices.len() > count {
        prices.select_nth_unstable_by(count, f64::total_cmp);
        prices.truncate(count);
    }
}
