//! Lets responses that become ready close together share a system call and their packets. It waits
//! for turns of the worker's loop, never for a timer, so an idle worker adds no delay.

use std::pin::pin;
use std::task::Context;

const MAX_TURNS: u8 = 4;
/// This many bytes are worth a call of their own.
const FULL_BATCH: usize = 12 << 10;

#[derive(Default)]
pub struct FlushDelay {
    turns: u8,
    /// What was queued at the last turn.
    queued: usize,
}

impl FlushDelay {
    /// Whether to hold the queued bytes for one more turn, after which the task is woken. That pays
    /// while they keep growing, and other requests on the connection are still `unanswered`.
    pub fn should_wait(&mut self, cx: &mut Context<'_>, queued: usize, unanswered: usize) -> bool {
        let should_wait =
            unanswered > 0 && queued > self.queued && queued < FULL_BATCH && self.turns < MAX_TURNS;
        if should_wait {
            (self.turns, self.queued) = (self.turns + 1, queued);
            // Unlike a plain wake-up, this comes after the runtime has polled its sockets.
            let _ = pin!(tokio::task::yield_now()).poll(cx);
        } else {
            *self = Self::default();
        }
        should_wait
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;

    #[test]
    fn bytes_wait_only_while_more_keep_coming_and_for_a_few_turns() {
        let waits = |turns: &[(usize, usize)]| {
            let (mut delay, cx) = (
                FlushDelay::default(),
                &mut Context::from_waker(Waker::noop()),
            );
            turns
                .iter()
                .take_while(|(queued, unanswered)| delay.should_wait(cx, *queued, *unanswered))
                .count()
        };
        assert_eq!(waits(&[(100, 0)]), 0);
        assert_eq!(waits(&[(100, 5), (100, 5)]), 1);
        assert_eq!(waits(&[(100, 5), (FULL_BATCH, 4)]), 1);
        assert_eq!(waits(&[1, 2, 3, 4, 5, 6].map(|queued| (queued, 9))), 4);
    }
}
