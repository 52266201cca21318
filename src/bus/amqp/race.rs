//! Tries several ways to connect, in order, without letting one that hangs hold up the rest.

use std::time::Duration;

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::time::timeout;

/// How long an attempt has to itself. It goes on after that, so a slow link still connects.
const HEAD_START: Duration = Duration::from_secs(1);

/// Returns the first success, if there is one, and the failures that came before it. Each attempt
/// starts when another fails, or when the last has had its head start.
pub async fn first_success<T, E>(attempts: Vec<impl Future<Output = Result<T, E>>>) -> (Option<T>, Vec<E>) {
    let (mut waiting, mut running, mut failures) =
        (attempts.into_iter(), FuturesUnordered::new(), Vec::new());
    loop {
        running.extend(waiting.next());
        match timeout(HEAD_START, running.next()).await {
            Ok(Some(Ok(success))) => return (Some(success), failures),
            Ok(Some(Err(failure))) => failures.push(failure),
            Ok(None) => return (None, failures),
            Err(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn neither_a_failure_nor_a_hang_keeps_a_later_attempt_from_winning() {
        let attempts = vec![
            ready(Err("refused")).boxed(),
            pending().boxed(),
            ready(Ok(1)).boxed(),
            ready(Ok(2)).boxed(),
        ];
        assert_eq!(first_success(attempts).await, (Some(1), vec!["refused"]));
    }

    #[tokio::test]
    async fn an_attempt_outlasts_its_head_start() {
        let slow = tokio::time::sleep(HEAD_START * 3 / 2).map(Ok);
        assert_eq!(first_success(vec![slow.boxed(), ready(Err(1)).boxed()]).await, (Some(()), vec![1]));
    }
}
