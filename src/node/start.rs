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
use menshen_metrics::{DRAINING_PROCESSES, ENGINE_THREADS, Gauge};
use menshen_net::tls;
use menshen_net::tls::{Authority, Certificates, Credentials, SiteCertificates};
use menshen_proxy::cache::Storage;
use menshen_proxy::listener::{Connections, Listener};
use menshen_proxy::{Blueprint, Explainer, Lookout, ValidKeys, managed_sites};
use proxy_config::Config;
use tokio::runtime::LocalRuntime;
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_local;
use tokio_util::sync::CancellationToken;

use super::admin_server::Control;
use super::listeners::{Bound, Fittings, Ports};
use super::plugin::Serving;
use super::reload::{tls_port, warnings};
use super::renewal::Renewal;
use super::route_guards::Guards;
use super::run::Events;
use super::services::Services;
use super::socket_handoff::Inheritance;
use super::upgrade_ipc::Kin;
use super::worker::Workers;
use super::{Doors, Plugin, listeners, systemd, };

/// Reads the config at startup and on each reload.
pub type Source = Arc<dyn Fn() -> Result<Config> + Send + Sync>;

pub struct Node {
    pub services: Services,
    pub(super) state: State,
    pub(super) events: Events,
    pub(super) runtime: LocalRuntime,
    inheritance: Option<Inheritance>,
}

/// The state that reloads and upgrades change.
pub(super) struct State {
    pub source: Source,
    pub blueprint: Arc<Blueprint>,
    pub explainer: Explainer,
    pub lookout: Lookout,
    pub services: Services,
    pub workers: Workers,
    pub fittings: Fittings,
    pub ports: Ports,
    /// The listeners' bound addresses, in config order.
    pub addresses: Vec<SocketAddr>,
    /// `None` once it has been handed over.
    pub admin: Option<Bound>,
    admin_address: SocketAddr,
    pub admin_connections: Connections,
    pub renewal: Option<watch::Sender<Arc<Blueprint>>>,
    /// Cancels the tasks that only the serving process runs.
    pub retired: CancellationToken,
    pub adoptions: mpsc::Sender<managed_sites::Adoption>,
    pub warming: Rc<tokio::sync::Notify>,
    pub kin: Kin,
    pub elders: Gauge,
    _engine_threads: Option<Gauge>,
    pub stop: CancellationToken,
}

impl Node {
    /// The node accepts no connections until [`Self::open`].
    pub fn prepare(
        source: Source,
        key_dir: Option<&std::path::Path>,
        mut inheritance: Option<Inheritance>,
    ) -> Result<Self> {
        // Each stream to an HTTP/1.1 origin is a descriptor, and the usual soft limit is 1,024.
        if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
            tracing::warn!("cannot raise the limit on open files: {error}");
        }
        let (runtime, (orders, ordered)) = (menshen_runtime::local_runtime()?, mpsc::channel(1));
        let (adoptions, adopted) = mpsc::channel(1);
        let events = runtime.block_on(async { Events::new(ordered, adopted) })?;
        let own = source()?;
        Doors::check(&own)?;
        let config = managed_sites::in_force(own.clone()).or_else(|error| {
            // Otherwise the edge could not start, and so could never receive fixed sites.
            tracing::error!("the sites from the centre cannot be used, so this edge starts with its own: {error:#}");
            managed_sites::keep(&own.data_dir, None).map(|()| own)
        })?;
        let guards = Guards::read(&config)?;
        let config = Arc::new(match inheritance {
            Some(_) => guards.check(&config).map(|()| config)?,
            None => guards.shut(config),
        });
        warnings(&config)
            .iter()
            .for_each(|warning| tracing::warn!("{warning}"));

