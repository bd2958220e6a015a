//! The endpoints that an unattended gate uses besides `recognize`: `hello` reports its health,
//! `watch` streams orders and changes, and `outbox` uploads its offline decisions.

mod monitor;
mod watch;

use std::path::Path;

use anyhow::Context;
use jiff::Timestamp;
use menshen_access::{Decision, Gate, Reason, Right};
use menshen_exchange::{Request, Response};
use menshen_gate_protocol::wire::{CHECKS_PINS, HelloResponse, MAX_EVENTS, Report};
use menshen_recognition::{LiveSnapshot, ModelHandle};
use menshen_runtime::files::{read_secret, write_secret};
use menshen_runtime::memory_budget::MemoryBudget;
use menshen_store::{OfflineEvent, Store, random};
use proxy_config::Recognition;
use serde::de::DeserializeOwned;

pub use self::monitor::{GateMonitor, Health, OrderState};
use crate::response::json_response;
use crate::{Feed, GateError};

const MAX_WATCHES: usize = 10_000;
/// Left out of backups, so gates can tell that a restored store's change numbers are new.
const STORE_ID_FILE: &str = "copies.id";

#[derive(Clone)]
pub struct DeviceApi {
    store: Store,
    snapshot: LiveSnapshot,
    recognizer: ModelHandle,
    monitor: GateMonitor,
    other_nodes: Vec<String>,
    store_id: String,
    watch_slots: MemoryBudget,
}

impl DeviceApi {
    pub fn new(
        (config, data_dir): (&Recognition, &Path),
        store: Store,
        snapshot: LiveSnapshot,
        recognizer: ModelHandle,
        monitor: GateMonitor,
    ) -> anyhow::Result<Self> {
        let file = data_dir.join(STORE_ID_FILE);
        let failed = || format!("cannot use {}", file.display());
        let store_id = match read_secret(&file).with_context(failed)? {
            Some(store_id) => store_id.to_string(),
            None => {
                let store_id = hex::encode(random::<16>()?);
                write_secret(&file, &store_id)
                    .map(|()| store_id)
                    .with_context(failed)?
            }
        };
        let (other_nodes, watch_slots) =
            (config.other_nodes.clone(), MemoryBudget::new(MAX_WATCHES));
        Ok(Self {
            store,
            snapshot,
            recognizer,
            monitor,
            other_nodes,
            store_id,
            watch_slots,
        })
    }

    pub(super) async fn serve(
        &self,
        endpoint: &str,
        gate: Gate,
        request: Request,
        feed: &Feed,
    ) -> Result<Response, GateError> {
        match endpoint {
            "hello" => self.hello(gate, read_json(request, 4 << 10).await?),
            "outbox" => {
                self.record_events(gate, read_json(request, MAX_EVENTS << 10).await?)
                    .await
            }
            _ => {
                let checks_pins = request.uri().query() == Some(CHECKS_PINS);
                self.watch(
                    (gate, checks_pins),
                    read_json(request, 1 << 10).await?,
                    feed,
                )
            }
        }
    }

    fn hello(&self, gate: Gate, report: Option<Report>) -> Result<Response, GateError> {
        report
            .into_iter()
            .for_each(|report| self.monitor.submit_report(gate.key, report));
        let (has_models, other_nodes) = (self.recognizer.get().is_ok(), self.other_nodes.clone());
        Ok(json_response(&HelloResponse {
            now: Timestamp::now(),
            clock_step: self.store.clock_jump(),
            has_models,
            other_nodes,
        }))
    }

    async fn record_events(
        &self,
        gate: Gate,
        events: Vec<OfflineEvent>,
    ) -> Result<Response, GateError> {
        // A gate that sends vectors rejects spoofs and poor frames itself.
        let is_allowed = |it: &OfflineEvent| {
            let is_anonymous_denial =
                it.person.is_none() && !it.attendance && it.reason.decision() != Decision::Allow;
            gate.rights.contains(&Right::Offline)
                || is_anonymous_denial
                    && (gate.rights.contains(&Right::Vectors)
                        || Reason::DOOR_EVENTS.contains(&it.reason))
        };
        if events.len() > MAX_EVENTS {
            return Err(GateError::BadRequest(format!(
                "send at most {MAX_EVENTS} events at once"
            )));
        }
        // An alarm does not wait behind a decision that the gate may no longer report.
        let (events, refused): (Vec<_>, Vec<_>) = events.into_iter().partition(is_allowed);
        let recorded = self.store.write(move |db| {
            events
                .into_iter()
                .try_for_each(|it| db.record_offline(&gate, it, Timestamp::now()))
        });
        recorded.await?;
        match refused.is_empty() {
            true => Ok(json_response(&serde_json::Map::new())),
            false => Err(GateError::Forbidden(
                "this gate lacks the right \"offline\"",
            )),
        }
    }
}

async fn read_json<T: DeserializeOwned>(request: Request, limit: usize) -> Result<T, GateError> {
    let bad = |why: String| {
        GateError::BadRequest(format!("this path is for `menshen gate` alone: {why:.200}"))
    };
    let body = request.into_body().collect_up_to(limit).await;
    let body = body.map_err(|_| bad(format!("the body broke off, or is over {limit} bytes")))?;
    serde_json::from_slice(&body).map_err(|error| bad(error.to_string()))
}
