//! Decides which failures of the bus, and which recoveries, are worth a line in the log.

use std::time::Duration;

use crate::bus::Error;

/// How long a failure that goes on is left unmentioned.
const QUIET_TIME: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct OutageLog {
    /// Failures that were logged within the quiet time, and when.
    recent: Vec<(Error, Duration)>,
    said_ready: bool,
}

impl OutageLog {
    pub fn is_news(&mut self, error: &Error, now: Duration) -> bool {
        self.recent.retain(|&(_, logged)| now < logged + QUIET_TIME);
        let is_news = self.recent.iter().all(|(logged, _)| logged != error);
        if is_news {
            self.recent.push((error.clone(), now));
            self.said_ready = false;
        }
        is_news
    }

    /// Readiness is news at first, and after each failure that was logged.
    pub fn is_ready_news(&mut self) -> bool {
        !std::mem::replace(&mut self.said_ready, true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_logged_once_in_the_quiet_time_even_if_others_come_between() {
        let mut log = OutageLog::default();
        let failures = [
            (0, "refused", true),
            (1, "refused", false),
            (2, "reset", true),
            (29, "refused", false),
            (30, "refused", true),
        ];
        for (second, cause, expected) in failures {
            let error = Error::Unavailable(cause.to_owned());
            assert_eq!(log.is_news(&error, Duration::from_secs(second)), expected, "at {second} s");
            assert_eq!(log.is_ready_news(), expected, "ready at {second} s");
        }
    }
}
