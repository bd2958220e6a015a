//! Wires the store, recognition, the gate API and the fleet into a node.

mod warm_up;

use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use menshen_admin::NodeHandles;
use menshen_delivery::Deliveries;
use menshen_diagnostics::Telemetry;
use menshen_exchange::Problem;
use menshen_exchange::local_service::LocalService;
use menshen_fleet::{Fleet, ProxyHandles};
use menshen_gate_admin::Backups;
use menshen_gate_server::auth::{Authenticator, SignInLink};
use menshen_gate_server::{DeviceApi, Dispatcher, Feed, GateApi, GateMonitor, RemoteSearchClient};
use menshen_metrics::CLOCK_IN_DOUBT;
use menshen_net::tls::{Authority, Certificates, SiteCertificate};
use menshen_people::migration::{Migration, MigrationPlan};
use menshen_people::{Enroller, GatePhoto};
use menshen_proxy::ProxyBuilder;
use menshen_recognition::{LiveSnapshot, ModelHandle, NoModels, Recognizer};
use menshen_runtime::panic_guard::abort_on_panic;
use menshen_runtime::time_zone::node_time_zone;
use menshen_store::{Db, Store, StoreError, StoreSettings};
use proxy_config::{Config, Recognition};
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_local;

use super::plugin::{NotReady, Plugin, ServingContext};

const GATE_PHOTO_QUEUE: usize = 16;

#[derive(Clone)]
pub struct Doors {
    telemetry: Telemetry,
    feed: Feed,
    deliveries: Deliveries,
    backups: Backups,
    config: Recognition,
    needs_engine: bool,
    store: Store,
    fleet: Fleet,
    snapshot: LiveSnapshot,
    recognizer: ModelHandle,
    migration: Arc<Migration>,
    monitor: GateMonitor,
    /// The migration plan at startup.
    plan: MigrationPlan,
    gate_api: GateApi,
    enroller: Arc<Enroller>,
    gate_photos: Arc<tokio::sync::Mutex<mpsc::Receiver<GatePhoto>>>,
    admin_routes: axum::Router,
    auth: Authenticator,
    /// Whether this edge has ever had all its certificates from the centre.
    was_certified: Arc<AtomicBool>,
}

impl Plugin for Doors {
    fn check(config: &Config) -> anyhow::Result<()> {
        node_time_zone(&config.recognition)?;
        Recognizer::check_device(&config.recognition)
    }

    /// Opens the store and starts the gate server's threads. Models load later, so that the node
    /// can proxy meanwhile.
    async fn start(
        config: &Config,
        key_dir: Option<&Path>,
        node: NodeHandles,
        authority: Arc<Authority>,
    ) -> anyhow::Result<Self> {
        let (needs_engine, data_dir, node_config) =
            (config.needs_engine(), &config.data_dir, config);
        if let Some(key_dir) = key_dir.filter(|_| config.master_key_file.is_none()) {
            menshen_store::try_move_key(data_dir, key_dir);
        }
        let telemetry = node.telemetry.clone();
        let snapshot = LiveSnapshot::default();
        let store = Store::open(
            StoreSettings::from_config(config)?,
            snapshot.change_applier(),
        )?;
        for shortening in store.read_bulk(Db::unconfirmed_shortenings).await? {
            tracing::warn!("{shortening}; to agree, run `menshen retention --confirm`");
        }
        let config = config.recognition.clone();
        let auth = Authenticator::open(data_dir, snapshot.clone())?;
        let feed = Feed::new(store.clone(), snapshot.clone());

        let recognizer = ModelHandle::default();
        if !needs_engine {
            let reason = "its config has no route with service = \"gates\"";
            recognizer.fail(NoModels::Unavailable(reason.to_owned()));
        }
        let remote_searches = RemoteSearchClient::new();
        let (photo_sender, gate_photos) = mpsc::channel(GATE_PHOTO_QUEUE);
        let dispatcher = Dispatcher::start(
            &config,
            store.clone(),
            snapshot.clone(),
            recognizer.clone(),
            remote_searches.0.clone(),
            photo_sender,
            telemetry.metrics(),
        )?;
        let monitor = GateMonitor::default();
        let deliveries = Deliveries::open(
            &node_config.delivery,
            store.clone(),
            snapshot.clone(),
            monitor.clone(),
        )
        .await;
        let device_api = DeviceApi::new(
            (&config, data_dir),
            store.clone(),
            snapshot.clone(),
            recognizer.clone(),
            monitor.clone(),
        )?;
        let gate_api = GateApi::new(
            dispatcher,
            auth.clone(),
            feed.clone(),
            device_api,
            snapshot.clone(),
        );
        let enroller = Enroller::start(
            store.clone(),
            snapshot.clone(),
            recognizer.clone(),
            config.enrolment_image,
            gate_api.dispatcher().idle(),
        )?;
        let enroller = Arc::new(enroller);
        let migration = Arc::new(Migration::new(enroller.clone(), config.clone(), data_dir));
        let parts = menshen_fleet::FleetServices {
            monitor: monitor.clone(),
            store: store.clone(),
            snapshot: snapshot.clone(),
            telemetry: telemetry.clone(),
            cache: node.cache.clone(),
            keys: node.keys.clone(),
            relay: node.relay.clone(),
            migration: migration.clone(),
            enroller: enroller.clone(),
            authority: authority.clone(),
            has_synced: auth.has_synced.clone(),
        };
        let fleet = Fleet::open(node_config, parts, remote_searches).await?;
        let backups = Backups::new(store.clone(), node.explainer.clone());
        Ok(Self {
            plan: store.read(MigrationPlan::load).await?,
            admin_routes: menshen_gate_admin::routes(menshen_gate_admin::AdminServices {
                store: store.clone(),
                enroller: enroller.clone(),
                snapshot: snapshot.clone(),
                recognizer: needs_engine.then(|| recognizer.clone()),
                feed: feed.clone(),
                deliveries: deliveries.clone(),
                backups: backups.clone(),
                fleet: fleet.clone(),
                monitor: monitor.clone(),
                migration: migration.clone(),
                auth: auth.clone(),
                authority,
                node,
            }),
            auth,
            was_certified: Arc::default(),
            telemetry,
            config,
            needs_engine,
            store,
            snapshot,
            recognizer,
            feed,
            deliveries,
            backups,
            gate_api,
            monitor,
            fleet,
            migration,
            enroller,
            gate_photos: Arc::new(gate_photos.into()),
        })
    }

