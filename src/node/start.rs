//! Starts a node's components in order.

use std::fs::DirBuilder;
use std::net::SocketAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result, ensure};
use menshen_admin::NodeHandles;
use menshen_diagnostics::Telemetry;
use menshen_keys::KeyStore;
use menshen_metrics::{DRAINING_PROCESSES, ENGINE_THREADS, Gauge, RESUME_MEMORY};
use menshen_net::tls;
use menshen_net::tls::{Authority, Certificates, Credentials, SiteCertificates};
use menshen_proxy::cache::Storage;
use menshen_proxy::listener::{Connections, Listener};
use menshen_proxy::{Explainer, ProxyBuilder, UpstreamMonitor, ValidKeys, managed_sites};
use proxy_config::Config;
use tokio::runtime::LocalRuntime;
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_local;
use tokio_util::sync::CancellationToken;

use super::admin_server::AdminServer;
use super::listeners::{BoundListener, BoundListeners, ListenerResources};
use super::plugin::ServingContext;
use super::reload::{tls_port, warnings};
use super::renewal::Renewal;
use super::route_guards::GuardedRoutes;
use super::run::EventSources;
use super::services::Services;
use super::socket_handoff::InheritedSockets;
use super::upgrade_ipc::PeerProcesses;
use super::worker::Workers;
use super::{Doors, Plugin, listeners, systemd};

/// Reads the config at startup and on each reload.
pub type ConfigSource = Arc<dyn Fn() -> Result<Config> + Send + Sync>;

pub struct Node {
    pub services: Services,
    pub(super) state: NodeState,
    pub(super) events: EventSources,
    pub(super) runtime: LocalRuntime,
    handoff: Option<InheritedSockets>,
}

/// The state that reloads and upgrades change.
pub(super) struct NodeState {
    pub source: ConfigSource,
    pub builder: Arc<ProxyBuilder>,
    pub explainer: Explainer,
    pub monitor: UpstreamMonitor,
    pub services: Services,
    pub workers: Workers,
    pub resources: ListenerResources,
    pub listeners: BoundListeners,
    /// The listeners' bound addresses, in config order.
    pub addresses: Vec<SocketAddr>,
    /// `None` once it has been handed over.
    pub admin: Option<BoundListener>,
    admin_address: SocketAddr,
    pub admin_connections: Connections,
    pub renewal: Option<watch::Sender<Arc<ProxyBuilder>>>,
    /// Cancels the tasks that only the serving process runs.
    pub retired: CancellationToken,
    pub site_updates: mpsc::Sender<managed_sites::SitesUpdate>,
    pub warm_origins: Rc<tokio::sync::Notify>,
    pub peers: PeerProcesses,
    pub draining_gauge: Gauge,
    _engine_threads: Option<Gauge>,
    pub stop: CancellationToken,
}

impl Node {
    /// The node accepts no connections until [`Self::open`].
    pub fn prepare(
        source: ConfigSource,
        key_dir: Option<&std::path::Path>,
        mut handoff: Option<InheritedSockets>,
    ) -> Result<Self> {
        // Each stream to an HTTP/1.1 origin is a descriptor, and the usual soft limit is 1,024.
        if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
            tracing::warn!("cannot raise the limit on open files: {error}");
        }
        let (runtime, (commands, command_receiver)) =
            (menshen_runtime::local_runtime()?, mpsc::channel(1));
        let (site_updates, site_update_receiver) = mpsc::channel(1);
        let events = runtime
            .block_on(async { EventSources::new(command_receiver, site_update_receiver) })?;
        let own = source()?;
        Doors::check(&own)?;
        let config = managed_sites::effective_config(own.clone()).or_else(|error| {
            // Otherwise the edge could not start, and so could never receive fixed sites.
            tracing::error!("the sites from the centre cannot be used, so this edge starts with its own: {error:#}");
            managed_sites::save(&own.data_dir, None).map(|()| own)
        })?;
        super::reload::size_pages_for(&config);
        let guards = GuardedRoutes::read(&config)?;
        let config = Arc::new(match handoff {
            Some(_) => guards.check(&config).map(|()| config)?,
            None => guards.close_exposed(config),
        });
        warnings(&config)
            .iter()
            .for_each(|warning| tracing::warn!("{warning}"));

