//! The hooks through which gates, the store and the fleet join a node's lifecycle. The defaults
//! suit a proxy-only build.

use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use menshen_admin::NodeHandles;
use menshen_exchange::Problem;
use menshen_exchange::local_service::LocalService;
use menshen_net::tls::{Authority, Certificates, SiteCertificate};
use menshen_proxy::ProxyBuilder;
use menshen_proxy::managed_sites::SitesUpdate;
use proxy_config::Config;
use tokio::sync::{Notify, mpsc, watch};
use tokio_util::sync::CancellationToken;

/// Handles that exist only once the node is serving.
#[cfg_attr(not(feature = "faces"), expect(dead_code))]
pub struct ServingContext {
    pub builder: watch::Receiver<Arc<ProxyBuilder>>,
    pub certificates: Arc<Certificates>,
    pub site_updates: mpsc::Sender<SitesUpdate>,
    /// Tells the workers to connect to their origins.
    pub warm_origins: Rc<Notify>,
    /// Cancelled when this process stops or is replaced.
    pub retired: CancellationToken,
}

/// A problem's `code` and `detail`.
pub type NotReady = (&'static str, &'static str);

pub trait Plugin: Clone + Send + Sync + Sized {
    /// Refuses a config that this build or this machine cannot run.
    fn check(config: &Config) -> Result<()>;

    /// `key_dir` is the folder for the master key.
    async fn start(
        config: &Config,
        key_dir: Option<&Path>,
        node: NodeHandles,
        authority: Arc<Authority>,
    ) -> Result<Self>;

    /// Every `/v1/` route, and the fallback for unknown paths.
    fn admin_routes(&self) -> Router;

    fn may_scrape(&self, request: &axum::extract::Request) -> Result<(), Problem>;

    /// Call it on the thread that will use it.
    fn local_service(&self) -> Option<Rc<dyn LocalService>> {
        None
    }

    /// A path on the admin address that opens the console, signed in as the owner.
    async fn console_path(&self) -> Option<String> {
        None
    }

    /// Starts the plugin's background tasks.
    fn serve(&self, _node: ServingContext) -> Result<()> {
        Ok(())
    }

    fn why_not_ready(&self, _certificates: &Certificates) -> Option<NotReady> {
        None
    }

    fn needs_engine(&self) -> bool {
        false
    }

    fn has_models(&self) -> bool {
        false
    }

    /// `None` unless the node is an edge.
    async fn certificate_from_centre(&self, _site: &SiteCertificate) -> Option<Result<String>> {
        None
    }

    /// Applies what this node's other processes have written to the store.
    async fn sync_store(&self) {}

    /// Only one of a node's processes at a time may work through the stored captures.
    fn set_backlog_owner(&self, _owns: bool) {}

    /// Ends the streams that would otherwise outlast any drain.
    fn begin_drain(&self) {}

    /// Blocks until all queued writes are on disk.
    fn stop(&self) {}
}
