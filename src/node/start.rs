//! Starts a node's parts in order, and stops them on a signal.

use std::fs::DirBuilder;
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use proxy_config::{Config, QuicStack};
use tokio::runtime::LocalRuntime;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::interval;
use tokio_util::sync::CancellationToken;

use super::control::Control;
use super::services::Services;
use super::worker::{self, Port, Worker};
use crate::net::bind::{Sockets, bind};
use crate::net::quic;
use crate::net::tls::{self, Authority, Certificates};
use crate::proxy::Blueprint;
use crate::proxy::listener::{Connections, Listener};
use crate::telemetry::Metrics;

/// The admin address answers until the workers have drained, and then has this long for its own.
const ADMIN_DRAIN: Duration = Duration::from_secs(2);
/// A supervisor may signal both the process and its group, which is one signal and not two.
const ECHO: Duration = Duration::from_millis(200);
/// The allocator returns freed memory only while it is busy, so a node that fell quiet after a
/// burst would keep the burst's.
const TRIM_EVERY: Duration = Duration::from_secs(1);
const RENEW_EVERY: Duration = Duration::from_secs(86_400);

/// A node that is serving.
pub struct Node {
    /// The listeners' addresses, in the config's order, with the ports that they really got.
    pub addresses: Vec<SocketAddr>,
    pub admin: SocketAddr,
    pub services: Services,
    authority: Authority,
    certificates: Vec<Arc<Certificates>>,
    workers: Vec<JoinHandle<()>>,
    admin_connections: Connections,
    signals: [Signal; 2],
    stop: CancellationToken,
    runtime: LocalRuntime,
}

impl Node {
    pub fn start(config: Arc<Config>) -> Result<Self> {
        // Each stream to an HTTP/1.1 origin is a descriptor, and the usual soft limit is 1,024.
        if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
            tracing::warn!("cannot raise the limit on open files: {error}");
        }
        let runtime = worker::runtime()?;
        let entered = runtime.enter();
        let signals = [
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        ];
        drop(entered);

        // Sockets come first, so that a node started twice stops before it touches the data.
        let count = worker_count(&config);
        let sockets = config
            .listeners
            .iter()
            .map(|listener| claim(listener.address, listener.quic != QuicStack::Off, count));
        let sockets = sockets.collect::<Result<Vec<_>>>()?;
        let (admin, admin_sockets) = claim(config.admin, false, 1)?;

        let data_dir = &config.data_dir;
        let made = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(data_dir);
        made.with_context(|| format!("cannot create the data folder {}", data_dir.display()))?;
        let authority = Authority::open(data_dir)?;
        let sites = Certificates::new(&config.sites, &authority)?;
        let own = Certificates::of_this_machine(&authority)?;
        let blueprint = Blueprint::new(config.clone())?;
        let services = Services::start(&config)?;
        let (metrics, stop) = (Metrics::default(), CancellationToken::new());

        let mut shares: Vec<Vec<_>> = (0..count).map(|_| Vec::new()).collect();
        let mut addresses = Vec::new();
        for (listener, (address, sockets)) in config.listeners.iter().zip(sockets) {
            let reset_key = authority.derive_key(&format!("stateless reset on {address}"));
            let quic = || {
                quic::Settings::new(
                    listener,
                    config.limits,
                    sites.clone(),
                    reset_key,
                    metrics.clone(),
                )
            };
            let port = Port {
                address,
                tls: listener
                    .tls
                    .then(|| tls::tcp_server(sites.clone()))
                    .transpose()?,
                quic: (listener.quic != QuicStack::Off).then(quic).transpose()?,
            };
            for (share, sockets) in shares.iter_mut().zip(sockets) {
                share.push((port.clone(), sockets));
            }
            addresses.push(address);
        }
        let workers = shares.into_iter().enumerate().map(|(index, ports)| {
            let (blueprint, metrics, stop) = (blueprint.clone(), metrics.clone(), stop.clone());
            Worker {
                ports,
                blueprint,
                gates: services.gate_api(),
                cache: services.cache.clone(),
                limits: config.limits,
                metrics,
                stop,
            }
            .spawn(index)
        });
        let workers = workers.collect::<Result<_>>()?;

