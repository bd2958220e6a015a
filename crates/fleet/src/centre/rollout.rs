//! Rolls out new sites to one edge, then a percentage, then all. The state is in the store and the
//! edges hold the measurements, so restarting the centre loses nothing.

use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use menshen_access::{CampusId, Digest, TokenId};
use menshen_metrics::HealthSummary;
use menshen_store::fleet::{EdgeNode, FleetCampus};
use menshen_store::{AuditAction, Db, StoreError};
use proxy_config::HostPattern;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use super::canary::find_regression;
use super::{Centre, LastHeartbeat};

const ROLLOUT_KEY: &str = "rollout";
/// Key of the sites used by campuses that have none of their own.
const DEFAULT_SITES_KEY: &str = "sites everywhere";
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// An edge that is silent for longer triggers a rollback, as the new sites may be the cause.
const MAX_SILENCE: Duration = Duration::from_secs(30);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct RolloutOptions {
    pub campus: Option<CampusId>,
    /// The percentage of edges in the second stage.
    pub share: u8,
    /// How long each stage is observed.
    pub soak: Duration,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = RolloutStage)]
pub enum Stage {
    One,
    Share,
    All,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RolloutState {
    Running,
    Done,
    RolledBack,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Rollout {
    pub sites: Digest,
    pub terms: RolloutOptions,
    pub started_at: Timestamp,
    pub state: RolloutState,
    pub stage: Stage,
    /// Serials of the edges that have been given the sites.
    pub nodes: Vec<u32>,
    pub reason: Option<String>,
}

enum Step {
    Wait,
    Widen(Stage, Vec<u32>),
    Finish,
    RollBack(String),
}

fn sites_key(sites: &Digest) -> String {
    format!("sites/{}", hex::encode(sites.0))
}

pub fn load_sites_text(db: &Db, sites: &Digest) -> Result<Option<String>, StoreError> {
    db.kv_get(&sites_key(sites))
}

pub fn sites_for(
    db: &Db,
    node: &EdgeNode,
    campus: &FleetCampus,
) -> Result<Option<Digest>, StoreError> {
    let trying =
        Rollout::latest(db)?.filter(|it| it.is_running() && it.nodes.contains(&node.serial));
    Ok(trying
        .map(|it| it.sites)
        .or(campus.sites)
        .or(db.kv_get(DEFAULT_SITES_KEY)?))
}

impl Rollout {
    pub fn latest(db: &Db) -> Result<Option<Self>, StoreError> {
        db.kv_get(ROLLOUT_KEY)
    }

    pub fn is_running(&self) -> bool {
        self.state == RolloutState::Running
    }

    /// Replaces the latest rollout, which must have ended.
    pub fn start(
        db: &Db,
        text: &str,
        hosts: &[HostPattern],
        terms: RolloutOptions,
    ) -> Result<Self, StoreError> {
        let in_use = db
            .campuses()?
            .into_iter()
            .filter_map(|it| it.sites)
            .chain(db.kv_get(DEFAULT_SITES_KEY)?);
        db.kv_prune("sites", &Vec::from_iter(in_use.map(|it| sites_key(&it))))?;
        for host in hosts {
            db.grant_host_name(&host.to_string(), terms.campus.as_ref())?;
        }
        let sites = crate::wire::sites_digest(text);
        let state = RolloutState::Running;
        let stage = Stage::One;
        let rollout = Self {
            sites,
            terms,
            started_at: Timestamp::now(),
            state,
            stage,
            nodes: Vec::new(),
            reason: None,
        };
        db.kv_put(&sites_key(&sites), &text)?;
        db.kv_put(ROLLOUT_KEY, &rollout).map(|()| rollout)
    }

    pub fn roll_back(self, db: &Db, reason: String) -> Result<Self, StoreError> {
        let ended = Self {
            state: RolloutState::RolledBack,
            reason: Some(reason),
            ..self
        };
        db.kv_put(ROLLOUT_KEY, &ended).map(|()| ended)
    }

    /// `edges` must be all edges that are not revoked.
    fn next_step(&self, edges: &[(EdgeNode, Option<LastHeartbeat>)], uptime: Duration) -> Step {
        let (mut before, mut since, mut has_soaked) =
            (HealthSummary::default(), HealthSummary::default(), true);
        for (EdgeNode { id, .. }, last_heartbeat) in edges
            .iter()
            .filter(|(it, _)| self.nodes.contains(&it.serial))
        {
            if last_heartbeat
                .as_ref()
                .map_or(uptime, |it| it.received_at.elapsed())
                > MAX_SILENCE
            {
                return Step::RollBack(format!("{id} has gone silent"));
            }
            match last_heartbeat.as_ref().map(|it| &it.ping) {
                Some(ping) if ping.sites == Some(self.sites) => {
                    (before, since) = (
                        before.plus(&ping.trial.before),
                        since.plus(&ping.trial.since),
                    );
                    has_soaked &= ping.trial.age >= self.terms.soak;
                }
                ping => match ping.and_then(|it| it.refused_sites.as_ref()) {
                    Some((refused, why)) if *refused == Some(self.sites) => {
                        return Step::RollBack(format!("{id} refused it: {why}"));
                    }
                    _ => has_soaked = false,
                },
            }
        }
        if let Some(fault) = find_regression(&before, &since) {
            return Step::RollBack(fault);
        }
        let is_in_scope = |it: &EdgeNode| {
            self.terms
                .campus
                .as_ref()
                .is_none_or(|campus| *campus == it.campus)
        };
        let mut rest = Vec::from_iter(edges.iter().filter_map(|(node, last_heartbeat)| {
            let traffic = last_heartbeat
                .as_ref()
                .filter(|it| it.is_live())?
                .ping
                .trial
                .since
                .responses;
            (is_in_scope(node) && !self.nodes.contains(&node.serial)).then_some((
                traffic == 0,
                traffic,
                node.serial,
            ))
        }));
        // Start with the least busy edge that has any traffic to measure.
        rest.sort();
        let share = ((rest.len() + self.nodes.len()) * usize::from(self.terms.share)).div_ceil(100);
        let (stage, more) = match self.stage {
            _ if self.nodes.is_empty() && rest.is_empty() => return Step::Wait,
            _ if self.nodes.is_empty() => (Stage::One, 1),
            // A centre that has just started has not had a ping from every edge.
            _ if !has_soaked || uptime < super::edge_registry::SILENT_AFTER / 2 => {
                return Step::Wait;
            }
            Stage::One => (Stage::Share, share.saturating_sub(self.nodes.len())),
            Stage::Share => (Stage::All, rest.len()),
            Stage::All => return Step::Finish,
        };
        Step::Widen(
            stage,
            rest.into_iter()
                .take(more)
                .map(|(.., serial)| serial)
                .collect(),
        )
    }

    fn apply_step(mut self, db: &Db, step: Step) -> Result<(), StoreError> {
        let ended = match step {
            Step::Wait => return Ok(()),
            Step::Widen(stage, more) => {
                self.nodes.extend(more);
                return db.kv_put(ROLLOUT_KEY, &Self { stage, ..self });
            }
            Step::RollBack(reason) => {
                tracing::error!("the rollout is rolled back: {reason:?}");
                self.roll_back(db, reason)?
            }
            Step::Finish => {
                for campus in db.campuses()? {
                    match &self.terms.campus {
                        Some(only) if *only != campus.id => {}
                        only => db.put_campus(&FleetCampus {
                            sites: only.as_ref().map(|_| self.sites),
                            ..campus
                        })?,
                    }
                }
                if self.terms.campus.is_none() {
                    db.kv_put(DEFAULT_SITES_KEY, &self.sites)?;
                }
                self.state = RolloutState::Done;
                db.kv_put(ROLLOUT_KEY, &self).map(|()| self)?
            }
        };
        let detail = json!({ "state": ended.state, "reason": ended.reason });
        db.audit(
            &TokenId::node(),
            AuditAction {
                action: "rollout.end",
                person: None,
                detail,
            },
        )
    }
}

impl Centre {
    pub(super) async fn run_rollouts(&self) -> Result<()> {
        let (store, started) = (&self.services.store, Instant::now());
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let Some(rollout) = store
                .read(Rollout::latest)
                .await?
                .filter(Rollout::is_running)
            else {
                continue;
            };
            let nodes = store
                .read_bulk(Db::edge_nodes)
                .await?
                .into_iter()
                .filter(|it| !it.revoked);
            let edges = Vec::from_iter(
                nodes
                    .map(|it| (self.last_heartbeat(&it), it))
                    .map(|(last_heartbeat, it)| (it, last_heartbeat)),
            );
            let step = rollout.next_step(&edges, started.elapsed());
            if !matches!(step, Step::Wait) {
                // Skip the step if the rollout was stopped in the meantime.
                store
                    .write(move |db| {
                        if Rollout::latest(db)?.as_ref() == Some(&rollout) {
                            rollout.apply_step(db, step)
                        } else {
                            Ok(())
                        }
                    })
                    .await?;
            }
        }
    }
}
