//! A client's place in a recording, which may be on this worker or anywhere else.

use std::cell::Cell;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::StatusCode;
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
            // This is each event's path, so it sets no timer.
            (Some(recording), Action::Read { epoch, from }) => {
                poll_fn(|cx| recording.poll_read(cx, epoch, from)).await
            }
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
        let chunks = stream::unfold(self, async |mut it| Some((it.next().await?, it)));
        let body = Body::from_chunks(chunks.boxed_local(), head.length);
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

    async fn next(&mut self) -> Option<Result<Bytes, Failure>> {
        let mut retries = 0..MAX_RETRIES;
        loop {
            if let Some(end) = &mut self.end {
                return std::mem::replace(end, End::Complete)
                    .into_failure()
                    .map(Err);
            }
            let (epoch, from) = (self.epoch, self.offset);
            let (code, detail) = match self.holder.ask(Action::Read { epoch, from }).await {
                Reply::Pending => continue,
                Reply::Chunk(Chunk { bytes, last }) => {
                    if let Some((end, generation)) = last {
                        self.end = Some(end);
                        self.note(generation);
                    }
                    if bytes.is_empty() {
                        continue;
                    }
                    self.offset += bytes.len() as u64;
                    return Some(Ok(bytes.into()));
                }
                // Its client has cancelled it, or is reading it on another connection.
                Reply::Gone => {
                    self.end = Some(End::Failed(Some(Failure::ClientAborted)));
                    continue;
                }
                Reply::Unreachable if retries.next().is_some() => {
                    Box::pin(tokio::time::sleep(RETRY_DELAY)).await;
                    continue;
                }
                Reply::Trimmed => ("stream_expired", "the rest of this answer has been dropped"),
                _ => (
                    "stream_unreachable",
                    "the node that holds this answer cannot be reached",
                ),
            };
            let refusal = Refusal::new(StatusCode::BAD_GATEWAY, code, detail);
            self.end = Some(End::Failed(Some(refusal.into())));
        }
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
