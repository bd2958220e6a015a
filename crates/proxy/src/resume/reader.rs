//! A client's place in a recording, which may be on this worker or anywhere else.

use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::StatusCode;
use http_body::{Body as HttpBody, Frame, SizeHint};
use menshen_exchange::{Body, Caller, Failure, Generation, Refusal, RequestContext, Response};

use super::id::StreamId;
use super::process_link::ProcessLink;
use super::protocol::{Action, Chunk, End, Query, Reply};
use super::recording::Recording;
use super::{Recordings, Relay};

/// Enough for a node on the way to be upgraded.
const MAX_RETRIES: usize = 5;
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// The way to one recording.
pub struct Holder {
    stream: StreamId,
    local: Option<Rc<Recording>>,
    relay: Arc<Relay>,
    link: Option<ProcessLink>,
}

impl Holder {
    pub fn of(stream: StreamId, recordings: &Recordings) -> Self {
        Self {
            stream,
            local: recordings.get(stream),
            relay: recordings.relay.clone(),
            link: None,
        }
    }

    pub async fn ask(&mut self, action: Action) -> Reply {
        match (&self.local, action) {
            (Some(recording), action) => Box::pin(recording.act(action, true)).await,
            (None, action) => {
                Box::pin(
                    self.relay
                        .ask(Query::Stream(self.stream, action), &mut self.link),
                )
                .await
            }
        }
    }
}

/// It tells the holder when it is dropped, and whether its client reset the stream.
pub struct Reader {
    holder: Holder,
    epoch: u32,
    offset: u64,
    end: Option<End>,
    context: Rc<RequestContext>,
    is_reset: Rc<Cell<bool>>,
}

impl Reader {
    pub fn new(holder: Holder, epoch: u32, offset: u64, caller: &Caller) -> Self {
        let is_reset = Rc::new(Cell::new(false));
        let flag = is_reset.clone();
        caller.context.stream_state().on_reset = Some(Box::new(move || flag.set(true)));
        Self {
            holder,
            epoch,
            offset,
            end: None,
            context: caller.context.clone(),
            is_reset,
        }
    }

    /// Copies what is known of the generation into this request's trace.
    pub fn note(&self, generation: Option<Box<Generation>>) {
        if let Some(generation) = generation {
            let own = &mut self.context.stream_state().generation;
            *own = Generation {
                resumes: own.resumes.take(),
                ..*generation
            };
        }
    }

    /// The error is the holder's reply in place of a head.
    pub async fn into_response(mut self) -> Result<Response, Reply> {
        let head = loop {
            match self.holder.ask(Action::Head).await {
                Reply::Head(head) => break head,
                Reply::Pending => {}
                other => return Err(other),
            }
        };
        self.note_local();
        let body = match self.holder.local.clone() {
            Some(recording) => Body::new(LocalBody {
                recording,
                reader: self,
                length: head.length,
            }),
            None => {
                let chunks = stream::unfold(self, async |mut it| Some((it.next().await?, it)));
                Body::from_chunks(chunks.boxed_local(), head.length)
            }
        };
        Ok(Response::from_parts(head.to_head(), body))
    }

    fn note_local(&self) {
        self.note(
            self.holder
                .local
                .as_ref()
                .and_then(|it| it.terms.context.generation()),
        );
    }

    /// For a recording that is held elsewhere.
    async fn next(&mut self) -> Option<Result<Bytes, Failure>> {
        let mut retries = 0..MAX_RETRIES;
        while self.end.is_none() {
            let (epoch, from) = (self.epoch, self.offset);
            match self.holder.ask(Action::Read { epoch, from }).await {
                Reply::Unreachable if retries.next().is_some() => {
                    tokio::time::sleep(RETRY_DELAY).await
                }
                reply => {
                    if let Some(bytes) = self.accept(reply) {
                        return Some(Ok(bytes));
                    }
                }
            }
        }
        self.take_failure().map(Err)
    }

    fn take_failure(&mut self) -> Option<Failure> {
        self.end.replace(End::Complete)?.into_failure()
    }

    /// Takes in the answer to a read, and returns its bytes if it has any.
    #[inline]
    fn accept(&mut self, reply: Reply) -> Option<Bytes> {
        let refusal = |code, detail| Refusal::new(StatusCode::BAD_GATEWAY, code, detail).into();
        let failure = match reply {
            Reply::Pending => return None,
            Reply::Chunk(Chunk { bytes, last }) => {
                if let Some((end, generation)) = last {
                    self.end = Some(end);
                    self.note(generation);
                }
                self.offset += bytes.len() as u64;
                return (!bytes.is_empty()).then(|| bytes.into());
            }
            // Its client has cancelled it, or is reading it on another connection.
            Reply::Gone => Failure::ClientAborted,
            Reply::Trimmed => refusal("stream_expired", "the rest of this answer has been dropped"),
            _ => refusal(
                "stream_unreachable",
                "the node that holds this answer cannot be reached",
            ),
        };
        self.end = Some(End::Failed(Some(failure)));
        None
    }
}

/// Reads a recording on this worker. It is each event's path, so it has no future and no timer.
struct LocalBody {
    recording: Rc<Recording>,
    reader: Reader,
    length: Option<u64>,
}

impl HttpBody for LocalBody {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let Self {
            recording,
            reader,
            length,
        } = self.get_mut();
        while reader.end.is_none() && *length != Some(reader.offset) {
            let reply = ready!(recording.poll_read(cx, reader.epoch, reader.offset));
            if let Some(bytes) = reader.accept(reply) {
                return Poll::Ready(Some(Ok(Frame::data(bytes))));
            }
        }
        Poll::Ready(reader.take_failure().map(Err))
    }

    fn is_end_stream(&self) -> bool {
        self.length == Some(self.reader.offset)
    }

    fn size_hint(&self) -> SizeHint {
        let left = self
            .length
            .map(|length| length.saturating_sub(self.reader.offset));
        left.map_or_else(SizeHint::new, SizeHint::with_exact)
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.note_local();
        let mut holder = Holder {
            local: self.holder.local.take(),
            relay: self.holder.relay.clone(),
            link: self.holder.link.take(),
            ..self.holder
        };
        let (epoch, is_reset) = (self.epoch, self.is_reset.clone());
        // The listener reports a reset just after it has dropped the body, so before this runs.
        tokio::task::spawn_local(async move {
            holder
                .ask(Action::Close {
                    epoch,
                    is_reset: is_reset.get(),
                })
                .await;
        });
    }
}
