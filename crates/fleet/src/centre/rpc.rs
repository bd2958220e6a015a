//! Handles join requests and RPC requests from edges.

use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use async_nats::Message;
use bytes::Bytes;
use futures_util::StreamExt;
use jiff::Timestamp;
use menshen_access::{Faces, TokenId, ZoneId};
use menshen_gate_server::RemoteSearch;
use menshen_people::migration::MigrationPlan;
use menshen_store::fleet::{EdgeNode, FleetCampus};
use menshen_store::{AuditAction, StoreError};
use serde_json::json;

use super::rollout::{load_sites_text, sites_for};
use super::{CentreTasks, lock};
use crate::bus;
use crate::crypto::Label;
use crate::relay_link::{MAX_QUERIES, RelayLink, is_relayed};
use crate::wire::{JoinResponse, Ping, Pong, RpcRequest, RpcResponse};

const MAX_CONCURRENT_REQUESTS: usize = 256;

impl CentreTasks<'_> {
    pub(super) async fn serve_rpc(&self) -> Result<()> {
        let joins = self
            .client
            .subscribe("menshen.join.*.*")
            .await?
            .map(|it| ("join", it));
        let requests = self
            .client
            .subscribe("menshen.ask.*.*")
            .await?
            .filter(|it| std::future::ready(!is_relayed(&it.subject)))
            .map(|it| ("ask", it));
        let each = async |(verb, message): (_, Message)| {
            if let Err(error) = self.handle_message(verb, &message).await {
                self.reject(&message.subject, error);
            }
        };
        futures_util::stream::select(joins, requests)
            .for_each_concurrent(MAX_CONCURRENT_REQUESTS, each)
            .await;
        bail!("the subscription ended")
    }

    /// Apart from RPC, since a query may wait for seconds.
    pub(super) async fn serve_relay(&self) -> Result<()> {
        let each = async |message: Message| {
            let subject = message.subject.clone();
            if let Err(error) = self.relay.serve_edge(message).await {
                self.reject(&subject, error);
            }
        };
        let messages = self.client.subscribe("menshen.ask.*.*").await?;
        messages.for_each_concurrent(MAX_QUERIES, each).await;
        bail!("the subscription ended")
    }

    /// Finds the edge that the subject names. NATS permissions authenticate the campus; the edge is
    /// authenticated only when its message is decrypted.
    pub(super) async fn lookup_sender(
        &self,
        verb: &str,
        subject: &str,
    ) -> Result<(EdgeNode, FleetCampus)> {
        let serial = bus::parse_serial(subject).context("it names no edge")?;
        let read = self.centre.services.store.read(move |db| {
            let node = db.edge_node(serial)?;
            node.map(|it| db.campus_or_new(&it.campus).map(|campus| (it, campus)))
                .transpose()
        });
        let found = read
            .await?
            .filter(|(it, _)| bus::edge_subject(verb, &it.campus, serial) == subject);
        found.context("that campus has no such edge; if the centre was restored, give the edge a new join token")
    }

    async fn handle_message(&self, verb: &str, message: &Message) -> Result<()> {
        let (node, campus) = self.lookup_sender(verb, &message.subject).await?;
        // Otherwise an edge could make the centre publish to subjects forbidden to that edge.
        let inbox = bus::inbox(&node.campus) + ".";
        let to = message.reply.clone().filter(|to| to.starts_with(&inbox));
        let to = to.context("the reply would not go to that campus")?;
        let sealed = if verb == "join" {
            self.handle_join(node, &message.payload).await?
        } else {
            let public_key = node.public_key.context("that edge has not joined")?;
            let channel = self.centre.keys.channel(&public_key, node.serial)?;
            let (nonce, request): ([u8; 16], RpcRequest) =
                channel.open(Label::Request, &message.payload)?;
            let answer = self.handle_request(node, campus, request).await;
            let answer = answer.unwrap_or_else(|error| RpcResponse::Refused(format!("{error:#}")));
            let sealed = channel.seal(Label::Response(&nonce), &answer)?;
            if sealed.len() > self.client.max_payload() {
                let why = format!(
                    "an answer of {} bytes is over NATS's max_payload; raise that",
                    sealed.len()
                );
                channel.seal(Label::Response(&nonce), &RpcResponse::Refused(why))?
            } else {
                sealed
            }
        };
        Ok(self.client.publish(to, sealed).await?)
    }

    /// Idempotent for the edge that used the token, because the response can be lost.
    async fn handle_join(&self, node: EdgeNode, sealed: &[u8]) -> Result<Bytes> {
        let (centre, serial) = (self.centre, node.serial);
        let public_key = centre.keys.open_join(serial, &node.invitation.0, sealed)?;
        let channel = centre.keys.channel(&public_key, serial)?;
        let joined = centre.services.store.write(move |db| {
            let node = db.edge_node(serial)?.ok_or(StoreError::Damaged("node"))?;
            Ok::<_, StoreError>(match node.public_key {
                _ if node.revoked => Err("the token has been revoked"),
                Some(known) if known == public_key => Ok(()),
                Some(_) => Err("another node has used the token"),
                None if node.invitation.1 < Timestamp::now() => Err("the token has expired"),
                None => {
                    let action = AuditAction {
                        action: "node.join",
                        person: None,
                        detail: json!({ "id": node.id }),
                    };
                    db.audit(&TokenId::node(), action)?;
                    db.begin_edge_setup(&node)?;
                    Ok(db.put_edge_node(&EdgeNode {
                        public_key: Some(public_key),
                        ..node
                    })?)
                }
            })
        });
        let welcome = JoinResponse {
            id: node.id,
            signer: centre.keys.verifying_key(),
            authority: centre.ca_pem.clone(),
        };
        channel.seal(Label::JoinResponse, &joined.await?.map(|()| welcome))
    }

    async fn handle_request(
        &self,
        node: EdgeNode,
        campus: FleetCampus,
        request: RpcRequest,
    ) -> Result<RpcResponse> {
        let store = &self.centre.services.store;
        match request {
            _ if node.revoked => {
                self.relay.links.borrow_mut().remove(&node.serial);
                Ok(RpcResponse::Revoked)
            }
            RpcRequest::ApiKeys => {
                let file = self.centre.services.keys.table().file.clone();
                Ok(RpcResponse::Text(
                    file.context("the centre has no API keys")?.0,
                ))
            }
            RpcRequest::Spending(first_serial, lines) => {
                let (telemetry, source) = (
                    self.centre.services.telemetry.clone(),
                    super::usage_source(&node, first_serial),
                );
                let others = tokio::task::spawn_blocking(move || {
                    telemetry.exchange_spending(source, &lines)
                });
                Ok(RpcResponse::Spending(others.await??))
            }
            RpcRequest::Passages(passages, cursor) => {
                let (id, run) = (campus.id.clone(), self.centre.run);
                if !passages.is_empty() {
                    store
                        .write(move |db| db.merge_passages(passages, Some(&id)))
                        .await?;
                }
                let after = if cursor.run == run { cursor.after } else { 0 };
                let page = store.read(move |db| db.passages_after(after, Some(&campus.id)));
                Ok(RpcResponse::Passages(run, page.await?))
            }
            RpcRequest::Ping(ping) => Ok(RpcResponse::Pong(
                self.handle_ping(node, campus, *ping).await?.into(),
            )),
            RpcRequest::Inventory(page) => {
                store.write(move |db| db.repair(&campus.id, page)).await?;
                Ok(RpcResponse::Done)
            }
            RpcRequest::Sites(asked) => {
                let text =
                    store.read(
                        move |db| match sites_for(db, &node, &campus)? == Some(asked) {
                            true => load_sites_text(db, &asked),
                            false => Ok(None),
                        },
                    );
                Ok(RpcResponse::Text(
                    text.await?.context("those sites are not this edge's")?,
                ))
            }
            RpcRequest::Certificate { names, is_public } => {
                self.centre
                    .certificate(&node, names, is_public, self.handles)
                    .await
            }
            RpcRequest::Refer(search) => self.handle_remote_search(campus, *search).await,
            RpcRequest::Learn(photo) => {
                ensure!(
                    campus.faces == Faces::Everywhere,
                    "this campus sends no faces"
                );
                self.check_zone(&campus, &photo.zone)?;
                self.centre.services.enroller.learn(*photo).await?;
                Ok(RpcResponse::Done)
            }
        }
    }

    async fn handle_ping(
        &self,
        node: EdgeNode,
        campus: FleetCampus,
        mut ping: Ping,
    ) -> Result<Pong> {
        self.relay_health(&campus, std::mem::take(&mut ping.gates));
        let time_zone = self
            .resolve_time_zone(&campus, ping.time_zone.take())
            .await?;
        self.centre
            .record_reported(&node, ping.unarchived == 0 && ping.pending == 0)
            .await;
        let (centre, at, (edge, its)) =
            (self.centre, Instant::now(), (node.clone(), campus.clone()));
        let read = centre.services.store.read(move |db| {
            let tally = db.is_routed()?.then(|| db.checksum(&its.id)).transpose()?;
            let state = (
                db.code_key()?,
                db.archived_positions(edge.serial)?,
                sites_for(db, &edge, &its)?,
                MigrationPlan::load(db)?,
            );
            Ok((tally, db.has_unsent(&its.id)?, state))
        });
        let (tally, has_unsent, (code_key, archived, sites, plan)) = read.await?;
        let purges = centre.purges.lock().await.after(ping.purged);
        let challenges = lock(&centre.acme_orders).challenges_for(&node);
        let mut registry = lock(&centre.registry);
        tally
            .iter()
            .for_each(|tally| registry.record_checksum(&campus.id, *tally, at));
        let (behind, wants_inventory) =
            registry.record_ping(&node, ping, tally.filter(|_| !has_unsent), at);
        let relay_key = node.public_key.map(|it| centre.keys.relay_key(&it));
        let link = relay_key
            .and_then(|key| RelayLink::new(&self.client, (&campus.id, node.serial), key, true));
        self.relay
            .links
            .borrow_mut()
            .extend(link.map(|it| (node.serial, it)));
        Ok(Pong {
            api_keys: centre
                .services
                .keys
                .table()
                .file
                .as_ref()
                .map(|(_, hash)| *hash),
            relay_key,
            key: campus.key,
            faces: campus.faces,
            embedder: plan.active,
            force_embedder: plan.force,
            time_zone,
            code_key,
            archived,
            behind,
            wants_inventory,
            sites,
            purges,
            challenges,
        })
    }

    async fn resolve_time_zone(
        &self,
        campus: &FleetCampus,
        of_edge: Option<String>,
    ) -> Result<Option<String>> {
        let (store, id) = (&self.centre.services.store, campus.id.clone());
        let settings = store.read(move |db| db.campus_settings(&id)).await?;
        let Some(offered) = of_edge.filter(|_| settings.is_assumed) else {
            return Ok(settings.time_zone);
        };
        let taken = store.write(move |db| {
            db.adopt_edge_time_zone(&settings.id, &offered)?;
            db.campus_settings(&settings.id)
        });
        Ok(taken.await?.time_zone)
    }

    fn relay_health(
        &self,
        campus: &FleetCampus,
        gates: Vec<(menshen_access::GateKey, menshen_gate_server::Health)>,
    ) {
        let services = &self.centre.services;
        let mut gates = std::collections::HashMap::<_, _>::from_iter(gates);
        let snapshot = services.snapshot.load();
        for gate in snapshot
            .gates()
            .take(if gates.is_empty() { 0 } else { usize::MAX })
        {
            let is_own = || {
                snapshot
                    .zone(&gate.zone)
                    .is_some_and(|zone| zone.campus == campus.id)
            };
            if let Some(health) = gates.remove(&gate.key).filter(|_| is_own()) {
                services.monitor.store_relayed(gate.key, health);
            }
        }
    }

    fn check_zone(&self, campus: &FleetCampus, zone: &ZoneId) -> Result<()> {
        let snapshot = self.centre.services.snapshot.load();
        ensure!(
            snapshot
                .zone(zone)
                .is_some_and(|zone| zone.campus == campus.id),
            "that is no zone of this campus"
        );
        Ok(())
    }

    async fn handle_remote_search(
        &self,
        campus: FleetCampus,
        search: RemoteSearch,
    ) -> Result<RpcResponse> {
        let (services, snapshot) = (&self.centre.services, self.centre.services.snapshot.load());
        ensure!(
            campus.faces == Faces::Centre,
            "this campus matches its own faces"
        );
        self.check_zone(&campus, &search.gate.zone)?;
        let recognizer = (search.model())
            .and_then(|model| services.migration.recognizer_for(model))
            .context("the centre does not have that embedder")?;
        let result =
            tokio::task::spawn_blocking(move || search.run(&recognizer, &snapshot)).await?;
        Ok(RpcResponse::Opinion(result.context("the search failed")?))
    }
}
