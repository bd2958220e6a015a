//! Builds what the workers share, the recognition service and the cache, and gives out their handles.

use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use proxy_config::{Config, Recognition};
use tokio::sync::mpsc;

use crate::admin;
use crate::auth::{Authenticator, SignInLink};
use crate::decide::{LiveSnapshot, NoModels, RecognizerSlot};
use crate::fleet::{self, Fleet};
use crate::gates::{Desk, Feed, GateApi, Monitor, Office, Referrer};
use crate::net::tls::Authority;
use crate::people::migration::{Migration, Plan};
use crate::people::{Enroller, GatePhoto};
use crate::proxy::Explainer;
use crate::proxy::cache::Storage;
use crate::store::{Db, Store, StoreSettings};
use crate::telemetry::{CLOCK_IN_DOUBT, Telemetry};

/// Photos from gates that wait to be learned.
const GATE_PHOTOS: usize = 16;

#[derive(Clone)]
pub struct Services {
    pub cache: Arc<Storage>,
    pub telemetry: Telemetry,
    pub feed: Feed,
    config: Recognition,
    pub serves_gates: bool,
    pub store: Store,
    pub fleet: Fleet,
    pub snapshot: LiveSnapshot,
    pub recognizer: RecognizerSlot,
    migration: Arc<Migration>,
    monitor: Monitor,
    /// As it was at the start.
    plan: Plan,
    gate_api: GateApi,
    enroller: Arc<Enroller>,
    gate_photos: Arc<tokio::sync::Mutex<mpsc::Receiver<GatePhoto>>>,
    admin_routes: axum::Router,
    pub(super) auth: Authenticator,
}

impl Services {
    /// Opens the store and starts the service's threads. The models come later, so that the node
    /// can proxy meanwhile.
    pub async fn start(
        config: &Config,
        telemetry: Telemetry,
        explainer: Explainer,
        authority: Arc<Authority>,
        orders: mpsc::Sender<admin::Order>,
    ) -> anyhow::Result<Self> {
        let (serves_gates, data_dir, whole) = (config.needs_engine(), &config.data_dir, config);
        let cache = Storage::new(config);
        let snapshot = LiveSnapshot::default();
        let store = Store::open(StoreSettings::of(config)?, snapshot.follower())?;
        for shortening in store.read_bulk(Db::shortenings).await? {
            tracing::warn!("{shortening}; to agree, run `menshen retention --confirm`");
        }
        let config = config.recognition.clone();
        let auth = Authenticator::open(data_dir, snapshot.clone())?;
        let feed = Feed::new(store.clone(), snapshot.clone());

        let recognizer = RecognizerSlot::default();
        if !serves_gates {
            let reason = "its config has no route with service = \"gates\"";
            recognizer.fail(NoModels::Unavailable(reason.to_owned()));
        }
        let referrals = Referrer::new();
        let (offered, gate_photos) = mpsc::channel(GATE_PHOTOS);
        let desk = Desk::start(
            &config,
            store.clone(),
            snapshot.clone(),
            recognizer.clone(),
            referrals.0.clone(),
            offered,
            telemetry.metrics(),
        )?;
        let monitor = Monitor::new();
        let office = Office::new(
            (&config, data_dir),
            store.clone(),
            snapshot.clone(),
            recognizer.clone(),
            monitor.clone(),
        )?;
        let gate_api = GateApi::new(desk, auth.clone(), feed.clone(), office, snapshot.clone());
        let enroller = Enroller::start(
            store.clone(),
            snapshot.clone(),
            recognizer.clone(),
            config.enrolment_image,
            gate_api.desk().lull(),
        )?;
        let enroller = Arc::new(enroller);
        let migration = Arc::new(Migration::new(enroller.clone(), config.clone(), data_dir));
        let parts = fleet::Parts {
            monitor: monitor.clone(),
            store: store.clone(),
            snapshot: snapshot.clone(),
            telemetry: telemetry.clone(),
            cache: cache.clone(),
            migration: migration.clone(),
            enroller: enroller.clone(),
            authority: authority.clone(),
        };
        let fleet = Fleet::open(whole, parts, referrals).await?;
        Ok(Self {
            plan: store.read(Plan::of).await?,
            admin_routes: admin::routes(admin::Parts {
                store: store.clone(),
                enroller: enroller.clone(),
                snapshot: snapshot.clone(),
                recognizer: serves_gates.then(|| recognizer.clone()),
                feed: feed.clone(),
                cache: cache.clone(),
                telemetry: telemetry.clone(),
                fleet: fleet.clone(),
                monitor: monitor.clone(),
                migration: migration.clone(),
                explainer,
                auth: auth.clone(),
                authority,
                orders,
            }),
            auth,
            cache,
            telemetry,
            config,
            serves_gates,
            store,
            snapshot,
            recognizer,
            feed,
            gate_api,
            monitor,
            fleet,
            migration,
            enroller,
            gate_photos: Arc::new(gate_photos.into()),
        })
    }

