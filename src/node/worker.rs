//! The workers. Each is a thread with its own runtime, sockets, pipeline and pools.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::rc::Rc;
use std::sync::Arc;
use std::thread;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use futures_util::future::join_all;
use menshen_metrics::{Gauge, TASKS};
use menshen_net::quic;
use menshen_net::steering::WorkerId;
use menshen_proxy::listener::{Connections, DrainReason, Listener};
use menshen_proxy::{Proxy, ProxyBuilder, ValidKeys};
use menshen_runtime::panic_guard::AbortOnPanic;
use proxy_config::Limits;
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::Plugin;
use super::services::Services;

/// Time for QUIC's closing packets to be sent before their sockets close.
const CLOSE_FLUSH_DELAY: Duration = Duration::from_millis(20);

/// A listener's settings, the same for every worker.
#[derive(Clone)]
pub struct ListenerConfig {
    pub address: SocketAddr,
    pub settings: proxy_config::Listener,
    pub tls: Option<Arc<rustls::ServerConfig>>,
    pub quic: Option<quic::Settings>,
}

/// One worker's sockets. `udp` is `None` for a reopened listener, which still has its UDP socket.
#[derive(Default)]
pub struct WorkerSockets {
    pub tcp: Vec<TcpListener>,
    pub udp: Option<(UdpSocket, WorkerId)>,
}

type Job = Box<dyn FnOnce(&mut Worker) + Send>;

pub struct Workers {
    jobs: Vec<mpsc::Sender<Job>>,
    threads: Vec<JoinHandle<()>>,
}

pub struct Worker {
    proxy: Proxy,
    limits: Limits,
    connections: Connections,
    listeners: HashMap<SocketAddr, WorkerListener>,
}

struct WorkerListener {
    listener: Rc<RefCell<Rc<Listener>>>,
    /// Keeps running while connections drain, because they share its socket.
    quic: Option<AbortOnDropHandle<()>>,
    /// Each close holds a clone until its connections have ended.
    closing: Rc<()>,
}

impl Workers {
    /// The workers drain when `stop` is cancelled. A worker that exits for any reason cancels it.
    pub fn start(
        count: usize,
        builder: &Arc<ProxyBuilder>,
        services: &Services,
        stop: &CancellationToken,
    ) -> Result<Self> {
        let (mut jobs, mut threads) = (Vec::new(), Vec::new());
        for index in 0..count {
            let (builder, services, stop) = (builder.clone(), services.clone(), stop.clone());
            let (sender, receiver) = mpsc::channel(1);
            let thread = thread::Builder::new().name(format!("worker-{index}"));
            threads.push(thread.spawn(move || {
                let _stop_all = stop.clone().drop_guard();
                match menshen_runtime::local_runtime() {
                    Ok(runtime) => runtime.block_on(async {
                        Worker::new(index, builder, &services)
                            .run(receiver, stop)
                            .await
                    }),
                    Err(error) => tracing::error!("{error:#}"),
                }
            })?);
            jobs.push(sender);
        }
        Ok(Self { jobs, threads })
    }

    pub fn count(&self) -> usize {
        self.jobs.len()
    }

    /// Calls `job` once per worker, runs the closure on that worker, and collects the results.
    pub async fn run_on_each<T, F>(&self, mut job: impl FnMut() -> F) -> Result<Vec<T>>
    where
        T: Send + 'static,
        F: FnOnce(&mut Worker) -> T + Send + 'static,
    {
        let asked = self.jobs.iter().map(|jobs| {
            let (job, (reply, answer)) = (job(), oneshot::channel());
            async move {
                let _ = jobs
                    .send(Box::new(|worker| drop(reply.send(job(worker)))))
                    .await;
                answer.await.context("a worker has stopped")
            }
        });
        join_all(asked).await.into_iter().collect()
    }

