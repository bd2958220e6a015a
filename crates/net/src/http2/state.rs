//! What a server connection shares with the handles of its streams (RFC 9113 §5).

use std::collections::VecDeque;
use std::task::Waker;
use std::time::Instant;

use foldhash::HashMap;
use http::{HeaderMap, StatusCode};
use menshen_exchange::{Headers, Priority, Throughput};

use super::frame::*;
use super::hpack;
use super::send_queue::SendQueue;
use crate::write_order::{self, Writer};

/// Frames may still arrive on a stream that we have reset. This many such streams are remembered.
const REMEMBERED_RESETS: usize = 256;
/// More would rarely fit in the queue at once.
const WRITERS_WOKEN_AT_ONCE: usize = 8;

pub struct State {
    pub queue: SendQueue,
    /// A download writes only while the queue is shorter than this.
    pub queue_limit: usize,
    /// Streams that still have a handle.
    pub streams: HashMap<u32, Stream>,
    /// Those of them that count against the client's limit.
    pub open_streams: usize,
    /// Accepted requests whose response has not begun.
    pub unanswered: usize,
    recent_resets: VecDeque<u32>,
    pub send_window: i64,
    /// Those that wait for room in the queue, or for the connection's window.
    pub writers: Vec<Writer>,
    /// The next head must confirm the size of the client's table (RFC 7541 §4.2).
    pub owes_table_size: bool,
    /// The connection's task, unless it is running or has been woken.
    pub task: Option<Waker>,
}

#[derive(Default)]
pub struct Stream {
    pub send_window: i64,
    /// From a PRIORITY_UPDATE frame, which overrides the request's field.
    pub priority: Option<Priority>,
    /// Boxed, since most requests have no body.
    pub upload: Option<Box<Upload>>,
    pub request_ended: bool,
    pub response_ended: bool,
    pub is_reset: bool,
    pub has_responder: bool,
    pub responder: Option<Waker>,
}

/// A request's body, while something can still read it.
#[derive(Default)]
pub struct Upload {
    pub chunks: VecDeque<Vec<u8>>,
    pub trailers: Option<HeaderMap>,
    /// Bytes that the client has not been given credit for, and how many of those have been read.
    pub uncredited: usize,
    pub consumed: usize,
    /// What is left of `Content-Length`.
    pub remaining: Option<u64>,
    pub reader: Option<Waker>,
}

impl Stream {
    fn is_open(&self) -> bool {
        !(self.is_reset || self.request_ended && self.response_ended)
    }

    pub fn wake_responder(&mut self) {
        self.responder.take().into_iter().for_each(Waker::wake);
    }

    pub fn wake_reader(&mut self) {
        let reader = self.upload.as_mut().and_then(|it| it.reader.take());
        reader.into_iter().for_each(Waker::wake);
    }

    pub fn set_reset(&mut self) {
        self.is_reset = true;
        self.wake_responder();
        self.wake_reader();
    }
}

impl State {
    pub fn new() -> Self {
        Self {
            queue: SendQueue::default(),
            queue_limit: Throughput::MIN_CHUNK,
            streams: HashMap::default(),
            open_streams: 0,
            unanswered: 0,
            recent_resets: VecDeque::new(),
            send_window: DEFAULT_WINDOW,
            writers: Vec::new(),
            owes_table_size: false,
            task: None,
        }
    }

    /// The queue, for adding to it.
    pub fn output(&mut self) -> &mut SendQueue {
        self.task.take().into_iter().for_each(Waker::wake);
        &mut self.queue
    }

    /// Changes a stream, and then closes or forgets it if nothing is left to do on it.
    pub fn update(&mut self, id: u32, change: impl FnOnce(&mut Stream)) {
        let Some(stream) = self.streams.get_mut(&id) else {
            return;
        };
        let was_open = stream.is_open();
        change(stream);
        let is_unwanted = !stream.has_responder && stream.upload.is_none();
        // The response is complete, and the rest of the request is not needed (§8.1).
        let stops_upload = is_unwanted && stream.is_open();
        self.open_streams -= usize::from(was_open && (stops_upload || !stream.is_open()));
        if is_unwanted {
            self.streams.remove(&id);
        }
        if stops_upload {
            self.reset(id, Code::NoError);
        }
    }

    pub fn reset(&mut self, id: u32, code: Code) {
        self.output()
            .push_frame(RST_STREAM, 0, id, &(code as u32).to_be_bytes());
        self.recent_resets.truncate(REMEMBERED_RESETS - 1);
        self.recent_resets.push_front(id);
        self.update(id, Stream::set_reset);
    }

    pub fn has_reset(&self, id: u32) -> bool {
        self.recent_resets.contains(&id)
    }

    pub fn send_headers(
        &mut self,
        id: u32,
        status: Option<StatusCode>,
        fields: &Headers,
        is_last: bool,
    ) {
        let owes_table_size = std::mem::take(&mut self.owes_table_size);
        self.output()
            .push_headers(if is_last { END_STREAM } else { 0 }, id, |out| {
                out.extend(owes_table_size.then_some(hpack::NO_TABLE));
                hpack::encode(out, status, fields);
            });
    }

    pub fn send_credit(&mut self, id: u32, bytes: usize) {
        self.output()
            .push_frame(WINDOW_UPDATE, 0, id, &(bytes as u32).to_be_bytes());
    }

    /// Those that turn out to have no room wait again, and keep their places.
    pub fn wake_writers(&mut self) {
        if !self.writers.is_empty() && self.send_window > 0 && self.queue.len() < self.queue_limit {
            write_order::sort(&mut self.writers, Instant::now());
            let count = self.writers.len().min(WRITERS_WOKEN_AT_ONCE);
            self.writers.drain(..count).for_each(|it| it.waker.wake());
        }
    }
}
