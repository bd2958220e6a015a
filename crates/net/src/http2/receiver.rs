//! Applies a client's frames to a connection's state (RFC 9113 §5, §6). No I/O.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use http::{Method, Version};
use menshen_exchange::headers::content_length;
use menshen_exchange::{Body, Priority, Request, RequestHead};
use proxy_config::Limits;

use super::frame::*;
use super::state::{State, Stream, Upload};
use super::stream::{CREDIT_STEP, RequestBody, SendStream};
use super::{STREAM_WINDOW, hpack};
use crate::field_compression::{FieldSection, Flaw};

/// A field block of up to this many times the limit is read and gets 431. A longer one is a flood.
const OVERSIZE_FACTOR: usize = 4;
/// Identifies the PING that follows our warning of a shutdown.
pub(super) const SHUTDOWN_PING: &[u8] = b"shutdown";

pub struct IncomingRequest {
    /// `None` if its head is too large.
    pub request: Option<Request>,
    /// It was an extended CONNECT (RFC 8441), and is now a `GET`.
    pub is_websocket: bool,
    pub responder: SendStream,
}

pub struct Receiver {
    pub(super) state: Rc<RefCell<State>>,
    decoder: hpack::Decoder,
    max_streams: usize,
    max_section_size: usize,
    /// More resets than this before any is taken are a flood.
    max_resets: usize,
    preface: &'static [u8],
    has_settings: bool,
    /// The start of a frame.
    partial: Vec<u8>,
    /// A HEADERS frame that awaits CONTINUATION, whether it depends on itself, and its block.
    unfinished: Option<(FrameHeader, bool, Vec<u8>)>,
    pub(super) blocks_read: u64,
    pub(super) last_id: u32,
    /// We have sent the GOAWAY that names `last_id`.
    pub(super) is_closing: bool,
    initial_window: i64,
    /// DATA bytes that the connection has not been given credit for.
    uncredited: usize,
    accepted: VecDeque<(u32, Option<RequestHead>, bool)>,
    resets: usize,
}

impl Receiver {
    /// Queues the server's preface.
    pub fn new(limits: &Limits) -> Self {
        let settings = [
            (MAX_CONCURRENT_STREAMS, limits.streams as u32),
            (INITIAL_WINDOW_SIZE, STREAM_WINDOW),
            (MAX_HEADER_LIST_SIZE, limits.field_section_size() as u32),
            (ENABLE_CONNECT_PROTOCOL, 1),
            (NO_RFC7540_PRIORITIES, 1),
        ];
        let payload =
            settings.map(|(name, value)| [&name.to_be_bytes()[..], &value.to_be_bytes()].concat());
        let mut state = State::new();
        state.queue.push_frame(SETTINGS, 0, 0, &payload.concat());
        state.send_credit(
            0,
            (i64::from(limits.connection_window(STREAM_WINDOW)) - DEFAULT_WINDOW) as usize,
        );
        Self {
            state: Rc::new(state.into()),
            decoder: hpack::Decoder::new(),
            max_streams: limits.streams,
            max_section_size: limits.field_section_size(),
            max_resets: limits.resets_per_minute.max(limits.streams),
            preface: PREFACE,
            has_settings: false,
            partial: Vec::new(),
            unfinished: None,
            blocks_read: 0,
            last_id: 0,
            is_closing: false,
            initial_window: DEFAULT_WINDOW,
            uncredited: 0,
            accepted: VecDeque::new(),
            resets: 0,
        }
    }

    /// Whether the preface or a field block has begun and not ended.
    pub(super) fn is_reading_head(&self) -> bool {
        !self.preface.is_empty()
            || self.unfinished.is_some()
            || self.partial.get(3) == Some(&HEADERS)
    }

    /// The next request that is still wanted.
    pub fn accept(&mut self) -> Option<IncomingRequest> {
        let Some((id, mut head, is_websocket)) = self.accepted.pop_front() else {
            self.accepted.shrink_to(8);
            return None;
        };
        let has_body = self
            .state
            .borrow()
            .streams
            .get(&id)
            .is_some_and(|it| it.upload.is_some());
        let body = has_body.then(|| {
            Body::new(RequestBody {
                state: self.state.clone(),
                id,
            })
        });
        if let Some(head) = head.as_mut().filter(|_| is_websocket) {
            head.method = Method::GET;
        }
        Some(IncomingRequest {
            request: head.map(|head| Request::from_parts(head, body.unwrap_or_default())),
            is_websocket,
            responder: SendStream::new(self.state.clone(), id),
        })
    }

