//! The edge role: replicates its campus from the centre and makes decisions locally.

mod commands;
mod heartbeat;
mod joining;
mod replication;
mod rpc;
mod uploads;

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};
use arc_swap::ArcSwapOption;
use futures_util::StreamExt;
use menshen_access::Faces;
use menshen_gate_server::{Referred, Referrer};
use menshen_people::GatePhoto;
use menshen_store::Db;
use tokio::sync::{Notify, mpsc, watch};

use self::joining::{Identity, Standing};
use self::rpc::Line;
use crate::crypto::Secrets;
use crate::wire::{Answer, Ask, Ping, Pong};
use crate::{Parts, Running, bus, keep_trying};

pub struct Edge {
    settings: proxy_config::Fleet,
    parts: Parts,
    secrets: Secrets,
    standing: Standing,
    line: ArcSwapOption<Line>,
    referrer: Referrer,
    referred: Mutex<Option<mpsc::Receiver<Referred>>>,
    /// Why the centre rejected the latest certificate request.
    uncertified: ArcSwapOption<String>,
    has_synced: AtomicBool,
    is_revoked: AtomicBool,
}

/// State shared by the edge's tasks once it has joined.
struct Work<'a> {
    edge: &'a Edge,
    identity: Identity,
    line: Arc<Line>,
    running: Running,
    heard: watch::Sender<Option<Arc<Pong>>>,
    key: watch::Sender<Option<[u8; 32]>>,
    /// The fields that other tasks set for the next ping.
    report: RefCell<Ping>,
    history: RefCell<heartbeat::History>,
    ping_now: Notify,
}

impl Edge {
    pub(super) async fn open(
        settings: proxy_config::Fleet,
        parts: Parts,
        (referrer, referred): (Referrer, mpsc::Receiver<Referred>),
    ) -> Result<Self> {
        let standing = Standing::of(&settings, &parts).await?;
        let footing = parts.store.read(Db::footing).await?;
        referrer.turn(footing.as_ref().is_some_and(|it| it.faces == Faces::Centre));
        Ok(Self {
            secrets: Secrets::of(&parts.store).await?,
            uncertified: ArcSwapOption::empty(),
            has_synced: footing.is_some_and(|it| it.fresh_at.is_some()).into(),
            is_revoked: standing
                .identity
                .as_ref()
                .is_some_and(|it| it.revoked)
                .into(),
            line: ArcSwapOption::empty(),
            referred: Some(referred).into(),
            standing,
            settings,
            parts,
            referrer,
        })
    }

    /// Why the edge should get no traffic. Being disconnected from the centre is not a reason.
    pub fn obstacle(&self) -> Option<(&'static str, &'static str)> {
        if self.is_revoked.load(Ordering::Relaxed) {
            return Some(("revoked", "the centre has revoked this edge"));
        }
        let is_new = !self.has_synced.load(Ordering::Relaxed);
        is_new.then_some((
            "not_synced",
            "this edge has yet to get its campus from the centre",
        ))
    }

    /// Returns a certificate and its key as PEM. Retries while the centre is unreachable.
    pub async fn certificate(&self, names: Vec<String>, is_public: bool) -> Result<String> {
        loop {
            let ask = Ask::Certificate {
                names: names.clone(),
                is_public,
            };
            match self.ask(ask).await {
                Ok(Answer::Text(pem)) => {
                    self.uncertified.store(None);
                    return Ok(pem);
                }
                Ok(Answer::Refused(why)) => {
                    self.uncertified
                        .store(Some(format!("it has no certificate: {why}").into()));
                    bail!("the centre says: {why}")
                }
                Ok(Answer::Revoked) => bail!("the centre has revoked this edge"),
                _ => tokio::time::sleep(crate::AFTER_FAILURE / 4).await,
            }
        }
    }

    /// Sends a learned photo to the centre. Best effort: the person's next visit yields another.
    pub async fn send_photo(&self, photo: GatePhoto) {
        let _ = self.ask(Ask::Learn(photo.into())).await;
    }

    async fn ask(&self, ask: Ask) -> Result<Answer> {
        self.line
            .load_full()
            .context("the edge has not reached NATS")?
            .ask(ask)
            .await
    }

    pub(super) async fn run(&self, running: Running) {
        tokio::join!(
            self.follow(running),
            self.refer(),
            heartbeat::keep_gauges(&self.parts)
        );
    }

    async fn follow(&self, running: Running) {
        let inbox = bus::inbox(&self.standing.campus);
        let client = keep_trying("reach NATS", async || {
            bus::connect(&self.settings, &inbox).await
        })
        .await;
        let identity = keep_trying("join the fleet", async || self.join(&client).await).await;
        self.is_revoked.store(identity.revoked, Ordering::Relaxed);
        let line = keep_trying("use the centre's key", async || {
            Line::new(&client, &self.secrets, &identity)
        })
        .await;
        let work = Work {
            edge: self,
            line: Arc::new(line),
            heard: Default::default(),
            key: watch::Sender::new(identity.key),
            report: Default::default(),
            history: Default::default(),
            ping_now: Notify::new(),
            identity,
            running,
        };
        self.line.store(Some(work.line.clone()));
        if !work.identity.revoked {
            keep_trying("read what the centre has sent before", async || {
                work.recall().await
            })
            .await;
            tokio::select! {
                () = work.keep_in_touch() => {}
                _ = async { tokio::join!(work.take_records(), work.upload(), work.take_orders()) } => {}
            }
        }
        self.is_revoked.store(true, Ordering::Relaxed);
        tracing::error!(
            "the centre has revoked this edge, so it removes its people, gates and tokens"
        );
        keep_trying("remove the campus's data", async || work.wipe().await).await;
    }

    /// Forwards faces that only the centre can match.
    async fn refer(&self) {
        let Some(mut referred) = self.referred.lock().ok().and_then(|mut it| it.take()) else {
            return;
        };
        let most = referred.max_capacity();
        let each = async |(referral, reply): Referred| {
            if let Ok(Answer::Opinion(opinion)) = self.ask(Ask::Refer(referral.into())).await {
                let _ = reply.send(opinion);
            }
        };
        futures_util::stream::poll_fn(|cx| referred.poll_recv(cx))
            .for_each_concurrent(most, each)
            .await;
    }
}

async fn next_pong(heard: &mut watch::Receiver<Option<Arc<Pong>>>) -> Result<Arc<Pong>> {
    heard.changed().await?;
    heard
        .borrow_and_update()
        .clone()
        .context("nothing was heard")
}
