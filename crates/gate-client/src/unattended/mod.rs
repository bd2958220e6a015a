//! `menshen gate run`: a thread for each input, and one for the relay.

mod camera;
mod contacts;
mod credentials;
mod relay;

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use menshen_access::{Card, ScreenName};
use menshen_devices::WrongLogin;
use menshen_devices::camera::Attention;
use menshen_devices::contact::Role;
use menshen_devices::{lock, osdp};
use menshen_gate_protocol::wire::Component;

use self::camera::LatestFrame;
use self::credentials::ControllerLink;
use self::relay::RelayCommand;
use crate::Intent;
use crate::api::{Answer, Gate, Settings};
use crate::door_monitor::DoorMonitor;
use crate::keypad::Keypad;
use crate::screen::Screen;

const RETRY_DELAY: Duration = Duration::from_secs(1);
/// So that a wrong password is tried four times in the half hour that cameras remember.
const MAX_LOGIN_DELAY: Duration = Duration::from_secs(1800);
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// A card that lies on its reader, or is shown together with a face, opens the door once.
const DEBOUNCE: Duration = Duration::from_secs(3);
const QUEUE: usize = 16;

struct Runner {
    gate: Gate,
    intent: Intent,
    relay_commands: mpsc::SyncSender<RelayCommand>,
    controller: Option<ControllerLink>,
    latest: Arc<LatestFrame>,
    attention: Arc<Attention>,
    screen: Screen,
    /// `None` without an OSDP reader.
    keypad: Option<Mutex<Keypad>>,
    door: Mutex<DoorMonitor>,
    /// Apart from `door`, so that the relay never waits for the disk.
    door_events: Mutex<()>,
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

fn validate(settings: &Settings) -> Result<()> {
    let readers = settings.line_readers();
    let has_alarms = settings.has_alarms();
    ensure!(
        settings.frames.is_some() || !readers.is_empty() || has_alarms,
        "give it --frames, --reader or --scanner, or an [[osdp_reader]]"
    );
    ensure!(
        !(readers.contains_key(Path::new("-")) && settings.frames.as_deref() == Some("-")),
        "only one input can be standard input"
    );
    ensure!(
        !has_alarms || settings.state_dir.is_some(),
        "a door contact or an OSDP reader needs state_dir, where its alarms wait for a node"
    );
    osdp::validate(&settings.osdp_reader, settings.osdp_controller.as_ref())
}

/// Returns when every input has ended, which a device, a folder or a URL never does.
pub fn run(settings: &Settings, intent: Intent) -> Result<()> {
    let (camera, relay) = (settings.camera()?, settings.relay()?);
    validate(settings)?;
    let door = DoorMonitor::new(settings.unlock_time()?, settings.held_open_time()?);
    let (latest, attention) = (Arc::<LatestFrame>::default(), Arc::<Attention>::default());
    let picture = camera.as_ref().map(|_| (latest.clone(), attention.clone()));
    let screen = Screen::start(
        settings,
        picture.map(|(latest, attention)| {
            Box::new(move || Some((latest.get()?, attention.is_on()))) as _
        }),
    )?;
    let (gate, (relay_commands, queue)) = (Gate::start(settings)?, mpsc::sync_channel(QUEUE));
    let has_engine = gate.run(async |runner| Ok(runner.engine.is_some()))?;
    ensure!(
        camera.is_none() || has_engine,
        "watching a camera needs the model files; get them with `menshen models pull`"
    );
    if settings.state_dir.is_none() {
        // Without saved state, the previous run may have left the door held.
        relay::release(&relay);
    }
    relay::stop_at_signal(relay_commands.clone())?;
    let (cards, card_queue) = mpsc::sync_channel(QUEUE);
    let runner = Runner {
        controller: (settings.osdp_controller.clone())
            .map(|device| ControllerLink { device, cards }),
        keypad: settings.osdp_reader.first().map(|_| Mutex::default()),
        door: door.into(),
        door_events: Mutex::default(),
        admitted: Mutex::default(),
        faults: Mutex::default(),
        prints_to_journal: prints_to_journal(),
        gate,
        intent,
        relay_commands,
        latest,
        attention,
        screen,
    };
    let mut buses = BTreeMap::<_, Vec<_>>::new();
    settings
        .osdp_reader
        .iter()
        .for_each(|it| buses.entry(&it.port).or_default().push(it));
    let (runner, has_ended) = (&runner, &AtomicBool::new(false));
    runner.set_fault(Component::Relay, "", relay.check());
    tracing::info!("the gate is running");
    thread::scope(|scope| {
        scope.spawn(move || relay::run(runner, &relay, &queue, has_ended));
        scope.spawn(|| {
            while !has_ended.load(Ordering::Relaxed) {
                let order = runner.gate.next_order(POLL_INTERVAL);
                order.map(|order| runner.relay_commands.send(RelayCommand::Order(order)));
                runner.update_door(DoorMonitor::tick);
                runner.update_screen();
            }
        });
        thread::scope(|inputs| {
            camera
                .as_ref()
                .map(|camera| inputs.spawn(|| runner.read_camera(camera)));
            for (path, kind) in settings.line_readers() {
                inputs.spawn(move || runner.read_lines(path, kind));
            }
            for readers in buses.values() {
                inputs.spawn(|| runner.poll_readers(readers));
            }
            for (contact, role) in [
                (&settings.door_contact, Role::Door),
                (&settings.exit_button, Role::Button),
            ] {
                contact
                    .as_ref()
                    .map(|it| inputs.spawn(move || runner.watch_contact(it, role)));
            }
            runner
                .controller
                .as_ref()
                .map(|it| inputs.spawn(move || runner.serve_controller(&it.device, &card_queue)));
        });
        has_ended.store(true, Ordering::Relaxed);
    });
    Ok(())
}

/// The wait before an input is opened again.
fn delay_after(read: &Result<()>, last: Duration) -> Duration {
    match read {
        Ok(()) => POLL_INTERVAL / 4,
        Err(error) if error.is::<WrongLogin>() => (last * 8).clamp(RETRY_DELAY, MAX_LOGIN_DELAY),
        Err(_) => RETRY_DELAY,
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

    /// Keeps reopening an input that has been unplugged.
    fn keep_open(
        &self,
        (part, name): (Component, &str),
        can_reopen: bool,
        mut read: impl FnMut() -> Result<()>,
    ) {
        let mut delay = RETRY_DELAY;
        loop {
            let read = read().with_context(|| format!("cannot read {name}"));
            delay = delay_after(&read, delay);
            if read.is_err() {
                self.set_fault(part, name, read);
            }
            if !can_reopen {
                return;
            }
            thread::sleep(delay);
        }
    }

    fn update_screen(&self) {
        if self.screen.has_viewers() {
            let config = self.gate.read_config(|it| {
                (
                    it.gate.region,
                    it.gate.door.lockdown,
                    it.zone.card_and_face || it.zone.card_and_pin,
                )
            });
            let (region, is_locked_down, needs_card) = config.unwrap_or_default();
            let camera_has_failed = lock(&self.faults)
                .keys()
                .any(|(part, _)| *part == Component::Camera);
            self.screen.update(|it| {
                (it.region, it.is_locked_down) = (region, is_locked_down);
                (it.needs_card, it.camera_has_failed) = (needs_card, camera_has_failed);
            });
        }
    }

    /// `card` is the one that was shown, if any.
    fn handle_answer(&self, answer: &Answer, card: Option<Card>) {
        if let Some(person) = answer.person().filter(|_| answer.decision() == "allow") {
            let mut admitted = lock(&self.admitted);
            admitted.retain(|_, at| at.elapsed() < DEBOUNCE);
            // An `allow` that expired before it opened the door must not block another try.
            let is_new = !answer.opens_door()
                || admitted.insert(person.to_owned(), Instant::now()).is_none();
            drop(admitted);
            if is_new {
                self.open_door(RelayCommand::Admit(answer.clone()));
                self.pass_to_controller(answer, card);
            }
        }
        if self.screen.has_viewers() {
            self.screen.show(
                answer,
                self.gate
                    .read_config(|it| it.zone.screen_name)
                    .unwrap_or(ScreenName::Hidden),
            );
        }
        // Names stay out of the journal, because erasing a person could not remove them.
        print_line(&match self.prints_to_journal {
            true => answer.clone().without_person().to_string(),
            false => answer.to_string(),
        });
    }

    fn open_door(&self, command: RelayCommand) {
        if self.relay_commands.try_send(command).is_err() {
            tracing::error!("the relay is too slow, and the door was not opened");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_password_is_tried_ever_less_often_and_a_lost_camera_every_second() {
        let refused = Err(WrongLogin).context("cannot read the camera");
        let waits = std::iter::successors(Some(RETRY_DELAY), |it| Some(delay_after(&refused, *it)));
        let seconds = Vec::from_iter(waits.skip(1).take(5).map(|it| it.as_secs()));
        let lost = Err(anyhow::anyhow!("it does not answer"));

        assert_eq!(seconds, [8, 64, 512, 1800, 1800]);
        assert_eq!(delay_after(&lost, MAX_LOGIN_DELAY), RETRY_DELAY);
    }
}
