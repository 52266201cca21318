//! Shares instances among hosts so that the fewest are evicted in all.

use super::fewest::Price;

/// Victims are chosen for this many instances at a time, among this many of the hosts that could take one.
pub const AT_ONCE: usize = 64;

/// A host's place among the hosts, and how many instances it takes.
type Share = (usize, usize);

/// The cheapest shares for `count` instances, or else for the most. Each host has a price for one, for two, and so on.
pub fn cheapest_shares(hosts: &[Vec<Price>], count: usize) -> Vec<Share> {
    let mut by_count: Vec<Option<(Price, Vec<Share>)>> = vec![None; count + 1];
    by_count[0] = Some(Default::default());
    for (host, prices) in hosts.iter().enumerate() {
        for total in (1..=count).rev() {
            for (share, &price) in (1..=total).zip(prices) {
                let Some((before, chosen)) = &by_count[total - share] else { continue };
                let price = before.plus(price);
                if by_count[total].as_ref().is_none_or(|(best, _)| price < *best) {
                    by_count[total] = Some((price, [&chosen[..], &[(host, share)]].concat()));
                }
            }
        }
    }
    by_count.into_iter().flatten().next_back().map(|(_, chosen)| chosen).unwrap_or_default()
}
