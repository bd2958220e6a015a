//! A connection's unidirectional streams: our control stream, and any that the peer opens (RFC 9114
//! §6.2).

use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::LocalBoxStream;

use super::frames::{Number, Piece, Splitter, numbers};
use super::{Code, Outbox};
use crate::quic::{Broken, Handle, Rx};

const CONTROL_STREAM: u64 = 0;
const PUSH_STREAM: u64 = 1;
const ENCODER_STREAM: u64 = 2;
const DECODER_STREAM: u64 = 3;

const CANCEL_PUSH: u64 = 0x3;
const SETTINGS: u64 = 0x4;
const GOAWAY: u64 = 0x7;
const MAX_PUSH_ID: u64 = 0xd;
const MAX_FIELD_SECTION_SIZE: u64 = 0x6;
/// The only instruction that is valid for a decoder with no dynamic table (RFC 9204 §4.3.1).
const SET_NO_CAPACITY: u8 = 0x20;
const MAX_FRAME: usize = 4 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Client,
    Server,
}

/// Dropping it closes the connection.
pub struct Control {
    connection: Rc<dyn Handle>,
    ours: Outbox,
    opened: LocalBoxStream<'static, Rx>,
    /// QUIC bounds their number.
    theirs: Vec<(Rx, Kind)>,
    peer: Peer,
}

enum Kind {
    Unread(Number),
    Control(Splitter),
    Encoder,
    Decoder,
    Unknown,
}

struct Peer {
    side: Side,
    /// A bit for each type of stream.
    streams: u8,
    has_settings: bool,
    goaway: Option<u64>,
}

impl Control {
    /// `side` is the peer's.
    pub async fn start(
        connection: Rc<dyn Handle>,
        opened: LocalBoxStream<'static, Rx>,
        side: Side,
        head_limit: usize,
    ) -> Option<Self> {
        let mut ours = Outbox::new(connection.open_one_way().await.ok()?, Code::NoError);
        ours.push(numbers(&[CONTROL_STREAM]));
        let mut control = Self {
            connection,
            ours,
            opened,
            theirs: Vec::new(),
            peer: Peer::new(side),
        };
        control.send(SETTINGS, &[MAX_FIELD_SECTION_SIZE, head_limit as u64]);
        Some(control)
    }

    /// Queues a GOAWAY for the next poll. `id` is the first request that will not be served.
    pub fn go_away(&mut self, id: u64) {
        self.send(GOAWAY, &[id]);
    }

    /// From the peer's GOAWAY, if any: the first request that it will not serve.
    pub fn first_unserved(&self) -> Option<u64> {
        self.peer.goaway
    }

    fn send(&mut self, kind: u64, fields: &[u64]) {
        let payload = numbers(fields);
        self.ours.push(numbers(&[kind, payload.len() as u64]));
        self.ours.push(payload);
    }

    /// Ready once the connection has ended. A protocol violation by the peer closes it here.
    pub fn poll_ended(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match self.attend(cx) {
            Ok(()) => Poll::Pending,
            Err(code) => {
                self.connection.close(code as u64);
                Poll::Ready(())
            }
        }
    }

    fn attend(&mut self, cx: &mut Context<'_>) -> Result<(), Code> {
        if let Poll::Ready(Err(_)) = self.ours.poll_flush_all(cx) {
            return Err(Code::ClosedCriticalStream);
        }
        while let Poll::Ready(stream) = self.opened.poll_next_unpin(cx) {
            let stream = stream.ok_or(Code::NoError)?;
            self.theirs.push((stream, Kind::Unread(Number::default())));
        }
        let mut outcome = Ok(());
        self.theirs.retain_mut(|(stream, kind)| {
            let read = self.peer.read(cx, stream, kind);
            read.inspect_err(|code| outcome = outcome.and(Err(*code)))
                .unwrap_or(true)
        });
        outcome
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        self.connection.close(Code::NoError as u64);
    }
}

impl Peer {
    fn new(side: Side) -> Self {
        Self {
            side,
            streams: 0,
            has_settings: false,
            goaway: None,
        }
    }

