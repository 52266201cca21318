//! Times and lengths of time, as people type and read them.

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::temporal::Pieces;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp, ZonedDateTime};

const TIME_FORMS: &str = "expected a time such as `2027-03-01 09:00`, `2027-03-01 09:00 Europe/Berlin`, \
    `2027-03-01T09:00:00Z`, `tomorrow 09:00`, `17:30`, `+2h` or `now`";

const LENGTH_FORMS: &str = "expected a length of time with its unit, such as 45s, 90m, 1h30m, 2d or 1w";

/// Seconds, of either sign. A day has 24 hours, whatever the clocks do in it.
pub fn signed_seconds(text: &str) -> Result<i64, &'static str> {
    let span: Span = text.trim().to_ascii_lowercase().parse().map_err(|_| LENGTH_FORMS)?;
    let length = (span.to_duration(SpanRelativeTo::days_are_24_hours()))
        .map_err(|_| "months and years differ in length; give days or weeks")?;
    if length.subsec_nanos() == 0 { Ok(length.as_secs()) } else { Err("must be whole seconds") }
}

pub fn seconds(text: &str) -> Result<i64, &'static str> {
    Some(signed_seconds(text)?).filter(|&seconds| seconds > 0).ok_or("must be a second or more")
}

/// Such as "1h 30m".
pub fn length(seconds: i64) -> String {
    let parts =
        [(seconds / 86_400, 'd'), (seconds / 3600 % 24, 'h'), (seconds / 60 % 60, 'm'), (seconds % 60, 's')];
    let shown: Vec<_> =
        parts.iter().filter(|(count, _)| *count > 0).map(|(count, unit)| format!("{count}{unit}")).collect();
    if shown.is_empty() { "0s".into() } else { shown.join(" ") }
}

pub fn zone(name: &str) -> Result<TimeZone, String> {
    TimeZone::get(name.trim()).map_err(|_| {
        format!("{name:?} is no time zone that this machine knows, such as Europe/Berlin or UTC")
    })
}

/// The present, in the zone in which times are read and shown.
pub struct Clock(ZonedDateTime);

impl Clock {
    pub fn new(now: Timestamp, zone: TimeZone) -> Self {
        Self(now.to_zoned_datetime(zone))
    }

    pub fn now(&self) -> Timestamp {
        self.0.timestamp()
    }

    /// Such as "2027-03-01 09:00 CET", which [`Self::read`] takes back.
    pub fn show(&self, time: Timestamp) -> String {
        let local = time.to_zoned_datetime(self.0.time_zone().clone());
        local.strftime(if local.second() == 0 { "%F %R %Z" } else { "%F %T %Z" }).to_string()
    }

    pub fn read(&self, text: &str) -> Result<Timestamp, String> {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ").to_ascii_lowercase();
        if text == "now" {
            return Ok(self.now());
        }
        // Without its sign, `09:00:00` is a time of day.
        let is_relative = text.starts_with('+') || !text.contains(':');
        match signed_seconds(text.trim_start_matches("in ")) {
            Ok(seconds) if is_relative => shift(self.now(), seconds),
            Err(problem) if text.starts_with('+') => Err(problem.into()),
            _ => self.read_written(&text),
        }
    }

