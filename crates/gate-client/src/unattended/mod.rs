//! `menshen gate run`: a thread for each input, and one for the relay.

use std::collections::HashMap;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use menshen_access::{CODE_PREFIX, CredentialKind};
use menshen_gate_protocol::wire::Component;
use menshen_runtime::log::Throttle;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use crate::Intent;
use crate::api::{Answer, Error, Gate, Order, Request, Settings};
use crate::devices::camera::{Source, is_device};
use crate::devices::readers;
use crate::devices::relay::Relay;

const RETRY_DELAY: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// A card that lies on its reader, or is shown together with a face, opens the door once.
const DEBOUNCE: Duration = Duration::from_secs(3);
/// The maximum age of a frame that is sent with a card.
const MAX_FRAME_AGE: Duration = Duration::from_secs(2);

enum RelayCommand {
    Admit(Answer),
    Order(Order),
    Stop,
}

struct Runner {
    gate: Gate,
    intent: Intent,
    relay_commands: mpsc::SyncSender<RelayCommand>,
    /// The newest frame, when it arrived, and whether it has been processed.
    latest: Mutex<Option<(Vec<u8>, Instant, bool)>>,
    frame_changed: Condvar,
    /// By person: when they were last admitted.
    admitted: Mutex<HashMap<String, Instant>>,
    /// As last reported to the node.
    faults: Mutex<HashMap<(Component, String), String>>,
    prints_to_journal: bool,
}

/// systemd names the stream by its device and inode.
fn prints_to_journal() -> bool {
    let output = std::fs::metadata("/dev/stdout").map(|it| format!("{}:{}", it.dev(), it.ino()));
    output.is_ok_and(|output| std::env::var("JOURNAL_STREAM") == Ok(output))
}

/// A closed pipe must not stop the door.
fn print_line(line: &str) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Returns when every input has ended, which a device, a folder or a URL never does.
pub fn run(settings: &Settings, intent: Intent) -> Result<()> {
    let source = settings.frames.as_deref().map(Source::parse).transpose()?;
    let relay = Relay::from_settings(settings)?;
    let readers = readers::from_settings(settings);
    ensure!(
        source.is_some() || !readers.is_empty(),
        "give it --frames, --reader or --scanner"
    );
    ensure!(
        !(readers.contains_key(Path::new("-")) && settings.frames.as_deref() == Some("-")),
        "only one input can be standard input"
    );
    let (gate, (relay_commands, queue)) = (Gate::start(settings)?, mpsc::sync_channel(16));
    let has_engine = gate.run(async |runner| Ok(runner.engine.is_some()))?;
    ensure!(
        source.is_none() || has_engine,
        "watching a camera needs the model files; get them with `menshen models pull`"
    );
    if settings.state_dir.is_none() {
        // Without saved state, the previous run may have left the door held.
        release(&relay);
    }
    stop_at_signal(relay_commands.clone())?;
    let runner = Runner {
        gate,
        intent,
        relay_commands,
        latest: Mutex::default(),
        frame_changed: Condvar::new(),
        admitted: Mutex::default(),
        faults: Mutex::default(),
        prints_to_journal: prints_to_journal(),
    };
    let (runner, has_ended) = (&runner, &AtomicBool::new(false));
    runner.set_fault(Component::Relay, "", relay.check());
    tracing::info!("the gate is running");
    thread::scope(|scope| {
        scope.spawn(move || run_relay(runner, &relay, &queue, has_ended));
        scope.spawn(|| {
            while !has_ended.load(Ordering::Relaxed) {
                runner
                    .gate
                    .next_order(POLL_INTERVAL)
                    .map(|order| runner.relay_commands.send(RelayCommand::Order(order)));
            }
        });
        thread::scope(|inputs| {
            source
                .as_ref()
                .map(|source| inputs.spawn(|| runner.read_camera(source, settings.delete_frames)));
            for (path, kind) in &readers {
                inputs.spawn(|| runner.read_credentials(path, *kind));
            }
        });
        has_ended.store(true, Ordering::Relaxed);
    });
    Ok(())
}

fn stop_at_signal(relay_commands: mpsc::SyncSender<RelayCommand>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()?;
    let (mut term, mut interrupt) = {
        let _entered = runtime.enter();
        (
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        )
    };
    thread::spawn(move || {
        runtime.block_on(async {
            tokio::select! { _ = term.recv() => {}, _ = interrupt.recv() => {} }
        });
        relay_commands.send(RelayCommand::Stop)
    });
    Ok(())
}

/// The relay action, and the JSON line that is printed for it.
fn action_and_line(order: Order) -> (String, String) {
    let action = format!("{order:?}").to_lowercase();
    let line = json!({ "order": action }).to_string();
    (action, line)
}