        let admin_connections = Connections::new(&metrics);
        let listener = Rc::new(Listener {
            handler: Rc::new(Control::new(
                services.clone(),
                metrics,
                stop.clone(),
                config.limits,
            )),
            limits: config.limits,
            tls: (!admin.ip().is_loopback())
                .then(|| tls::tcp_server(own.clone()))
                .transpose()?,
            alt_svc: None,
            connections: admin_connections.clone(),
        });
        for sockets in admin_sockets {
            let socket =
                runtime.block_on(async { tokio::net::TcpListener::from_std(sockets.tcp) })?;
            runtime.spawn_local(listener.clone().serve_tcp(socket));
        }
        let certificates = vec![sites, own];
        Ok(Self {
            addresses,
            admin,
            services,
            authority,
            certificates,
            workers,
            admin_connections,
            signals,
            stop,
            runtime,
        })
    }

    pub fn ca_file(&self) -> PathBuf {
        self.authority.certificate_file.clone()
    }

    /// Serves until SIGTERM or SIGINT, then drains. A second signal cuts the drain short.
    pub fn run(self) -> Result<()> {
        let Self {
            signals: [mut terminate, mut interrupt],
            stop,
            workers,
            ..
        } = self;
        let mut signalled =
            async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
        let ended = self.runtime.block_on(async {
            let mut daily = interval(RENEW_EVERY);
            daily.reset();
            let mut trim = interval(TRIM_EVERY);
            let asked = loop {
                tokio::select! {
                    () = signalled() => break true,
                    () = stop.cancelled() => break false,
                    _ = trim.tick() => mimalloc::collect(true),
                    _ = daily.tick() => renew(&self.certificates, &self.authority),
                }
            };
            tracing::info!("draining; signal again to stop at once");
            stop.cancel();
            self.services.begin_drain();
            let signalled_again = async {
                let first = Instant::now();
                while first.elapsed() < ECHO {
                    signalled().await;
                }
            };
            let joined = tokio::task::spawn_blocking(|| {
                workers.into_iter().for_each(|worker| drop(worker.join()))
            });
            tokio::select! {
                _ = joined => {}
                () = signalled_again => bail!("stopped before the requests in progress had ended"),
            }
            self.admin_connections.drain(ADMIN_DRAIN).await;
            ensure!(asked, "a worker stopped unexpectedly");
            Ok(())
        });
        self.runtime.shutdown_background();
        self.services.stop();
        ended
    }
}

fn renew(certificates: &[Arc<Certificates>], authority: &Authority) {
    for certificates in certificates {
        if let Err(error) = certificates.renew(authority) {
            tracing::warn!("cannot renew the node's certificates: {error:#}");
        }
    }
}

fn worker_count(config: &Config) -> usize {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let engine = if config.serves_gates() {
        config.recognition.threads
    } else {
        0
    };
    config.workers.unwrap_or(
        cores
            .saturating_sub(engine)
            .clamp(1, proxy_config::MAX_WORKERS),
    )
}

fn claim(address: SocketAddr, quic: bool, workers: usize) -> Result<(SocketAddr, Vec<Sockets>)> {
    let sockets = bind(address, quic, workers).map_err(|error| {
        let advice = match error.kind() {
            io::ErrorKind::AddrInUse => "; is another node running?",
            io::ErrorKind::PermissionDenied => "; a port under 1024 needs CAP_NET_BIND_SERVICE",
            io::ErrorKind::AddrNotAvailable => "; this machine has no such address",
            _ => "",
        };
        anyhow!("cannot listen on {address}: {error}{advice}")
    })?;
    let first = sockets.first().context("a node needs a worker")?;
    Ok((first.tcp.local_addr()?, sockets))
}