    /// The streams since the last call that were cancelled or refused before they were accepted.
    pub fn take_resets(&mut self) -> usize {
        std::mem::take(&mut self.resets)
    }

    /// An error ends the connection.
    pub fn receive(&mut self, mut input: &[u8]) -> Result<(), Code> {
        if !self.preface.is_empty() {
            let length = self.preface.len().min(input.len());
            if input.split_off(..length) != self.preface.split_off(..length) {
                return Err(Code::ProtocolError);
            }
        }
        let state = self.state.clone();
        let (state, mut partial) = (&mut *state.borrow_mut(), std::mem::take(&mut self.partial));
        while !partial.is_empty() && !input.is_empty() {
            let length = FrameHeader::SIZE + FrameHeader::parse(&partial).map_or(0, |it| it.length);
            let missing = input.len().min(length - partial.len());
            partial.extend_from_slice(input.split_off(..missing).unwrap_or_default());
            if self.on_frames(state, &partial)?.is_empty() {
                partial = Vec::new();
            }
        }
        partial.extend_from_slice(self.on_frames(state, input)?);
        self.partial = partial;
        match self.resets > self.max_resets {
            true => Err(Code::EnhanceYourCalm),
            false => Ok(()),
        }
    }

    /// Returns what follows the last whole frame.
    fn on_frames<'a>(&mut self, state: &mut State, mut input: &'a [u8]) -> Result<&'a [u8], Code> {
        while let Some(header) = FrameHeader::parse(input) {
            if header.length > MAX_PAYLOAD {
                return Err(Code::FrameSizeError);
            }
            let Some(frame) = input.split_off(..FrameHeader::SIZE + header.length) else {
                break;
            };
            self.on_frame(state, header, &frame[FrameHeader::SIZE..])?;
        }
        Ok(input)
    }

    fn on_frame(
        &mut self,
        state: &mut State,
        header: FrameHeader,
        payload: &[u8],
    ) -> Result<(), Code> {
        let FrameHeader { kind, id, .. } = header;
        let is_idle = id > self.last_id || id.is_multiple_of(2);
        let is_misplaced = match kind {
            _ if !self.has_settings => kind != SETTINGS || id != 0,
            _ if let Some((first, ..)) = &self.unfinished => kind != CONTINUATION || id != first.id,
            DATA | RST_STREAM => is_idle,
            WINDOW_UPDATE => is_idle && id != 0,
            HEADERS => id.is_multiple_of(2),
            PRIORITY => id == 0,
            SETTINGS | PING | GOAWAY | PRIORITY_UPDATE => id != 0,
            PUSH_PROMISE | CONTINUATION => true,
            _ => false,
        };
        if is_misplaced {
            return Err(Code::ProtocolError);
        }
        let number = payload.first_chunk().map_or(0, |bytes| u31(*bytes));
        match (kind, payload.len()) {
            (DATA, _) => self.on_data(state, header, header.unpad(payload)?),
            (HEADERS, _) => {
                let mut block = header.unpad(payload)?;
                let depends_on_itself = header.has(HAS_PRIORITY) && {
                    let priority = block.split_off(..5).ok_or(Code::FrameSizeError)?;
                    priority.first_chunk().map(|bytes| u31(*bytes)) == Some(id)
                };
                match header.has(END_HEADERS) {
                    true => self.on_block(state, header, depends_on_itself, block)?,
                    false => self.unfinished = Some((header, depends_on_itself, block.to_vec())),
                }
            }
            (CONTINUATION, _) => {
                let (first, depends_on_itself, mut block) =
                    self.unfinished.take().ok_or(Code::ProtocolError)?;
                block.extend_from_slice(payload);
                match header.has(END_HEADERS) {
                    _ if block.len() > OVERSIZE_FACTOR * self.max_section_size => {
                        return Err(Code::EnhanceYourCalm);
                    }
                    true => self.on_block(state, first, depends_on_itself, &block)?,
                    false => self.unfinished = Some((first, depends_on_itself, block)),
                }
            }
            (PRIORITY, 5) if number == id => return Err(Code::ProtocolError),
            (RST_STREAM, 4) => self.cancel(state, id),
            (SETTINGS, 0) if header.has(ACK) => {}
            (SETTINGS, length) if length.is_multiple_of(6) && !header.has(ACK) => {
                self.on_settings(state, payload)?
            }
            (PING, 8) if !header.has(ACK) => state.queue.push_frame(PING, ACK, 0, payload),
            (PING, 8) if payload == SHUTDOWN_PING => self.go_away(state, Code::NoError),
            (WINDOW_UPDATE, 4) => self.on_credit(state, id, number.into())?,
            (PRIORITY_UPDATE, 4..) => {
                state.update(number, |stream| {
                    stream.priority = Some(Priority::from_client(&payload[4..]))
                });
            }
            (PRIORITY, 5) | (PING, 8) | (GOAWAY, 8..) => {}
            (
                PRIORITY | RST_STREAM | SETTINGS | PING | GOAWAY | WINDOW_UPDATE | PRIORITY_UPDATE,
                _,
            ) => {
                return Err(Code::FrameSizeError);
            }
            _ => {}
        }
        Ok(())
    }

    /// Names the last stream that will be served.
    pub(super) fn go_away(&mut self, state: &mut State, code: Code) {
        if !std::mem::replace(&mut self.is_closing, true) || code != Code::NoError {
            let payload = [self.last_id.to_be_bytes(), (code as u32).to_be_bytes()];
            state
                .output()
                .push_frame(GOAWAY, 0, 0, payload.as_flattened());
        }
    }

    fn on_settings(&mut self, state: &mut State, payload: &[u8]) -> Result<(), Code> {
        let before = self.initial_window;
        for [high, low, value @ ..] in payload.as_chunks::<6>().0 {
            match (
                u16::from_be_bytes([*high, *low]),
                i64::from(u32::from_be_bytes(*value)),
            ) {
                (HEADER_TABLE_SIZE, _) => state.owes_table_size = true,
                (INITIAL_WINDOW_SIZE, size @ ..=MAX_WINDOW) => self.initial_window = size,
                (INITIAL_WINDOW_SIZE, _) => return Err(Code::FlowControlError),
                (ENABLE_PUSH | ENABLE_CONNECT_PROTOCOL | NO_RFC7540_PRIORITIES, 2..)
                | (MAX_FRAME_SIZE, ..0x4000 | 0x100_0000..) => return Err(Code::ProtocolError),
                _ => {}
            }
        }
        for stream in state
            .streams
            .values_mut()
            .filter(|_| self.initial_window != before)
        {
            stream.send_window += self.initial_window - before;
            if stream.send_window > MAX_WINDOW {
                return Err(Code::FlowControlError);
            }
            stream.wake_responder();
        }
        self.has_settings = true;
        state.queue.push_frame(SETTINGS, ACK, 0, &[]);
        Ok(())
    }

    fn on_credit(&mut self, state: &mut State, id: u32, credit: i64) -> Result<(), Code> {
        let add = |window: &mut i64| match *window + credit {
            _ if credit == 0 => Err(Code::ProtocolError),
            sum @ ..=MAX_WINDOW => Ok(std::mem::replace(window, sum)),
            _ => Err(Code::FlowControlError),
        };
        if id == 0 {
            add(&mut state.send_window)?;
        } else if let Some(stream) = state.streams.get_mut(&id).filter(|it| !it.is_reset) {
            match add(&mut stream.send_window) {
                Ok(..=0) => stream.wake_responder(),
                Ok(_) => {}
                Err(code) => self.reject(state, id, code),
            }
        }
        Ok(())
    }

    fn on_data(&mut self, state: &mut State, header: FrameHeader, data: &[u8]) {
        // The streams' windows bound what is held, so the connection gets its credit back at once.
        self.uncredited += header.length;
        if self.uncredited >= CREDIT_STEP {
            state.send_credit(0, std::mem::take(&mut self.uncredited));
        }
        let Some(stream) = self.receiving(state, header.id) else {
            return;
        };
        if let Some(upload) = &mut stream.upload {
            upload.uncredited += header.length;
            upload.consumed += header.length - data.len();
            if upload.uncredited > STREAM_WINDOW as usize {
                return self.reject(state, header.id, Code::FlowControlError);
            }
            match upload
                .remaining
                .map(|left| left.checked_sub(data.len() as u64))
            {
                Some(None) => return self.reject(state, header.id, Code::ProtocolError),
                left => upload.remaining = left.flatten(),
            }
            // Small frames are joined, so that their bookkeeping is bounded too.
            match upload.chunks.back_mut() {
                Some(last) if last.len() + data.len() <= MAX_PAYLOAD => {
                    last.extend_from_slice(data)
                }
                _ => upload
                    .chunks
                    .extend((!data.is_empty()).then(|| data.to_vec())),
            }
        }
        stream.wake_reader();
        if header.has(END_STREAM) {
            self.end_request(state, header.id);
        }
    }

    /// The stream, if more of its request may come.
    fn receiving<'a>(&mut self, state: &'a mut State, id: u32) -> Option<&'a mut Stream> {
        if state
            .streams
            .get(&id)
            .is_some_and(|it| !it.is_reset && !it.request_ended)
        {
            return state.streams.get_mut(&id);
        }
        if !state.has_reset(id) {
            self.reject(state, id, Code::StreamClosed);
        }
        None
    }

    fn end_request(&mut self, state: &mut State, id: u32) {
        let upload = state.streams.get(&id).and_then(|it| it.upload.as_ref());
        if upload.is_some_and(|it| it.remaining > Some(0)) {
            return self.reject(state, id, Code::ProtocolError);
        }
        state.update(id, |stream| {
            stream.request_ended = true;
            stream.wake_reader();
        });
    }

    fn on_block(
        &mut self,
        state: &mut State,
        header: FrameHeader,
        depends_on_itself: bool,
        block: &[u8],
    ) -> Result<(), Code> {
        let section = self.decoder.decode(block, self.max_section_size);
        let (section, id) = (section.map_err(|_| Code::CompressionError)?, header.id);
        self.blocks_read += 1;
        if id > self.last_id {
            self.last_id = id;
            // Streams that have closed count for as long as they hold memory, up to as many again.
            let is_full = state.open_streams >= self.max_streams
                || state.streams.len() >= 2 * self.max_streams;
            match () {
                () if depends_on_itself => self.reject(state, id, Code::ProtocolError),
                () if is_full || self.is_closing => self.reject(state, id, Code::RefusedStream),
                () => self.open(state, header, section),
            }
        } else if !state.streams.contains_key(&id) && !state.has_reset(id) {
            return Err(Code::ProtocolError);
        } else if let Some(stream) = self.receiving(state, id) {
            match section.into_trailers() {
                Ok(trailers) if header.has(END_STREAM) && !depends_on_itself => {
                    if let Some(upload) = &mut stream.upload {
                        upload.trailers = Some(trailers);
                    }
                    self.end_request(state, id);
                }
                _ => self.reject(state, id, Code::ProtocolError),
            }
        }
        Ok(())
    }

    fn open(&mut self, state: &mut State, header: FrameHeader, section: FieldSection) {
        let (id, request_ended, is_websocket) =
            (header.id, header.has(END_STREAM), section.is_websocket);
        let mut head = match section.into_request(Version::HTTP_2) {
            Ok(head) => Some(head),
            Err(Flaw::Malformed) => return self.reject(state, id, Code::ProtocolError),
            Err(Flaw::TooLarge) => None,
        };
        let remaining = match head
            .as_mut()
            .map_or(Ok(None), |it| content_length(&mut it.headers))
        {
            Ok(length) if !request_ended || length <= Some(0) => length,
            _ => return self.reject(state, id, Code::ProtocolError),
        };
        let stream = Stream {
            send_window: self.initial_window,
            upload: (!request_ended).then(|| {
                Box::new(Upload {
                    remaining,
                    ..Upload::default()
                })
            }),
            request_ended,
            has_responder: true,
            ..Stream::default()
        };
        state.streams.insert(id, stream);
        state.open_streams += 1;
        self.accepted.push_back((id, head, is_websocket));
    }

    /// Resets a stream for the client's mistake.
    fn reject(&mut self, state: &mut State, id: u32, code: Code) {
        tracing::debug!(?code, "reset a stream that broke the rules of HTTP/2");
        state.reset(id, code);
        self.forget_unaccepted(state, id);
        self.resets += 1;
    }

    fn cancel(&mut self, state: &mut State, id: u32) {
        state.update(id, Stream::set_reset);
        self.resets += usize::from(self.forget_unaccepted(state, id));
    }

    /// A request that is reset before it is accepted reaches no origin.
    fn forget_unaccepted(&mut self, state: &mut State, id: u32) -> bool {
        let position = self.accepted.binary_search_by_key(&id, |(id, ..)| *id);
        if let Ok(position) = position {
            self.accepted.remove(position);
            state.streams.remove(&id);
        }
        position.is_ok()
    }
}

#[cfg(test)]
#[path = "receiver_tests.rs"]
mod tests;
