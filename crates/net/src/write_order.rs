//! The order in which the waiting streams of one connection get to write (RFC 9218 §10).

use std::task::Waker;
use std::time::{Duration, Instant};

use menshen_exchange::Priority;

/// A write of at most this size, such as an event, goes ahead of downloads whatever its priority.
pub const SMALL_WRITE: usize = 4 << 10;
/// Room in a connection's send buffer that only small writes may use.
pub const SMALL_WRITE_RESERVE: usize = 32 << 10;
/// After this long a stream gets a turn however low it ranks, so that no timeout ends it.
const MAX_WAIT: Duration = Duration::from_secs(2);

/// A stream that has bytes to write, and waits for room on its connection.
pub struct Writer {
    pub id: u64,
    pub priority: Priority,
    pub is_small: bool,
    /// When it first had to wait after its last write.
    pub since: Instant,
    pub waker: Waker,
}

/// Sorts the writers so that the next to write is first.
pub fn sort(writers: &mut [Writer], now: Instant) {
    // Of the responses that are useless until whole, only the earliest of each urgency takes turns.
    let mut earliest = [u64::MAX; 8];
    for writer in writers.iter().filter(|it| !it.priority.incremental) {
        let slot = &mut earliest[usize::from(writer.priority.urgency)];
        *slot = writer.id.min(*slot);
    }
    writers.sort_unstable_by_key(
        |Writer {
             id,
             priority,
             is_small,
             since,
             ..
         }| {
            let takes_turns =
                priority.incremental || earliest[usize::from(priority.urgency)] == *id;
            match *is_small || now - *since >= MAX_WAIT {
                true => (0, 0, *since),
                false => (
                    1 + priority.urgency,
                    if takes_turns { 0 } else { *id + 1 },
                    *since,
                ),
            }
        },
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each writer is its priority, whether its write is small, and the milliseconds it has waited.
    fn order(writers: &[(&str, bool, u64)]) -> Vec<u64> {
        let now = Instant::now() + MAX_WAIT;
        let mut writers = Vec::from_iter(writers.iter().zip(0..).map(
            |((priority, is_small, waited), id)| Writer {
                id,
                priority: Priority::from_client(priority.as_bytes()),
                is_small: *is_small,
                since: now - Duration::from_millis(*waited),
                waker: Waker::noop().clone(),
            },
        ));
        sort(&mut writers, now);
        writers.iter().map(|it| it.id).collect()
    }

    #[test]
    fn urgency_decides_except_for_an_event_or_a_long_wait() {
        assert_eq!(order(&[("u=5", false, 9), ("u=1", false, 1)]), [1, 0]);
        assert_eq!(order(&[("u=0", false, 9), ("u=7", true, 1)]), [1, 0]);
        assert_eq!(order(&[("u=0", false, 9), ("u=7", false, 2000)]), [1, 0]);
    }

    #[test]
    fn incremental_responses_take_turns_with_the_earliest_of_the_others() {
        let writers = [
            ("", false, 2),
            ("", false, 9),
            ("i", false, 1),
            ("i", false, 3),
            ("", false, 10),
        ];
        assert_eq!(order(&writers), [3, 0, 2, 1, 4]);
    }
}
