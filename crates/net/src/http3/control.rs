//! A connection's unidirectional streams: our control stream, and any that the peer opens (RFC 9114
//! §6.2).

use std::cell::RefCell;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::LocalBoxStream;
use menshen_exchange::{Closed, Priority};

use super::frames::{FrameDecoder, FramePart, PRIORITY_UPDATE, VarIntDecoder, varints};
use super::qpack::Decoder;
use super::{Code, SendStream};
use crate::quic::{Handle, Rx, StreamError, Tx};

const CONTROL_STREAM: u64 = 0;
const PUSH_STREAM: u64 = 1;
const ENCODER_STREAM: u64 = 2;
const DECODER_STREAM: u64 = 3;

const CANCEL_PUSH: u64 = 0x3;
const SETTINGS: u64 = 0x4;
const GOAWAY: u64 = 0x7;
const MAX_PUSH_ID: u64 = 0xd;
const QPACK_MAX_TABLE_CAPACITY: u64 = 0x1;
const MAX_FIELD_SECTION_SIZE: u64 = 0x6;
const ENABLE_CONNECT_PROTOCOL: u64 = 0x8;

const MAX_FRAME: usize = 4 << 10;
/// A peer that leaves this much of our decoder stream unread is disconnected.
const MAX_FEEDBACK: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Client,
    Server,
}

/// What the streams of a connection share.
pub struct Shared {
    pub connection: Rc<dyn Handle>,
    pub decoder: RefCell<Decoder>,
    pub head_limit: usize,
}

/// It is opened only once the peer has used the dynamic table.
enum DecoderStream {
    Unopened,
    Opening(LocalBoxFuture<'static, Result<Tx, Closed>>),
    Open(Box<SendStream>),
}

/// Dropping it closes the connection.
pub struct ControlStreams {
    pub shared: Rc<Shared>,
    local: SendStream,
    decoder_stream: DecoderStream,
    incoming: LocalBoxStream<'static, Rx>,
    /// QUIC bounds their number.
    remote: Vec<(Rx, StreamKind)>,
    peer: PeerState,
}

enum StreamKind {
    AwaitingType(VarIntDecoder),
    Control(FrameDecoder),
    Encoder,
    Decoder,
    Unknown,
}

struct PeerState {
    side: Side,
    /// A bit for each type of stream.
    seen_stream_types: u8,
    has_settings: bool,
    goaway: Option<u64>,
    priority_updates: Vec<(u64, Priority)>,
}

impl ControlStreams {
    /// `side` is the peer's.
    pub async fn start(
        connection: Rc<dyn Handle>,
        incoming: LocalBoxStream<'static, Rx>,
        side: Side,
        head_limit: usize,
    ) -> Option<Self> {
        let mut ours = SendStream::new(connection.open_uni().await.ok()?, Code::NoError);
        ours.push(&varints(&[CONTROL_STREAM]));
        let decoder = Decoder::new(side == Side::Client);
        let capacity = decoder.max_capacity as u64;
        let mut control = Self {
            shared: Rc::new(Shared {
                connection,
                decoder: decoder.into(),
                head_limit,
            }),
            local: ours,
            decoder_stream: DecoderStream::Unopened,
            incoming,
            remote: Vec::new(),
            peer: PeerState::new(side),
        };
        control.send(
            SETTINGS,
            &[
                QPACK_MAX_TABLE_CAPACITY,
                capacity,
                MAX_FIELD_SECTION_SIZE,
                head_limit as u64,
                ENABLE_CONNECT_PROTOCOL,
                (side == Side::Client).into(),
            ],
        );
        Some(control)
    }

    /// Queues a GOAWAY for the next poll. `id` is the first request that will not be served.
    pub fn go_away(&mut self, id: u64) {
        self.send(GOAWAY, &[id]);
    }

    /// From the peer's GOAWAY, if any: the first request that it will not serve.
    pub fn peer_goaway_id(&self) -> Option<u64> {
        self.peer.goaway
    }

