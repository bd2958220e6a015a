//! The endpoints that an unattended gate uses besides `recognize`: `hello` reports its health,
//! `watch` streams orders and changes, and `outbox` uploads its offline decisions.

mod monitor;
mod watch;

use anyhow::Context;
use menshen_runtime::files::write_secret;
use std::path::Path;

use jiff::Timestamp;
use menshen_access::{Decision, Gate, Right};
use menshen_exchange::{Request, Response};
use menshen_gate_protocol::wire::{Hello, MAX_EVENTS, Report};
use menshen_recognition::{LiveSnapshot, RecognizerSlot};
use menshen_runtime::files::read_secret;
use menshen_runtime::memory_budget::Allowance;
use menshen_store::{OfflineEvent, Store, random};
use proxy_config::Recognition;
use serde::de::DeserializeOwned;

pub use self::monitor::{Health, Monitor, OrderState};
use crate::response::json_response;
use crate::{Feed, Refusal};

const MAX_WATCHES: usize = 10_000;
/// Left out of backups, so gates can tell that a restored store's change numbers are new.
const LIFE_FILE: &str = "copies.id";

#[derive(Clone)]
pub struct Office {
    store: Store,
    snapshot: LiveSnapshot,
    recognizer: RecognizerSlot,
    monitor: Monitor,
    other_nodes: Vec<String>,
    life: String,
    seats: Allowance,
}

impl Office {
    pub fn new(
        (config, data_dir): (&Recognition, &Path),
        store: Store,
        snapshot: LiveSnapshot,
        recognizer: RecognizerSlot,
        monitor: Monitor,
    ) -> anyhow::Result<Self> {
        let file = data_dir.join(LIFE_FILE);
        let failed = || format!("cannot use {}", file.display());
let life = match read_secret(&file).with_context(failed)? {
            Some(life) => life.to_string(),
            None => {
                let life = hex::encode(random::<16>()?);
                write_secret(&file, &life).map(|()| life).with_context(failed)?
            }
        };
        let (other_nodes, seats) = (config.other_nodes.clone(), Allowance::new(MAX_WATCHES));
        Ok(Self {
            store,
            snapshot,
            recognizer,
            monitor,
            other_nodes,
            life,
            seats,
        })
    }

    pub(super) async fn serve(
        &self,
        endpoint: &str,
        gate: Gate,
        request: Request,
        feed: &Feed,
    ) -> Result<Response, Refusal> {
        match endpoint {
            "hello" => self.hello(gate, read(request, 4 << 10).await?),
            "outbox" => {
                self.take_events(gate, read(request, MAX_EVENTS << 10).await?)
                    .await
            }
            _ => self.watch(gate, read(request, 1 << 10).await?, feed),
        }
    }

    fn hello(&self, gate: Gate, report: Option<Report>) -> Result<Response, Refusal> {
        report
            .into_iter()
            .for_each(|report| self.monitor.hear(gate.key, report));
        let (has_models, other_nodes) = (self.recognizer.get().is_ok(), self.other_nodes.clone());
        Ok(json_response(&Hello {
            now: Timestamp::now(),
            clock_step: self.store.clock_step(),
            has_models,
            other_nodes,
        }))
    }

    async fn take_events(
        &self,
        gate: Gate,
        events: Vec<OfflineEvent>,
    ) -> Result<Response, Refusal> {
        // A gate that sends vectors rejects spoofs and poor frames itself.
        let is_nobodys =
            |it: &OfflineEvent| it.person.is_none() && it.reason.decision() != Decision::Allow;
        let may = gate.rights.contains(&Right::Offline)
            || gate.rights.contains(&Right::Vectors) && events.iter().all(is_nobodys);
        if !may {
            return Err(Refusal::Forbidden("this gate lacks the right \"offline\""));
        } else if events.len() > MAX_EVENTS {
            return Err(Refusal::BadRequest(format!(
                "send at most {MAX_EVENTS} events at once"
            )));
        }
        let taken = self.store.write(move |db| {
            events
                .into_iter()
                .try_for_each(|it| db.record_offline(&gate, it, Timestamp::now()))
        });
        taken.await?;
        Ok(json_response(&serde_json::Map::new()))
    }
}

async fn read<T: DeserializeOwned>(request: Request, limit: usize) -> Result<T, Refusal> {
    let bad = |why: String| {
        Refusal::BadRequest(format!("this path is for `menshen gate` alone: {why:.200}"))
    };
    let body = request.into_body().collect_up_to(limit).await;
    let body = body.map_err(|_| bad(format!("the body broke off, or is over {limit} bytes")))?;
    serde_json::from_slice(&body).map_err(|error| bad(error.to_string()))
}
