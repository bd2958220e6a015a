//! Handles join requests and RPC requests from edges.

use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use async_nats::Message;
use bytes::Bytes;
use futures_util::StreamExt;
use jiff::Timestamp;
use menshen_access::{Faces, TokenId, ZoneId};
use menshen_gate_server::Referral;
use menshen_people::migration::Plan;
use menshen_store::fleet::{Campus, Member};
use menshen_store::{Deed, StoreError};
use serde_json::json;

use super::rollout::{sites_for, text_of};
use super::{Work, lock};
use crate::bus;
use crate::crypto::Label;
use crate::wire::{Answer, Ask, Ping, Pong, Welcome};

const AT_ONCE: usize = 256;

impl Work<'_> {
    pub(super) async fn answer(&self) -> Result<()> {
        let joins = self
            .client
            .subscribe("menshen.join.*.*")
            .await?
            .map(|it| ("join", it));
        let asks = self
            .client
            .subscribe("menshen.ask.*.*")
            .await?
            .map(|it| ("ask", it));
        let each = async |(verb, message): (_, Message)| {
            if let Err(error) = self.reply(verb, &message).await {
                self.reject(&message.subject, error);
            }
        };
        futures_util::stream::select(joins, asks)
            .for_each_concurrent(AT_ONCE, each)
            .await;
        bail!("the subscription ended")
    }

    /// Finds the edge that the subject names. NATS permissions authenticate the campus; the edge is
    /// authenticated only when its message is decrypted.
    pub(super) async fn sender(&self, verb: &str, subject: &str) -> Result<(Member, Campus)> {
        let serial = bus::serial_in(subject).context("it names no edge")?;
        let read = self.centre.parts.store.read(move |db| {
            let member = db.member(serial)?;
            member
                .map(|it| db.campus_or_new(&it.campus).map(|campus| (it, campus)))
                .transpose()
        });
        let found = read
            .await?
            .filter(|(it, _)| bus::from_edge(verb, &it.campus, serial) == subject);
        found.context("that campus has no such edge; if the centre was restored, give the edge a new join token")
    }

    async fn reply(&self, verb: &str, message: &Message) -> Result<()> {
        let (member, campus) = self.sender(verb, &message.subject).await?;
        // Otherwise an edge could make the centre publish to subjects forbidden to that edge.
        let inbox = bus::inbox(&member.campus) + ".";
        let to = message.reply.clone().filter(|to| to.starts_with(&inbox));
        let to = to.context("the reply would not go to that campus")?;
        let sealed = if verb == "join" {
            self.welcome(member, &message.payload).await?
        } else {
            let public_key = member.public_key.context("that edge has not joined")?;
            let channel = self.centre.secrets.channel(&public_key, member.serial)?;
            let (nonce, ask): ([u8; 16], Ask) = channel.open(Label::Request, &message.payload)?;
            let answer = self.respond(member, campus, ask).await;
            let answer = answer.unwrap_or_else(|error| Answer::Refused(format!("{error:#}")));
            channel.seal(Label::Response(&nonce), &answer)?
        };
        Ok(self.client.publish(to, sealed).await?)
    }

    /// Idempotent for the edge that used the token, because the response can be lost.
    async fn welcome(&self, member: Member, sealed: &[u8]) -> Result<Bytes> {
        let (centre, serial) = (self.centre, member.serial);
        let public_key = centre.secrets.open_join(serial, &member.invitation.0, sealed)?;
        let channel = centre.secrets.channel(&public_key, serial)?;
        let joined = centre.parts.store.write(move |db| {
            let member = db.member(serial)?.ok_or(StoreError::Damaged("node"))?;
            Ok::<_, StoreError>(match member.public_key {
                _ if member.revoked => Err("the token has been revoked"),
                Some(known) if known == public_key => Ok(()),
                Some(_) => Err("another node has used the token"),
                None if member.invitation.1 < Timestamp::now() => Err("the token has expired"),
                None => {
                    let deed = Deed {
                        action: "node.join",
                        person: None,
                        detail: json!({ "id": member.id }),
                    };
                    db.audit(&TokenId::node(), deed)?;
                    Ok(db.put_member(&Member {
                        public_key: Some(public_key),
                        ..member
                    })?)
                }
            })
        });
        let welcome = Welcome {
            id: member.id,
            signer: centre.secrets.signer(),
            authority: centre.authority.clone(),
        };
        channel.seal(Label::Welcome, &joined.await?.map(|()| welcome))
    }

    async fn respond(&self, member: Member, campus: Campus, ask: Ask) -> Result<Answer> {
        let store = &self.centre.parts.store;
        match ask {
            _ if member.revoked => Ok(Answer::Revoked),
            Ask::Ping(ping) => Ok(Answer::Pong(self.pong(member, campus, *ping).await?.into())),
            Ask::Inventory(page) => {
                store.write(move |db| db.repair(&campus.id, page)).await?;
                Ok(Answer::Done)
            }
            Ask::Sites(asked) => {
                let text =
                    store.read(
                        move |db| match sites_for(db, &member, &campus)? == Some(asked) {
                            true => text_of(db, &asked),
                            false => Ok(None),
                        },
                    );
                Ok(Answer::Text(
                    text.await?.context("those sites are not this edge's")?,
                ))
            }
            Ask::Certificate { names, is_public } => {
                self.centre
                    .certificate(&member, names, is_public, self.running)
            }
            Ask::Refer(referral) => self.judge(campus, *referral).await,
            Ask::Learn(photo) => {
                ensure!(
                    campus.faces == Faces::Everywhere,
                    "this campus sends no faces"
                );
                self.check_zone(&campus, &photo.zone)?;
                self.centre.parts.enroller.learn(*photo).await?;
                Ok(Answer::Done)
            }
        }
    }

    async fn pong(&self, member: Member, campus: Campus, mut ping: Ping) -> Result<Pong> {
        self.relay_health(&campus, std::mem::take(&mut ping.gates));
        let time_zone = self.time_zone_of(&campus, ping.time_zone.take()).await?;
        if ping.unarchived == 0 && ping.pending == 0 {
            self.centre.note_reported(&member).await;
        }
        let (centre, at, (edge, its)) = (
            self.centre,
            Instant::now(),
            (member.clone(), campus.clone()),
        );
        let read = centre.parts.store.read(move |db| {
            let tally = db.is_routed()?.then(|| db.tally(&its.id)).transpose()?;
            let standing = (
                db.code_key()?,
                db.archived(edge.serial)?,
                sites_for(db, &edge, &its)?,
                Plan::of(db)?,
            );
            Ok((tally, db.has_unsent(&its.id)?, standing))
        });
        let (tally, has_unsent, (code_key, archived, sites, plan)) = read.await?;
        let purges = centre.purges.lock().await.after(ping.purged);
        let challenges = lock(&centre.orders).challenges_for(&member);
        let mut roll = lock(&centre.roll);
        tally
            .iter()
            .for_each(|tally| roll.note_current(&campus.id, *tally, at));
        let (behind, wants_inventory) = roll.hear(&member, ping, tally.filter(|_| !has_unsent), at);
        Ok(Pong {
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

    async fn time_zone_of(
        &self,
        campus: &Campus,
        of_edge: Option<String>,
    ) -> Result<Option<String>> {
        let (store, id) = (&self.centre.parts.store, campus.id.clone());
        let settings = store.read(move |db| db.campus_settings(&id)).await?;
        let Some(offered) = of_edge.filter(|_| settings.is_assumed) else {
            return Ok(settings.time_zone);
        };
        let taken = store.write(move |db| {
            db.take_time_zone_of_edge(&settings.id, &offered)?;
            db.campus_settings(&settings.id)
        });
        Ok(taken.await?.time_zone)
    }

    fn relay_health(
        &self,
        campus: &Campus,
        gates: Vec<(menshen_access::GateKey, menshen_gate_server::Health)>,
    ) {
        let (parts, mut gates) = (
            &self.centre.parts,
            std::collections::HashMap::<_, _>::from_iter(gates),
        );
        let snapshot = parts.snapshot.now();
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
                parts.monitor.relay(gate.key, health);
            }
        }
    }

    fn check_zone(&self, campus: &Campus, zone: &ZoneId) -> Result<()> {
        let snapshot = self.centre.parts.snapshot.now();
        ensure!(
            snapshot
                .zone(zone)
                .is_some_and(|zone| zone.campus == campus.id),
            "that is no zone of this campus"
        );
        Ok(())
    }

    async fn judge(&self, campus: Campus, referral: Referral) -> Result<Answer> {
        let (parts, snapshot) = (&self.centre.parts, self.centre.parts.snapshot.now());
        ensure!(
            campus.faces == Faces::Centre,
            "this campus matches its own faces"
        );
        self.check_zone(&campus, &referral.gate.zone)?;
        let recognizer = (referral.model())
            .and_then(|model| parts.migration.maker_of(model))
            .context("the centre does not have that embedder")?;
        let opinion =
            tokio::task::spawn_blocking(move || referral.judge(&recognizer, &snapshot)).await?;
        Ok(Answer::Opinion(opinion.context("the search failed")?))
    }
}