        // Bind first, so that a node started twice fails before it touches the data.
        let (mut listeners, mut admin) = (BoundListeners::default(), None);
        if let Some(handoff) = &mut handoff {
            ensure!(
                handoff.manifest.data_dir == config.data_dir,
                "data_dir has changed, which needs a restart"
            );
            let mut inherited = handoff.listeners.drain(..);
            admin = inherited
                .next()
                .filter(|it| [it.configured, it.sockets.address].contains(&config.admin));
            listeners.0.extend(inherited);
        }
        let addresses = listeners.find_or_bind(&config.listeners)?;
        let admin = match admin {
            Some(inherited) => inherited,
            None => BoundListener::new(config.admin, listeners::bind(config.admin, false)?),
        };

        let data_dir = &config.data_dir;
        let made = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(data_dir);
        made.with_context(|| format!("cannot create the data folder {}", data_dir.display()))?;
        let authority = Arc::new(Authority::open(data_dir)?);
        let sites = SiteCertificates::new(&config, &authority, None)?;
        let count = worker_count(&config);
        let mut builder = ProxyBuilder::new(config.clone(), count, authority.derive_key("loops"))?;
        builder.tls_port = tls_port(&config, &addresses);
        builder.keys = KeyStore::open(data_dir)?;
        let builder = Arc::new(builder);
        let telemetry = Telemetry::start(&config, tls::system_trust)?;
        let (metrics, stop) = (telemetry.metrics().clone(), CancellationToken::new());
        let explainer = Explainer::new(builder.clone());
        let cache = Storage::new(&config);
        let handles = NodeHandles {
            cache: cache.clone(),
            explainer: explainer.clone(),
            telemetry: telemetry.clone(),
            keys: builder.keys.clone(),
            relay: builder.relay.clone(),
            commands,
        };
        let doors = runtime.block_on(Doors::start(&config, key_dir, handles, authority.clone()))?;
        let services = Services {
            cache,
            telemetry,
            doors,
            keys: builder.keys.clone(),
        };
        let relay = builder.relay.clone();
        metrics.register_callback(RESUME_MEMORY, &[], move || relay.memory_used() as i64);
        let monitor = UpstreamMonitor::start(config.limits, metrics.clone())?;
        (handoff.iter()).for_each(|it| builder.registry.mark_unhealthy(&it.manifest.sick));
        builder.registry.start_monitoring(&monitor);

        let engine_threads = config
            .needs_engine()
            .then(|| metrics.gauge(ENGINE_THREADS, &[]));
        (engine_threads.iter()).for_each(|gauge| gauge.set(config.recognition.threads as i64));
        let state = NodeState {
            workers: Workers::start(count, &builder, &services, &stop)?,
            services: services.clone(),
            admin_address: admin.sockets.address,
            admin: Some(admin),
            admin_connections: Connections::new(&metrics),
            renewal: None,
            retired: CancellationToken::new(),
            site_updates,
            warm_origins: Rc::default(),
            peers: PeerProcesses::default(),
            draining_gauge: metrics.gauge(DRAINING_PROCESSES, &[]),
            _engine_threads: engine_threads,
            resources: ListenerResources {
                certificates: Certificates::new(sites),
                limits: config.limits,
                is_edge: config.has_role(proxy_config::FleetRole::Edge),
                authority,
                metrics,
            },
            source,
            builder,
            explainer,
            monitor,
            listeners,
            addresses,
            stop,
        };
        Ok(Self {
            services,
            state,
            events,
            runtime,
            handoff,
        })
    }

    pub fn open(&mut self) -> Result<()> {
        self.runtime.block_on(self.state.open(self.handoff.take()))
    }

    pub fn config(&self) -> Arc<Config> {
        self.state.builder.config.clone()
    }

    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.state.addresses.clone()
    }

    pub fn admin_address(&self) -> SocketAddr {
        self.state.admin_address
    }

    pub fn console_path(&self) -> Option<String> {
        self.runtime.block_on(self.services.doors.console_path())
    }

    pub fn ca_file(&self) -> PathBuf {
        let ListenerResources {
            authority, is_edge, ..
        } = &self.state.resources;
        match is_edge {
            true => authority.data_dir.join(tls::FLEET_FOLDER).join("ca.pem"),
            false => authority.certificate_file.clone(),
        }
    }
}

