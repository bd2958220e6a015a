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
use menshen_net::steering::Seat;
use menshen_proxy::listener::{Connections, Listener, Parting};
use menshen_proxy::{Blueprint, Proxy, ValidKeys};
use menshen_runtime::panic_guard::Vital;
use proxy_config::Limits;
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::Plugin;
use super::services::Services;

/// Time for QUIC's closing packets to be sent before their sockets close.
const LAST_PACKETS: Duration = Duration::from_millis(20);

/// A listener's settings, the same for every worker.
#[derive(Clone)]
pub struct Port {
    pub address: SocketAddr,
    pub settings: proxy_config::Listener,
    pub tls: Option<Arc<rustls::ServerConfig>>,
    pub quic: Option<quic::Settings>,
}

/// One worker's sockets. `udp` is `None` for a reopened listener, which still has its UDP socket.
#[derive(Default)]
pub struct Share {
    pub tcp: Vec<TcpListener>,
    pub udp: Option<(UdpSocket, Seat)>,
}

type Order = Box<dyn FnOnce(&mut Worker) + Send>;

pub struct Workers {
    orders: Vec<mpsc::Sender<Order>>,
    threads: Vec<JoinHandle<()>>,
}

pub struct Worker {
    proxy: Proxy,
    limits: Limits,
    connections: Connections,
    doors: HashMap<SocketAddr, Door>,
}

struct Door {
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
        blueprint: &Arc<Blueprint>,
        services: &Services,
        stop: &CancellationToken,
    ) -> Result<Self> {
        let (mut orders, mut threads) = (Vec::new(), Vec::new());
        for index in 0..count {
            let (blueprint, services, stop) = (blueprint.clone(), services.clone(), stop.clone());
            let (sender, receiver) = mpsc::channel(1);
            let thread = thread::Builder::new().name(format!("worker-{index}"));
            threads.push(thread.spawn(move || {
                let _stop_all = stop.clone().drop_guard();
                match menshen_runtime::local_runtime() {
                    Ok(runtime) => runtime.block_on(async {
                        Worker::new(index, blueprint, &services)
                            .run(receiver, stop)
                            .await
                    }),
                    Err(error) => tracing::error!("{error:#}"),
                }
            })?);
            orders.push(sender);
        }
        Ok(Self { orders, threads })
    }

    pub fn count(&self) -> usize {
        self.orders.len()
    }

    /// Calls `job` once per worker, runs the closure on that worker, and collects the results.
    pub async fn each<T, F>(&self, mut job: impl FnMut() -> F) -> Result<Vec<T>>
    where
        T: Send + 'static,
        F: FnOnce(&mut Worker) -> T + Send + 'static,
    {
        let asked = self.orders.iter().map(|orders| {
            let (job, (reply, answer)) = (job(), oneshot::channel());
            async move {
                let _ = orders
                    .send(Box::new(|worker| drop(reply.send(job(worker)))))
                    .await;
                answer.await.context("a worker has stopped")
            }
        });
        join_all(asked).await.into_iter().collect()
    }

    /// Completes once every worker's clients have disconnected.
    pub async fn hand_over(&self) {
        let parted = self.each(|| {
            |worker: &mut Worker| {
                let doors = Vec::from_iter(
                    worker
                        .doors
                        .values_mut()
                        .map(|it| it.part(Parting::HandOver)),
                );
                spawn_local(async { drop(join_all(doors).await) })
            }
        });
        join_all(parted.await.unwrap_or_default()).await;
        while !self
            .each(|| |it: &mut Worker| it.doors.values().all(Door::is_idle))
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

impl Door {
    fn part(&mut self, parting: Parting) -> impl Future<Output = ()> + use<> {
        self.listener.borrow().connections.part(parting)
    }

    fn is_idle(&self) -> bool {
        Rc::strong_count(&self.closing) == 1
    }
}

impl Worker {
    fn new(index: usize, blueprint: Arc<Blueprint>, services: &Services) -> Self {
        let (gates, telemetry) = (services.doors.local_service(), &services.telemetry);
        spawn_local(count_tasks(telemetry.metrics().gauge(TASKS, &[])));
        Self {
            proxy: Proxy::new(&blueprint, index, gates, &services.cache, telemetry),
            limits: blueprint.config.limits,
            connections: Connections::new(telemetry.metrics()),
            doors: HashMap::new(),
        }
    }

    async fn run(mut self, mut orders: mpsc::Receiver<Order>, stop: CancellationToken) {
        while let Some(Some(order)) = stop.run_until_cancelled(orders.recv()).await {
            order(&mut self);
        }
        drop(orders);
        self.connections.drain(self.limits.drain_timeout).await;
        tokio::time::sleep(LAST_PACKETS).await;
    }

    pub fn reload(&mut self, blueprint: &Blueprint) {
        self.proxy.reload(blueprint);
    }

    pub fn keep_only(&mut self, valid: &ValidKeys) {
        self.proxy.keep_only(valid);
    }

    pub fn warm(&mut self) {
        self.proxy.warm();
    }

    pub fn open(&mut self, port: Port, share: Share) -> Result<()> {
        let alt_svc = format!("h3=\":{}\"; ma=86400", port.address.port());
        let listener = Rc::new(Listener {
            handler: self.proxy.handler(),
            limits: self.limits,
            tls: port.tls,
            alt_svc: port.quic.as_ref().and_then(|_| alt_svc.try_into().ok()),
            proxy_protocol: port.settings.proxy_protocol,
            client_certificates: port.settings.client_certificates,
            connections: self.connections.beside(),
            log: Default::default(),
        });
        let door = self.doors.entry(port.address).or_insert_with(|| Door {
            listener: Rc::new(listener.clone().into()),
            quic: None,
            closing: Rc::default(),
        });
        door.listener.replace(listener.clone());
        if let Some((quic, (socket, seat))) = port.quic.zip(share.udp) {
            let incoming = quic.listen(socket, seat);
            let mut incoming =
                incoming.with_context(|| format!("cannot serve QUIC on {}", port.address))?;
            let present = door.listener.clone();
            door.quic = Some(AbortOnDropHandle::new(spawn_local(async move {
                let _vital = Vital;
                while let Some(connection) = incoming.next().await {
                    let listener = present.borrow().clone();
                    listener.admit_quic(connection);
                }
            })));
        }
        for socket in share.tcp {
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
        if let Some(door) = self.doors.get_mut(&address) {
            let (parted, closing) = (door.part(Parting::Close), door.closing.clone());
            spawn_local(async move {
                parted.await;
                tokio::time::sleep(LAST_PACKETS).await;
                drop(closing);
            });
        }
    }

    /// Only meaningful for a closed listener.
    pub fn is_idle(&self, address: SocketAddr) -> bool {
        self.doors.get(&address).is_none_or(Door::is_idle)
    }

    pub fn forget(&mut self, address: SocketAddr) {
        self.doors.remove(&address);
    }
}
