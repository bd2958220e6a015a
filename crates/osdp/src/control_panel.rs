//! The side that polls a reader. After any error, connect again.

use std::io;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use crate::frame::{Frame, Header, next_sequence};
use crate::secure_channel::{Session, are_equal, random};
use crate::wiegand::Bits;
use crate::{Deframer, Key, block, command, reply};

/// The standard's 200 ms, and the time that both messages take at 9,600 baud.
const REPLY_TIMEOUT: Duration = Duration::from_millis(350);
const TRIES: usize = 3;
/// A reader that is busy for longer counts as failed.
const MAX_BUSY: Duration = Duration::from_secs(3);
/// How many stored reports a reader may have when it connects.
const MAX_STALE_REPORTS: usize = 256;

/// A serial line.
pub trait Port {
    /// First drops what has been received and not read.
    fn send(&mut self, bytes: &[u8]) -> io::Result<()>;
    /// Zero after a short silence.
    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<usize>;
}

#[derive(Debug, PartialEq)]
pub enum Report {
    Card(Bits),
    /// A card's number, from a reader that sends text.
    Text(String),
    /// Digits, `*` and `#`.
    Keys(String),
    Tamper(bool),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Light {
    Red = 1,
    Green = 2,
    Amber = 3,
}

/// The connection to one reader.
pub struct ControlPanel {
    header: Header,
    session: Option<Session>,
}

impl ControlPanel {
    /// With a key, nothing is ever taken from outside the secure channel. Cards that the reader has
    /// stored meanwhile are dropped, since their holders may have left.
    pub fn connect(port: &mut impl Port, address: u8, key: Option<&Key>) -> Result<Self> {
        let header = Header {
            address,
            is_reply: false,
            sequence: 0,
            has_crc: true,
        };
        let mut this = Self {
            header,
            session: None,
        };
        this.transfer(port, &header.plain(&[], command::ID, &[0]), 1)?;
        if let Some(key) = key {
            this.session = Some(this.shake_hands(port, key)?);
        }
        for _ in 0..MAX_STALE_REPORTS {
            if this.exchange(port, command::POLL, &[])?.0 == reply::ACK {
                return Ok(this);
            }
        }
        bail!("it refuses polls; it may need the secure channel")
    }

    fn shake_hands(&mut self, port: &mut impl Port, key: &Key) -> Result<Session> {
        const REFUSED: &str = "it refuses the secure channel";
        let ours = random()?;
        let challenge = self
            .header
            .plain(&[block::CHALLENGE, key.number()], command::CHLNG, &ours);
        let answer = self.transfer(port, &challenge, TRIES)?;
        let parts = answer
            .parts()
            .filter(|it| it.code == reply::CCRYPT && it.data.len() == 32)
            .context(REFUSED)?;
        let session = Session::new(key, ours, parts.data[8..16].try_into()?)?;
        ensure!(
            are_equal(&session.client_cryptogram, &parts.data[16..]),
            "it has another key"
        );
        let proof = self.header.plain(
            &[block::SERVER_CRYPTOGRAM, key.number()],
            command::SCRYPT,
            &session.server_cryptogram,
        );
        let answer = self.transfer(port, &proof, TRIES)?;
        ensure!(
            answer
                .parts()
                .is_some_and(|it| it.code == reply::RMAC_I && are_equal(it.data, &session.chain)),
            REFUSED
        );
        Ok(session)
    }

    /// Sends the same bytes again if the reader is busy or silent, as the standard asks.
    fn transfer(
        &mut self,
        port: &mut impl Port,
        message: &[u8],
        mut tries: usize,
    ) -> Result<Frame> {
        let began = Instant::now();
        while tries > 0 && began.elapsed() < MAX_BUSY {
            port.send(message)?;
            let Some(frame) = self.await_reply(port)? else {
                tries -= 1;
                continue;
            };
            if frame.parts().is_some_and(|it| it.code == reply::BUSY) {
                std::thread::sleep(REPLY_TIMEOUT / 8);
                continue;
            }
            ensure!(
                frame.header().sequence == self.header.sequence,
                "it has restarted"
            );
            self.header.sequence = next_sequence(self.header.sequence);
            return Ok(frame);
        }
        bail!("it does not answer; check its power, wires A and B, address and baud rate")
    }

