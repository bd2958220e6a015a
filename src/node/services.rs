//! Builds what the workers share, the recognition service and the cache, and gives out their handles.

use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use proxy_config::{Config, Recognition};

use crate::admin;
use crate::auth::Authenticator;
use crate::decide::{LiveSnapshot, NoModels, Recognizer, RecognizerSlot};
use crate::gates::{Feed, GateApi};
use crate::people::Enroller;
use crate::proxy::cache::Storage;
use crate::store::Store;

#[derive(Clone)]
pub struct Services {
    pub cache: Arc<Storage>,
    config: Recognition,
    serves_gates: bool,
    store: Store,
    snapshot: LiveSnapshot,
    recognizer: RecognizerSlot,
    feed: Feed,
    gate_api: GateApi,
    admin_routes: axum::Router,
}

impl Services {
    /// Opens the store and starts the service's threads. The models come later, so that the node
    /// can proxy meanwhile.
    pub fn start(config: &Config) -> anyhow::Result<Self> {
        let (serves_gates, data_dir) = (config.serves_gates(), &config.data_dir);
        let cache = Storage::open(config).context("cannot open the cache")?;
        let config = config.recognition.clone();
        let snapshot = LiveSnapshot::default();
        let store = Store::open(data_dir, config.event_retention, snapshot.follower())?;
        let auth = Authenticator::open(data_dir, snapshot.clone())?;
        let feed = Feed::new(store.clone(), snapshot.clone());

        let recognizer = RecognizerSlot::default();
        if !serves_gates {
            let reason = "its config has no route with service = \"gates\"";
            recognizer.set(Err(NoModels::Unavailable(reason.to_owned())));
        }
        let gate_api = GateApi::start(
            &config,
            store.clone(),
            snapshot.clone(),
            recognizer.clone(),
            auth.clone(),
            feed.clone(),
        )?;
        let enroller = Enroller::start(
            store.clone(),
            snapshot.clone(),
            recognizer.clone(),
            config.enrolment_image,
        )?;
        Ok(Self {
            admin_routes: admin::routes(store.clone(), enroller, feed.clone(), cache.clone(), auth),
            cache,
            config,
            serves_gates,
            store,
            snapshot,
            recognizer,
            feed,
            gate_api,
        })
    }

    /// Blocks. Until it succeeds, gates are answered `fallback`.
    pub fn load_models(&self, dir: &Path) -> anyhow::Result<()> {
        let recognizer = Recognizer::load(dir, &self.config)
            .inspect_err(|error| self.models_unavailable(error.to_string()))?;
        let stranded = (self.snapshot.now()).enrolled_by_other_models(recognizer.model());
        if stranded > 0 {
            tracing::warn!(
                "{stranded} people have photos enrolled with another embedder, \
                 which this one cannot match; enrol them again, or go back to it"
            );
        }
        if self.config.embedder.is_some() {
            tracing::warn!(
                "thresholds are calibrated for the default embedder; \
                 measure false accepts with this one before it opens a door"
            );
        }
        self.recognizer.set(Ok(recognizer));
        Ok(())
    }

    pub fn models_unavailable(&self, reason: String) {
        self.recognizer.set(Err(NoModels::Unavailable(reason)));
    }

    pub fn is_ready(&self) -> bool {
        !self.serves_gates || self.recognizer.get().is_ok()
    }

    pub fn gate_api(&self) -> GateApi {
        self.gate_api.clone()
    }

    /// Every `/v1/` route, and the answer for a path that has no route.
    pub fn admin_routes(&self) -> axum::Router {
        self.admin_routes.clone()
    }

    /// Ends the event feeds, which would otherwise outlast any drain.
    pub fn begin_drain(&self) {
        self.feed.end();
    }

    /// Blocks until all that was queued is on disk.
    pub fn stop(&self) {
        self.feed.end();
        self.store.close();
        self.cache.close();
    }
}
