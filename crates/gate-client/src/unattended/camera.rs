//! Receives the camera's frames, and looks at the newest one whenever it is free and something moves.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use menshen_devices::camera::{Camera, Observation, Scene};
use menshen_devices::lock;
use menshen_gate_protocol::wire::Component;
use menshen_runtime::log::Throttle;

use super::{POLL_INTERVAL, Runner};
use crate::Frame;
use crate::api::Answer;
use crate::sight::Sight;

/// After movement, a face or a card, every frame is wanted for this long.
pub const ATTENTION_TIME: Duration = Duration::from_secs(2);
/// Without movement, faces are still looked for this often.
const IDLE_LOOK_INTERVAL: Duration = Duration::from_secs(2);
/// Looking for movement in JPEGs means decoding them, so the gate then rests this many times as long.
const IDLE_REST_FACTOR: u32 = 10;
const MAX_IDLE_REST: Duration = Duration::from_millis(250);
/// An older frame of a live camera shows someone who may have left.
const MAX_LIVE_AGE: Duration = Duration::from_secs(1);
/// A frozen camera is connected again this often.
const RECONNECT_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct LatestFrame {
    /// And whether it has been taken.
    slot: Mutex<Option<(Frame, bool)>>,
    changed: Condvar,
    is_frozen: AtomicBool,
}

impl LatestFrame {
    /// `None` while the picture is frozen, since a face in it is nobody's who is there.
    pub fn get(&self) -> Option<Frame> {
        let frame = lock(&self.slot).as_ref().map(|(frame, _)| frame.clone());
        frame.filter(|_| !self.is_frozen.load(Ordering::Relaxed))
    }

    /// Unless the camera is live, it waits until the last one has been taken.
    fn put(&self, frame: Frame, is_live: bool) {
        let must_wait = |it: &mut Option<(_, bool)>| {
            !is_live && it.as_ref().is_some_and(|(_, is_taken)| !is_taken)
        };
        *self
            .changed
            .wait_while(lock(&self.slot), must_wait)
            .unwrap_or_else(PoisonError::into_inner) = Some((frame, false));
        self.changed.notify_all();
    }

    fn take(&self, max_wait: Duration) -> Option<Frame> {
        let is_taken =
            |it: &mut Option<(_, bool)>| it.as_ref().is_none_or(|(_, is_taken)| *is_taken);
        let (mut slot, _) = self
            .changed
            .wait_timeout_while(lock(&self.slot), max_wait, is_taken)
            .unwrap_or_else(PoisonError::into_inner);
        let (frame, is_taken) = slot.as_mut().filter(|(_, is_taken)| !is_taken)?;
        *is_taken = true;
        self.changed.notify_all();
        Some(frame.clone())
    }
}

impl Runner {
    pub(super) fn read_camera(&self, camera: &Camera) {
        const NAME: &str = "the frames";
        let (has_ended, is_live) = (AtomicBool::new(false), camera.is_live());
        thread::scope(|scope| {
            scope.spawn(|| self.process_frames(is_live, &has_ended));
            self.keep_open((Component::Camera, NAME), camera.can_reopen(), || {
                let began = Instant::now();
                camera.read(&self.attention, |frame| {
                    self.set_fault(
                        Component::Camera,
                        NAME,
                        frame.map(|it| self.latest.put(it, is_live)),
                    );
                    !(camera.is_connected()
                        && self.latest.is_frozen.load(Ordering::Relaxed)
                        && began.elapsed() > RECONNECT_INTERVAL)
                })
            });
            has_ended.store(true, Ordering::Relaxed);
        });
    }

    fn process_frames(&self, is_live: bool, has_ended: &AtomicBool) {
        let (log, mut scene, mut looked_at) =
            (Throttle::default(), Scene::default(), Instant::now());
        loop {
            let is_last = has_ended.load(Ordering::Relaxed);
            let Some(mut frame) = self.latest.take(if is_last {
                Duration::ZERO
            } else {
                POLL_INTERVAL
            }) else {
                match is_last {
                    true => return,
                    false => continue,
                }
            };
            let mut process = || {
                if is_live && !self.is_worth_a_look(&mut scene, &mut frame, looked_at)? {
                    return Ok(());
                }
                looked_at = Instant::now();
                self.look(frame.clone())
            };
            if let Err(error) = process()
                && log.allows()
            {
                tracing::warn!("a frame was passed over: {error}");
            }
        }
    }

    fn is_worth_a_look(
        &self,
        scene: &mut Scene,
        frame: &mut Frame,
        looked_at: Instant,
    ) -> Result<bool> {
        let began = Instant::now();
        let observation = scene.observe(frame)?;
        let is_frozen = observation == Observation::Frozen;
        if self.latest.is_frozen.swap(is_frozen, Ordering::Relaxed) != is_frozen {
            let fault =
                is_frozen.then(|| anyhow!("the camera's picture is frozen; restart the camera"));
            self.set_fault(Component::Camera, "the picture", fault.map_or(Ok(()), Err));
        }
        if observation == Observation::Moved || self.gate.recording().is_some() {
            self.attention.extend(ATTENTION_TIME);
        }
        let is_due = self.attention.is_on() || looked_at.elapsed() >= IDLE_LOOK_INTERVAL;
        if is_frozen || !is_due {
            thread::sleep(MAX_IDLE_REST.min(began.elapsed() * IDLE_REST_FACTOR));
        }
        Ok(is_due && !is_frozen && frame.received_at.elapsed() < MAX_LIVE_AGE)
    }

    fn look(&self, frame: Frame) -> Result<()> {
        let needs_card = self.gate.read_config(|it| {
            (
                it.zone.card_and_face,
                it.zone.card_and_pin,
                it.gate.direction,
            )
        });
        let (with_face, with_pin, direction) = needs_card.unwrap_or_default();
        if (with_face || with_pin && self.asks_for_pin(direction))
            && self.gate.recording().is_none()
        {
            return Ok(());
        }
        let began = Instant::now();
        let on_sight = |sight: &Sight| {
            if sight.has_person() {
                self.attention.extend(ATTENTION_TIME);
            }
            self.screen.update(|it| {
                (it.face, it.flaw) = (
                    sight.bounds,
                    sight.bounds.and(sight.face.as_ref().err().copied()),
                )
            });
        };
        if let Some(attempt) = self.gate.prepare_attempt(frame, on_sight)? {
            let answer = attempt(self.intent.clone())
                .unwrap_or_else(|error| Answer::from_error(&error, began));
            self.handle_answer(&answer, None);
        }
        Ok(())
    }
}