    fn await_reply(&self, port: &mut impl Port) -> io::Result<Option<Frame>> {
        let (began, mut deframer, mut buffer) = (Instant::now(), Deframer::default(), [0; 256]);
        while began.elapsed() < REPLY_TIMEOUT {
            let count = port.receive(&mut buffer)?;
            deframer.push(&buffer[..count]);
            while let Some(frame) = deframer.next_frame() {
                // Some adapters echo what they send, and a late reply has the previous number.
                let Header {
                    address,
                    is_reply,
                    sequence,
                    ..
                } = frame.header();
                if is_reply
                    && address == self.header.address
                    && [0, self.header.sequence].contains(&sequence)
                {
                    return Ok(Some(frame));
                }
            }
        }
        Ok(None)
    }

    fn exchange(&mut self, port: &mut impl Port, code: u8, data: &[u8]) -> Result<(u8, Vec<u8>)> {
        let message = match &mut self.session {
            Some(session) => session.seal(self.header, code, data)?,
            None => self.header.plain(&[], code, data),
        };
        let frame = self.transfer(port, &message, TRIES)?;
        let parts = frame.parts().context("its reply is malformed")?;
        let data = self
            .session
            .as_mut()
            .map_or_else(|| Ok(parts.data.to_vec()), |it| it.open(&parts))?;
        Ok((parts.code, data))
    }

    pub fn poll(&mut self, port: &mut impl Port) -> Result<Option<Report>> {
        let (code, data) = self.exchange(port, command::POLL, &[])?;
        ensure!(code != reply::NAK, "it refuses polls");
        Ok(Report::parse(code, &data))
    }

    /// A reader sends its tamper switch's state by itself only when that changes.
    pub fn ask_for_status(&mut self, port: &mut impl Port) -> Result<Option<Report>> {
        self.exchange(port, command::LSTAT, &[])
            .map(|(code, data)| Report::parse(code, &data))
    }

    /// Times are in tenths of a second. A reader without a light or a buzzer refuses, which is no
    /// error. With no time, the light stays.
    pub fn set_light(
        &mut self,
        port: &mut impl Port,
        light: Light,
        time: Option<u8>,
    ) -> Result<()> {
        let colour = light as u8;
        let data = match time {
            Some(time) => [0, 0, 2, 10, 0, colour, colour, time, 0, 0, 0, 0, 0, 0],
            None => [0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 10, 0, colour, colour],
        };
        self.exchange(port, command::LED, &data).map(drop)
    }

    pub fn beep(&mut self, port: &mut impl Port, count: u8) -> Result<()> {
        self.exchange(port, command::BUZ, &[0, 2, 1, 1, count])
            .map(drop)
    }

    /// It takes effect with the next connection.
    pub fn set_key(mut self, port: &mut impl Port, key: &Key) -> Result<()> {
        ensure!(
            self.session.is_some(),
            "a key is sent only in the secure channel"
        );
        let data = zeroize::Zeroizing::new([&[1, 16], &key.0[..]].concat());
        ensure!(
            self.exchange(port, command::KEYSET, &data)?.0 == reply::ACK,
            "it refuses the new key"
        );
        Ok(())
    }
}

impl Report {
    fn parse(code: u8, data: &[u8]) -> Option<Self> {
        let key = |byte: &u8| match byte {
            b'0'..=b'9' => Some(char::from(*byte)),
            b'*' | 0x7f => Some('*'),
            b'#' | b'\r' => Some('#'),
            _ => None,
        };
        match (code, data) {
            (reply::RAW, [_, _, low, high, bytes @ ..]) => {
                let bits = Bits::new(u16::from_le_bytes([*low, *high]), bytes)?;
                Some(
                    bits.as_key()
                        .map_or(Self::Card(bits), |key| Self::Keys(key.into())),
                )
            }
            (reply::FMT, [_, _, count, text @ ..]) => Some(Self::Text(
                str::from_utf8(text.get(..(*count).into())?)
                    .ok()?
                    .to_owned(),
            )),
            (reply::KEYPAD, [_, count, keys @ ..]) => Some(Self::Keys(
                keys.get(..(*count).into())?
                    .iter()
                    .filter_map(key)
                    .collect(),
            )),
            (reply::LSTATR, [tamper, ..]) => Some(Self::Tamper(*tamper != 0)),
            _ => None,
        }
    }
}
