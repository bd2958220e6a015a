//! One worker: a thread with its own runtime, sockets, pipeline and pools.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result};
use proxy_config::Limits;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, LocalRuntime};
use tokio::task::spawn_local;
use tokio_util::sync::CancellationToken;

use crate::exchange::Handler;
use crate::gates::GateApi;
use crate::net::bind::Sockets;
use crate::net::quic;
use crate::proxy::Blueprint;
use crate::proxy::cache::Storage;
use crate::proxy::listener::{Connections, Listener};
use crate::telemetry::Metrics;

/// For QUIC's closing packets to leave before their sockets go.
const LAST_PACKETS: Duration = Duration::from_millis(20);
/// Threads that resolve origins' names, on each worker.
const RESOLVERS: usize = 16;

/// A listener's settings, the same for every worker.
#[derive(Clone)]
pub struct Port {
    pub address: SocketAddr,
    pub tls: Option<Arc<rustls::ServerConfig>>,
    pub quic: Option<quic::Settings>,
}

pub struct Worker {
    pub ports: Vec<(Port, Sockets)>,
    pub blueprint: Blueprint,
    pub gates: GateApi,
    pub cache: Arc<Storage>,
    pub limits: Limits,
    pub metrics: Metrics,
    /// Cancelled to drain the node. A worker that ends for any reason cancels it too.
    pub stop: CancellationToken,
}

pub fn runtime() -> Result<LocalRuntime> {
    let mut builder = Builder::new_current_thread();
    builder
        .enable_all()
        .max_blocking_threads(RESOLVERS)
        .thread_name("resolver");
    builder
        .build_local(Default::default())
        .context("cannot start a runtime")
}

impl Worker {
    /// Returns once the worker is serving.
    pub fn spawn(self, index: usize) -> Result<JoinHandle<()>> {
        let (started, outcome) = mpsc::sync_channel(1);
        let thread = thread::Builder::new()
            .name(format!("worker-{index}"))
            .spawn(move || {
                let _stop_all = self.stop.clone().drop_guard();
                let ran = runtime().and_then(|runtime| {
                    let ran = runtime.block_on(self.run(|| drop(started.send(Ok(())))));
                    // A name lookup cannot be interrupted, and is not worth waiting for.
                    runtime.shutdown_background();
                    ran
                });
                if let Err(error) = ran {
                    let _ = started.send(Err(error));
                }
            })?;
        outcome.recv().context("a worker died while starting")??;
        Ok(thread)
    }

    async fn run(self, started: impl FnOnce()) -> Result<()> {
        let handler: Rc<dyn Handler> =
            Rc::new(self.blueprint.build(self.gates, &self.cache, &self.metrics));
        let connections = Connections::new(&self.metrics);
        for (port, sockets) in self.ports {
            let alt_svc = format!("h3=\":{}\"; ma=86400", port.address.port());
            let listener = Rc::new(Listener {
                handler: handler.clone(),
                limits: self.limits,
                tls: port.tls,
                alt_svc: port.quic.as_ref().and_then(|_| alt_svc.try_into().ok()),
                connections: connections.clone(),
            });
            if let Some((quic, (socket, seat))) = port.quic.zip(sockets.udp) {
                let incoming = quic.listen(socket, seat);
                let incoming =
                    incoming.with_context(|| format!("cannot serve QUIC on {}", port.address))?;
                spawn_local(listener.clone().serve_quic(incoming));
            }
            spawn_local(listener.serve_tcp(TcpListener::from_std(sockets.tcp)?));
        }
        started();
        self.stop.cancelled().await;
        connections.drain(self.limits.drain_timeout).await;
        tokio::time::sleep(LAST_PACKETS).await;
        Ok(())
    }
}
