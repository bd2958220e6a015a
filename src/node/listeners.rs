//! The node's listeners. A reload may add or remove them, and an upgrade inherits them.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use menshen_metrics::{Gauge, Metrics, UDP_BUFFER};
use menshen_net::bind::{Sockets, granted_buffer_size};
use menshen_net::dscp::mark;
use menshen_net::tls::{Authority, Certificates, Credentials};
use menshen_net::{quic, tls};
use proxy_config::{Limits, Listener, QuicStack};

use super::worker::{ListenerConfig, Worker, WorkerSockets, Workers};

#[derive(Default)]
pub struct BoundListeners(pub Vec<BoundListener>);

pub struct BoundListener {
    /// The address in the config, whose port may be 0.
    pub configured: SocketAddr,
    pub sockets: Sockets,
    /// Set from when the workers first serve it until they remove it.
    served: Option<(Listener, Option<Gauge>)>,
    is_open: bool,
}

pub struct ListenerResources {
    pub certificates: Arc<Certificates>,
    pub authority: Arc<Authority>,
    pub limits: Limits,
    pub metrics: Metrics,
    pub is_edge: bool,
}

pub fn bind(address: SocketAddr, with_udp: bool) -> Result<Sockets> {
    Sockets::bind(address, with_udp).map_err(|error| cannot_listen(address, error))
}

fn cannot_listen(address: SocketAddr, error: io::Error) -> anyhow::Error {
    let advice = match error.kind() {
        io::ErrorKind::AddrInUse => "; is another node running?",
        io::ErrorKind::PermissionDenied => "; a port under 1024 needs CAP_NET_BIND_SERVICE",
        io::ErrorKind::AddrNotAvailable => "; this machine has no such address",
        _ => "",
    };
    anyhow!("cannot listen on {address}: {error}{advice}")
}

impl BoundListeners {
    /// Finds or binds each listener's sockets, and returns their actual addresses.
    pub fn find_or_bind(&mut self, listeners: &[Listener]) -> Result<Vec<SocketAddr>> {
        let mut claimed = Vec::new();
        for listener in listeners {
            let asked = listener.address;
            let fits = |bound: &BoundListener| {
                let served = bound.served.as_ref().map(|(it, _)| Listener {
                    address: asked,
                    ..it.clone()
                });
                served.is_none_or(|served| served == *listener)
            };
            // For port 0, prefer a port that is already bound.
            let found = self.0.iter_mut().find(|bound| {
                let is_same =
                    bound.configured == asked && fits(bound) || bound.sockets.address == asked;
                is_same && !claimed.contains(&bound.sockets.address)
            });
            claimed.push(match found {
                Some(bound) => {
                    ensure!(
                        fits(bound),
                        "the listener on {asked} has changed, which needs `menshen upgrade`"
                    );
                    bound.sockets.address
                }
                None => {
                    let sockets = bind(asked, listener.quic != QuicStack::Off)?;
                    self.0
                        .push_mut(BoundListener::new(asked, sockets))
                        .sockets
                        .address
                }
            });
        }
        Ok(claimed)
    }

    /// `addresses` come from [`Self::find_or_bind`].
    pub async fn open(
        &mut self,
        listeners: &[Listener],
        addresses: &[SocketAddr],
        resources: &ListenerResources,
        workers: &Workers,
    ) -> Result<()> {
        for (listener, address) in listeners.iter().zip(addresses) {
            let bound = self.0.iter_mut().find(|it| it.sockets.address == *address);
            if let Some(bound) = bound.filter(|bound| !bound.is_open) {
                bound.open(listener, resources, workers).await?;
            }
        }
        Ok(())
    }

    pub async fn close_all_but(&mut self, addresses: &[SocketAddr], workers: &Workers) {
        for bound in &mut self.0 {
            let address = bound.sockets.address;
            if !addresses.contains(&address) {
                bound.sockets.tcp.clear();
                if std::mem::take(&mut bound.is_open) {
                    let _ = workers
                        .run_on_each(|| move |it: &mut Worker| it.close(address))
                        .await;
                }
            }
        }
    }

