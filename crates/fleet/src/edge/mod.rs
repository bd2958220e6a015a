//! The edge role: replicates its campus from the centre and makes decisions locally.

mod api_keys;
mod commands;
mod heartbeat;
mod joining;
mod passages;
mod relay;
mod replication;
mod rpc;
mod uploads;

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use arc_swap::ArcSwapOption;
use futures_util::StreamExt;
use menshen_access::Faces;
use menshen_gate_server::{RemoteSearchCall, RemoteSearchClient};
use menshen_people::GatePhoto;
use menshen_store::Db;
use tokio::sync::{Notify, mpsc, watch};

use self::joining::{Identity, JoinState};
use self::rpc::RpcClient;
use crate::crypto::NodeKeys;
use crate::wire::{Ping, Pong, RpcRequest, RpcResponse};
use crate::{FleetServices, ProxyHandles, bus, retry_forever};

/// A site that still wants its certificate asks again within this.
const REFUSAL_LIFETIME: Duration = Duration::from_secs(120);

struct CertificateRefusal {
    names: Vec<String>,
    why: String,
    at: Instant,
}

pub struct Edge {
    settings: proxy_config::Fleet,
    services: FleetServices,
    keys: NodeKeys,
    join_state: JoinState,
    rpc: ArcSwapOption<RpcClient>,
    search_sender: RemoteSearchClient,
    search_requests: Mutex<Option<mpsc::Receiver<RemoteSearchCall>>>,
    /// Why the centre rejected the latest certificate request.
    certificate_refusal: ArcSwapOption<CertificateRefusal>,
    is_revoked: AtomicBool,
}

/// State shared by the edge's tasks once it has joined.
struct EdgeTasks<'a> {
    edge: &'a Edge,
    identity: Identity,
    rpc: Arc<RpcClient>,
    handles: ProxyHandles,
    pongs: watch::Sender<Option<Arc<Pong>>>,
    campus_key: watch::Sender<Option<[u8; 32]>>,
    /// The fields that other tasks set for the next ping.
    next_ping: RefCell<Ping>,
    health_history: RefCell<heartbeat::HealthHistory>,
    ping_now: Notify,
}

impl Edge {
    pub(super) async fn open(
        settings: proxy_config::Fleet,
        services: FleetServices,
        (search_sender, search_requests): (RemoteSearchClient, mpsc::Receiver<RemoteSearchCall>),
    ) -> Result<Self> {
        let join_state = JoinState::load(&settings, &services).await?;
        (join_state.identity.iter()).for_each(|it| services.relay.set_node(it.serial));
        let replica = services.store.read(Db::replica_state).await?;
        search_sender.set_enabled(replica.as_ref().is_some_and(|it| it.faces == Faces::Centre));
        services.has_synced.store(
            replica.is_some_and(|it| it.fresh_at.is_some()),
            Ordering::Relaxed,
        );
        Ok(Self {
            keys: NodeKeys::load(&services.store).await?,
            certificate_refusal: ArcSwapOption::empty(),
            is_revoked: join_state
                .identity
                .as_ref()
                .is_some_and(|it| it.revoked)
                .into(),
            rpc: ArcSwapOption::empty(),
            search_requests: Some(search_requests).into(),
            join_state,
            settings,
            services,
            search_sender,
        })
    }

    /// Why the edge should get no traffic. Being disconnected from the centre is not a reason.
    pub fn not_ready_reason(&self) -> Option<(&'static str, &'static str)> {
        if self.is_revoked.load(Ordering::Relaxed) {
            return Some(("revoked", "the centre has revoked this edge"));
        }
        let is_new = !self.services.has_synced.load(Ordering::Relaxed);
        is_new.then_some((
            "not_synced",
            "this edge has yet to get its campus from the centre",
        ))
    }