    /// A day or a time of day or both, and perhaps a zone.
    fn read_written(&self, text: &str) -> Result<Timestamp, String> {
        if let Ok(exact) = text.parse::<Timestamp>() {
            // An offset may be followed by a zone in brackets, and the two must agree.
            let is_contradicted = text.ends_with(']') && text.parse::<ZonedDateTime>().is_err();
            return if is_contradicted {
                Err("its offset is not that of its zone".into())
            } else {
                Ok(exact)
            };
        }
        let mut words = text.split([' ', '[', ']']).filter(|word| !word.is_empty()).peekable();
        let first = *words.peek().ok_or(TIME_FORMS)?;
        let dated = Pieces::parse(first).ok();
        let days_ahead = ["today", "tomorrow"].iter().position(|day| *day == first);
        words.next_if(|_| dated.is_some() || days_ahead.is_some());
        let time = (dated.as_ref().and_then(Pieces::time))
            .or_else(|| time_of_day(words.next_if(|word| time_of_day(word).is_some())?));
        let (label, None) = (words.next(), words.next()) else { return Err(TIME_FORMS.into()) };
        if (dated.is_none() && time.is_none()) || label.is_some_and(|it| it.starts_with(char::is_numeric)) {
            return Err(TIME_FORMS.into());
        }

        let time = time.unwrap_or(Time::midnight());
        let date_in = |zone: &TimeZone| -> Date {
            let here = zone.to_datetime(self.now());
            let is_tomorrow = days_ahead.map_or(time < here.time(), |days| days == 1);
            let near = here.date().tomorrow().ok().filter(|_| is_tomorrow).unwrap_or(here.date());
            dated.as_ref().map_or(near, Pieces::date)
        };
        let own = self.0.time_zone();
        let zone = match label {
            Some(label) => named(label, own, date_in(own).to_datetime(time))?,
            None => own.clone(),
        };
        in_zone(date_in(&zone).to_datetime(time), &zone)
    }
}

pub fn shift(time: Timestamp, seconds: i64) -> Result<Timestamp, String> {
    time.checked_add(SignedDuration::from_secs(seconds)).map_err(|_| "is too far away".into())
}

fn time_of_day(word: &str) -> Option<Time> {
    Time::strptime("%H:%M:%S", word).or_else(|_| Time::strptime("%H:%M", word)).ok()
}

/// An offset, the name of a zone, or what the user's own zone calls itself at that time, such as CEST.
fn named(label: &str, own: &TimeZone, local: DateTime) -> Result<TimeZone, String> {
    let candidates = own.to_ambiguous_timestamp(local);
    let readings = [candidates.earlier(), candidates.later()].into_iter().flatten();
    let abbreviated = (readings.map(|time| own.to_offset_info(time)))
        .find_map(|info| info.abbreviation().eq_ignore_ascii_case(label).then(|| info.offset()));
    let numeric = || Pieces::parse(&format!("2000-01-01T00:00{label}")).ok()?.to_numeric_offset();
    abbreviated.or_else(numeric).map_or_else(|| zone(label), |offset| Ok(TimeZone::fixed(offset)))
}