    /// Releases the sockets on which neither this process nor an older one has connections.
    pub async fn release_unused(&mut self, draining_pids: &[u32], workers: &Workers) {
        let mut kept = Vec::new();
        for bound in &mut self.0 {
            let (address, own) = (bound.sockets.address, std::process::id());
            bound
                .sockets
                .retain_ranges(|process| process == own || draining_pids.contains(&process));
            let is_idle = async || {
                let each = workers
                    .run_on_each(|| move |it: &mut Worker| it.is_idle(address))
                    .await;
                each.is_ok_and(|each| !each.contains(&false))
            };
            let is_ours_alone = bound.sockets.ranges.iter().all(|bank| bank.process == own);
            if !bound.is_open && is_ours_alone && is_idle().await {
                let _ = workers
                    .run_on_each(|| move |it: &mut Worker| it.remove(address))
                    .await;
            } else {
                kept.push(address);
            }
        }
        self.0.retain(|bound| kept.contains(&bound.sockets.address));
    }
}

impl BoundListener {
    pub fn new(configured: SocketAddr, sockets: Sockets) -> Self {
        Self {
            configured,
            sockets,
            served: None,
            is_open: false,
        }
    }

    async fn open(
        &mut self,
        listener: &Listener,
        resources: &ListenerResources,
        workers: &Workers,
    ) -> Result<()> {
        let address = self.sockets.address;
        let credentials = Credentials {
            certificates: resources.certificates.clone(),
            client_verifier: Some(
                resources
                    .authority
                    .client_verifier(listener.client_certificates, resources.is_edge),
            ),
        };
        let quic = || {
            let reset_key = resources
                .authority
                .derive_key(&format!("stateless reset on {address}"));
            quic::Settings::new(
                listener,
                resources.limits,
                credentials.clone(),
                reset_key,
                resources.metrics.clone(),
            )
        };
        let port = ListenerConfig {
            address,
            settings: listener.clone(),
            tls: listener
                .tls
                .then(|| tls::tcp_server(credentials.clone()))
                .transpose()?,
            quic: (listener.quic != QuicStack::Off).then(quic).transpose()?,
        };
        let per_worker = self.distribute_sockets(listener, workers.count());
        let per_worker = per_worker.map_err(|error| cannot_listen(address, error))?;
        self.served.get_or_insert_with(|| {
            let granted = per_worker
                .first()
                .and_then(|it| granted_buffer_size(&it.udp.as_ref()?.0).ok());
            let gauge = granted.map(|bytes| {
                let gauge = resources
                    .metrics
                    .gauge(UDP_BUFFER, &[("listener", &address.to_string())]);
                gauge.set(bytes as i64);
                gauge
            });
            (listener.clone(), gauge)
        });
        self.is_open = true;
        let mut per_worker = per_worker.into_iter();
        let opened = workers.run_on_each(|| {
            let (port, share) = (port.clone(), per_worker.next().unwrap_or_default());
            move |worker: &mut Worker| worker.open(port, share)
        });
        opened
            .await
            .context("cannot open a listener")?
            .into_iter()
            .collect()
    }

    /// An inherited listener may have more TCP sockets than there are workers now.
    fn distribute_sockets(
        &mut self,
        listener: &Listener,
        workers: usize,
    ) -> io::Result<Vec<WorkerSockets>> {
        let mut per_worker = Vec::from_iter((0..workers).map(|_| WorkerSockets::default()));
        let dscp = listener.dscp.unwrap_or(0);
        self.sockets.grow_tcp(workers)?;
        for (index, socket) in self.sockets.tcp.iter().enumerate() {
            mark(socket, dscp)?;
            per_worker[index % workers].tcp.push(socket.try_clone()?);
        }
        if listener.quic != QuicStack::Off && self.served.is_none() {
            let bank =
                self.sockets
                    .assign_to_workers(std::process::id(), workers, listener.udp_buffer)?;
            for (share, udp) in per_worker.iter_mut().zip(bank) {
                mark(&udp.0, dscp)?;
                share.udp = Some(udp);
            }
        }
        Ok(per_worker)
    }
}
