//! One attempt, from its upload to its recorded answer.

use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, StatusCode, Uri};
use http_body::Body as _;
use http_body_util::BodyExt;
use jiff::Timestamp;
use proxy_config::{ImageLimit, Recognition};

use super::answer::Answer;
use super::{Refusal, frames};
use crate::decide::{BadImage, LiveSnapshot, RecognizerSlot, Stage, Timings};
use crate::exchange::{Allowance, Share};
use crate::exchange::{Body, Request, Response, TraceId};
use crate::store::{
    Attempt, Digest, Finding, Gate, Idempotency, Pool, PoolError, Purpose, Recorded, Store, ZoneId,
};

/// How long after its frames arrived an answer may open a door. Later, someone else stands there.
const VALIDITY: Duration = Duration::from_secs(5);
/// The bytes of all attempts that are arriving or waiting.
const UPLOAD_MEMORY: usize = 256 << 20;
/// A larger body takes long enough to unpack and hash that a worker's other streams would feel it.
const UNPACK_INLINE: usize = 256 << 10;
const MAX_KEY_BYTES: usize = 255;

pub struct Desk {
    store: Store,
    snapshot: LiveSnapshot,
    recognizer: RecognizerSlot,
    limit: ImageLimit,
    memory: Allowance,
    unpacker: Pool,
    engine: Pool,
}

/// The frames, and the memory that they are counted against.
struct Upload {
    frames: Vec<Bytes>,
    _memory: Share,
}

impl Desk {
    pub fn start(
        config: &Recognition,
        store: Store,
        snapshot: LiveSnapshot,
        recognizer: RecognizerSlot,
    ) -> Result<Self, PoolError> {
        let limit = config.gate_image;
        Ok(Self {
            store,
            snapshot,
            recognizer,
            limit,
            memory: Allowance::new(UPLOAD_MEMORY.max(limit.for_attempt().bytes)),
            unpacker: Pool::start("unpack", config.queue, [()])?,
            engine: Pool::start("engine", config.queue, vec![(); config.threads])?,
        })
    }

    pub async fn recognize(
        &self,
        gate: Gate,
        request: Request,
        trace_id: TraceId,
        timings: &mut Timings,
    ) -> Result<Response, Refusal> {
        let purpose = purpose(request.uri())?;
        let (upload, idempotency) = self.receive(request, purpose).await?;
        let captured_at = Timestamp::now();
        timings.lap(Stage::Upload);

        // A retry costs no inference, and is answered however busy the engine is. Two that race
        // both get past this, and the store records the first.
        if let Some(idempotency) = idempotency {
            let key = gate.key;
            let first = self.store.read(move |db| db.replay(key, idempotency));
            let first = first.await?;
            timings.lap(Stage::Store);
            if let Some(first) = first {
                return respond(first);
            }
        }

        let attempt = Attempt {
            finding: self.examine(upload, gate.zone.clone(), timings).await?,
            gate,
            purpose,
            trace_id,
            captured_at,
            expires_at: captured_at.checked_add(VALIDITY).unwrap_or(captured_at),
            idempotency,
        };
        let recorded = self
            .store
            .write(move |db| db.record(&attempt, Timestamp::now()));
        let recorded = recorded.await?;
        timings.lap(Stage::Store);
        respond(recorded)
    }

    async fn receive(
        &self,
        request: Request,
        purpose: Purpose,
    ) -> Result<(Upload, Option<Idempotency>), Refusal> {
        let (head, body) = request.into_parts();
        let key = idempotency_key(&head.headers)?;
        let mut memory = self.memory.share();
        let kind = head.headers.get(CONTENT_TYPE);
        let kind = kind.and_then(|kind| kind.to_str().ok()).map(str::to_owned);
        let limit = match kind.as_ref().is_some_and(|kind| kind.starts_with("image/")) {
            true => self.limit,
            false => self.limit.for_attempt(),
        };
        let body = read(body, limit.bytes, &mut memory).await?;

        let inline = body.len() <= UNPACK_INLINE;
        let unpack = move || {
            let frames = frames::unpack(body, kind.as_deref())?;
            // Of the frames and not the body, since a retry may draw a new multipart boundary.
            let parts = frames.iter().map(|frame| &frame[..]);
            let idempotency = key.map(|key| Idempotency {
                key,
                request: Digest::of(parts.chain([purpose.as_str().as_bytes()])),
            });
            let _memory = memory;
            Ok((Upload { frames, _memory }, idempotency))
        };
        match inline {
            true => unpack(),
            false => self.unpacker.try_run(|()| unpack()).await?,
        }
    }

