//! Tells a slip of the finger from a key of the user's own.

use crate::model::lower_case;

/// The known key that `typed` was probably meant to be, unless it is one.
pub fn near_miss(typed: &str, known: impl Iterator<Item = &'static str> + Clone) -> Option<&'static str> {
    if known.clone().any(|key| key == typed) {
        return None;
    }
    let typed = lower_case(typed);
    let typed_letters = letters(&typed);
    let distance = |key: &'static str| {
        // A short key is one edit away from many an honest word.
        let most_edits = match key.len() {
            ..=4 => usize::from(typed.strip_suffix('s') == Some(key)),
            5..=12 => 1,
            _ => 2,
        };
        // A worker asks this of every key of every request, so two cheap bounds come first.
        let may_be_near = key.len().abs_diff(typed.len()) <= most_edits
            && (letters(key) ^ typed_letters).count_ones() as usize <= 2 * most_edits;
        let edits = may_be_near.then(|| strsim::osa_distance(&typed, key))?;
        (edits <= most_edits).then_some((edits, key))
    };
    known.filter_map(distance).min().map(|(_, key)| key)
}

/// The set of a word's bytes, folded into 64. An edit changes at most two of its bits.
fn letters(word: &str) -> u64 {
    word.bytes().fold(0, |set, byte| set | 1 << (byte % 64))
}
