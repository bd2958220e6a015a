//! The points at which gates, their store and a fleet join a node's life. The defaults are those of
//! a proxy-only build.

use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use menshen_admin::NodeHandles;
use menshen_exchange::Problem;
use menshen_exchange::local_service::LocalService;
use menshen_net::tls::{Authority, Certificates, SiteCertificate};
use menshen_proxy::Blueprint;
use menshen_proxy::managed_sites::Adoption;
use proxy_config::Config;
use tokio::sync::{Notify, mpsc, watch};
use tokio_util::sync::CancellationToken;

/// What there is only once the node serves.
#[cfg_attr(not(feature = "faces"), expect(dead_code))]
pub struct Serving {
    pub blueprint: watch::Receiver<Arc<Blueprint>>,
    pub certificates: Arc<Certificates>,
    pub adoptions: mpsc::Sender<Adoption>,
    /// Has the workers dial their origins.
    pub warming: Rc<Notify>,
    /// Cancelled when this process stops being the one that serves.
    pub retired: CancellationToken,
}

/// A problem's `code` and `detail`.
pub type NotReady = (&'static str, &'static str);

pub trait Plugin: Clone + Send + Sync + Sized {
    /// Refuses a config that this build or this machine cannot run.
    fn check(config: &Config) -> Result<()>;

    /// `key_dir` is where the master key is to be kept.
    async fn start(
        config: &Config,
        key_dir: Option<&Path>,
        node: NodeHandles,
        authority: Arc<Authority>,
    ) -> Result<Self>;

    /// Every `/v1/` route, and the answer for a path that has no route.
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

    /// Starts its background tasks.
    fn serve(&self, _node: Serving) -> Result<()> {
        Ok(())
    }

    fn why_not_ready(&self, _certificates: &Certificates) -> Option<NotReady> {
        None
    }

    fn serves_gates(&self) -> bool {
        false
    }

    fn has_models(&self) -> bool {
        false
    }

    /// `None` unless the node is an edge.
    async fn certificate_from_centre(&self, _site: &SiteCertificate) -> Option<Result<String>> {
        None
    }

    /// Takes in what other processes of this node have written.
    async fn catch_up(&self) {}

    /// Only one process of a node at a time works through the stored captures.
    fn own_backlog(&self, _owns: bool) {}

    /// Ends the streams that would otherwise outlast any drain.
    fn begin_drain(&self) {}

    /// Blocks until all that was queued is on disk.
    fn stop(&self) {}
}
