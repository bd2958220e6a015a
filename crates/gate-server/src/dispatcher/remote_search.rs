//! Asks the centre to search for a face, on an edge that has no gallery.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use menshen_access::{
    Direction, Finding, Fingerprint, Gate, PersonKey, Purpose, Reason, Score, Search, Template,
};
use menshen_recognition::{Case, Input, Probe, Recognizer, Settings, Snapshot};
use menshen_runtime::timings::Timings;
use menshen_store::Occasion;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

/// The default length of the engine's queue.
const WAITING: usize = 500;

#[derive(Debug, Serialize, Deserialize)]
pub struct Referral {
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
pub struct Opinion {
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
pub type Referred = (Referral, oneshot::Sender<Opinion>);

#[derive(Clone)]
pub struct Referrer {
    is_on: Arc<AtomicBool>,
    out: mpsc::Sender<Referred>,
}

impl Referrer {
    pub fn new() -> (Self, mpsc::Receiver<Referred>) {
        let (out, referred) = mpsc::channel(WAITING);
        (
            Self {
                is_on: Arc::default(),
                out,
            },
            referred,
        )
    }

    pub fn turn(&self, on: bool) {
        self.is_on.store(on, Ordering::Relaxed);
    }

    /// Completes a result that had no gallery to search, and takes its probe. Returns false if a
    /// remote search was needed and failed. The caller sets the timeout.
    pub(super) async fn complete(
        &self,
        finding: &mut Finding,
        probe: &mut Option<Probe>,
        (occasion, claim): (&Occasion, Option<PersonKey>),
        late: bool,
    ) -> bool {
        let is_on = self.is_on.load(Ordering::Relaxed);
        let Some(probe) = probe
            .take_if(|_| finding.search.is_none())
            .filter(|_| is_on)
        else {
            return true;
        };
        let (gate, purpose, (reply, replied)) =
            (occasion.gate.clone(), occasion.purpose, oneshot::channel());
        let _ = self.out.try_send((
            Referral {
                gate,
                purpose,
                claim,
                late,
                direction: occasion.direction,
                has_card: occasion.credential.is_some(),
                face: Some(probe),
                probe: None,
            },
            reply,
        ));
        let Ok(opinion) = replied.await else {
            return false;
        };
        (finding.reason, finding.person, finding.nearest) =
            (opinion.reason, opinion.person, opinion.nearest);
        (finding.score, finding.threshold, finding.search) =
            (opinion.score, opinion.threshold, opinion.search);
        finding.repeated_spoofs = opinion.repeated_spoofs;
        true
    }
}

impl Referral {
    /// The embedder that the edge decides with.
    pub fn model(&self) -> Option<&Fingerprint> {
        let first = self.face.as_ref().and_then(|face| face.templates.first());
        first
            .or(self.probe.as_ref())
            .map(|template| &template.model)
    }

    /// Runs on the node that has the gallery. Blocks during the search.
    pub fn judge(self, recognizer: &Recognizer, snapshot: &Snapshot) -> Option<Opinion> {
        let settings = Settings::new(snapshot.zone(&self.gate.zone)?, self.purpose, None);
        let case = Case {
            settings: settings.passing(self.direction, self.has_card),
            input: Input::Vector(self.face.or(self.probe.map(Probe::from))?),
            claim: self.claim,
            gate: self.gate,
            late: self.late,
            timings: Timings::start(),
        };
        let found = recognizer
            .examine_one(case, snapshot, Instant::now())
            .finding
            .ok()?;
        Some(Opinion {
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
