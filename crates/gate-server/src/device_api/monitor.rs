//! Holds each gate's last health report, and raises an event when reports stop or a part fails.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use menshen_access::{DoorCommands, GateId, GateKey, Reason};
use menshen_diagnostics::Finding;
use menshen_gate_protocol::wire::{Component, Report};
use menshen_store::{Store, StoreError};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::time::{Instant, interval};

/// Past this a report is dropped. The gate's next one replaces it anyway.
const MAX_QUEUED_REPORTS: usize = 4096;
const POOR_QUALITY: f32 = 0.5;
const STALE_REPLICA_SECONDS: u64 = 600;
/// A part that keeps failing and recovering raises one event per interval.
const ALARM_INTERVAL: Duration = Duration::from_secs(60);
const MAX_CAUSE_BYTES: usize = 200;

#[derive(Clone, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = GateHealth)]
pub struct Health {
    pub heard_at: Timestamp,
    pub quiet: bool,
    #[serde(flatten)]
    pub report: Report,
}

#[derive(Clone, Copy, Serialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum OrderState {
    Unconfirmed,
    Confirmed,
    Failed,
}

fn reason_and_advice(part: Component) -> (Reason, &'static str) {
    match part {
        Component::Camera => (
            Reason::CameraFailed,
            "Check the camera's power, address, password and clock.",
        ),
        Component::Reader => (
            Reason::ReaderFailed,
            "Check the reader's cable, and its path in the gate's config.",
        ),
        Component::Contact => (
            Reason::ContactFailed,
            "Check the lines or programs of door_contact and exit_button.",
        ),
        Component::Relay => (
            Reason::RelayFailed,
            "Check the relay, and then run `menshen gates open`.",
        ),
    }
}

impl OrderState {
    pub fn from_report(door: &DoorCommands, health: Option<&Health>) -> Option<Self> {
        let ordered_at = door.ordered_at?;
        let obeyed = health.and_then(|it| it.report.order.as_ref());
        Some(match obeyed.filter(|it| it.ordered_at == ordered_at) {
            None => Self::Unconfirmed,
            Some(it) if it.failure.is_some() => Self::Failed,
            Some(_) => Self::Confirmed,
        })
    }
}

type Reports = mpsc::Receiver<(GateKey, Report)>;

#[derive(Clone)]
pub struct GateMonitor {
    reports: mpsc::Sender<(GateKey, Report)>,
    /// Workers never take this lock.
    state: Arc<Mutex<State>>,
}

struct State {
    reports: Option<Reports>,
    local: HashMap<GateKey, (Health, Instant)>,
    /// On a centre, the reports forwarded by its edges.
    relayed: HashMap<GateKey, Health>,
}

impl Default for GateMonitor {
    fn default() -> Self {
        let (reports, waiting) = mpsc::channel(MAX_QUEUED_REPORTS);
        let state = State {
            reports: Some(waiting),
            local: HashMap::new(),
            relayed: HashMap::new(),
        };
        Self {
            reports,
            state: Arc::new(state.into()),
        }
    }
}

impl GateMonitor {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn submit_report(&self, gate: GateKey, mut report: Report) {
        report.link.truncate(report.link.floor_char_boundary(64));
        let failure = report.order.iter_mut().flat_map(|it| &mut it.failure);
        for cause in report.faults.values_mut().chain(failure) {
            cause.truncate(cause.floor_char_boundary(MAX_CAUSE_BYTES));
        }
        report.alarms.retain(|it| Reason::DOOR_EVENTS.contains(it));
        let _ = self.reports.try_send((gate, report));
    }

    pub fn health(&self, gate: GateKey) -> Option<Health> {
        let state = self.state();
        let both = state
            .local
            .get(&gate)
            .map(|(it, _)| it)
            .into_iter()
            .chain(state.relayed.get(&gate));
        both.max_by_key(|it| it.heard_at).cloned()
    }

