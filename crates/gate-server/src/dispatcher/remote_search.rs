//! Asks the centre to search for a face, on an edge that has no gallery.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use menshen_access::{
    Direction, Fingerprint, Gate, MatchResult, PersonKey, Purpose, Reason, Score, Search, Template,
};
use menshen_recognition::{Input, Job, Probe, Recognizer, Settings, Snapshot};
use menshen_runtime::timings::Timings;
use menshen_store::AttemptContext;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

/// The default length of the engine's queue.
const MAX_QUEUED: usize = 500;

#[derive(Debug, Serialize, Deserialize)]
pub struct RemoteSearch {
    pub gate: Gate,
    purpose: Purpose,
    claim: Option<PersonKey>,
    late: bool,
    direction: Option<Direction>,
    #[serde(default)]
    has_card: bool,
    face: Option<Probe>,
    /// Received in place of `face` from an edge that has checked liveness itself. It is never sent,
    /// so that a centre which cannot evaluate liveness returns no result.
    #[serde(skip_serializing)]
    probe: Option<Template>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RemoteSearchResult {
    reason: Reason,
    person: Option<PersonKey>,
    nearest: Option<PersonKey>,
    score: Option<Score>,
    threshold: Option<Score>,
    search: Option<Search>,
    #[serde(default)]
    repeated_spoofs: bool,
}

/// Dropping the sender signals that the search failed.
pub type RemoteSearchCall = (RemoteSearch, oneshot::Sender<RemoteSearchResult>);

#[derive(Clone)]
pub struct RemoteSearchClient {
    is_enabled: Arc<AtomicBool>,
    sender: mpsc::Sender<RemoteSearchCall>,
}

impl RemoteSearchClient {
    pub fn new() -> (Self, mpsc::Receiver<RemoteSearchCall>) {
        let (sender, calls) = mpsc::channel(MAX_QUEUED);
        (
            Self {
                is_enabled: Arc::default(),
                sender,
            },
            calls,
        )
    }

    pub fn set_enabled(&self, on: bool) {
        self.is_enabled.store(on, Ordering::Relaxed);
    }

    /// Completes a result that had no gallery to search, and takes its probe. Returns false if a
    /// remote search was needed and failed. The caller sets the timeout.
    pub(super) async fn complete(
        &self,
        finding: &mut MatchResult,
        probe: &mut Option<Probe>,
        (context, claim): (&AttemptContext, Option<PersonKey>),
        late: bool,
    ) -> bool {
        let is_enabled = self.is_enabled.load(Ordering::Relaxed);
        let Some(probe) = probe
            .take_if(|_| finding.search.is_none())
            .filter(|_| is_enabled)
        else {
            return true;
        };
        let (gate, purpose, (reply, replied)) =
            (context.gate.clone(), context.purpose, oneshot::channel());
        let _ = self.sender.try_send((
            RemoteSearch {
                gate,
                purpose,
                claim,
                late,
                direction: context.direction,
                has_card: context.credential.is_some(),
                face: Some(probe),
                probe: None,
            },
            reply,
        ));
        let Ok(result) = replied.await else {
            return false;
        };
        (finding.reason, finding.person, finding.nearest) =
            (result.reason, result.person, result.nearest);
        (finding.score, finding.threshold, finding.search) =
            (result.score, result.threshold, result.search);
        finding.repeated_spoofs = result.repeated_spoofs;
        true
    }
}

impl RemoteSearch {
    /// The embedder that the edge decides with.
    pub fn model(&self) -> Option<&Fingerprint> {
        let first = self.face.as_ref().and_then(|face| face.templates.first());
        first
            .or(self.probe.as_ref())
            .map(|template| &template.model)
    }

    /// Runs on the node that has the gallery. Blocks during the search.
    pub fn run(self, recognizer: &Recognizer, snapshot: &Snapshot) -> Option<RemoteSearchResult> {
        let settings = Settings::new(snapshot.zone(&self.gate.zone)?, self.purpose, None);
        let job = Job {
            settings: settings.with_passage(self.direction, self.has_card),
            input: Input::Vector(self.face.or(self.probe.map(Probe::from))?),
            claim: self.claim,
            gate: self.gate,
            late: self.late,
            timings: Timings::start(),
        };
        let found = recognizer
            .recognize_one(job, snapshot, Instant::now())
            .finding
            .ok()?;
        Some(RemoteSearchResult {
            reason: found.reason,
            person: found.person,
            nearest: found.nearest,
            score: found.score,
            threshold: found.threshold,
            search: found.search,
            repeated_spoofs: found.repeated_spoofs,
        })
    }
}
