//! One worker's connections to one origin.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::{Rc, Weak};
use std::time::Duration;

use menshen_exchange::{Caller, Failure, Leg, Link, Response};
use proxy_config::Upstream;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use super::connection_limit::Places;
use super::dial::{Dialled, Dialler, Need};
use super::multiplexed::Stream;
use super::{Outgoing, http1, multiplexed};

const IDLE_LIFE: Duration = Duration::from_secs(60);
const SWEEP: Duration = Duration::from_secs(10);

/// The number of HTTP/1.1 connections to open ahead of a peak.
const WARM: usize = 4;

pub struct Pool {
    /// Cancelled when its uplink, if it has one, has died and another has taken over.
    pub cut: Option<CancellationToken>,
    dialler: Dialler,
    /// The most recently used is last and is taken first, so that the surplus ages out.
    idle: RefCell<Vec<(Instant, http1::Connection)>>,
    /// Connections that a client has authenticated, by client connection. No other client gets one.
    owned: RefCell<HashMap<*const Link, Vec<http1::Connection>>>,
    shared: RefCell<Vec<Rc<multiplexed::Connection>>>,
    places: Rc<Places>,
    /// Whether a connection that may turn out to be multiplexed is being opened.
    dialling: Cell<bool>,
    /// Whether the origin chose HTTP/1.1 when it was last offered HTTP/2.
    prefers_http1: Cell<bool>,
}

/// The use of a connection for one exchange. Dropping it cancels the exchange at the origin.
pub enum Lease {
    Http1(http1::Connection),
    Stream(Stream),
}

impl Lease {
    pub fn is_reused(&self) -> bool {
        match self {
            Self::Http1(connection) => connection.reused,
            Self::Stream(stream) => stream.reused,
        }
    }

    pub async fn send(&mut self, request: &Outgoing<'_>) -> Result<Response, Failure> {
        request.upload.touch();
        match self {
            Self::Http1(connection) => connection.send(request).await,
            Self::Stream(stream) => Box::pin(stream.send(request)).await,
        }
    }

    /// Waits until the request is fully sent. Returns the connection if it is reusable.
    pub async fn settle(self) -> Option<http1::Connection> {
        match self {
            Self::Http1(connection) => connection.settle().await,
            Self::Stream(stream) => {
                stream.settle().await;
                None
            }
        }
    }
}

impl Pool {
    pub fn start(dialler: Dialler) -> Rc<Self> {
        let pool = Rc::new(Self {
            cut: dialler.uplink().map(|_| CancellationToken::new()),
            dialler,
            idle: RefCell::default(),
            owned: RefCell::default(),
            shared: RefCell::default(),
            places: Rc::default(),
            dialling: false.into(),
            prefers_http1: false.into(),
        });
        tokio::task::spawn_local(Self::sweep(Rc::downgrade(&pool)));
        pool
    }

    /// Whether a request would have to wait for a slot.
    pub fn is_full(&self, settings: &Upstream) -> bool {
        self.places.taken() >= settings.pool_size
            && self.idle.borrow().is_empty()
            && self.shared.borrow().is_empty()
    }

    /// `fresh` skips idle HTTP/1.1 connections, which tend to go stale together.
    pub async fn lease(
        &self,
        (caller, need): (&Caller, Need),
        fresh: bool,
        settings: &Upstream,
    ) -> Result<Lease, Failure> {
        if let Some(own) = self.owned.borrow_mut().get_mut(&link_of(caller))
            && let Some(connection) = std::iter::from_fn(|| own.pop()).find(|it| it.is_quiet())
        {
            return Ok(Lease::Http1(connection));
        }
        let has_room = || self.places.taken() < settings.pool_size;
        match self.take(need, fresh && has_room()) {
            Some(lease) => Ok(lease),
            None => {
                let _connecting = caller.trail.enter(Leg::OriginConnect);
                Box::pin(self.wait_or_dial(need, settings)).await
            }
        }
    }

    pub fn has_signed_in(&self, caller: &Caller) -> bool {
        (self.owned.borrow().get(&link_of(caller))).is_some_and(|own| !own.is_empty())
    }

    pub async fn warm(&self, settings: &Upstream) {
        for _ in self.places.taken()..WARM.min(settings.pool_size) {
            if !self.shared.borrow().is_empty() {
                break;
            }
            match self.wait_or_dial(Need::Any, settings).await {
                Ok(Lease::Http1(connection)) => self.put_back(connection),
                _ => break,
            }
        }
    }