fn release(relay: &Relay) {
    relay
        .call("release", r#"{"order":"release"}"#)
        .unwrap_or_else(|error| tracing::error!("{error:#}"));
}

/// Releases a held door on exit, since nothing else would end the hold.
fn run_relay(
    runner: &Runner,
    relay: &Relay,
    queue: &mpsc::Receiver<RelayCommand>,
    has_ended: &AtomicBool,
) {
    // `pending_order` is a failed lockdown or release, and when it was last tried.
    let (mut is_held, mut pending_order) = (false, None);
    let is_signalled = loop {
        let is_last = has_ended.load(Ordering::Relaxed);
        match queue.recv_timeout(if is_last {
            Duration::ZERO
        } else {
            POLL_INTERVAL
        }) {
            Ok(RelayCommand::Admit(answer)) => {
                let (is_called, done) = (answer.opens_door(), relay.admit(&answer));
                if is_called {
                    runner.set_fault(Component::Relay, "", done);
                }
            }
            Ok(RelayCommand::Order(order)) => {
                print_line(&action_and_line(order).1);
                let is_done = runner.execute_order(relay, order);
                if order != Order::Open {
                    is_held = order == Order::Hold || is_held && !is_done;
                    pending_order =
                        (!is_done && order != Order::Hold).then(|| (order, Instant::now()));
                }
            }
            Ok(RelayCommand::Stop) => break true,
            Err(_) if is_last => break false,
            Err(_) => {}
        }
        if let Some((order, _)) = pending_order.take_if(|(_, at)| at.elapsed() > RETRY_DELAY) {
            match runner.execute_order(relay, order) {
                true => is_held = false,
                false => pending_order = Some((order, Instant::now())),
            }
        }
    };
    if is_held {
        release(relay);
    }
    if is_signalled {
        // The input threads are blocked in reads, and every event is already on disk.
        std::process::exit(0);
    }
}

impl Runner {
    /// Logs and reports to the node when a part fails or recovers.
    fn set_fault(&self, part: Component, name: &str, outcome: Result<()>) {
        let key = (part, name.to_owned());
        let fault = outcome.err().map(|it| format!("{it:#}"));
        let known = match fault.clone() {
            Some(cause) => lock(&self.faults).insert(key.clone(), cause),
            None => lock(&self.faults).remove(&key),
        };
        if known != fault {
            fault.iter().for_each(|cause| tracing::error!("{cause}"));
            self.gate
                .update_status(move |device_status| device_status.set_fault(key, fault));
        }
    }

    /// Returns whether the relay call succeeded.
    fn execute_order(&self, relay: &Relay, order: Order) -> bool {
        let (action, line) = action_and_line(order);
        let done = relay.call(&action, &line);
        let is_done = done.is_ok();
        let outcome = match &done {
            Err(error) => Err(format!("{error:#}")),
            _ if order == Order::Hold
                && !relay.supports_actions()
                && !matches!(relay, Relay::None) =>
            {
                Err("the door is not held, as its relay has no {action} in it".to_owned())
            }
            _ => Ok(()),
        };
        if order == Order::Open || relay.supports_actions() {
            self.set_fault(Component::Relay, "", done);
        }
        self.gate.confirm(order, outcome);
        is_done
    }

    /// Keeps reopening an input that has been unplugged.
    fn keep_open(
        &self,
        (part, name): (Component, &str),
        can_reopen: bool,
        mut read: impl FnMut() -> Result<()>,
    ) {
        loop {
            let read = read().with_context(|| format!("cannot read {name}"));
            let delay = if read.is_ok() {
                POLL_INTERVAL / 4
            } else {
                RETRY_DELAY
            };
            if read.is_err() {
                self.set_fault(part, name, read);
            }
            if !can_reopen {
                return;
            }
            thread::sleep(delay);
        }
    }

    fn read_camera(&self, source: &Source, deletes: bool) {
        let (has_ended, is_live) = (AtomicBool::new(false), source.is_live());
        thread::scope(|scope| {
            scope.spawn(|| self.process_frames(&has_ended));
            let (name, has_frames) = ("the frames", AtomicBool::new(false));
            let take = |frame: Result<Vec<u8>>| {
                let frame = match frame {
                    Ok(frame) => frame,
                    Err(error) => {
                        self.set_fault(Component::Camera, name, Err(error));
                        return true;
                    }
                };
                has_frames.store(true, Ordering::Relaxed);
                self.set_fault(Component::Camera, name, Ok(()));
                let is_unseen = |it: &mut Option<(_, _, bool)>| {
                    !is_live && it.as_ref().is_some_and(|(.., is_seen)| !is_seen)
                };
                *self
                    .frame_changed
                    .wait_while(lock(&self.latest), is_unseen)
                    .unwrap_or_else(PoisonError::into_inner) = Some((frame, Instant::now(), false));
                self.frame_changed.notify_all();
                true
            };
            self.keep_open((Component::Camera, name), source.can_reopen(), || {
                source.read(deletes, take)?;
                // Catches, for example, a sign-in page.
                let is_empty =
                    !has_frames.swap(false, Ordering::Relaxed) && matches!(source, Source::Url(_));
                ensure!(!is_empty, "its answer has no JPEG in it");
                Ok(())
            });
            has_ended.store(true, Ordering::Relaxed);
        });
    }

    fn process_frames(&self, has_ended: &AtomicBool) {
        let log = Throttle::default();
        loop {
            let (is_last, mut latest) = (has_ended.load(Ordering::Relaxed), lock(&self.latest));
            let Some((frame, _, is_seen)) = latest.as_mut().filter(|(.., is_seen)| !is_seen) else {
                if is_last {
                    return;
                }
                drop(self.frame_changed.wait_timeout(latest, POLL_INTERVAL));
                continue;
            };
            let (frame, began) = (frame.clone(), Instant::now());
            *is_seen = true;
            drop(latest);
            self.frame_changed.notify_all();
            if self.gate.needs_both() && self.gate.recording().is_none() {
                continue;
            }
            match self.gate.prepare_attempt(frame) {
                Ok(Some(attempt)) => self.handle_answer(attempt(self.intent.clone()), began),
                Err(error) if log.allows() => tracing::warn!("a frame was passed over: {error}"),
                _ => {}
            }
        }
    }

    fn read_credentials(&self, path: &Path, kind: Option<CredentialKind>) {
        let name = format!("the reader {path:?}");
        let mut last: Option<(String, Instant)> = None;
        let mut take = |text: String| {
            let before = last.replace((text.clone(), Instant::now()));
            if before.is_some_and(|(same, at)| same == text && at.elapsed() < DEBOUNCE) {
                return;
            }
            let mut request = match kind {
                Some(CredentialKind::Card) if text.starts_with(CODE_PREFIX) => {
                    let why = anyhow!(
                        "{name} gave a QR code; name it under `scanners`, and not `readers`"
                    );
                    self.set_fault(Component::Reader, &name, Err(why));
                    Request::card(&text)
                }
                Some(CredentialKind::Card) => Request::card(&text),
                Some(CredentialKind::Qr) => Request::qr(&text),
                None => Request::credential(&text),
            };
            (request.intent.purpose, request.intent.direction) =
                (self.intent.purpose, self.intent.direction);
            let frame = lock(&self.latest)
                .clone()
                .filter(|(_, at, _)| at.elapsed() < MAX_FRAME_AGE);
            if let Some((frame, ..)) = frame.filter(|_| self.gate.needs_both()) {
                request = request.with_frames([frame]);
            }
            let (began, answer) = (request.began, self.gate.decide(request));
            // Without a final decision, the card may be shown again at once.
            last.take_if(|_| {
                !answer
                    .as_ref()
                    .is_ok_and(|it| matches!(it.decision(), "allow" | "deny"))
            });
            self.handle_answer(answer, began);
        };
        let can_reopen = path != Path::new("-") && (is_device(path) || !path.exists());
        self.keep_open((Component::Reader, &name), can_reopen, || {
            let input = readers::open(path)?;
            self.set_fault(Component::Reader, &name, Ok(()));
            Ok(readers::lines(input, &mut take)?)
        });
    }

    fn handle_answer(&self, answer: Result<Answer, Error>, began: Instant) {
        let answer = answer.unwrap_or_else(|error| Answer::from_error(&error, began));
        if let Some(person) = answer.person().filter(|_| answer.decision() == "allow") {
            let mut admitted = lock(&self.admitted);
            admitted.retain(|_, at| at.elapsed() < DEBOUNCE);
            // An `allow` that expired before it opened the door must not block another try.
            let is_new = !answer.opens_door()
                || admitted.insert(person.to_owned(), Instant::now()).is_none();
            if is_new
                && self
                    .relay_commands
                    .try_send(RelayCommand::Admit(answer.clone()))
                    .is_err()
            {
                tracing::error!("the relay is too slow, and the door was not opened");
            }
        }
        // Names stay out of the journal, because erasing a person could not remove them.
        let answer = if self.prints_to_journal {
            answer.without_person()
        } else {
            answer
        };
        print_line(&answer.to_string());
    }
}
