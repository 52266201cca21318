//! Keeps an answer for a moment, so that any number of readers cost the worker as much as one.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

pub struct Cache<T> {
    lifetime: Duration,
    kept: Mutex<Option<(Instant, T)>>,
}

impl<T: Clone> Cache<T> {
    pub fn new(lifetime: Duration) -> Self {
        Self { lifetime, kept: Mutex::new(None) }
    }

    /// What is kept if it is fresh, and else what `make` gives. Readers who come meanwhile share that.
    pub async fn get(&self, make: impl Future<Output = T>) -> T {
        let mut kept = self.kept.lock().await;
        if let Some((_, value)) = kept.as_ref().filter(|(made_at, _)| made_at.elapsed() < self.lifetime) {
            return value.clone();
        }
        let value = make.await;
        *kept = Some((Instant::now(), value.clone()));
        value
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;

    #[tokio::test]
    async fn readers_share_an_answer_for_as_long_as_it_is_fresh() {
        for (lifetime, expected) in [(Duration::MAX, [1, 1, 1]), (Duration::ZERO, [1, 2, 3])] {
            let cache = Cache::new(lifetime);
            let readers = [1, 2, 3].map(|answer| {
                cache.get(async move {
                    tokio::task::yield_now().await;
                    answer
                })
            });
            assert_eq!(join_all(readers).await, expected);
        }
    }
}
