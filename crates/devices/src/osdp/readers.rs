//! Polls the readers on one line, and works their lights and buzzers.

use std::io;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use menshen_osdp::{ControlPanel, Key, Light, Report};

use super::{Device, SerialLine};

const POLL_INTERVAL: Duration = Duration::from_millis(40);
/// Each try at a silent reader holds up the others on its line.
const RECONNECT_DELAY: Duration = Duration::from_secs(2);
/// A connection that is made again within this time was no outage.
const GRACE: Duration = Duration::from_secs(1);

pub enum ReaderEvent {
    Card(String),
    /// Its bits make no number.
    Misread(anyhow::Error),
    /// Digits, `*` and `#`.
    Keys(String),
    Tamper(bool),
    Connection(Result<()>),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Feedback {
    Admitted,
    Refused,
    AwaitingPin,
}

struct Reader<'a> {
    device: &'a Device,
    panel: Option<ControlPanel>,
    retry_at: Instant,
    answered_at: Option<Instant>,
}

/// Returns only when the port fails. The devices share it. Both `feedback` and `on_event` name a
/// reader by its address.
pub fn poll_readers(
    devices: &[&Device],
    feedback: &mpsc::Receiver<(u8, Feedback)>,
    mut on_event: impl FnMut(&Device, ReaderEvent),
) -> Result<()> {
    let mut line = devices.first().context("there is no reader")?.open()?;
    let each = devices.iter().map(|device| Reader {
        device,
        panel: None,
        retry_at: Instant::now(),
        answered_at: None,
    });
    let mut readers = Vec::from_iter(each);
    feedback.try_iter().for_each(drop);
    loop {
        let due = feedback.recv_timeout(POLL_INTERVAL).ok();
        for reader in readers
            .iter_mut()
            .filter(|it| it.retry_at <= Instant::now())
        {
            let device = reader.device;
            let own = due
                .filter(|(address, _)| *address == device.address)
                .map(|(_, it)| it);
            match reader.step(&mut line, own, &mut |event| on_event(device, event)) {
                Ok(()) => reader.answered_at = Some(Instant::now()),
                Err(error) if error.is::<io::Error>() => return Err(error),
                Err(_)
                    if reader.panel.take().is_some()
                        && reader.answered_at.is_some_and(|at| at.elapsed() < GRACE) => {}
                Err(error) => {
                    reader.retry_at = Instant::now() + RECONNECT_DELAY;
                    on_event(device, ReaderEvent::Connection(Err(error)));
                }
            }
        }
    }
}

impl Reader<'_> {
    fn step(
        &mut self,
        line: &mut SerialLine,
        feedback: Option<Feedback>,
        on_event: &mut dyn FnMut(ReaderEvent),
    ) -> Result<()> {
        let report = match &mut self.panel {
            None => {
                let mut panel = connect(self.device, line)?;
                panel.set_light(line, Light::Red, None)?;
                let status = panel.ask_for_status(line)?;
                self.panel = Some(panel);
                on_event(ReaderEvent::Connection(Ok(())));
                status
            }
            Some(panel) => {
                if let Some(feedback) = feedback {
                    let (light, tenths, beeps) = match feedback {
                        Feedback::Admitted => (Light::Green, 30, 1),
                        Feedback::Refused => (Light::Red, 10, 3),
                        Feedback::AwaitingPin => (Light::Amber, 150, 2),
                    };
                    panel.set_light(line, light, Some(tenths))?;
                    panel.beep(line, beeps)?;
                }
                panel.poll(line)?
            }
        };
        if let Some(report) = report {
            on_event(match report {
                Report::Card(bits) => bits
                    .to_card()
                    .map_or_else(ReaderEvent::Misread, ReaderEvent::Card),
                Report::Text(text) => ReaderEvent::Card(text),
                Report::Keys(keys) => ReaderEvent::Keys(keys),
                Report::Tamper(is_tampered) => ReaderEvent::Tamper(is_tampered),
            });
        }
        Ok(())
    }
}

/// An `io::Error` is the port's.
fn connect(device: &Device, line: &mut SerialLine) -> Result<ControlPanel> {
    let key = device.key().map_err(|error| anyhow::anyhow!("{error:#}"))?;
    ControlPanel::connect(line, device.address, key.as_ref())
}

/// Connects once. Returns whether it is tampered with.
pub fn check_reader(device: &Device) -> Result<bool> {
    let mut line = device.open()?;
    Ok(connect(device, &mut line)?.ask_for_status(&mut line)? == Some(Report::Tamper(true)))
}

/// Gives a reader that is in its installation mode the key in `key_file`, which is made if it is
/// missing. Returns false if there was nothing to do.
pub fn pair_reader(device: &Device) -> Result<bool> {
    let Some(file) = &device.key_file else {
        return Ok(false);
    };
    let (mut line, stored) = (device.open()?, Device::stored_key(file)?);
    if stored.is_some() && connect(device, &mut line).is_ok() {
        return Ok(false);
    }
    let panel = ControlPanel::connect(&mut line, device.address, Some(&Key::for_installation()));
    let panel = panel.context("it must be in its installation mode, with the default key")?;
    let key = stored.map_or_else(Key::random, Ok)?;
    // Stored first, since a reader whose key is lost must be reset by hand.
    Device::store_key(file, &key)?;
    // Some readers acknowledge the key outside the secure channel, so only using it tells.
    let set = panel.set_key(&mut line, &key);
    connect(device, &mut line)
        .map(|_| true)
        .map_err(|error| set.err().unwrap_or(error))
}