    /// Returns whether to keep reading the stream.
    fn read(
        &mut self,
        cx: &mut Context<'_>,
        stream: &mut Rx,
        kind: &mut Kind,
    ) -> Result<bool, Code> {
        while let Poll::Ready(input) = stream.poll_read(cx) {
            match (input, &kind) {
                (Ok(Some(input)), _) => self.follow(kind, input)?,
                (Err(Broken::ConnectionLost), _) => return Err(Code::NoError),
                (_, Kind::Unread(_)) => return Ok(false),
                _ => return Err(Code::ClosedCriticalStream),
            }
            if let Kind::Unknown = kind {
                stream.stop(Code::StreamCreationError as u64);
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn follow(&mut self, kind: &mut Kind, mut input: Bytes) -> Result<(), Code> {
        if let Kind::Unread(number) = kind
            && let Some(number) = number.read(&mut input)
        {
            *kind = self.open(number)?;
        }
        match kind {
            Kind::Control(splitter) => {
                while let Some(piece) = splitter.next(&mut input)? {
                    self.take(piece)?;
                }
            }
            Kind::Encoder if input.iter().any(|byte| *byte != SET_NO_CAPACITY) => {
                return Err(Code::EncoderStreamError);
            }
            _ => {}
        }
        Ok(())
    }

    fn open(&mut self, number: u64) -> Result<Kind, Code> {
        let kind = match number {
            CONTROL_STREAM => Kind::Control(Splitter::new(MAX_FRAME)),
            ENCODER_STREAM => Kind::Encoder,
            DECODER_STREAM => Kind::Decoder,
            // We allow no pushes.
            PUSH_STREAM if self.side == Side::Server => return Err(Code::IdError),
            PUSH_STREAM => return Err(Code::StreamCreationError),
            _ => return Ok(Kind::Unknown),
        };
        let is_second = self.streams & 1 << number != 0;
        self.streams |= 1 << number;
        (!is_second)
            .then_some(kind)
            .ok_or(Code::StreamCreationError)
    }

    /// RFC 9114 §7.2.
    fn take(&mut self, piece: Piece) -> Result<(), Code> {
        let (kind, payload) = match piece {
            Piece::Frame { kind, payload } => (Some(kind), payload),
            Piece::Data(_) => (None, Bytes::new()),
        };
        let is_first = !std::mem::replace(&mut self.has_settings, true);
        let only_number = |payload| match numbers_in(payload)?[..] {
            [number] => Ok(number),
            _ => Err(Code::FrameError),
        };
        match kind {
            Some(SETTINGS) if is_first => check_settings(&numbers_in(payload)?),
            _ if is_first => Err(Code::MissingSettings),
            Some(GOAWAY) => {
                let id = only_number(payload)?;
                let grows = self.goaway.replace(id).is_some_and(|earlier| id > earlier);
                let is_no_request = self.side == Side::Server && id % 4 != 0;
                (!grows && !is_no_request)
                    .then_some(())
                    .ok_or(Code::IdError)
            }
            Some(MAX_PUSH_ID) if self.side == Side::Client => only_number(payload).map(drop),
            Some(CANCEL_PUSH) => Err(Code::IdError),
            _ => Err(Code::FrameUnexpected),
        }
    }
}

fn numbers_in(mut payload: Bytes) -> Result<Vec<u64>, Code> {
    let next = || (!payload.is_empty()).then(|| Number::default().read(&mut payload));
    let numbers: Option<_> = std::iter::from_fn(next).collect();
    numbers.ok_or(Code::FrameError)
}

/// No setting changes what we send. HTTP/2's settings are forbidden (§7.2.4.1).
fn check_settings(numbers: &[u64]) -> Result<(), Code> {
    let (pairs, []) = numbers.as_chunks::<2>() else {
        return Err(Code::FrameError);
    };
    let mut names: Vec<_> = pairs.iter().map(|[name, _]| *name).collect();
    names.sort_unstable();
    let repeats = names.windows(2).any(|pair| pair[0] == pair[1]);
    match repeats || names.iter().any(|name| matches!(name, 0 | 2..=5)) {
        true => Err(Code::SettingsError),
        false => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn verdict(side: Side, streams: &[&[u8]], step: usize) -> Result<(), Code> {
        let mut peer = Peer::new(side);
        streams.iter().try_for_each(|stream| {
            let mut kind = Kind::Unread(Number::default());
            (stream.chunks(step))
                .try_for_each(|piece| peer.follow(&mut kind, Bytes::copy_from_slice(piece)))
        })
    }

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn each_broken_rule_has_its_code_however_the_bytes_arrive(step in 1..12usize) {
            use Code::*;
            use Side::*;
            let cases: &[(Side, &[&[u8]], _)] = &[
                (Client, &[b"\0\x04\x04\x01\0\x21\x05\x0d\x01\x09\x21\x01x\x07\x01\x01", b"\x02\x20", b"\x03\x44", b"\x21?"], Ok(())),
                (Server, &[b"\0\x04\0\x07\x01\x08\x07\x01\x04"], Ok(())),
                (Client, &[b"\0", b"\0"], Err(StreamCreationError)),
                (Client, &[b"\x01"], Err(StreamCreationError)),
                (Server, &[b"\x01"], Err(IdError)),
                (Client, &[b"\x02\x3f\x01"], Err(EncoderStreamError)),
                (Client, &[b"\0\x07\x01\0"], Err(MissingSettings)),
                (Client, &[b"\0\x04\0\x04\0"], Err(FrameUnexpected)),
                (Client, &[b"\0\x04\0\0\x01x"], Err(FrameUnexpected)),
                (Server, &[b"\0\x04\0\x0d\x01\0"], Err(FrameUnexpected)),
                (Client, &[b"\0\x04\x02\x02\0"], Err(SettingsError)),
                (Client, &[b"\0\x04\x04\x06\0\x06\0"], Err(SettingsError)),
                (Client, &[b"\0\x04\x01\x06"], Err(FrameError)),
                (Server, &[b"\0\x04\0\x07\x01\x01"], Err(IdError)),
                (Server, &[b"\0\x04\0\x07\x01\x04\x07\x01\x08"], Err(IdError)),
            ];
            for (side, streams, expected) in cases {
                prop_assert_eq!(verdict(*side, streams, step), *expected, "{:x?}", streams);
            }
        }
    }
}