    fn send(&mut self, kind: u64, fields: &[u64]) {
        let payload = varints(fields);
        self.local.push(&varints(&[kind, payload.len() as u64]));
        self.local.push(&payload);
    }

    /// Ready once the connection has ended. A protocol violation by the peer closes it here.
    pub fn poll_ended(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match self.drive(cx) {
            Ok(()) => Poll::Pending,
            Err(code) => {
                self.shared.connection.close(code as u64);
                Poll::Ready(())
            }
        }
    }

    fn drive(&mut self, cx: &mut Context<'_>) -> Result<(), Code> {
        if let Poll::Ready(Err(_)) = self.local.poll_flush_all(cx) {
            return Err(Code::ClosedCriticalStream);
        }
        while let Poll::Ready(stream) = self.incoming.poll_next_unpin(cx) {
            let stream = stream.ok_or(Code::NoError)?;
            self.remote
                .push((stream, StreamKind::AwaitingType(VarIntDecoder::default())));
        }
        let mut outcome = Ok(());
        self.remote.retain_mut(|(stream, kind)| {
            let read = self.peer.read(cx, stream, kind, &self.shared.decoder);
            read.inspect_err(|code| outcome = outcome.and(Err(*code)))
                .unwrap_or(true)
        });
        for (id, priority) in self.peer.priority_updates.drain(..) {
            self.shared.connection.update_priority(id, priority);
        }
        outcome.and(self.send_feedback(cx))
    }

    fn send_feedback(&mut self, cx: &mut Context<'_>) -> Result<(), Code> {
        let Decoder {
            feedback,
            is_feedback_due,
            ..
        } = &mut *self.shared.decoder.borrow_mut();
        if let (DecoderStream::Unopened, [_, ..]) = (&self.decoder_stream, &feedback[..]) {
            self.decoder_stream = DecoderStream::Opening(self.shared.connection.open_uni());
        }
        if let DecoderStream::Opening(opening) = &mut self.decoder_stream
            && let Poll::Ready(opened) = opening.as_mut().poll(cx)
        {
            let mut stream = SendStream::new(opened.map_err(|_| Code::NoError)?, Code::NoError);
            stream.push(&varints(&[DECODER_STREAM]));
            self.decoder_stream = DecoderStream::Open(Box::new(stream));
        }
        let mut unsent = feedback.len();
        if let DecoderStream::Open(stream) = &mut self.decoder_stream {
            if std::mem::take(is_feedback_due) && !feedback.is_empty() {
                stream.push(feedback);
                feedback.clear();
            }
            let _ = stream
                .poll_flush_all(cx)
                .map_err(|_| Code::ClosedCriticalStream)?;
            unsent = feedback.len() + stream.queued();
        }
        (unsent <= MAX_FEEDBACK)
            .then_some(())
            .ok_or(Code::ExcessiveLoad)
    }
}

impl Drop for ControlStreams {
    fn drop(&mut self) {
        self.shared.connection.close(Code::NoError as u64);
    }
}

impl PeerState {
    fn new(side: Side) -> Self {
        Self {
            side,
            seen_stream_types: 0,
            has_settings: false,
            goaway: None,
            priority_updates: Vec::new(),
        }
    }