    /// The health of the gates that send their attempts to this node.
    pub fn local_health(&self, limit: usize) -> Vec<(GateKey, Health)> {
        let state = self.state();
        let here = state.local.iter().filter(|(_, (it, _))| it.report.is_here);
        here.take(limit)
            .map(|(key, (it, _))| (*key, it.clone()))
            .collect()
    }

    pub fn store_relayed(&self, gate: GateKey, health: Health) {
        let relayed = &mut self.state().relayed;
        if relayed
            .get(&gate)
            .is_none_or(|old| old.heard_at <= health.heard_at)
        {
            relayed.insert(gate, health);
        }
    }

    pub async fn run(self, store: Store, quiet_after: Duration) {
        let (Some(mut reports), mut ticks) = (
            self.state().reports.take(),
            interval(Duration::from_secs(1)),
        ) else {
            return;
        };
        let mut raised = HashMap::<(GateKey, Component), Instant>::new();
        loop {
            let alarms: Vec<_> = tokio::select! {
                Some((gate, report)) = reports.recv() => {
                    raised.retain(|_, at| at.elapsed() < ALARM_INTERVAL);
                    let failed = self.store_report(gate, report).into_iter();
                    let due = failed.filter(|part| {
                        let now = Instant::now();
                        *raised.entry((gate, *part)).or_insert(now) == now
                    });
                    due.map(|part| (gate, reason_and_advice(part).0)).collect()
                }
                _ = ticks.tick() => self.mark_quiet_gates(quiet_after).into_iter().map(|gate| (gate, Reason::GateQuiet)).collect(),
            };
            for (gate, reason) in alarms {
                let recorded = store.write(move |db| {
                    db.gate(gate)?.map_or(Ok(()), |gate| {
                        db.record_alarm(gate, reason, Timestamp::now())
                    })
                });
                if let Err::<_, StoreError>(error) = recorded.await {
                    tracing::error!("cannot record the event {reason}: {error}");
                }
            }
        }
    }

    /// Returns the parts that have newly failed.
    fn store_report(&self, gate: GateKey, report: Report) -> Vec<Component> {
        let mut failed = Vec::from_iter(report.faults.keys().copied().filter(|_| report.is_here));
        let health = Health {
            heard_at: Timestamp::now(),
            quiet: false,
            report,
        };
        if let Some((old, _)) = self.state().local.insert(gate, (health, Instant::now())) {
            failed.retain(|part| !(old.report.is_here && old.report.faults.contains_key(part)));
        }
        failed
    }

    /// Returns the newly quiet gates that were using this node, so that only one node raises the
    /// alarm.
    fn mark_quiet_gates(&self, after: Duration) -> Vec<GateKey> {
        let mut state = self.state();
        let silent = state
            .local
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
    /// For `menshen doctor`, which has other rules for the attempts themselves.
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
                age > STALE_REPLICA_SECONDS,
                "gate_copy_old",
                format!("its offline copy is {age} s old"),
                "Run `menshen gate sync` on it, which says what is wrong.",
            ),
        ];
        let found = rules
            .into_iter()
            .filter(|(applies, ..)| *applies)
            .take(if self.quiet { 1 } else { usize::MAX });
        let faults = self
            .report
            .faults
            .iter()
            .filter(|_| !self.quiet)
            .map(|(part, cause)| {
                let (reason, advice) = reason_and_advice(*part);
                (true, reason.as_str(), cause.clone(), advice)
            });
        let alarms = self
            .report
            .alarms
            .iter()
            .filter(|_| !self.quiet)
            .map(|alarm| {
                let detail = "the alarm has not ended".to_owned();
                (true, alarm.as_str(), detail, "Send someone to the door.")
            });
        alarms
            .chain(faults)
            .chain(found)
            .map(|(_, rule, detail, advice)| Finding {
                rule: rule.into(),
                subject: format!("gate {}", gate.as_str()),
                detail,
                advice: advice.into(),
            })
            .collect()
    }
}
