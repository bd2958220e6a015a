//! Has another node search for a face, where this one keeps no gallery.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

use crate::decide::{Case, Input, Recognizer, Settings, Snapshot};
use crate::exchange::Timings;
use crate::store::{Finding, Gate, Occasion, PersonKey, Purpose, Reason, Score, Search, Template};

/// As many as the engine's queue has by default.
const WAITING: usize = 500;

#[derive(Debug, Serialize, Deserialize)]
pub struct Referral {
    pub gate: Gate,
    purpose: Purpose,
    claim: Option<PersonKey>,
    late: bool,
    pub probe: Template,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Opinion {
    reason: Reason,
    person: Option<PersonKey>,
    nearest: Option<PersonKey>,
    score: Option<Score>,
    threshold: Option<Score>,
    search: Option<Search>,
}

/// Dropping the sender says that no opinion can be had.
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

    /// Completes a finding that had no gallery to search, and takes its probe. False if that is
    /// needed and cannot be done. The caller bounds the wait.
    pub(super) async fn complete(
        &self,
        finding: &mut Finding,
        probe: &mut Option<Template>,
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
                probe,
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
        true
    }
}

impl Referral {
    /// At the node that has the gallery. Blocks for the search.
    pub fn judge(self, recognizer: &Recognizer, snapshot: &Snapshot) -> Option<Opinion> {
        let case = Case {
            settings: Settings::new(snapshot.zone(&self.gate.zone)?, self.purpose, None),
            input: Input::Vector(self.probe),
            claim: self.claim,
            gate: self.gate,
            late: self.late,
            timings: Timings::start(),
        };
        let mut found = None;
        recognizer.examine([(case, ())], snapshot, Instant::now(), |(), it| {
            found = it.finding.ok()
        });
        found.map(
            |Finding {
                 reason,
                 person,
                 nearest,
                 score,
                 threshold,
                 search,
                 ..
             }| {
                Opinion {
                    reason,
                    person,
                    nearest,
                    score,
                    threshold,
                    search,
                }
            },
        )
    }
}
