//! Each gate's last report, and the event when they stop.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::time::{Instant, interval};

use crate::client::wire::Report;
use crate::store::{GateId, GateKey, Store, StoreError};
use crate::telemetry::Finding;

/// Past this a report is dropped, and the next one does as well.
const WAITING: usize = 4096;
const POOR_QUALITY: f32 = 0.5;
const OLD_COPY: u64 = 600;

#[derive(Clone, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = GateHealth)]
pub struct Health {
    pub heard_at: Timestamp,
    pub quiet: bool,
    #[serde(flatten)]
    pub report: Report,
}

type Reports = mpsc::Receiver<(GateKey, Report)>;

#[derive(Clone)]
pub struct Monitor {
    reports: mpsc::Sender<(GateKey, Report)>,
    /// Workers never take it.
    state: Arc<Mutex<State>>,
}

struct State {
    reports: Option<Reports>,
    own: HashMap<GateKey, (Health, Instant)>,
    /// On a centre, from its edges.
    relayed: HashMap<GateKey, Health>,
}

impl Monitor {
    pub fn new() -> Self {
        let (reports, waiting) = mpsc::channel(WAITING);
        let state = State {
            reports: Some(waiting),
            own: HashMap::new(),
            relayed: HashMap::new(),
        };
        Self {
            reports,
            state: Arc::new(state.into()),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn hear(&self, gate: GateKey, mut report: Report) {
        report.link.truncate(report.link.floor_char_boundary(64));
        let _ = self.reports.try_send((gate, report));
    }

    pub fn of(&self, gate: GateKey) -> Option<Health> {
        let state = self.state();
        let both = state
            .own
            .get(&gate)
            .map(|(it, _)| it)
            .into_iter()
            .chain(state.relayed.get(&gate));
        both.max_by_key(|it| it.heard_at).cloned()
    }

    /// Of the gates that use this node.
    pub fn local(&self, most: usize) -> Vec<(GateKey, Health)> {
        let state = self.state();
        let here = state.own.iter().filter(|(_, (it, _))| it.report.is_here);
        here.take(most)
            .map(|(key, (it, _))| (*key, it.clone()))
            .collect()
    }

    pub fn relay(&self, gate: GateKey, health: Health) {
        let relayed = &mut self.state().relayed;
        if relayed
            .get(&gate)
            .is_none_or(|old| old.heard_at <= health.heard_at)
        {
            relayed.insert(gate, health);
        }
    }

    pub async fn run(self, store: Store, quiet_after: Duration) {
        let (Some(mut reports), mut look) = (
            self.state().reports.take(),
            interval(Duration::from_secs(1)),
        ) else {
            return;
        };
        loop {
            tokio::select! {
                Some((gate, report)) = reports.recv() => {
                    let health = Health { heard_at: Timestamp::now(), quiet: false, report };
                    self.state().own.insert(gate, (health, Instant::now()));
                }
                _ = look.tick() => for gate in self.newly_quiet(quiet_after) {
                    let raised = store.write(move |db| db.gate(gate)?.map_or(Ok(()), |gate| db.record_quiet(gate, Timestamp::now())));
                    if let Err::<_, StoreError>(error) = raised.await {
                        tracing::error!("cannot record that a gate is quiet: {error}");
                    }
                }
            }
        }
    }

    /// The node that a gate was using speaks for all that it reported to.
    fn newly_quiet(&self, after: Duration) -> Vec<GateKey> {
        let mut state = self.state();
        let silent = state
            .own
            .iter_mut()
            .filter(|(_, (it, at))| !it.quiet && at.elapsed() > after);
        let own = silent.filter_map(|(key, (it, _))| {
            it.quiet = true;
            it.report.is_here.then_some(*key)
        });
        own.collect()
    }
}

impl Health {
    /// For `menshen doctor`, whose other rules judge the attempts themselves.
    pub fn findings(&self, gate: &GateId) -> Vec<Finding> {
        let Report {
            link,
            on_backup,
            http3,
            frame_quality,
            sync_age_seconds,
            ..
        } = &self.report;
        let age = sync_age_seconds.unwrap_or(0);
        let rules = [
            (
                self.quiet,
                "gate_quiet",
                format!("it last reported at {:.0}", self.heard_at),
                "Check its power and its network.",
            ),
            (
                *on_backup,
                "gate_on_backup",
                format!("it is on the link {link:?}"),
                "Mend its first link; it goes back by itself.",
            ),
            (
                !http3,
                "gate_without_udp",
                "it has had to use HTTP/2".to_owned(),
                "Let UDP through to the node's port.",
            ),
            (
                frame_quality.is_some_and(|it| it < POOR_QUALITY),
                "gate_poor_frames",
                format!("its frames score {:.2}", frame_quality.unwrap_or(0.0)),
                "Clean the lens, and check the light and the camera's height.",
            ),
            (
                age > OLD_COPY,
                "gate_copy_old",
                format!("its offline copy is {age} s old"),
                "Run `menshen gate sync` on it, which says what is wrong.",
            ),
        ];
        let found = rules
            .into_iter()
            .filter(|(applies, ..)| *applies)
            .take(if self.quiet { 1 } else { usize::MAX });
        found
            .map(|(_, rule, detail, advice)| Finding {
                rule: rule.into(),
                subject: format!("gate {}", gate.as_str()),
                detail,
                advice: advice.into(),
            })
            .collect()
    }
}