    async fn examine(
        &self,
        upload: Upload,
        zone: ZoneId,
        timings: &mut Timings,
    ) -> Result<Finding, Refusal> {
        let recognizer = self.recognizer.get()?;
        let (snapshot, limit, mut laps) = (self.snapshot.clone(), self.limit, timings.clone());
        let examined = self.engine.try_run(move |()| {
            // Moves all of it here, so that its memory stays counted while it waits.
            let upload = upload;
            laps.lap(Stage::Queue);
            // Taken after the wait, so that it knows of every change made meanwhile.
            let snapshot = snapshot.now();
            let finding = match snapshot.zone(&zone) {
                Some(zone) => recognizer
                    .recognize(&upload.frames, limit, zone, &snapshot, &mut laps)
                    .map_err(Refusal::from),
                None => Err(Refusal::Unavailable("the gate's zone is missing")),
            };
            (finding, laps)
        });
        let finding;
        (finding, *timings) = examined.await?;
        finding
    }
}

async fn read(mut body: Body, limit: usize, memory: &mut Share) -> Result<Bytes, Refusal> {
    let too_large = || {
        let cause = format!("the body is over {limit} bytes; see recognition.gate_image_size");
        Refusal::from(BadImage::TooLarge(cause))
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let mut whole = Vec::new();
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(Refusal::Upload)?;
        let Ok(data) = frame.into_data() else {
            continue;
        };
        if data.len() > limit - whole.len() {
            return Err(too_large());
        }
        if !memory.grow(data.len()) {
            return Err(Refusal::Overloaded);
        }
        whole.extend_from_slice(&data);
    }
    Ok(whole.into())
}

fn respond(recorded: Recorded) -> Result<Response, Refusal> {
    match recorded {
        Recorded::Event(event) => Ok(Answer::of(&event).into_response(StatusCode::OK)),
        Recorded::KeyReused => Err(Refusal::KeyReused),
    }
}

/// A misspelt parameter is refused, or attendance would quietly be recorded as access.
fn purpose(uri: &Uri) -> Result<Purpose, Refusal> {
    let mut purpose = None;
    for (name, value) in form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()) {
        if name != "purpose" || purpose.is_some() {
            let detail = format!("unexpected parameter {name:?}; give \"purpose\" alone, once");
            return Err(Refusal::BadRequest(detail));
        }
        let parsed = value.parse::<Purpose>();
        purpose = Some(parsed.map_err(|error| Refusal::BadRequest(error.to_string()))?);
    }
    Ok(purpose.unwrap_or(Purpose::Access))
}

fn idempotency_key(headers: &HeaderMap) -> Result<Option<Digest>, Refusal> {
    let mut keys = headers.get_all("idempotency-key").iter();
    match (keys.next(), keys.next()) {
        (None, _) => Ok(None),
        (Some(key), None) if (1..=MAX_KEY_BYTES).contains(&key.len()) => {
            Ok(Some(Digest::of([key.as_bytes()])))
        }
        _ => Err(Refusal::BadRequest(format!(
            "send one Idempotency-Key, of 1 to {MAX_KEY_BYTES} bytes"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use futures_util::stream;

    use super::*;

    #[tokio::test]
    async fn an_endless_body_stops_at_its_limit_or_at_the_nodes_memory() {
        let refusal = async |limit, memory| {
            let endless = Body::stream(stream::repeat(Bytes::from_static(b"more")));
            let refused = read(endless, limit, &mut Allowance::new(memory).share()).await;
            format!("{:?}", refused.unwrap_err())
        };

        assert!(refusal(100, 1000).await.contains("over 100 bytes"));
        assert_eq!(refusal(1000, 100).await, "Overloaded");
    }
}
