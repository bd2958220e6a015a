//! One origin of one route, on one worker. It survives a reload that leaves its target unchanged.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, StatusCode};
use menshen_exchange::{Failure, Label, RequestContext};
use tokio::task::spawn_local;
use tokio_util::task::AbortOnDropHandle;

use super::dial::Connector;
use super::endpoint_health::EndpointHealth;
use super::monitor::PathState;
use super::pool::Pool;
use super::{Route, Target};

pub struct Endpoint {
    pub target: Arc<Target>,
    pub label: &'static Label,
    pub authority: Option<HeaderValue>,
    pub health: RefCell<EndpointHealth>,
    pub credit: Cell<f64>,
    pub in_flight: Cell<usize>,
    /// Replaced when the uplink or addresses change. In-flight requests finish on the old pool.
    pub pool: RefCell<Rc<Pool>>,
    _path_watcher: Option<AbortOnDropHandle<()>>,
}

/// A worker's endpoints, by their targets.
#[derive(Default)]
pub struct Endpoints(HashMap<*const Target, Weak<Endpoint>>);

impl Endpoints {
    pub(super) fn get_or_create(
        &mut self,
        target: &Arc<Target>,
        keep_alive: Duration,
    ) -> Rc<Endpoint> {
        let known = self.0.entry(Arc::as_ptr(target)).or_default();
        let endpoint = known
            .upgrade()
            .unwrap_or_else(|| Endpoint::new(target, keep_alive));
        *known = Rc::downgrade(&endpoint);
        endpoint
    }

    pub fn prune(&mut self) {
        self.0.retain(|_, endpoint| endpoint.strong_count() > 0);
    }
}

impl Endpoint {
    pub(super) fn new(target: &Arc<Target>, keep_alive: Duration) -> Rc<Self> {
        let (origin, mut updates) = (
            &target.network_path.key.origin,
            target.network_path.path_state.subscribe(),
        );
        let mut known = updates.borrow_and_update().clone();
        let pool = Pool::start(Connector::new(
            target.clone(),
            known.active_uplink,
            keep_alive,
        ));
        Rc::new_cyclic(|this: &Weak<Self>| {
            let this = this.clone();
            let path_watcher = async move {
                while updates.changed().await.is_ok()
                    && let Some(this) = this.upgrade()
                {
                    let now = updates.borrow_and_update().clone();
                    this.on_path_change(&known, &now, keep_alive);
                    known = now;
                }
            };
            Self {
                target: target.clone(),
                label: Label::intern(&origin.to_string()),
                authority: origin.authority().try_into().ok(),
                health: RefCell::default(),
                credit: Cell::default(),
                in_flight: Cell::default(),
                pool: pool.into(),
                _path_watcher: (target.network_path.may_change())
                    .then(|| AbortOnDropHandle::new(spawn_local(path_watcher))),
            }
        })
    }

    fn on_path_change(&self, before: &PathState, now: &PathState, keep_alive: Duration) {
        let is_listed = |address| now.addresses.iter().flatten().any(|it| it == address);
        if before.active_uplink != now.active_uplink
            || !before.addresses.iter().flatten().all(is_listed)
        {
            let connector = Connector::new(self.target.clone(), now.active_uplink, keep_alive);
            let old = self.pool.replace(Pool::start(connector));
            if now.is_dead(before.active_uplink) {
                old.uplink_failed.iter().for_each(|cut| cut.cancel());
            }
        }
    }
}

/// Counts a request as in flight on an endpoint, until its response ends.
pub(super) struct ActiveRequest {
    pub endpoint: Rc<Endpoint>,
    pub pool: Rc<Pool>,
    pub route: Rc<Route>,
}

impl ActiveRequest {
    pub fn begin(endpoint: &Rc<Endpoint>, route: &Rc<Route>) -> Self {
        endpoint.in_flight.update(|count| count + 1);
        Self {
            pool: endpoint.pool.borrow().clone(),
            endpoint: endpoint.clone(),
            route: route.clone(),
        }
    }

    #[cold]
    pub fn note_error_status(&self, status: StatusCode, context: &RequestContext) {
        context.note_origin_failure(self.endpoint.label, &format_args!("it answered {status}"));
        // Failover logs these itself.
        let moves_on = self.route.settings.failover.statuses.contains(&status);
        if !moves_on
            && self
                .route
                .status_log
                .as_ref()
                .is_some_and(|log| log.allows())
        {
            let (route, origin) = (&self.route.name, &self.endpoint.label.0);
            tracing::warn!(route, %origin, trace_id = %context.trace_id(), "the origin answered {status}");
        }
    }

    /// Logs a failure with the details that its client does not get, and returns it.
    pub fn log_failure(&self, failure: Failure, context: &RequestContext) -> Failure {
        let trace_id = context.trace_id();
        match &failure {
            Failure::Tls { cause } => context
                .note_origin_failure(self.endpoint.label, &format_args!("{failure}: {cause}")),
            _ => context.note_origin_failure(self.endpoint.label, &failure),
        }
        if self.route.log.as_ref().is_some_and(|log| log.allows()) {
            let (route, origin) = (
                &self.route.name,
                &self.endpoint.target.network_path.key.origin,
            );
            match &failure {
                Failure::Tls { cause } => {
                    tracing::warn!(route, %origin, %trace_id, cause, "{failure}")
                }
                _ => tracing::warn!(route, %origin, %trace_id, "{failure}"),
            }
        }
        failure
    }
}

impl Drop for ActiveRequest {
    fn drop(&mut self) {
        self.endpoint.in_flight.update(|count| count - 1);
    }
}
