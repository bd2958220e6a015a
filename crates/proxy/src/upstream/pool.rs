//! One worker's connections to one origin.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::{Rc, Weak};
use std::time::Duration;

use menshen_exchange::{Caller, ConnectionInfo, Failure, Phase, Response};
use proxy_config::Upstream;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use super::connection_limit::ConnectionLimit;
use super::dial::{Connected, Connector, RequiredProtocol};
use super::multiplexed::Stream;
use super::{OriginRequest, http1, multiplexed};

const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

/// The number of HTTP/1.1 connections to open ahead of a peak.
const WARM_CONNECTIONS: usize = 4;

pub struct Pool {
    /// Cancelled when its uplink, if it has one, has died and another has taken over.
    pub uplink_failed: Option<CancellationToken>,
    connector: Connector,
    /// The most recently used is last and is taken first, so that the surplus ages out.
    idle: RefCell<Vec<(Instant, http1::Connection)>>,
    /// Connections that a client has authenticated, by client connection. No other client gets one.
    pinned: RefCell<HashMap<*const ConnectionInfo, Vec<http1::Connection>>>,
    multiplexed: RefCell<Vec<Rc<multiplexed::Connection>>>,
    limit: Rc<ConnectionLimit>,
    /// Whether a connection that may turn out to be multiplexed is being opened.
    connecting: Cell<bool>,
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

    pub async fn send(&mut self, request: &OriginRequest<'_>) -> Result<Response, Failure> {
        request.upload.touch();
        match self {
            Self::Http1(connection) => connection.send(request).await,
            Self::Stream(stream) => Box::pin(stream.send(request)).await,
        }
    }

    /// Waits until the request is fully sent. Returns the connection if it is reusable.
    pub async fn finish(self) -> Option<http1::Connection> {
        match self {
            Self::Http1(connection) => connection.finish().await,
            Self::Stream(stream) => {
                stream.finish().await;
                None
            }
        }
    }
}

impl Pool {
    pub fn start(connector: Connector) -> Rc<Self> {
        let pool = Rc::new(Self {
            uplink_failed: connector.uplink().map(|_| CancellationToken::new()),
            connector,
            idle: RefCell::default(),
            pinned: RefCell::default(),
            multiplexed: RefCell::default(),
            limit: Rc::default(),
            connecting: false.into(),
            prefers_http1: false.into(),
        });
        tokio::task::spawn_local(Self::sweep(Rc::downgrade(&pool)));
        pool
    }

    /// Whether a request would have to wait for a slot.
    pub fn is_full(&self, settings: &Upstream) -> bool {
        self.limit.in_use() >= settings.pool_size
            && self.idle.borrow().is_empty()
            && self.multiplexed.borrow().is_empty()
    }

    /// `fresh` skips idle HTTP/1.1 connections, which tend to go stale together.
    pub async fn lease(
        &self,
        (caller, required): (&Caller, RequiredProtocol),
        fresh: bool,
        settings: &Upstream,
    ) -> Result<Lease, Failure> {
        if let Some(own) = self
            .pinned
            .borrow_mut()
            .get_mut(&client_connection_key(caller))
            && let Some(connection) = std::iter::from_fn(|| own.pop()).find(|it| it.is_idle())
        {
            return Ok(Lease::Http1(connection));
        }
        let has_room = || self.limit.in_use() < settings.pool_size;
        match self.take(required, fresh && has_room()) {
            Some(lease) => Ok(lease),
            None => {
                let _connecting = caller.context.enter(Phase::OriginConnect);
                Box::pin(self.wait_or_dial(required, settings)).await
            }
        }
    }

    pub fn has_pinned_connection(&self, caller: &Caller) -> bool {
        (self.pinned.borrow().get(&client_connection_key(caller)))
            .is_some_and(|own| !own.is_empty())
    }

    pub async fn warm(&self, settings: &Upstream) {
        for _ in self.limit.in_use()..WARM_CONNECTIONS.min(settings.pool_size) {
            if !self.multiplexed.borrow().is_empty() {
                break;
            }
            match self.wait_or_dial(RequiredProtocol::Any, settings).await {
                Ok(Lease::Http1(connection)) => self.put_back(connection),
                _ => break,
            }
        }
    }

