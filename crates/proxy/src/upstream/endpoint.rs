//! One origin of one route, on one worker. It survives a reload that leaves its target unchanged.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use menshen_exchange::{Failure, TraceId};
use tokio::task::spawn_local;
use tokio_util::task::AbortOnDropHandle;

use super::dial::Dialler;
use super::endpoint_health::Standing;
use super::monitor::Heading;
use super::pool::Pool;
use super::{Route, Target, balance};

pub struct Member {
    pub target: Arc<Target>,
    pub authority: Option<HeaderValue>,
    pub seed: u64,
    pub standing: RefCell<Standing>,
    pub credit: Cell<f64>,
    pub in_flight: Cell<usize>,
    /// Replaced when the uplink or addresses change. In-flight requests finish on the old pool.
    pub pool: RefCell<Rc<Pool>>,
    _following: Option<AbortOnDropHandle<()>>,
}

/// A worker's endpoints, by their targets.
#[derive(Default)]
pub struct Members(HashMap<*const Target, Weak<Member>>);

impl Members {
    pub(super) fn of(&mut self, target: &Arc<Target>, keep_alive: Duration) -> Rc<Member> {
        let known = self.0.entry(Arc::as_ptr(target)).or_default();
        let member = known
            .upgrade()
            .unwrap_or_else(|| Member::new(target, keep_alive));
        *known = Rc::downgrade(&member);
        member
    }

    pub fn forget_unused(&mut self) {
        self.0.retain(|_, member| member.strong_count() > 0);
    }
}

impl Member {
    pub(super) fn new(target: &Arc<Target>, keep_alive: Duration) -> Rc<Self> {
        let (origin, mut news) = (&target.way.key.origin, target.way.heading.subscribe());
        let mut known = news.borrow_and_update().clone();
        let pool = Pool::start(Dialler::new(target.clone(), known.link, keep_alive));
        Rc::new_cyclic(|this: &Weak<Self>| {
            let this = this.clone();
            let following = async move {
                while news.changed().await.is_ok()
                    && let Some(this) = this.upgrade()
                {
                    let now = news.borrow_and_update().clone();
                    this.follow(&known, &now, keep_alive);
                    known = now;
                }
            };
            Self {
                target: target.clone(),
                authority: origin.authority().try_into().ok(),
                seed: balance::hash(origin.to_string().as_bytes()),
                standing: RefCell::default(),
                credit: Cell::default(),
                in_flight: Cell::default(),
                pool: pool.into(),
                _following: (target.way.may_change())
                    .then(|| AbortOnDropHandle::new(spawn_local(following))),
            }
        })
    }

    fn follow(&self, before: &Heading, now: &Heading, keep_alive: Duration) {
        let is_listed = |address| now.addresses.iter().flatten().any(|it| it == address);
        if before.link != now.link || !before.addresses.iter().flatten().all(is_listed) {
            let dialler = Dialler::new(self.target.clone(), now.link, keep_alive);
            let old = self.pool.replace(Pool::start(dialler));
            if now.is_dead(before.link) {
                old.cut.iter().for_each(|cut| cut.cancel());
            }
        }
    }
}

/// Counts a request as in flight on an endpoint, until its response ends.
pub(super) struct Turn {
    pub member: Rc<Member>,
    pub pool: Rc<Pool>,
    pub route: Rc<Route>,
}

impl Turn {
    pub fn begin(member: &Rc<Member>, route: &Rc<Route>) -> Self {
        member.in_flight.update(|count| count + 1);
        Self {
            pool: member.pool.borrow().clone(),
            member: member.clone(),
            route: route.clone(),
        }
    }

    /// Logs a failure with the details that its client does not get, and returns it.
    pub fn logged(&self, failure: Failure, trace_id: TraceId) -> Failure {
        if self.route.log.as_ref().is_some_and(|log| log.allows()) {
            let (route, origin) = (&self.route.name, &self.member.target.way.key.origin);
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

impl Drop for Turn {
    fn drop(&mut self) {
        self.member.in_flight.update(|count| count - 1);
    }
}