    /// Blocks. Until it succeeds, gates are answered `fallback`.
    pub fn load_models(&self, dir: &Path) -> anyhow::Result<()> {
        let recognizer = self
            .migration
            .load_active(dir, &self.plan)
            .inspect_err(|error| self.models_unavailable(error.to_string()))?;
        let stranded =
            (self.snapshot.now()).enrolled_by_other_models(&recognizer.deciding_models());
        if stranded > 0 {
            tracing::warn!(
                "{stranded} people have photos enrolled with another embedder, \
                 which this one cannot match; go back to it, and change with `menshen embedder upgrade`"
            );
        }
        if self.config.embedder.is_some() || self.plan.active.is_some() {
            tracing::warn!(
                "thresholds are calibrated for the default embedder; \
                 measure false accepts with this one before it opens a door"
            );
        }
        if let Some(why) = recognizer.lacks_sface() {
            tracing::warn!(
                "{why}, so Intel's embedder decides alone, at thresholds that refuse many more faces; \
                 run `menshen models pull --models {}`, and the node takes the file up by itself",
                dir.display()
            );
        }
        let (arithmetic, dir) = (recognizer.arithmetic(), dir.display());
        self.recognizer.switch_to(recognizer);
        tracing::info!("recognition is ready, on {arithmetic}, with the models in {dir}");
        Ok(())
    }

    /// Makes the templates that an embedder lacks, learns photos, and listens for gates that go quiet.
    pub async fn attend(self) {
        tokio::join!(
            self.monitor
                .clone()
                .run(self.store.clone(), self.config.gate_quiet_after),
            self.migration.clone().run(),
            self.enroller.backfill(),
            self.learn(),
            self.follow_clock()
        );
    }

    /// Usage and traces wait out a doubted clock, as the store's records do.
    async fn follow_clock(&self) {
        let gauge = self.telemetry.metrics().gauge(CLOCK_IN_DOUBT, &[]);
        loop {
            let step = self.store.clock_step();
            gauge.set(step.is_some().into());
            self.telemetry.allow_pruning(step.is_none());
            tokio::time::sleep(std::time::Duration::from_millis(250)).await;
        }
    }

    async fn learn(&self) {
        let mut photos = self.gate_photos.lock().await;
        while let Some(photo) = photos.recv().await {
            let learned = match (&self.fleet, self.store.read_bulk(Db::enrols).await) {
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

    pub fn is_ready(&self) -> bool {
        !self.serves_gates || self.has_models()
    }

    pub fn gate_api(&self) -> GateApi {
        self.gate_api.clone()
    }

    /// Every `/v1/` route, and the answer for a path that has no route.
    pub fn admin_routes(&self) -> axum::Router {
        self.admin_routes.clone()
    }

    /// For the owner.
    pub async fn sign_in_link(&self) -> Result<SignInLink, crate::store::StoreError> {
        let owner = self.auth.owner_hash();
        (self
            .store
            .write(move |db| SignInLink::issue(db, owner, jiff::Timestamp::now())))
        .await
    }

    pub fn lacks_sface(&self) -> bool {
        self.enroller.lacks_sface().is_some()
    }

    pub fn has_models(&self) -> bool {
        self.recognizer.get().is_ok()
    }

    /// Takes the disk cache and the backlog, which one process has at a time.
    pub fn take_ownership(&self, config: &Config) -> anyhow::Result<()> {
        self.gate_api.desk().own_backlog(true);
        self.cache
            .take_disk(config)
            .context("cannot open the cache")
    }

    /// Blocks.
    pub fn give_up_ownership(&self) {
        self.gate_api.desk().own_backlog(false);
        self.cache.release_disk();
    }

    /// Ends the event feeds, which would otherwise outlast any drain.
    pub fn begin_drain(&self) {
        self.feed.end();
    }

    /// Blocks until all that was queued is on disk.
    pub fn stop(&self) {
        self.feed.end();
        self.gate_api.desk().close();
        self.store.close();
        self.cache.release_disk();
        self.telemetry.stop();
    }
}