fn in_zone(local: DateTime, zone: &TimeZone) -> Result<Timestamp, String> {
    let (candidates, name) = (zone.to_ambiguous_timestamp(local), zone.iana_name().unwrap_or("this zone"));
    let with = |offset: Offset| {
        let (sign, minutes) = (if offset.is_negative() { '-' } else { '+' }, offset.seconds().abs() / 60);
        format!("`{} {sign}{:02}:{:02}`", local.strftime("%F %R"), minutes / 60, minutes % 60)
    };
    match candidates.offset() {
        AmbiguousOffset::Unambiguous { .. } => candidates.unambiguous().map_err(|_| "is too far away".into()),
        AmbiguousOffset::Gap { .. } => Err(format!("the clocks of {name} skip that time as they go forward")),
        AmbiguousOffset::Fold { before, after } => Err(format!(
            "that time comes twice in {name}, as the clocks go back; write {} for the first, or {}",
            with(before),
            with(after)
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It is 13:00 there.
    fn berlin() -> Clock {
        Clock::new("2027-02-10T12:00:00Z".parse().unwrap(), zone("Europe/Berlin").unwrap())
    }

    #[test]
    fn times_are_read_as_people_type_them() {
        let cases = [
            ("2027-03-01 09:00", "2027-03-01T08:00:00Z"),
            (" 2027-03-01   9:00:05 ", "2027-03-01T08:00:05Z"),
            ("2027-07-01T09:00", "2027-07-01T07:00:00Z"),
            ("2027-03-01", "2027-02-28T23:00:00Z"),
            ("2027-03-01T09:00:00Z", "2027-03-01T09:00:00Z"),
            ("2027-03-01T09:00:00-05:00", "2027-03-01T14:00:00Z"),
            ("2027-03-01 09:00 +05:30", "2027-03-01T03:30:00Z"),
            ("2027-03-01 09:00 UTC", "2027-03-01T09:00:00Z"),
            ("2027-03-01 09:00 America/New_York", "2027-03-01T14:00:00Z"),
            ("2027-03-01T09:00[Asia/Tokyo]", "2027-03-01T00:00:00Z"),
            ("2027-03-01T09:00+09:00[Asia/Tokyo]", "2027-03-01T00:00:00Z"),
            ("2027-10-31 02:30 CEST", "2027-10-31T00:30:00Z"),
            ("2027-10-31 02:30 +01:00", "2027-10-31T01:30:00Z"),
            ("17:30", "2027-02-10T16:30:00Z"),
            ("09:00:00", "2027-02-11T08:00:00Z"),
            ("12:30 UTC", "2027-02-10T12:30:00Z"),
            ("today 09:00", "2027-02-10T08:00:00Z"),
            ("Tomorrow 17:30", "2027-02-11T16:30:00Z"),
            ("NOW", "2027-02-10T12:00:00Z"),
            ("+2h", "2027-02-10T14:00:00Z"),
            ("90m", "2027-02-10T13:30:00Z"),
            ("in 2 days", "2027-02-12T12:00:00Z"),
        ];
        for (text, expected) in cases {
            assert_eq!(berlin().read(text).map(|time| time.to_string()).as_deref(), Ok(expected), "{text}");
        }
    }

    #[test]
    fn a_time_that_is_not_one_moment_gets_a_message() {
        let cases = [
            ("2027-03-28 02:30", "Europe/Berlin skip that time"),
            (
                "2027-10-31 02:30",
                "write `2027-10-31 02:30 +02:00` for the first, or `2027-10-31 02:30 +01:00`",
            ),
            ("2027-03-01 09:00 Mars/Olympus", "no time zone"),
            ("2027-03-01 09:00 pm", "no time zone"),
            ("2027-03-01T09:00+01:00[Asia/Tokyo]", "not that of its zone"),
            ("2027-02-30 09:00", "expected a time"),
            ("2027-03-01 25:00", "expected a time"),
            ("01/03/2027", "expected a time"),
            ("tomorrow", "expected a time"),
            ("", "expected a time"),
            ("90", "expected a time"),
            ("+90", "with its unit"),
            ("+1 month", "give days or weeks"),
            ("+7000000d", "too far away"),
        ];
        for (text, expected) in cases {
            let problem = berlin().read(text).expect_err(text);
            assert!(problem.contains(expected), "{text}: {problem}");
        }
    }

    #[test]
    fn what_is_shown_has_its_zone_and_can_be_typed_back() {
        assert_eq!(berlin().show(berlin().now()), "2027-02-10 13:00 CET");
        for name in ["Europe/Berlin", "America/Sao_Paulo", "Asia/Kathmandu", "UTC"] {
            let clock = Clock::new(berlin().now(), zone(name).unwrap());
            for time in ["2027-10-31T00:30:00Z", "2027-10-31T01:30:07Z"].map(|time| time.parse().unwrap()) {
                assert_eq!(clock.read(&clock.show(time)), Ok(time), "{}", clock.show(time));
            }
        }
    }

    #[test]
    fn a_length_needs_a_unit_and_whole_seconds() {
        for (text, expected) in [("90m", 5400), ("1H30M", 5400), ("1.5h", 5400), ("1w 2d", 777_600)] {
            assert_eq!((seconds(text), seconds(&length(expected))), (Ok(expected), Ok(expected)), "{text}");
        }
        for text in ["90", "0s", "-1h", "1mo", "1500ms", ""] {
            assert!(seconds(text).is_err(), "{text}");
        }
    }
}
