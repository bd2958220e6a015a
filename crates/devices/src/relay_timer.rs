//! Times the pulse of a relay that is only on or off.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::gpio::Output;
use crate::lock;

/// How soon a relay that could not be switched off is tried again.
const RETRY_DELAY: Duration = Duration::from_millis(100);

pub struct RelayTimer {
    shared: Arc<(Mutex<State>, Condvar)>,
    pulse: Duration,
}

struct State {
    output: Output,
    is_held: bool,
    pulse_ends: Option<Instant>,
}

impl RelayTimer {
    pub fn start(output: Output, pulse: Duration) -> Self {
        let shared = Arc::new((
            Mutex::new(State {
                output,
                is_held: false,
                pulse_ends: None,
            }),
            Condvar::new(),
        ));
        let own = shared.clone();
        std::thread::spawn(move || {
            let (mut state, changed) = (lock(&own.0), &own.1);
            loop {
                if state.pulse_ends.is_some_and(|end| end <= Instant::now()) {
                    let switched = (state.output)(state.is_held);
                    state.pulse_ends = switched.err().map(|_| Instant::now() + RETRY_DELAY);
                    changed.notify_all();
                }
                state = match state
                    .pulse_ends
                    .map(|end| end.saturating_duration_since(Instant::now()))
                {
                    Some(left) => {
                        changed
                            .wait_timeout(state, left)
                            .unwrap_or_else(PoisonError::into_inner)
                            .0
                    }
                    None => changed.wait(state).unwrap_or_else(PoisonError::into_inner),
                };
            }
        });
        Self { shared, pulse }
    }

    pub fn apply(&self, action: &str) -> Result<()> {
        let mut state = lock(&self.shared.0);
        match action {
            "open" => state.pulse_ends = Some(Instant::now() + self.pulse),
            "hold" => state.is_held = true,
            "release" => state.is_held = false,
            "lockdown" => (state.is_held, state.pulse_ends) = (false, None),
            _ => {}
        }
        self.shared.1.notify_all();
        (state.output)(state.is_held || state.pulse_ends.is_some())
    }

    /// Waits for a pulse to end, since a line may keep its level after the process has gone.
    pub fn finish(&self) {
        let is_on = |it: &mut State| it.pulse_ends.is_some();
        drop(self.shared.1.wait_timeout_while(
            lock(&self.shared.0),
            self.pulse + RETRY_DELAY,
            is_on,
        ));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pulse_ends_by_itself_but_not_a_hold_and_a_lockdown_ends_both() {
        let levels_after = |pulse, actions: &[&str], count| {
            let (level, levels) = std::sync::mpsc::channel();
            let timer = RelayTimer::start(
                Box::new(move |is_on| Ok(level.send(u8::from(is_on))?)),
                pulse,
            );
            actions.iter().for_each(|it| timer.apply(it).unwrap());
            Vec::from_iter(levels.iter().take(count))
        };
        let (short, long) = (Duration::from_millis(1), Duration::from_secs(3600));

        assert_eq!(levels_after(short, &["open"], 2), [1, 0]);
        assert_eq!(levels_after(short, &["hold", "open"], 3), [1, 1, 1]);
        assert_eq!(
            levels_after(
                long,
                &["hold", "release", "open", "release", "lockdown", "test"],
                6
            ),
            [1, 0, 1, 1, 0, 0]
        );
    }
}