    /// Completes once every worker's clients have disconnected, and none can come back for an answer.
    pub async fn hand_over(&self) {
        let drained = self.run_on_each(|| {
            |worker: &mut Worker| {
                let listeners = Vec::from_iter(
                    worker
                        .listeners
                        .values_mut()
                        .map(|it| it.close_connections(DrainReason::HandOver)),
                );
                spawn_local(async { drop(join_all(listeners).await) })
            }
        });
        join_all(drained.await.unwrap_or_default()).await;
        while !self
            .run_on_each(|| {
                |it: &mut Worker| {
                    !it.proxy.has_recordings() && it.listeners.values().all(WorkerListener::is_idle)
                }
            })
            .await
            .unwrap_or_default()
            .iter()
            .all(|idle| *idle)
        {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// Blocks.
    pub fn join(self) {
        self.threads
            .into_iter()
            .for_each(|thread| drop(thread.join()));
    }
}

async fn count_tasks(gauge: Gauge) {
    let runtime = tokio::runtime::Handle::current().metrics();
    loop {
        gauge.set(runtime.num_alive_tasks() as i64);
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
}

impl WorkerListener {
    fn close_connections(&mut self, reason: DrainReason) -> impl Future<Output = ()> + use<> {
        self.listener.borrow().connections.start_drain(reason)
    }

    fn is_idle(&self) -> bool {
        Rc::strong_count(&self.closing) == 1
    }
}

impl Worker {
    fn new(index: usize, builder: Arc<ProxyBuilder>, services: &Services) -> Self {
        let (gates, telemetry) = (services.doors.local_service(), &services.telemetry);
        spawn_local(count_tasks(telemetry.metrics().gauge(TASKS, &[])));
        Self {
            proxy: Proxy::new(&builder, index, gates, &services.cache, telemetry),
            limits: builder.config.limits,
            connections: Connections::new(telemetry.metrics()),
            listeners: HashMap::new(),
        }
    }

    async fn run(mut self, mut jobs: mpsc::Receiver<Job>, stop: CancellationToken) {
        while let Some(Some(job)) = stop.run_until_cancelled(jobs.recv()).await {
            job(&mut self);
        }
        drop(jobs);
        self.connections.drain(self.limits.drain_timeout).await;
        tokio::time::sleep(CLOSE_FLUSH_DELAY).await;
    }

    pub fn reload(&mut self, builder: &ProxyBuilder) {
        self.proxy.reload(builder);
    }

    pub fn retain_keys(&mut self, valid: &ValidKeys) {
        self.proxy.revoke_all_except(valid);
    }

    pub fn warm(&mut self) {
        self.proxy.warm();
    }

    pub fn open(&mut self, port: ListenerConfig, sockets: WorkerSockets) -> Result<()> {
        let alt_svc = format!(
            "h3=\":{}\"; ma=86400",
            port.settings.public_port.unwrap_or(port.address.port())
        );
        let listener = Rc::new(Listener {
            handler: self.proxy.handler(),
            limits: self.limits,
            tls: port.tls,
            alt_svc: port.quic.as_ref().and_then(|_| alt_svc.try_into().ok()),
            proxy_protocol: port.settings.proxy_protocol,
            connections: self.connections.sibling(),
            log: Default::default(),
        });
        let entry = self
            .listeners
            .entry(port.address)
            .or_insert_with(|| WorkerListener {
                listener: Rc::new(listener.clone().into()),
                quic: None,
                closing: Rc::default(),
            });
        entry.listener.replace(listener.clone());
        if let Some((quic, (socket, worker_id))) = port.quic.zip(sockets.udp) {
            let incoming = quic.listen(socket, worker_id);
            let mut incoming =
                incoming.with_context(|| format!("cannot serve QUIC on {}", port.address))?;
            let current = entry.listener.clone();
            entry.quic = Some(AbortOnDropHandle::new(spawn_local(async move {
                let _abort_on_panic = AbortOnPanic;
                while let Some(connection) = incoming.next().await {
                    let listener = current.borrow().clone();
                    listener.accept_quic(connection);
                }
            })));
        }
        for socket in sockets.tcp {
            spawn_local(
                listener
                    .clone()
                    .serve_tcp(tokio::net::TcpListener::from_std(socket)?),
            );
        }
        Ok(())
    }

    /// Requests in progress are allowed to finish.
    pub fn close(&mut self, address: SocketAddr) {
        if let Some(entry) = self.listeners.get_mut(&address) {
            let (drained, closing) = (
                entry.close_connections(DrainReason::Close),
                entry.closing.clone(),
            );
            spawn_local(async move {
                drained.await;
                tokio::time::sleep(CLOSE_FLUSH_DELAY).await;
                drop(closing);
            });
        }
    }

    /// Only meaningful for a closed listener.
    pub fn is_idle(&self, address: SocketAddr) -> bool {
        self.listeners
            .get(&address)
            .is_none_or(WorkerListener::is_idle)
    }

    pub fn remove(&mut self, address: SocketAddr) {
        self.listeners.remove(&address);
    }
}