    pub fn put_back(&self, mut connection: http1::Connection) {
        connection.reused = true;
        if let Some(owner) = &connection.owner {
            let mut owned = self.owned.borrow_mut();
            let own = (owner.strong_count() > 0).then(|| owned.entry(owner.as_ptr()).or_default());
            return own
                .into_iter()
                .zip([connection])
                .for_each(|(own, it)| own.push(it));
        }
        self.idle.borrow_mut().push((Instant::now(), connection));
        self.places.changed.notify_one();
    }

    fn take(&self, need: Need, fresh: bool) -> Option<Lease> {
        if self.dialler.may_multiplex(need) {
            let mut shared = self.shared.borrow_mut();
            shared.retain(|connection| connection.is_usable());
            if let Some(stream) = shared.iter().find_map(multiplexed::Connection::open) {
                return Some(Lease::Stream(stream));
            }
            if !self.prefers_http1.get() {
                return None;
            }
        }
        let mut idle = self.idle.borrow_mut();
        let mut latest = std::iter::from_fn(|| idle.pop_if(|_| !fresh));
        latest
            .find(|(_, connection)| connection.is_quiet())
            .map(|(_, connection)| Lease::Http1(connection))
    }

    /// If every stream is in use, this opens another connection while the pool's size allows.
    async fn wait_or_dial(&self, need: Need, settings: &Upstream) -> Result<Lease, Failure> {
        let (start, too_slow) = (
            Instant::now(),
            Failure::ConnectTimeout(settings.connect_timeout),
        );
        let mut connect_by = start + settings.connect_timeout;
        let to_share = loop {
            let to_share = self.dialler.may_multiplex(need) && !self.prefers_http1.get();
            let changed = self.places.changed.notified();
            if to_share && self.dialling.get() {
                timeout_at(connect_by, changed)
                    .await
                    .map_err(|_| too_slow.clone())?;
            } else if self.places.taken() < settings.pool_size {
                break to_share;
            } else {
                let full = Failure::PoolFull(settings.pool_timeout);
                timeout_at(start + settings.pool_timeout, changed)
                    .await
                    .map_err(|_| full)?;
                connect_by = Instant::now() + settings.connect_timeout;
            }
            if let Some(lease) = self.take(need, false) {
                return Ok(lease);
            }
        };

        let place = self.places.take();
        let _dialling = to_share.then(|| Dialling::begin(self));
        let dialled = timeout_at(connect_by, self.dialler.dial(need))
            .await
            .map_err(|_| too_slow)??;
        if self.dialler.may_multiplex(need) {
            self.prefers_http1
                .set(matches!(dialled, Dialled::Http1(..)));
        }
        match dialled {
            Dialled::Http1(io, descriptor) => {
                Ok(Lease::Http1(http1::Connection::new(io, descriptor, place)))
            }
            Dialled::Multiplexed(transport) => {
                let connection =
                    multiplexed::Connection::new(transport, self.dialler.has_tls(), place);
                let stream = connection.open().ok_or(Failure::OriginRefused)?;
                self.shared.borrow_mut().push(connection);
                Ok(Lease::Stream(stream))
            }
        }
    }

    async fn sweep(pool: Weak<Self>) {
        loop {
            sleep(SWEEP).await;
            let Some(pool) = pool.upgrade() else { return };
            let mut idle = pool.idle.borrow_mut();
            idle.retain(|(since, connection)| since.elapsed() < IDLE_LIFE && connection.is_quiet());
            pool.owned.borrow_mut().retain(|_, own| {
                own.retain(|it| {
                    it.is_quiet() && it.owner.as_ref().is_some_and(|it| it.strong_count() > 0)
                });
                !own.is_empty()
            });
            let mut shared = pool.shared.borrow_mut();
            shared.retain(|connection| connection.idle_for() < IDLE_LIFE && connection.is_usable());
        }
    }
}

fn link_of(caller: &Caller) -> *const Link {
    caller.link.as_ref().map_or(std::ptr::null(), Rc::as_ptr)
}

/// Makes other requests wait for this connection, and wakes them however the attempt ends.
struct Dialling<'a>(&'a Pool);

impl<'a> Dialling<'a> {
    fn begin(pool: &'a Pool) -> Self {
        pool.dialling.set(true);
        Self(pool)
    }
}

impl Drop for Dialling<'_> {
    fn drop(&mut self) {
        self.0.dialling.set(false);
        self.0.places.changed.notify_waiters();
    }
}
