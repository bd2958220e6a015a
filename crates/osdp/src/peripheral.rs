//! The side that a door controller polls, as if it were a card reader.

use anyhow::{Context, Result, ensure};

use crate::frame::{Frame, Header, MAX_LENGTH, Parts, next_sequence};
use crate::secure_channel::{Session, are_equal, random};
use crate::wiegand::Bits;
use crate::{Key, block, command, reply};

const UNKNOWN_COMMAND: u8 = 3;
const WRONG_SEQUENCE: u8 = 4;
const NEEDS_SECURE_CHANNEL: u8 = 6;
/// A vendor code from the locally administered range, a model, a version, a serial and a firmware.
const IDENTITY: [u8; 12] = [0x4e, 0x53, 0x4d, 1, 1, 0, 0, 0, 1, 1, 0, 0];

pub struct Peripheral {
    address: u8,
    key: Option<Key>,
    /// And whether the controller has proved that it has the key.
    session: Option<(Session, bool)>,
    /// The last command and its reply, which is sent again if the command is, unless it has expired.
    last: Option<(Frame, Option<Vec<u8>>)>,
    last_has_card: bool,
    /// It is sent at the next poll.
    pub card: Option<Bits>,
    /// How many polls could have taken a card.
    pub polls: u64,
}

impl Peripheral {
    /// With a key, no card leaves outside the secure channel. Only the key for installation can be
    /// replaced by the controller.
    pub fn new(address: u8, key: Option<Key>) -> Self {
        Self {
            address,
            key,
            session: None,
            last: None,
            last_has_card: false,
            card: None,
            polls: 0,
        }
    }

    pub fn key(&self) -> Option<&Key> {
        self.key.as_ref()
    }

    /// Whether the controller has yet to show that it got the card.
    pub fn has_card(&self) -> bool {
        self.card.is_some() || self.last_has_card
    }

    /// A controller repeats an unanswered poll for seconds, and must not get the card that late.
    pub fn withdraw_card(&mut self) {
        self.card = None;
        if let Some((_, reply)) = &mut self.last
            && std::mem::take(&mut self.last_has_card)
        {
            *reply = None;
        }
    }

    /// `None` if the message is for another device.
    pub fn answer(&mut self, frame: Frame) -> Option<Vec<u8>> {
        let asked = frame.header();
        if asked.is_reply || asked.address != self.address {
            return None;
        }
        let header = Header {
            is_reply: true,
            ..asked
        };
        match &self.last {
            _ if asked.sequence == 0 => self.session = None,
            Some((last, Some(reply))) if *last == frame => return Some(reply.clone()),
            Some((last, _)) if next_sequence(last.header().sequence) == asked.sequence => {}
            _ => {
                (self.session, self.last, self.last_has_card) = (None, None, false);
                return Some(
                    Header {
                        sequence: 0,
                        ..header
                    }
                    .plain(&[], reply::NAK, &[WRONG_SEQUENCE]),
                );
            }
        }
        let had_card = self.card.is_some();
        let reply = self.reply(header, &frame.parts()?).unwrap_or_else(|_| {
            self.session = None;
            header.plain(&[], reply::NAK, &[NEEDS_SECURE_CHANNEL])
        });
        self.last = Some((frame, Some(reply.clone())));
        self.last_has_card = had_card && self.card.is_none();
        Some(reply)
    }

    fn reply(&mut self, header: Header, parts: &Parts<'_>) -> Result<Vec<u8>> {
        match (parts.block, parts.code, self.session.take()) {
            (&[block::CHALLENGE, number], command::CHLNG, _) => {
                let key = self
                    .key
                    .as_ref()
                    .filter(|it| it.number() == number)
                    .context("it names another key")?;
                let ours = random()?;
                let session = Session::new(key, parts.data.try_into()?, ours)?;
                let data = [&IDENTITY[..8], &ours, &session.client_cryptogram].concat();
                self.session = Some((session, false));
                Ok(header.plain(&[block::CLIENT_CRYPTOGRAM, number], reply::CCRYPT, &data))
            }
            (&[block::SERVER_CRYPTOGRAM, _], command::SCRYPT, Some((session, false))) => {
                ensure!(
                    are_equal(parts.data, &session.server_cryptogram),
                    "it has another key"
                );
                let reply = header.plain(&[block::INITIAL_MAC, 1], reply::RMAC_I, &session.chain);
                self.session = Some((session, true));
                Ok(reply)
            }
            (_, _, Some((mut session, true))) => {
                let data = session.open(parts)?;
                let (code, data) = self.execute(parts.code, &data, true);
                let reply = session.seal(header, code, &data)?;
                self.session = Some((session, true))
                    .filter(|_| (parts.code, code) != (command::KEYSET, reply::ACK));
                Ok(reply)
            }
            (block, code, _) => {
                ensure!(
                    block.is_empty() && code != command::KEYSET,
                    "there is no session"
                );
                let (code, data) = self.execute(code, parts.data, self.key.is_none());
                Ok(header.plain(&[], code, &data))
            }
        }
    }

    fn execute(&mut self, code: u8, data: &[u8], is_trusted: bool) -> (u8, Vec<u8>) {
        let is_installing = self.key == Some(Key::for_installation());
        match (code, data) {
            (command::POLL, _) if is_trusted && !is_installing => {
                self.polls += 1;
                self.card.take().map_or((reply::ACK, Vec::new()), |card| {
                    (
                        reply::RAW,
                        [&[0, 1][..], &card.count().to_le_bytes(), card.bytes()].concat(),
                    )
                })
            }
            (command::POLL | command::LED | command::BUZ, _) => (reply::ACK, Vec::new()),
            (command::ID, _) => (reply::PDID, IDENTITY.into()),
            (command::CAP, _) => {
                let ([low, high], aes) = (
                    (MAX_LENGTH as u16).to_le_bytes(),
                    u8::from(self.key.is_some()),
                );
                // Card data as bits, a light, a buzzer, CRCs, AES-128, and the buffer's size.
                (
                    reply::PDCAP,
                    [
                        [3, 1, 0],
                        [4, 2, 1],
                        [5, 2, 1],
                        [8, 1, 0],
                        [9, aes, aes],
                        [10, low, high],
                    ]
                    .concat(),
                )
            }
            (command::LSTAT, _) => (reply::LSTATR, vec![0, 0]),
            (command::KEYSET, [1, 16, key @ ..]) if is_installing && key.len() == 16 => {
                self.key = key.first_chunk().map(|it| Key((*it).into()));
                (reply::ACK, Vec::new())
            }
            _ => (reply::NAK, vec![UNKNOWN_COMMAND]),
        }
    }
}
