//! Runs the fence program for a worker.

use std::cmp::Reverse;

use crate::node::drivers::program::Program;
use crate::worker::{FenceRun, Input};

/// To hide shorter values, such as `off`, would garble the words.
const MIN_SECRET_BYTES: usize = 4;

pub async fn run(FenceRun { host, command, timeout }: FenceRun) -> Input {
    let (path, arguments) = command.split_first().expect("a worker fences only with a command");
    let exit = Program::new("the fence program", path).args(arguments).run(&[], timeout).await;
    let result = exit
        .and_then(|exit| exit.output())
        .map(drop)
        .map_err(|error| conceal(error.to_string(), &host, &command));
    Input::Fenced { host, result }
}

/// A fence agent that rejects an option may repeat it, and the words go into an event. Agents name their secret
/// options in many ways, so every value is hidden that could be one.
fn conceal(words: String, host: &str, command: &[String]) -> String {
    let value = |word: &'_ String| match word.split_once('=') {
        Some((_, value)) => value.to_owned(),
        None if word.starts_with("--") => String::new(),
        // A short option may have its value attached.
        None if word.starts_with('-') => word.chars().skip(2).collect(),
        None => word.clone(),
    };
    let mut values: Vec<_> = command.iter().skip(1).map(value).collect();
    values.retain(|value| value.len() >= MIN_SECRET_BYTES && !value.starts_with(host));
    values.sort_by_key(|value| Reverse(value.len()));
    values.iter().fold(words, |words, value| words.replace(value, "***"))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    async fn result_of(script: &str, timeout: Duration) -> Result<(), String> {
        let command = ["sh", "-c", script, "sh", "-p", "hunter2", "--snmp-community=swordfish", "-Psesame"]
            .map(String::from)
            .into();
        match run(FenceRun { host: "kvm-07".into(), command, timeout }).await {
            Input::Fenced { result, .. } => result,
            other => panic!("{other:?}"),
        }
    }

    #[tokio::test]
    async fn only_an_exit_with_0_in_time_is_a_success_and_passwords_are_not_repeated() {
        let patient = Duration::from_secs(60);
        assert_eq!(result_of("true", patient).await, Ok(()));
        let words =
            result_of("echo \"no login with $2 or ${3#*=} or $4\" >&2; exit 1", patient).await.unwrap_err();
        assert!(words.ends_with("no login with *** or *** or -P***"), "{words}");
        let words = result_of("sleep 60", Duration::from_millis(50)).await.unwrap_err();
        assert!(words.contains("did not end"), "{words}");
    }
}
