//! Starts a node's parts in order.

use std::fs::DirBuilder;
use std::net::SocketAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result, ensure};
use proxy_config::Config;
use tokio::runtime::LocalRuntime;
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_local;
use tokio_util::sync::CancellationToken;

use super::control::Control;
use super::guards::Guards;
use super::inheritance::Inheritance;
use super::kin::Kin;
use super::ports::{self, Bound, Fittings, Ports};
use super::reload::{tls_port, warnings};
use super::renewal::Renewal;
use super::run::Events;
use super::services::Services;
use super::systemd;
use super::worker::{self, Workers};
use crate::decide::Recognizer;
use crate::fleet::{Running, sites};
use crate::net::tls::{self, Authority, Certificates, Credentials, SiteCertificates};
use crate::proxy::listener::{Connections, Listener};
use crate::proxy::{Blueprint, Explainer, Lookout, ValidKeys};
use crate::telemetry::{DRAINING_PROCESSES, ENGINE_THREADS, Gauge, Telemetry};
use crate::vital::vital;

/// Reads the config, at the start and at each reload.
pub type Source = Arc<dyn Fn() -> Result<Config> + Send + Sync>;

pub struct Node {
    pub services: Services,
    pub(super) state: State,
    pub(super) events: Events,
    pub(super) runtime: LocalRuntime,
    inheritance: Option<Inheritance>,
}

/// What reloads and upgrades work on.
pub(super) struct State {
    pub source: Source,
    pub blueprint: Arc<Blueprint>,
    pub explainer: Explainer,
    pub lookout: Lookout,
    pub services: Services,
    pub workers: Workers,
    pub fittings: Fittings,
    pub ports: Ports,
    /// The listeners', in the config's order, with the ports that they really got.
    pub addresses: Vec<SocketAddr>,
    /// Until it is handed over.
    pub admin: Option<Bound>,
    admin_address: SocketAddr,
    pub admin_connections: Connections,
    pub renewal: Option<watch::Sender<Arc<Blueprint>>>,
    /// Ends the work that only the serving process does.
    pub retired: CancellationToken,
    pub adoptions: mpsc::Sender<sites::Adoption>,
    pub warming: Rc<tokio::sync::Notify>,
    pub kin: Kin,
    pub elders: Gauge,
    _engine_threads: Option<Gauge>,
    pub stop: CancellationToken,
}

impl Node {
    /// It takes no client until it is opened.
    pub fn prepare(
        source: Source,
        key_dir: Option<&std::path::Path>,
        mut inheritance: Option<Inheritance>,
    ) -> Result<Self> {
        // Each stream to an HTTP/1.1 origin is a descriptor, and the usual soft limit is 1,024.
        if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
            tracing::warn!("cannot raise the limit on open files: {error}");
        }
        let (runtime, (orders, ordered)) = (worker::runtime()?, mpsc::channel(1));
        let (adoptions, adopted) = mpsc::channel(1);
        let events = runtime.block_on(async { Events::new(ordered, adopted) })?;
        let own = source()?;
        Recognizer::check_device(&own.recognition)?;
        let config = sites::in_force(own.clone()).or_else(|error| {
            // Or the centre could never send it better ones.
            tracing::error!("the sites from the centre cannot be used, so this edge starts with its own: {error:#}");
            sites::keep(&own.data_dir, None).map(|()| own)
        })?;
        let guards = Guards::read(&config)?;
        let config = Arc::new(match inheritance {
            Some(_) => guards.check(&config).map(|()| config)?,
            None => guards.shut(config),
        });
        warnings(&config)
            .iter()
            .for_each(|warning| tracing::warn!("{warning}"));

        // Sockets come first, so that a node started twice stops before it touches the data.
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
            None => Bound::new(config.admin, ports::bind(config.admin, false)?),
        };

        let data_dir = &config.data_dir;
        let made = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(data_dir);
        made.with_context(|| format!("cannot create the data folder {}", data_dir.display()))?;
        if let Some(key_dir) = key_dir.filter(|_| config.master_key_file.is_none()) {
            crate::store::keep_key_in(data_dir, key_dir);
        }
        let authority = Arc::new(Authority::open(data_dir)?);
        let sites = SiteCertificates::new(&config, &authority, None)?;
        let count = worker_count(&config);
        let mut blueprint = Blueprint::new(config.clone(), count, authority.derive_key("loops"))?;
        blueprint.tls_port = tls_port(&config, &addresses);
        let blueprint = Arc::new(blueprint);
        let telemetry = Telemetry::start(&config, tls::system_trust)?;
        let (metrics, stop) = (telemetry.metrics().clone(), CancellationToken::new());
        let explainer = Explainer::new(blueprint.clone());
        let services = runtime.block_on(Services::start(
            &config,
            telemetry,
            explainer.clone(),
            authority.clone(),
            orders,
        ))?;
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

    /// A path on the admin address. It signs the owner in, unless the store cannot be written.
    pub fn console_path(&self) -> String {
        (self.runtime.block_on(self.services.sign_in_link()))
            .map_or("/".to_owned(), |link| link.path)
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
        // Every worker has built its routes by the time that it answers.
        self.workers.each(|| |_: &mut _| ()).await?;

        let serving = match inheritance {
            Some(inheritance) => Some(self.take_over(inheritance).await?),
            None => None,
        };
        spawn_local(vital(self.services.feed.run()));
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
        let running = Running {
            blueprint: blueprint.clone(),
            certificates: sites.clone(),
            adoptions: self.adoptions.clone(),
        };
        self.join_fleet(running)?;
        let warm_up = super::warm_up::run(
            self.services.clone(),
            blueprint.clone(),
            self.warming.clone(),
        );
        spawn_local(self.retired.clone().run_until_cancelled_owned(warm_up));
        Renewal {
            fleet: self.services.fleet.clone(),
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
        spawn_local(
            self.retired
                .clone()
                .run_until_cancelled_owned(vital(self.services.clone().attend())),
        );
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

    /// On a thread of its own, since a whole campus takes seconds of cryptography.
    fn join_fleet(&self, running: Running) -> Result<()> {
        let (fleet, stop) = (self.services.fleet.clone(), self.retired.clone());
        if self.blueprint.config.fleet.is_some() {
            thread::Builder::new()
                .name("fleet".into())
                .spawn(move || match worker::runtime() {
                    Ok(runtime) => runtime.block_on(vital(fleet.run(running, stop))),
                    Err(error) => {
                        tracing::error!("this node takes no part in its fleet: {error:#}")
                    }
                })?;
        }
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
