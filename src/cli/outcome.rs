//! The line that `--json` prints for a change that ends without its usual output.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::ExitReason;

/// Passes a result on, after it has printed an error as an object that also has the members of `details`.
pub fn print_error<T>(result: Result<T, ExitReason>, as_json: bool, details: Value) -> Result<T, ExitReason> {
    let exit_reason = match result {
        Err(exit_reason) if as_json => exit_reason,
        other => return other,
    };
    let (outcome, reason) = match &exit_reason {
        ExitReason::Failed(error) => ("failed", format!("{error:#}")),
        ExitReason::BadInput(error) => ("invalid", format!("{error:#}")),
        ExitReason::RefusedFor(reason) => ("refused", reason.clone()),
        ExitReason::Unfinished(error) => ("unanswered", format!("{error:#}")),
        // These follow output, or could have none.
        ExitReason::Refused | ExitReason::Unhealthy | ExitReason::Output(_) => return Err(exit_reason),
    };
    let mut line = json!({"outcome": outcome, "reason": reason});
    for (key, value) in details.as_object().into_iter().flatten() {
        line[key] = value.clone();
    }
    // A reader that has gone must not turn the exit code into a success.
    let _ = writeln!(io::stdout(), "{line}");
    match exit_reason {
        ExitReason::RefusedFor(_) => Err(ExitReason::Refused),
        other => Err(other),
    }
}