    /// Returns a certificate and its key as PEM. Retries while the centre is unreachable.
    pub async fn certificate(&self, names: Vec<String>, is_public: bool) -> Result<String> {
        loop {
            let request = RpcRequest::Certificate {
                names: names.clone(),
                is_public,
            };
            match self.request(request).await {
                Ok(RpcResponse::Text(pem)) => {
                    self.certificate_refusal
                        .rcu(|it| it.clone().filter(|it| it.names != names));
                    return Ok(pem);
                }
                Ok(RpcResponse::Refused(why)) => {
                    let error = anyhow!("the centre says: {why}");
                    let at = Instant::now();
                    self.certificate_refusal
                        .store(Some(CertificateRefusal { names, why, at }.into()));
                    return Err(error);
                }
                Ok(RpcResponse::Revoked) => bail!("the centre has revoked this edge"),
                _ => tokio::time::sleep(crate::RETRY_DELAY / 4).await,
            }
        }
    }

    fn certificate_problem(&self) -> Option<String> {
        let refusal = self.certificate_refusal.load_full()?;
        (refusal.at.elapsed() < REFUSAL_LIFETIME)
            .then(|| format!("it has no certificate: {}", refusal.why))
    }

    /// Sends a learned photo to the centre. Best effort: the person's next visit yields another.
    pub async fn send_photo(&self, photo: GatePhoto) {
        let _ = self.request(RpcRequest::Learn(photo.into())).await;
    }

    async fn request(&self, request: RpcRequest) -> Result<RpcResponse> {
        self.rpc
            .load_full()
            .context("the edge has not reached NATS")?
            .request(request)
            .await
    }

    pub(super) async fn run(&self, handles: ProxyHandles) {
        let link = relay::SharedLink::default();
        tokio::join!(
            self.follow_centre(handles, &link),
            self.forward_queries(&link),
            self.forward_remote_searches(),
            heartbeat::update_gauges(&self.services)
        );
    }

    async fn follow_centre(&self, handles: ProxyHandles, link: &relay::SharedLink) {
        let inbox = bus::inbox(&self.join_state.campus);
        let client = retry_forever("reach NATS", async || {
            bus::connect(&self.settings, &inbox).await
        })
        .await;
        let identity = retry_forever("join the fleet", async || self.join(&client).await).await;
        self.services.relay.set_node(identity.serial);
        self.is_revoked.store(identity.revoked, Ordering::Relaxed);
        let rpc = retry_forever("use the centre's key", async || {
            RpcClient::new(&client, &self.keys, &identity)
        })
        .await;
        let tasks = EdgeTasks {
            edge: self,
            rpc: Arc::new(rpc),
            pongs: Default::default(),
            campus_key: watch::Sender::new(identity.key),
            next_ping: Default::default(),
            health_history: Default::default(),
            ping_now: Notify::new(),
            identity,
            handles,
        };
        self.rpc.store(Some(tasks.rpc.clone()));
        if !tasks.identity.revoked {
            retry_forever("read what the centre has sent before", async || {
                tasks.load_applied_state().await
            })
            .await;
            tokio::select! {
                () = tasks.run_heartbeat() => {}
                () = retry_forever("relay streams", async || tasks.relay_streams(&client, link).await) => {}
                _ = async { tokio::join!(tasks.replicate(), tasks.upload(), tasks.run_commands(), tasks.exchange_passages()) } => {}
            }
        }
        self.is_revoked.store(true, Ordering::Relaxed);
        tracing::error!(
            "the centre has revoked this edge, so it removes its people, gates and tokens"
        );
        retry_forever("remove the API keys", async || {
            self.services.keys.replace(None)
        })
        .await;
        retry_forever("remove the campus's data", async || tasks.wipe().await).await;
    }

    /// Forwards faces that only the centre can match.
    async fn forward_remote_searches(&self) {
        let Some(mut search_requests) = self
            .search_requests
            .lock()
            .ok()
            .and_then(|mut it| it.take())
        else {
            return;
        };
        let most = search_requests.max_capacity();
        let each = async |(search, reply): RemoteSearchCall| {
            if let Ok(RpcResponse::Opinion(result)) =
                self.request(RpcRequest::Refer(search.into())).await
            {
                let _ = reply.send(result);
            }
        };
        futures_util::stream::poll_fn(|cx| search_requests.poll_recv(cx))
            .for_each_concurrent(most, each)
            .await;
    }
}

async fn next_pong(pongs: &mut watch::Receiver<Option<Arc<Pong>>>) -> Result<Arc<Pong>> {
    pongs.changed().await?;
    pongs
        .borrow_and_update()
        .clone()
        .context("nothing was heard")
}
