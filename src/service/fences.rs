//! Runs the fence program for a worker.

use crate::node::drivers::program::Program;
use crate::worker::{Fence, Input};

pub async fn run(Fence { host, command, timeout }: Fence) -> Input {
    let (path, arguments) = command.split_first().expect("a worker fences only with a command");
    let exit = Program::new("the fence program", path).args(arguments).run(&[], timeout).await;
    let result =
        exit.and_then(|exit| exit.output()).map(drop).map_err(|error| conceal(error.to_string(), &command));
    Input::Fenced { host, result }
}

/// A fence agent that rejects an option may repeat it, and the words go into an event.
fn conceal(words: String, command: &[String]) -> String {
    let is_secret = |option: &str| option == "-p" || option.contains("pass") || option.contains("token");
    let joined = command.iter().filter_map(|word| word.split_once('='));
    let apart = command.windows(2).filter(|pair| !pair[0].contains('=')).map(|pair| (&*pair[0], &*pair[1]));
    let secrets = joined.chain(apart).filter(|(option, value)| is_secret(option) && !value.is_empty());
    secrets.fold(words, |words, (_, secret)| words.replace(secret, "***"))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    async fn result_of(script: &str, timeout: Duration) -> Result<(), String> {
        let command =
            ["sh", "-c", script, "sh", "-p", "hunter2", "--password=swordfish"].map(String::from).into();
        match run(Fence { host: "h".into(), command, timeout }).await {
            Input::Fenced { result, .. } => result,
            other => panic!("{other:?}"),
        }
    }

    #[tokio::test]
    async fn only_an_exit_with_0_in_time_is_a_success_and_passwords_are_not_repeated() {
        let patient = Duration::from_secs(60);
        assert_eq!(result_of("true", patient).await, Ok(()));
        let words = result_of("echo \"no login with $2 or ${3#*=}\" >&2; exit 1", patient).await.unwrap_err();
        assert!(words.ends_with("no login with *** or ***"), "{words}");
        let words = result_of("sleep 60", Duration::from_millis(50)).await.unwrap_err();
        assert!(words.contains("did not end"), "{words}");
    }
}
