//! Rolls out new sites to one edge, then a percentage, then all. The state is in the store and the
//! edges hold the measurements, so restarting the centre loses nothing.

use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use menshen_access::{CampusId, Digest, TokenId};
use menshen_metrics::Vitals;
use menshen_store::fleet::{Campus, Member};
use menshen_store::{Db, Deed, StoreError};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use super::canary::fault;
use super::{Centre, Sighting};

const NOTE: &str = "rollout";
/// Key of the sites used by campuses that have none of their own.
const EVERYWHERE: &str = "sites everywhere";
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// An edge that is silent for longer triggers a rollback, as the new sites may be the cause.
const LOST_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Terms {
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
    pub terms: Terms,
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

fn text_note(sites: &Digest) -> String {
    format!("sites/{}", hex::encode(sites.0))
}

pub fn text_of(db: &Db, sites: &Digest) -> Result<Option<String>, StoreError> {
    db.note(&text_note(sites))
}

pub fn sites_for(db: &Db, member: &Member, campus: &Campus) -> Result<Option<Digest>, StoreError> {
    let trying =
        Rollout::latest(db)?.filter(|it| it.is_running() && it.nodes.contains(&member.serial));
    Ok(trying
        .map(|it| it.sites)
        .or(campus.sites)
        .or(db.note(EVERYWHERE)?))
}

impl Rollout {
    pub fn latest(db: &Db) -> Result<Option<Self>, StoreError> {
        db.note(NOTE)
    }

    pub fn is_running(&self) -> bool {
        self.state == RolloutState::Running
    }

    /// Replaces the latest rollout, which must have ended.
    pub fn start(db: &Db, text: &str, terms: Terms) -> Result<Self, StoreError> {
        let in_use = db
            .campuses()?
            .into_iter()
            .filter_map(|it| it.sites)
            .chain(db.note(EVERYWHERE)?);
        db.prune_notes("sites", &Vec::from_iter(in_use.map(|it| text_note(&it))))?;
        let (sites, state, stage) = (
            crate::wire::sites_digest(text),
            RolloutState::Running,
            Stage::One,
        );
        let rollout = Self {
            sites,
            terms,
            started_at: Timestamp::now(),
            state,
            stage,
            nodes: Vec::new(),
            reason: None,
        };
        db.put_note(&text_note(&sites), &text)?;
        db.put_note(NOTE, &rollout).map(|()| rollout)
    }

    pub fn roll_back(self, db: &Db, reason: String) -> Result<Self, StoreError> {
        let ended = Self {
            state: RolloutState::RolledBack,
            reason: Some(reason),
            ..self
        };
        db.put_note(NOTE, &ended).map(|()| ended)
    }

    /// `edges` must be all edges that are not revoked.
    fn step(&self, edges: &[(Member, Option<Sighting>)], listened: Duration) -> Step {
        let (mut before, mut since, mut has_soaked) = (Vitals::default(), Vitals::default(), true);
        for (Member { id, .. }, sighting) in edges
            .iter()
            .filter(|(it, _)| self.nodes.contains(&it.serial))
        {
            if sighting.as_ref().map_or(listened, |it| it.at.elapsed()) > LOST_AFTER {
                return Step::RollBack(format!("{id} has gone silent"));
            }
            match sighting.as_ref().map(|it| &it.ping) {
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
        if let Some(fault) = fault(&before, &since) {
            return Step::RollBack(fault);
        }
        let is_concerned = |it: &Member| {
            self.terms
                .campus
                .as_ref()
                .is_none_or(|campus| *campus == it.campus)
        };
        let mut rest = Vec::from_iter(edges.iter().filter_map(|(member, sighting)| {
            let traffic = sighting
                .as_ref()
                .filter(|it| it.is_live())?
                .ping
                .trial
                .since
                .responses;
            (is_concerned(member) && !self.nodes.contains(&member.serial)).then_some((
                traffic == 0,
                traffic,
                member.serial,
            ))
        }));
        // Start with the least busy edge that has any traffic to measure.
        rest.sort();
        let share = ((rest.len() + self.nodes.len()) * usize::from(self.terms.share)).div_ceil(100);
        let (stage, more) = match self.stage {
            _ if self.nodes.is_empty() && rest.is_empty() => return Step::Wait,
            _ if self.nodes.is_empty() => (Stage::One, 1),
            // A centre that has just started has not had a ping from every edge.
            _ if !has_soaked || listened < super::edge_registry::SILENT_AFTER / 2 => {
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

    fn take(mut self, db: &Db, step: Step) -> Result<(), StoreError> {
        let ended = match step {
            Step::Wait => return Ok(()),
            Step::Widen(stage, more) => {
                self.nodes.extend(more);
                return db.put_note(NOTE, &Self { stage, ..self });
            }
            Step::RollBack(reason) => {
                tracing::error!("the rollout is rolled back: {reason:?}");
                self.roll_back(db, reason)?
            }
            Step::Finish => {
                for campus in db.campuses()? {
                    match &self.terms.campus {
                        Some(only) if *only != campus.id => {}
                        only => db.put_campus(&Campus {
                            sites: only.as_ref().map(|_| self.sites),
                            ..campus
                        })?,
                    }
                }
                if self.terms.campus.is_none() {
                    db.put_note(EVERYWHERE, &self.sites)?;
                }
                self.state = RolloutState::Done;
                db.put_note(NOTE, &self).map(|()| self)?
            }
        };
        let detail = json!({ "state": ended.state, "reason": ended.reason });
        db.audit(
            &TokenId::node(),
            Deed {
                action: "rollout.end",
                person: None,
                detail,
            },
        )
    }
}

impl Centre {
    pub(super) async fn steer_rollout(&self) -> Result<()> {
        let (store, started) = (&self.parts.store, Instant::now());
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let Some(rollout) = store
                .read(Rollout::latest)
                .await?
                .filter(Rollout::is_running)
            else {
                continue;
            };
            let members = store
                .read_bulk(Db::members)
                .await?
                .into_iter()
                .filter(|it| !it.revoked);
            let edges = Vec::from_iter(
                members
                    .map(|it| (self.sighting(&it), it))
                    .map(|(sighting, it)| (it, sighting)),
            );
            let step = rollout.step(&edges, started.elapsed());
            if !matches!(step, Step::Wait) {
                // Skip the step if the rollout was stopped in the meantime.
                store
                    .write(move |db| {
                        if Rollout::latest(db)?.as_ref() == Some(&rollout) {
                            rollout.take(db, step)
                        } else {
                            Ok(())
                        }
                    })
                    .await?;
            }
        }
    }
}
