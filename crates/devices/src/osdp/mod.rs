//! OSDP devices on a serial line: readers that the gate polls, and a door controller that polls it.

mod controller;
mod readers;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use menshen_access::Direction;
use menshen_osdp::{Key, Port};
use menshen_runtime::files::{read_secret, write_secret};
use rustix::fs::{FlockOperation, flock};
use serde::Deserialize;
use zeroize::Zeroizing;

pub use self::controller::{CardOffer, card_bits, pair_controller, serve_controller};
pub use self::readers::{Feedback, ReaderEvent, check_reader, pair_reader, poll_readers};

const SILENCE: Duration = Duration::from_millis(50);
const BAUD_RATES: [u32; 6] = [9600, 19200, 38400, 57600, 115_200, 230_400];

/// An `[[osdp_reader]]`, or the `[osdp_controller]`.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Device {
    pub port: PathBuf,
    #[serde(default)]
    pub address: u8,
    baud: Option<u32>,
    pub key_file: Option<PathBuf>,
    secure: Option<bool>,
    /// For a reader.
    pub direction: Option<Direction>,
    /// For a controller.
    pub wiegand_bits: Option<u16>,
}

impl Device {
    pub fn name(&self) -> String {
        format!("OSDP address {} on {}", self.address, self.port.display())
    }

    fn baud(&self) -> u32 {
        self.baud.unwrap_or(BAUD_RATES[0])
    }

    fn validate(&self, is_reader: bool) -> Result<()> {
        ensure!(self.address < 127, "address is 0 to 126");
        ensure!(
            BAUD_RATES.contains(&self.baud()),
            "baud is one of {BAUD_RATES:?}"
        );
        ensure!(
            is_reader || self.direction.is_none(),
            "direction is for a reader"
        );
        ensure!(
            !is_reader || self.wiegand_bits.is_none(),
            "wiegand_bits is for a controller; a reader's format is recognised"
        );
        self.wiegand_bits
            .map(menshen_osdp::wiegand::check_length)
            .transpose()?;
        ensure!(
            self.key_file.is_some() == self.secure.unwrap_or(true),
            "give it a key_file, which `menshen gate pair` fills; or, only if it has no secure channel, secure = false"
        );
        Ok(())
    }

    /// `Ok(None)` if there is no such file yet.
    fn stored_key(file: &Path) -> Result<Option<Key>> {
        let Some(text) = read_secret(file).with_context(|| format!("cannot read {file:?}"))? else {
            return Ok(None);
        };
        let digits = Zeroizing::new(text.replace([' ', ':', '-'], ""));
        let mut key = Key(Zeroizing::default());
        ensure!(
            hex::decode_to_slice(&*digits, &mut *key.0).is_ok(),
            "{file:?} does not hold 32 hexadecimal digits"
        );
        ensure!(
            key != Key::for_installation(),
            "{file:?} holds the published default key; delete it, and run `menshen gate pair`"
        );
        Ok(Some(key))
    }

    fn store_key(file: &Path, key: &Key) -> Result<()> {
        write_secret(file, &Zeroizing::new(hex::encode(*key.0)))
            .with_context(|| format!("cannot write {file:?}"))
    }

    /// `None` without the secure channel.
    fn key(&self) -> Result<Option<Key>> {
        let read = |file| {
            Self::stored_key(file)?
                .with_context(|| format!("there is no {file:?}; run `menshen gate pair`"))
        };
        self.key_file.as_deref().map(read).transpose()
    }

    fn open(&self) -> Result<SerialLine> {
        // Locked before it is set up, which would disturb whoever has it.
        let mut port = serial2::SerialPort::open(&self.port, serial2::KeepSettings)
            .with_context(|| format!("cannot open {:?}", self.port))?;
        ensure!(
            flock(&port, FlockOperation::NonBlockingLockExclusive).is_ok(),
            "{:?} is in use; stop `menshen gate run` first",
            self.port
        );
        let mut settings = port.get_configuration()?;
        settings.set_raw();
        settings.set_baud_rate(self.baud())?;
        port.set_configuration(&settings)?;
        port.set_read_timeout(SILENCE)?;
        port.discard_input_buffer()?;
        Ok(SerialLine(port))
    }
}

/// Checks each device, and that those on one line can share it.
pub fn validate(readers: &[Device], controller: Option<&Device>) -> Result<()> {
    let all = Vec::from_iter(readers.iter().chain(controller));
    for (index, device) in all.iter().enumerate() {
        device
            .validate(index < readers.len())
            .with_context(|| device.name())?;
        for other in all[..index].iter().filter(|it| it.port == device.port) {
            if index == readers.len() {
                bail!("the controller needs a port of its own");
            }
            ensure!(
                other.address != device.address && other.baud() == device.baud(),
                "the readers on {:?} need different addresses, and one baud rate",
                device.port
            );
        }
    }
    Ok(())
}

struct SerialLine(serial2::SerialPort);

impl Port for SerialLine {
    fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.discard_input_buffer()?;
        self.0.write_all(bytes)
    }

    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer) {
            Ok(0) => Err(io::Error::other("the port has been unplugged")),
            Err(error) if error.kind() == io::ErrorKind::TimedOut => Ok(0),
            other => other,
        }
    }
}
