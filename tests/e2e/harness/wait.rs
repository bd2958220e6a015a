//! Waits for a condition, and the three kinds of fixed pause, in which time is the test's input.

use std::time::{Duration, Instant};

use tokio::time::sleep;

pub fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Fails the test in place of hanging it.
#[track_caller]
pub fn within<T>(seconds: u64, future: impl Future<Output = T>) -> impl Future<Output = T> {
    let place = std::panic::Location::caller();
    async move {
        let outcome = tokio::time::timeout(Duration::from_secs(seconds), future).await;
        outcome.unwrap_or_else(|_| panic!("{place}: still waiting after {seconds} s"))
    }
}

/// For what should happen at once. It is far under every default timer that might do it instead.
#[track_caller]
pub fn soon<T>(future: impl Future<Output = T>) -> impl Future<Output = T> {
    within(8, future)
}

/// Looks until it finds something, less often as time goes by. The caller sets the deadline.
pub async fn poll<T>(mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look().await {
            return found;
        }
        sleep((began.elapsed() / 20).clamp(ms(10), ms(100))).await;
    }
}

/// Polls a condition. The caller sets the deadline.
pub async fn until(mut holds: impl AsyncFnMut() -> bool) {
    poll(async || holds().await.then_some(())).await;
}

/// Polls with the usual deadline, for what a node notices by itself.
#[track_caller]
pub fn eventually(holds: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
    within(30, until(holds))
}

/// A client or an origin neither sends nor reads, while the node times it.
pub async fn stay_silent_for(milliseconds: u64) {
    sleep(ms(milliseconds)).await;
}

/// The gap that gives a sender or a reader its rate, or a link its latency.
pub async fn pace(milliseconds: u64) {
    sleep(ms(milliseconds)).await;
}

/// A lifetime runs out, and nothing shows it until the next request.
pub async fn let_expire(milliseconds: u64) {
    sleep(ms(milliseconds)).await;
}