    /// Returns whether to keep reading the stream.
    fn read(
        &mut self,
        cx: &mut Context<'_>,
        stream: &mut Rx,
        kind: &mut StreamKind,
        qpack: &RefCell<Decoder>,
    ) -> Result<bool, Code> {
        while let Poll::Ready(input) = stream.poll_read(cx) {
            match (input, &kind) {
                (Ok(Some(input)), _) => self.on_data(kind, input, qpack)?,
                (Err(StreamError::ConnectionLost), _) => return Err(Code::NoError),
                (_, StreamKind::AwaitingType(_)) => return Ok(false),
                _ => return Err(Code::ClosedCriticalStream),
            }
            if let StreamKind::Unknown = kind {
                stream.stop(Code::StreamCreationError as u64);
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn on_data(
        &mut self,
        kind: &mut StreamKind,
        mut input: Bytes,
        qpack: &RefCell<Decoder>,
    ) -> Result<(), Code> {
        if let StreamKind::AwaitingType(number) = kind
            && let Some(number) = number.read(&mut input)
        {
            *kind = self.on_stream_type(number)?;
        }
        match kind {
            StreamKind::Control(decoder) => {
                while let Some(part) = decoder.next(&mut input)? {
                    self.on_frame(part)?;
                }
            }
            StreamKind::Encoder => {
                qpack
                    .borrow_mut()
                    .read_encoder_stream(&input)
                    .map_err(|_| Code::EncoderStreamError)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn on_stream_type(&mut self, number: u64) -> Result<StreamKind, Code> {
        let kind = match number {
            CONTROL_STREAM => StreamKind::Control(FrameDecoder::new(MAX_FRAME)),
            ENCODER_STREAM => StreamKind::Encoder,
            DECODER_STREAM => StreamKind::Decoder,
            // We allow no pushes.
            PUSH_STREAM if self.side == Side::Server => return Err(Code::IdError),
            PUSH_STREAM => return Err(Code::StreamCreationError),
            _ => return Ok(StreamKind::Unknown),
        };
        let is_second = self.seen_stream_types & 1 << number != 0;
        self.seen_stream_types |= 1 << number;
        (!is_second)
            .then_some(kind)
            .ok_or(Code::StreamCreationError)
    }

    /// RFC 9114 §7.2.
    fn on_frame(&mut self, part: FramePart) -> Result<(), Code> {
        let (kind, mut payload) = match part {
            FramePart::Frame { kind, payload } => (Some(kind), payload),
            FramePart::Data(_) => (None, Bytes::new()),
        };
        let is_first = !std::mem::replace(&mut self.has_settings, true);
        let single_varint = |payload| match decode_varints(payload)?[..] {
            [number] => Ok(number),
            _ => Err(Code::FrameError),
        };
        match kind {
            Some(SETTINGS) if is_first => check_settings(&decode_varints(payload)?),
            _ if is_first => Err(Code::MissingSettings),
            Some(GOAWAY) => {
                let id = single_varint(payload)?;
                let grows = self.goaway.replace(id).is_some_and(|earlier| id > earlier);
                let is_no_request = self.side == Side::Server && id % 4 != 0;
                (!grows && !is_no_request)
                    .then_some(())
                    .ok_or(Code::IdError)
            }
            Some(MAX_PUSH_ID) if self.side == Side::Client => single_varint(payload).map(drop),
            Some(PRIORITY_UPDATE) if self.side == Side::Client => {
                let id = VarIntDecoder::default()
                    .read(&mut payload)
                    .ok_or(Code::FrameError)?;
                self.priority_updates
                    .push((id, Priority::from_client(&payload)));
                id.is_multiple_of(4).then_some(()).ok_or(Code::IdError)
            }
            Some(CANCEL_PUSH) => Err(Code::IdError),
            _ => Err(Code::FrameUnexpected),
        }
    }
}

fn decode_varints(mut payload: Bytes) -> Result<Vec<u64>, Code> {
    let next = || (!payload.is_empty()).then(|| VarIntDecoder::default().read(&mut payload));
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

    fn feed(side: Side, streams: &[&[u8]], step: usize) -> Result<(), Code> {
        let (mut peer, qpack) = (PeerState::new(side), Decoder::new(false).into());
        streams.iter().try_for_each(|stream| {
            let mut kind = StreamKind::AwaitingType(VarIntDecoder::default());
            (stream.chunks(step))
                .try_for_each(|part| peer.on_data(&mut kind, Bytes::copy_from_slice(part), &qpack))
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
                prop_assert_eq!(feed(*side, streams, step), *expected, "{:x?}", streams);
            }
        }
    }
}