        // Bind first, so that a node started twice fails before it touches the data.
        let (mut ports, mut admin) = (Ports::default(), None);
        if let Some(inheritance) = &mut inheritance {
            ensure!(
                inheritance.list.data_dir == config.data_dir,
                "data_dir has changed, which needs a restart"
            );
            let mut inherited = inheritance.ports.drain(..);
            admin = inherited
                .next()
                .filter(|it| [it.configured, it.sockets.address].contains(&config.admin));
            ports.0.extend(inherited);
        }
        let addresses = ports.claim(&config.listeners)?;
        let admin = match admin {
            Some(inherited) => inherited,
            None => Bound::new(config.admin, listeners::bind(config.admin, false)?),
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
        let mut blueprint = Blueprint::new(config.clone(), count, authority.derive_key("loops"))?;
        blueprint.tls_port = tls_port(&config, &addresses);
        let blueprint = Arc::new(blueprint);
        let telemetry = Telemetry::start(&config, tls::system_trust)?;
        let (metrics, stop) = (telemetry.metrics().clone(), CancellationToken::new());
        let explainer = Explainer::new(blueprint.clone());
        let cache = Storage::new(&config);
        let handles = NodeHandles {
            cache: cache.clone(),
            explainer: explainer.clone(),
            telemetry: telemetry.clone(),
            orders,
        };
        let doors = runtime.block_on(Doors::start(&config, key_dir, handles, authority.clone()))?;
        let services = Services {
            cache,
            telemetry,
            doors,
        };
        let lookout = Lookout::start(config.limits, metrics.clone())?;
        (inheritance.iter()).for_each(|it| blueprint.atlas.mark_sick(&it.list.sick));
        blueprint.atlas.keep_watch(&lookout);

        let engine_threads = config
            .needs_engine()
            .then(|| metrics.gauge(ENGINE_THREADS, &[]));
        (engine_threads.iter()).for_each(|gauge| gauge.set(config.recognition.threads as i64));
        let state = State {
            workers: Workers::start(count, &blueprint, &services, &stop)?,
            services: services.clone(),
            admin_address: admin.sockets.address,
            admin: Some(admin),
            admin_connections: Connections::new(&metrics),
            renewal: None,
            retired: CancellationToken::new(),
            adoptions,
            warming: Rc::default(),
            kin: Kin::default(),
            elders: metrics.gauge(DRAINING_PROCESSES, &[]),
            _engine_threads: engine_threads,
            fittings: Fittings {
                certificates: Certificates::new(sites),
                limits: config.limits,
                is_edge: config.is(proxy_config::FleetRole::Edge),
                authority,
                metrics,
            },
            source,
            blueprint,
            explainer,
            lookout,
            ports,
            addresses,
            stop,
        };
        Ok(Self {
            services,
            state,
            events,
            runtime,
            inheritance,
        })
    }

    pub fn open(&mut self) -> Result<()> {
        self.runtime
            .block_on(self.state.open(self.inheritance.take()))
    }

    pub fn config(&self) -> Arc<Config> {
        self.state.blueprint.config.clone()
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
        let Fittings {
            authority, is_edge, ..
        } = &self.state.fittings;
        match is_edge {
            true => authority.data_dir.join(tls::FLEET_FOLDER).join("ca.pem"),
            false => authority.certificate_file.clone(),
        }
    }
}

impl State {
    async fn open(&mut self, inheritance: Option<Inheritance>) -> Result<()> {
        let (config, with) = (self.blueprint.config.clone(), &self.fittings);
        let own = Certificates::of_this_machine(&with.authority)?;
        let credentials = Credentials {
            certificates: own.clone(),
            clients: None,
        };
        let control = Control::new(
            self.services.clone(),
            self.stop.clone(),
            config.limits,
            self.kin.clone(),
            with.certificates.clone(),
        );
        let listener = Rc::new(Listener {
            handler: Rc::new(control),
            limits: config.limits,
            tls: (!self.admin_address.ip().is_loopback())
                .then(|| tls::tcp_server(credentials))
                .transpose()?,
            alt_svc: None,
            proxy_protocol: false,
            client_certificates: false,
            connections: self.admin_connections.clone(),
            log: Default::default(),
        });
        // Wait until every worker has built its routes.
        self.workers.each(|| |_: &mut _| ()).await?;

        let serving = match inheritance {
            Some(inheritance) => Some(self.take_over(inheritance).await?),
            None => None,
        };
        self.services.take_ownership(&config)?;
        self.ports
            .open(&config.listeners, &self.addresses, with, &self.workers)
            .await?;
        let (renewal, blueprint) = watch::channel(self.blueprint.clone());
        let (sites, authority, metrics) = (
            with.certificates.clone(),
            with.authority.clone(),
            with.metrics.clone(),
        );
        self.services.doors.serve(Serving {
            blueprint: blueprint.clone(),
            certificates: sites.clone(),
            adoptions: self.adoptions.clone(),
            warming: self.warming.clone(),
            retired: self.retired.clone(),
        })?;
        Renewal {
            doors: self.services.doors.clone(),
            sites,
            admin: own,
            authority,
            blueprint,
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
        Guards::save(&config);
        self.kin.tell_keys(ValidKeys::of(&config)).await;
        match serving {
            Some(tell_old_process) => tell_old_process(),
            None => systemd::ready(),
        }
        self.ports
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
