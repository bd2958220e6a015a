//! Builds the gate API request for one payload, on any protocol.

use std::time::SystemTime;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, DATE};
use http::{HeaderValue, Request};
use menshen_access::{Credential, Digest, Direction, PersonId, Pin, Purpose, Region};
use menshen_recognition::Probe;

use crate::{Framing, NodeUrl, Payload};

const VECTOR_CONTENT_TYPE: &str = "application/json";

/// The attempt's parameters. Those left out default to the gate's settings on the node.
#[derive(Debug, Clone, Default)]
pub struct Intent {
    pub purpose: Option<Purpose>,
    pub direction: Option<Direction>,
    /// Who the person claims to be.
    pub claim: Option<PersonId>,
    pub credential: Option<Credential>,
    /// The frames answer a challenge.
    pub is_movement: bool,
}

/// Every node gets the same idempotency key, so that resending records no second event.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Attempt {
    pub trace_id: String,
    #[serde(skip)]
    pub body: Bytes,
    /// By the node's clock, if that is known.
    pub captured_at: Option<jiff::Timestamp>,
    /// When the gate stops waiting.
    #[serde(skip)]
    pub until: Option<std::time::Instant>,
    query: String,
    key: String,
    content_type: String,
    timing: String,
    /// Never stored. Attendance that waits is decided by its face.
    #[serde(skip)]
    pin: Option<Pin>,
}

impl Attempt {
    pub fn new(intent: &Intent, payload: &Payload) -> Self {
        let [key, trace_id] = [(); 2].map(|()| format!("{:032x}", fastrand::u128(1..)));
        let (content_type, body) = match &payload.frames[..] {
            [] => ("application/octet-stream".to_owned(), Bytes::new()),
            [only] => ("application/octet-stream".to_owned(), only.clone()),
            frames => (
                format!("multipart/form-data; boundary={key}"),
                multipart(frames, &key),
            ),
        };
        let stages = payload.stages.iter();
        let stages = stages.map(|(name, t)| format!("{name};dur={:.2}", t.as_secs_f64() * 1e3));
        Self {
            trace_id,
            captured_at: None,
            until: None,
            body,
            query: match payload.framing {
                Framing::Whole => query(intent, false, None),
                Framing::Crop(region) => query(intent, true, region),
            },
            key,
            content_type,
            pin: intent.credential.as_ref().and_then(|it| it.pin.clone()),
            timing: stages.collect::<Vec<_>>().join(", "),
        }
    }

    /// The same attempt with a vector in place of its frames.
    pub fn with_vector(&self, face: &Probe, intent: &Intent, region: Option<Region>) -> Self {
        let nonce = format!("{:032x}", fastrand::u128(..));
        let template = face.templates.first();
        let mut body = serde_json::json!({
            "vector": template.map(|it| &*it.vector),
            "model": template.map(|it| &it.model),
            "nonce": nonce,
        });
        if let Some(signs) = &face.signs {
            body["liveness"] = signs.log_odds.clone().into();
        }
        Self {
            body: body.to_string().into(),
            captured_at: self.captured_at.or(Some(jiff::Timestamp::now())),
            query: query(intent, false, region),
            content_type: VECTOR_CONTENT_TYPE.to_owned(),
            trace_id: self.trace_id.clone(),
            key: self.key.clone(),
            timing: self.timing.clone(),
            until: self.until,
            pin: self.pin.clone(),
        }
    }

    pub fn is_vector(&self) -> bool {
        self.content_type == VECTOR_CONTENT_TYPE
    }

    /// The idempotency key's hash, as a node stores it.
    pub fn key_hash(&self) -> Digest {
        Digest::of([self.key.as_bytes()])
    }

    pub fn request_head(
        &self,
        node: &NodeUrl,
        authorization: Option<&HeaderValue>,
        now: SystemTime,
    ) -> http::Result<Request<()>> {
        let parent = format!("00-{}-{:016x}-00", self.trace_id, fastrand::u64(1..));
        let mut query = form_urlencoded::Serializer::for_suffix(self.query.clone(), 0);
        query.extend_pairs(
            self.captured_at
                .map(|at| ("captured_at", format!("{at:.3}"))),
        );
        let left = self
            .until
            .map(|until| until.saturating_duration_since(std::time::Instant::now()));
        query.extend_pairs(left.map(|left| ("deadline_ms", left.as_millis().to_string())));
        let request = Request::post(format!("{node}{}recognize?{}", node.prefix, query.finish()));
        let request =
            (self.pin.iter()).fold(request, |it, pin| it.header("menshen-pin", pin.as_str()));
        (authorization
            .into_iter()
            .fold(request, |it, token| it.header(AUTHORIZATION, token)))
        .header(CONTENT_TYPE, &self.content_type)
        .header(CONTENT_LENGTH, self.body.len())
        .header(
            DATE,
            httpdate::fmt_http_date(now.max(SystemTime::UNIX_EPOCH)),
        )
        .header("idempotency-key", &self.key)
        .header("traceparent", parent)
        .header("gate-timing", &self.timing)
        .body(())
    }
}

fn query(intent: &Intent, is_crop: bool, region: Option<Region>) -> String {
    let mut query = form_urlencoded::Serializer::new(String::new());
    query.extend_pairs(intent.purpose.map(|purpose| ("purpose", purpose.as_str())));
    query.extend_pairs(intent.claim.as_ref().map(|id| ("claim", id.as_str())));
    query.extend_pairs(intent.direction.map(|way| ("direction", way.as_str())));
    query.extend_pairs((intent.credential.as_ref()).map(|it| (it.kind.as_str(), &it.text)));
    query.extend_pairs(is_crop.then_some(("crop", "true")));
    query.extend_pairs(region.map(|r| {
        (
            "region",
            format!("{},{},{},{}", r.x, r.y, r.width, r.height),
        )
    }));
    query.finish()
}

fn multipart(frames: &[Bytes], boundary: &str) -> Bytes {
    let mut body = Vec::new();
    for (index, frame) in frames.iter().enumerate() {
        let disposition = format!("form-data; name=\"image\"; filename=\"frame-{index}\"");
        body.extend(format!("--{boundary}\r\nContent-Disposition: {disposition}\r\n\r\n").bytes());
        body.extend(frame.iter().chain(b"\r\n"));
    }
    body.extend(format!("--{boundary}--\r\n").bytes());
    body.into()
}