impl NodeState {
    async fn open(&mut self, handoff: Option<InheritedSockets>) -> Result<()> {
        let (config, resources) = (self.builder.config.clone(), &self.resources);
        let own = Certificates::for_this_machine(&resources.authority)?;
        let credentials = Credentials {
            certificates: own.clone(),
            client_verifier: None,
        };
        let admin_server = AdminServer::new(
            self.services.clone(),
            self.stop.clone(),
            config.limits,
            self.peers.clone(),
            resources.certificates.clone(),
        );
        let listener = Rc::new(Listener {
            handler: Rc::new(admin_server),
            limits: config.limits,
            tls: (!self.admin_address.ip().is_loopback())
                .then(|| tls::tcp_server(credentials))
                .transpose()?,
            alt_svc: None,
            proxy_protocol: false,
            connections: self.admin_connections.clone(),
            log: Default::default(),
        });
        // Wait until every worker has built its routes.
        self.workers.run_on_each(|| |_: &mut _| ()).await?;

        match self.builder.relay.clone().listen() {
            Ok(serving) => drop(spawn_local(serving)),
            Err(error) => tracing::warn!("streams cannot be resumed across an upgrade: {error}"),
        }
        let serving = match handoff {
            Some(handoff) => Some(self.take_over(handoff).await?),
            None => None,
        };
        self.services.take_ownership(&config)?;
        self.services.update_spending().await;
        spawn_local(self.services.clone().follow_spending());
        self.listeners
            .open(&config.listeners, &self.addresses, resources, &self.workers)
            .await?;
        let (renewal, builder) = watch::channel(self.builder.clone());
        let sites = resources.certificates.clone();
        let authority = resources.authority.clone();
        let metrics = resources.metrics.clone();
        self.services.doors.serve(ServingContext {
            builder: builder.clone(),
            certificates: sites.clone(),
            site_updates: self.site_updates.clone(),
            warm_origins: self.warm_origins.clone(),
            retired: self.retired.clone(),
        })?;
        Renewal {
            doors: self.services.doors.clone(),
            sites,
            admin: own,
            authority,
            builder,
            metrics,
        }
        .start()?;
        self.renewal = Some(renewal);
        for socket in self.admin.iter().flat_map(|admin| &admin.sockets.tcp) {
            spawn_local(
                listener
                    .clone()
                    .serve_tcp(tokio::net::TcpListener::from_std(socket.try_clone()?)?),
            );
        }
        GuardedRoutes::save(&config);
        self.peers
            .broadcast_keys(ValidKeys::from_config(&config))
            .await;
        match serving {
            Some(notify_old_process) => notify_old_process(),
            None => systemd::ready(),
        }
        self.listeners
            .close_all_but(&self.addresses, &self.workers)
            .await;
        Ok(())
    }
}

fn worker_count(config: &Config) -> usize {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let engine = if config.needs_engine() {
        config.recognition.threads
    } else {
        0
    };
    (config.workers).unwrap_or(
        cores
            .saturating_sub(engine)
            .clamp(1, proxy_config::MAX_WORKERS),
    )
}
