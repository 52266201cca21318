//! Numbers, times and words, as traces and options spell them.

use std::ops::RangeInclusive;

use crate::model::Name;

/// A century: the most for any time or duration, so that sums of them cannot overflow.
pub const MAX_SECONDS: i64 = 100 * 365 * 86_400;
/// The most of a resource, or the largest image in MB.
pub const MAX_AMOUNT: i64 = 1_000_000_000;
/// The largest id that every JSON reader keeps exact, with room to mark an injected lease.
pub const MAX_ID: i64 = 1 << 51;

/// What is wrong with a value, for the caller to put after its name.
pub type Parsed<T> = Result<T, String>;

/// A user's word as a message shows it: short, and unable to steer a terminal.
pub fn shown(text: &str) -> String {
    let start: String = text.chars().take(40).collect();
    format!("`{}{}`", start.escape_debug(), if start.len() < text.len() { "..." } else { "" })
}

/// Takes `60.0` too, as spreadsheets and converters write it.
pub fn whole(text: &str, range: RangeInclusive<i64>) -> Parsed<i64> {
    let digits = match text.split_once('.') {
        Some((digits, fraction)) if fraction.trim_end().bytes().all(|digit| digit == b'0') => digits,
        _ => text,
    };
    digits.trim().parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
        format!("expected a whole number from {} to {}, found {}", range.start(), range.end(), shown(text))
    })
}

pub fn decimal(text: &str, range: RangeInclusive<f64>) -> Parsed<f64> {
    text.trim().parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
        format!("expected a number from {} to {}, found {}", range.start(), range.end(), shown(text))
    })
}

/// A number of seconds, rounded up.
pub fn seconds(text: &str) -> Parsed<i64> {
    decimal(text, 0.0..=MAX_SECONDS as f64).map(|seconds| seconds.ceil() as i64)
}

/// A number of seconds, or -1 for none.
pub fn seconds_if_known(text: &str) -> Parsed<Option<i64>> {
    decimal(text, -1.0..=MAX_SECONDS as f64).map(|seconds| (seconds >= 0.0).then_some(seconds.ceil() as i64))
}

pub fn amount(text: &str) -> Parsed<i64> {
    whole(text, 0..=MAX_AMOUNT)
}

/// A number of hosts or VMs.
pub fn count(text: &str) -> Parsed<u32> {
    whole(text, 0..=MAX_AMOUNT).map(|count| count as u32)
}

pub fn name(text: &str) -> Parsed<Name> {
    if text.trim().is_empty() { Err("it is empty".into()) } else { Ok(text.trim().into()) }
}

/// `[DD:]HH:MM:SS[.ff]`, in seconds, rounded up.
pub fn clock(text: &str) -> Parsed<i64> {
    let read = || {
        let (larger, last) = text.trim().rsplit_once(':')?;
        let parts: Vec<_> =
            larger.rsplit(':').map(|part| whole(part, 0..=MAX_SECONDS).ok()).collect::<Option<_>>()?;
        let total: i64 = parts.iter().zip([60, 3600, 86_400]).map(|(part, unit)| part * unit).sum();
        matches!(parts.len(), 2 | 3).then_some(total + seconds(last).ok()?)
    };
    read()
        .filter(|total| *total <= MAX_SECONDS)
        .ok_or_else(|| format!("expected [DD:]HH:MM:SS, up to 100 years, found {}", shown(text)))
}

/// A time, as seconds or as a clock time.
pub fn time(text: &str) -> Parsed<i64> {
    if text.contains(':') { clock(text) } else { seconds(text) }
}

/// `FROM..TO`, where either end may be left out.
pub fn window(text: &str) -> Parsed<std::ops::Range<i64>> {
    let (from, to) =
        text.split_once("..").ok_or_else(|| format!("expected FROM..TO, found {}", shown(text)))?;
    let end = |text: &str, open| if text.trim().is_empty() { Ok(open) } else { time(text) };
    let window = end(from, 0)?..end(to, i64::MAX)?;
    if window.is_empty() { Err(format!("{} must end after it starts", shown(text))) } else { Ok(window) }
}

/// The meaning of one of some words, in any letter case.
pub fn choice<T: Clone>(text: &str, choices: &[(&str, T)]) -> Parsed<T> {
    let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text.trim()));
    found.map(|(_, meaning)| meaning.clone()).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        format!("expected one of {}; found {}", words.join(", "), shown(text))
    })
}

pub fn boolean(text: &str) -> Parsed<bool> {
    match &*text.trim().to_ascii_lowercase() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(format!("expected true or false, found {}", shown(text))),
    }
}

/// A length of time for a person, in its two largest units, such as "3h 20m".
pub fn show_duration(seconds: i64) -> String {
    let parts =
        [(seconds / 86_400, "d"), (seconds / 3600 % 24, "h"), (seconds / 60 % 60, "m"), (seconds % 60, "s")];
    let largest = parts.iter().skip_while(|(count, _)| *count == 0).take(2);
    let words: Vec<_> =
        largest.filter(|(count, _)| *count > 0).map(|(count, unit)| format!("{count}{unit}")).collect();
    if words.is_empty() { "0s".into() } else { words.join(" ") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_time_has_three_or_four_parts() {
        let cases = [
            ("00:30:00", Some(1800)),
            (" 1:02:03:04.00 ", Some(93_784)),
            ("48:00:00", Some(172_800)),
            ("00:00:00.25", Some(1)),
            ("30:00", None),
            ("1:1:1:1:1", None),
            ("-1:00:00", None),
            ("00:00:nan", None),
            ("99999:00:00:00", None),
        ];
        for (text, expected) in cases {
            assert_eq!(clock(text).ok(), expected, "{text}");
        }
    }

    #[test]
    fn a_fraction_is_not_taken_for_a_whole_number() {
        assert_eq!(whole("60.00", 0..=99), Ok(60));
        assert!(whole("60.5", 0..=99).is_err());
    }

    #[test]
    fn durations_are_shown_in_two_units() {
        assert_eq!([0, 59, 3600, 3725, 90_061].map(show_duration), ["0s", "59s", "1h", "1h 2m", "1d 1h"]);
    }
}
