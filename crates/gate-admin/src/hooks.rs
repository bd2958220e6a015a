//! Extends the admin routes that every node has with the store, gates and fleet.

use futures_util::future::BoxFuture;
use menshen_admin::{Actor, Hooks};
use menshen_diagnostics::{Checkup, Finding};
use menshen_exchange::Request;
use menshen_exchange::problem::{Problem, internal};
use menshen_fleet::Fleet;
use menshen_gate_server::auth::{Caller, CallerCredential};
use menshen_proxy::cache::PurgeOrder;
use menshen_recognition::{ModelHandle, NoModels};
use menshen_store::AuditAction;
use serde_json::Value;

use crate::Admin;
use crate::recognition::Recognition;

impl Hooks for Admin {
    fn audit(
        &self,
        by: Actor,
        action: &'static str,
        detail: Value,
    ) -> BoxFuture<'_, Result<(), Problem>> {
        Box::pin(async move {
            let by = by.0.try_into().map_err(internal)?;
            let audited = AuditAction {
                action,
                person: None,
                detail,
            };
            Ok(self.store.write(move |db| db.audit(&by, audited)).await?)
        })
    }

    fn purge_edges(&self, order: PurgeOrder) -> BoxFuture<'_, Result<(), Problem>> {
        Box::pin(async move {
            if let Fleet::Centre(centre) = &self.fleet {
                centre.purge(order).await?;
            }
            Ok(())
        })
    }

    fn principal(&self, request: &Request) -> Option<String> {
        match self
            .auth
            .authenticate(CallerCredential::from_request(request))
        {
            Ok(Caller::Gate(gate)) => Some(gate.id.as_str().to_owned()),
            _ => None,
        }
    }

    fn add_findings<'a>(&'a self, checkup: &'a mut Checkup) -> BoxFuture<'a, Result<(), Problem>> {
        Box::pin(async move {
            let gates = self.store.read_bulk(menshen_store::Db::gates).await?;
            let reported = gates
                .iter()
                .filter_map(|gate| Some(self.monitor.health(gate.key)?.findings(&gate.id)));
            let mut reported = Vec::from_iter(reported.flatten());
            reported.sort_by(|a, b| a.rule.cmp(&b.rule));
            let no_models = match self.recognizer.as_ref().map(ModelHandle::get) {
                Some(Err(NoModels::Unavailable(why))) => Some(Finding {
                    rule: "no_models".into(),
                    subject: "engine".into(),
                    detail: format!("gates are answered `fallback`: {why}"),
                    advice: "Do what the node's log says at its start, and restart it.".into(),
                }),
                _ => None,
            };
            let recognition = Recognition::collect(self).await?;
            let mut of_store = self.store_findings().await?;
            of_store.extend(self.backups.finding().await?);
            of_store.extend(self.deliveries.findings().await?);

            checkup
                .findings
                .splice(..0, no_models.into_iter().chain(recognition.findings()));
            checkup
                .findings
                .extend(reported.into_iter().chain(of_store));
            Ok(())
        })
    }
}
