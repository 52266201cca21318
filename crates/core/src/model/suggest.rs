//! "Did you mean": finds the known name that a user mistyped.

use super::{Name, lower_case};

/// How far a suggestion may be from what was typed. An edit adds, drops or changes a letter, or swaps two.
#[derive(Debug, Clone, Copy)]
pub enum Tolerance {
    /// Any number of edits.
    Any,
    /// Edits to 40% of the longer word. Use it where an unknown word is an error anyway.
    Similar,
    /// One edit, or two in a long name. Use it where an unknown word may well be meant as typed.
    Typo,
}

impl Tolerance {
    fn max_edits(self, typed: &str, name: &str) -> usize {
        match self {
            Self::Any => usize::MAX,
            Self::Similar => typed.len().max(name.len()) * 2 / 5,
            Self::Typo if name.len() > 12 => 2,
            Self::Typo => 1,
        }
    }
}

/// The candidate whose name is the fewest edits from `typed`, in any letter case. The first wins a tie.
pub fn suggest<T>(
    typed: &str,
    candidates: impl IntoIterator<Item = (T, impl AsRef<str>)>,
    tolerance: Tolerance,
) -> Option<T> {
    let typed = lower_case(typed);
    let typed_letters = letters(&typed);
    let edits_to = |name: &str| {
        let max_edits = tolerance.max_edits(&typed, name);
        // A worker asks this of every key of every request, so two cheap bounds come first.
        if name.len().abs_diff(typed.len()) > max_edits {
            return None;
        }
        let name = lower_case(name);
        if (letters(&name) ^ typed_letters).count_ones().div_ceil(2) as usize > max_edits {
            return None;
        }
        let edits = strsim::osa_distance(&typed, &name);
        (edits <= max_edits).then_some(edits)
    };
    let near =
        candidates.into_iter().filter_map(|(candidate, name)| Some((edits_to(name.as_ref())?, candidate)));
    near.min_by_key(|(edits, _)| *edits).map(|(_, candidate)| candidate)
}

/// The set of a word's bytes, folded into 64. An edit changes at most two of its bits.
fn letters(word: &str) -> u64 {
    word.bytes().fold(0, |set, byte| set | 1 << (byte % 64))
}

/// The name that is most like `typed`, however unlike.
pub fn nearest<'a>(typed: &str, names: impl Iterator<Item = &'a Name>) -> Option<&'a Name> {
    suggest(typed.trim(), names.map(|name| (name, name)), Tolerance::Any)
}

/// The end of a sentence that says that a name is unknown.
pub fn nearest_hint<'a>(typed: &str, names: impl Iterator<Item = &'a Name>) -> String {
    nearest(typed, names).map(|name| format!("; the nearest name is {name:?}")).unwrap_or_default()
}
