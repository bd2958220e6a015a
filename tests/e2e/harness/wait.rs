//! Helpers that wait for a condition, and three fixed pauses for tests whose input is time.

use std::time::{Duration, Instant};

use tokio::time::sleep;

pub fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Fails the test on a timeout instead of hanging.
#[track_caller]
pub fn within<T>(seconds: u64, future: impl Future<Output = T>) -> impl Future<Output = T> {
    let place = std::panic::Location::caller();
    async move {
        let outcome = tokio::time::timeout(Duration::from_secs(seconds), future).await;
        outcome.unwrap_or_else(|_| panic!("{place}: still waiting after {seconds} s"))
    }
}

/// For what should happen at once. The deadline is far below every default timeout of the node.
#[track_caller]
pub fn soon<T>(future: impl Future<Output = T>) -> impl Future<Output = T> {
    within(8, future)
}

/// Polls with backoff until `probe` returns a value. The caller sets the deadline.
pub async fn poll<T>(mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = probe().await {
            return found;
        }
        sleep((began.elapsed() / 20).clamp(ms(10), ms(100))).await;
    }
}

/// Polls a condition. The caller sets the deadline.
pub async fn until(mut condition: impl AsyncFnMut() -> bool) {
    poll(async || condition().await.then_some(())).await;
}

/// Polls a condition for up to 30 seconds.
#[track_caller]
pub fn eventually(condition: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
    within(30, until(condition))
}

/// Leaves a client or an origin idle while the node's timer runs.
pub async fn stay_silent_for(milliseconds: u64) {
    sleep(ms(milliseconds)).await;
}

/// A delay that simulates a sender's or reader's rate, or a link's latency.
pub async fn pace(milliseconds: u64) {
    sleep(ms(milliseconds)).await;
}

/// Waits for a TTL to pass, which is not observable until the next request.
pub async fn let_expire(milliseconds: u64) {
    sleep(ms(milliseconds)).await;
}