    fn admin_routes(&self) -> axum::Router {
        self.admin_routes.clone()
    }

    fn may_scrape(&self, request: &axum::extract::Request) -> Result<(), Problem> {
        menshen_gate_admin::authorise_metrics(&self.auth, request)
    }

    fn local_service(&self) -> Option<Rc<dyn LocalService>> {
        Some(Rc::new(self.gate_api.for_this_thread()))
    }

    /// Falls back to the sign-in page if the store cannot be written.
    async fn console_path(&self) -> Option<String> {
        let owner = self.auth.owner_hash();
        let link = self
            .store
            .write(move |db| SignInLink::issue(db, owner, jiff::Timestamp::now()));
        Some(link.await.map_or("/".to_owned(), |link| link.path))
    }

    fn serve(&self, node: ServingContext) -> anyhow::Result<()> {
        let ServingContext {
            builder,
            certificates,
            site_updates,
            warm_origins,
            retired,
        } = node;
        spawn_local(abort_on_panic(self.feed.run()));
        let delivering = abort_on_panic(self.clone().deliver_events(builder.clone()));
        spawn_local(retired.clone().run_until_cancelled_owned(delivering));
        let warm_up = warm_up::run(self.clone(), builder.clone(), warm_origins);
        spawn_local(retired.clone().run_until_cancelled_owned(warm_up));
        spawn_local(
            retired
                .clone()
                .run_until_cancelled_owned(abort_on_panic(self.clone().run_background_tasks())),
        );
        if !matches!(self.fleet, Fleet::Standalone) {
            // A dedicated thread, because syncing a whole campus takes seconds of cryptography.
            let fleet = self.fleet.clone();
            let running = ProxyHandles {
                builder,
                certificates,
                adoptions: site_updates,
            };
            std::thread::Builder::new()
                .name("fleet".into())
                .spawn(move || match menshen_runtime::local_runtime() {
                    Ok(runtime) => runtime.block_on(abort_on_panic(fleet.run(running, retired))),
                    Err(error) => {
                        tracing::error!("this node takes no part in its fleet: {error:#}")
                    }
                })?;
        }
        Ok(())
    }

    fn why_not_ready(&self, certificates: &Certificates) -> Option<NotReady> {
        if self.needs_engine && !self.has_models() {
            return Some((
                "no_models",
                "recognition has no models yet; the log says why",
            ));
        }
        let Fleet::Edge(edge) = &self.fleet else {
            return None;
        };
        edge.not_ready_reason().or_else(|| {
            // A site added by a rollout must not make the whole node unready.
            let is_certified = !certificates.awaits_centre();
            let was_certified = self.was_certified.fetch_or(is_certified, Ordering::Relaxed);
            (!is_certified && !was_certified).then_some((
                "not_synced",
                "this edge has yet to get its certificates from the centre",
            ))
        })
    }