    pub fn put_back(&self, mut connection: http1::Connection) {
        connection.reused = true;
        if let Some(owner) = &connection.owner {
            let mut owned = self.pinned.borrow_mut();
            let own = (owner.strong_count() > 0).then(|| owned.entry(owner.as_ptr()).or_default());
            return own
                .into_iter()
                .zip([connection])
                .for_each(|(own, it)| own.push(it));
        }
        self.idle.borrow_mut().push((Instant::now(), connection));
        self.limit.changed.notify_one();
    }

    fn take(&self, required: RequiredProtocol, fresh: bool) -> Option<Lease> {
        if self.connector.may_multiplex(required) {
            let mut shared = self.multiplexed.borrow_mut();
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
            .find(|(_, connection)| connection.is_idle())
            .map(|(_, connection)| Lease::Http1(connection))
    }

    /// If every stream is in use, this opens another connection while the pool's size allows.
    async fn wait_or_dial(
        &self,
        required: RequiredProtocol,
        settings: &Upstream,
    ) -> Result<Lease, Failure> {
        let (start, too_slow) = (
            Instant::now(),
            Failure::ConnectTimeout(settings.connect_timeout),
        );
        let mut connect_by = start + settings.connect_timeout;
        let to_share = loop {
            let to_share = self.connector.may_multiplex(required) && !self.prefers_http1.get();
            let changed = self.limit.changed.notified();
            if to_share && self.connecting.get() {
                timeout_at(connect_by, changed)
                    .await
                    .map_err(|_| too_slow.clone())?;
            } else if self.limit.in_use() < settings.pool_size {
                break to_share;
            } else {
                let full = Failure::PoolFull(settings.pool_timeout);
                timeout_at(start + settings.pool_timeout, changed)
                    .await
                    .map_err(|_| full)?;
                connect_by = Instant::now() + settings.connect_timeout;
            }
            if let Some(lease) = self.take(required, false) {
                return Ok(lease);
            }
        };

        let permit = self.limit.acquire();
        let _dialling = to_share.then(|| ConnectingGuard::begin(self));
        let connected = timeout_at(connect_by, self.connector.dial(required))
            .await
            .map_err(|_| too_slow)??;
        if self.connector.may_multiplex(required) {
            self.prefers_http1
                .set(matches!(connected, Connected::Http1(..)));
        }
        match connected {
            Connected::Http1(io, descriptor) => {
                Ok(Lease::Http1(http1::Connection::new(io, descriptor, permit)))
            }
            Connected::Multiplexed(transport) => {
                let connection =
                    multiplexed::Connection::new(transport, self.connector.has_tls(), permit);
                let stream = connection.open().ok_or(Failure::OriginRefused)?;
                self.multiplexed.borrow_mut().push(connection);
                Ok(Lease::Stream(stream))
            }
        }
    }

    async fn sweep(pool: Weak<Self>) {
        loop {
            sleep(SWEEP_INTERVAL).await;
            let Some(pool) = pool.upgrade() else { return };
            let mut idle = pool.idle.borrow_mut();
            idle.retain(|(since, connection)| {
                since.elapsed() < IDLE_TIMEOUT && connection.is_idle()
            });
            pool.pinned.borrow_mut().retain(|_, own| {
                own.retain(|it| {
                    it.is_idle() && it.owner.as_ref().is_some_and(|it| it.strong_count() > 0)
                });
                !own.is_empty()
            });
            let mut shared = pool.multiplexed.borrow_mut();
            shared.retain(|connection| {
                connection.idle_for() < IDLE_TIMEOUT && connection.is_usable()
            });
        }
    }
}

fn client_connection_key(caller: &Caller) -> *const ConnectionInfo {
    caller
        .connection
        .as_ref()
        .map_or(std::ptr::null(), Rc::as_ptr)
}

/// Makes other requests wait for this connection, and wakes them however the attempt ends.
struct ConnectingGuard<'a>(&'a Pool);

impl<'a> ConnectingGuard<'a> {
    fn begin(pool: &'a Pool) -> Self {
        pool.connecting.set(true);
        Self(pool)
    }
}

impl Drop for ConnectingGuard<'_> {
    fn drop(&mut self) {
        self.0.connecting.set(false);
        self.0.limit.changed.notify_waiters();
    }
}