    fn needs_engine(&self) -> bool {
        self.needs_engine
    }

    fn has_models(&self) -> bool {
        self.recognizer.get().is_ok()
    }

    async fn certificate_from_centre(
        &self,
        site: &SiteCertificate,
    ) -> Option<anyhow::Result<String>> {
        match &self.fleet {
            Fleet::Edge(edge) => Some(edge.certificate(site.names(), site.is_public()).await),
            _ => None,
        }
    }

    /// Even an empty write first applies other processes' changes to this one's snapshot.
    async fn sync_store(&self) {
        let _ = self.store.write(|_| Ok::<_, StoreError>(())).await;
    }

    fn set_backlog_owner(&self, owns: bool) {
        self.gate_api.dispatcher().set_owns_backlog(owns);
    }

    fn begin_drain(&self) {
        self.feed.drain();
    }

    fn stop(&self) {
        self.feed.drain();
        self.gate_api.dispatcher().close();
        self.store.close();
    }
}

impl Doors {
    /// Blocks. Until it succeeds, gates get `fallback`.
    pub fn load_models(&self, dir: &Path) -> anyhow::Result<()> {
        let recognizer = self
            .migration
            .load_active(dir, &self.plan)
            .inspect_err(|error| self.models_unavailable(error.to_string()))?;
        let stranded =
            (self.snapshot.load()).enrolled_by_other_models(&recognizer.deciding_models());
        if stranded > 0 {
            tracing::warn!(
                "{stranded} people have photos enrolled with another embedder, \
                 and are not matched until their templates are made again; `menshen embedder upgrade` leaves no such gap"
            );
        }
        if self.config.embedder.is_some() || self.plan.active.is_some() {
            tracing::warn!(
                "thresholds are calibrated for the default embedder; \
                 measure false accepts with this one before it opens a door"
            );
        }
        if let Some(why) = recognizer.sface_error() {
            tracing::warn!(
                "{why}, so Intel's embedder decides alone, at thresholds that refuse many more faces; \
                 run `menshen models pull --models {}`, and the node takes the file up by itself",
                dir.display()
            );
        }
        let (arithmetic, dir) = (recognizer.backend_description(), dir.display());
        self.recognizer.set(recognizer);
        tracing::info!("recognition is ready, on {arithmetic}, with the models in {dir}");
        Ok(())
    }

    /// Monitors gates and the clock, builds missing templates, and learns photos from gates.
    async fn run_background_tasks(self) {
        tokio::join!(
            self.monitor
                .clone()
                .run(self.store.clone(), self.config.gate_quiet_after),
            self.migration.clone().run(),
            self.enroller.backfill(),
            self.backups.clone().run(),
            self.learn_gate_photos(),
            self.watch_clock()
        );
    }

    /// Starts again whenever a reload changes the destinations.
    async fn deliver_events(self, mut builder: watch::Receiver<Arc<ProxyBuilder>>) {
        loop {
            let config = builder.borrow_and_update().config.delivery.clone();
            tokio::select! {
                () = self.deliveries.run(&config, self.telemetry.metrics()) => {}
                changed = builder.wait_for(|it| it.config.delivery != config) => {
                    if changed.is_err() {
                        return;
                    }
                }
            }
        }
    }

    /// Pauses pruning of usage and traces while the clock is in doubt, as the store does.
    async fn watch_clock(&self) {
        let gauge = self.telemetry.metrics().gauge(CLOCK_IN_DOUBT, &[]);
        loop {
            let step = self.store.clock_jump();
            gauge.set(step.is_some().into());
            self.telemetry.allow_pruning(step.is_none());
            tokio::time::sleep(std::time::Duration::from_millis(250)).await;
        }
    }

    async fn learn_gate_photos(&self) {
        let mut photos = self.gate_photos.lock().await;
        while let Some(photo) = photos.recv().await {
            let learned = match (&self.fleet, self.store.read_bulk(Db::enrols_locally).await) {
                (Fleet::Edge(edge), Ok(false)) => {
                    edge.send_photo(photo).await;
                    continue;
                }
                _ => self.enroller.learn(photo).await,
            };
            if let Err(error) = learned {
                tracing::error!("a photo from a gate was not learned: {error}");
            }
        }
    }

    pub fn models_unavailable(&self, reason: String) {
        self.recognizer.fail(NoModels::Unavailable(reason));
    }

    pub fn lacks_sface(&self) -> bool {
        self.enroller.lacks_sface().is_some()
    }
}
