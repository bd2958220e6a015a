//! The interface between a listener and whatever handles its requests.

use std::cell::{Cell, RefCell};
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use http::StatusCode;
use tokio_util::sync::CancellationToken;

use crate::headers::expects_continue;
use crate::{
    Body, BodyTimeout, ConnectionInfo, Failure, Head, Request, RequestContext, Response, Throughput,
};

/// Interim responses are only hints, so any beyond this number are dropped.
const MAX_INTERIM: usize = 16;

/// By this time the connection's own handshake timeout has expired too.
const HANDSHAKE_WAIT: Duration = Duration::from_secs(10);

pub trait Handler {
    /// Dropping the future, or the response's body, cancels the exchange.
    fn handle<'a>(&'a self, request: Request, caller: &'a Caller) -> LocalBoxFuture<'a, Response>;

    /// Whether this peer is a trusted proxy, which may report its client's address.
    fn trusts(&self, _peer: IpAddr) -> bool {
        false
    }
}

/// The SHA-256 of a certificate that the client authenticated with.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ClientCertificate(pub [u8; 32]);

/// What a listener knows about a request beyond its head, and the queue for interim responses.
pub struct Caller {
    pub address: SocketAddr,
    /// The peer's address, or the client's address as reported by trusted proxies.
    pub client: Cell<IpAddr>,
    pub tls: bool,
    /// Set for a 0-RTT request, which may be a replay or have a spoofed address. The token is
    /// cancelled when the handshake completes.
    pub early_data: Option<CancellationToken>,
    /// The request is a `GET` that opens a WebSocket. Status 101 accepts it, and the two bodies
    /// then carry its two directions.
    pub websocket: bool,
    pub context: Rc<RequestContext>,
    pub connection: Option<Rc<ConnectionInfo>>,
    /// For a detached fetch, the throughput of the client that triggered it.
    throughput: Option<Rc<Throughput>>,
    interim: RefCell<(Vec<Head>, usize)>,
}

impl Caller {
    pub fn new(address: SocketAddr, tls: bool) -> Self {
        Self {
            // A dual-stack socket shows IPv4 peers as ::ffff:a.b.c.d.
            address: SocketAddr::new(address.ip().to_canonical(), address.port()),
            client: address.ip().to_canonical().into(),
            tls,
            early_data: None,
            websocket: false,
            context: Rc::new(RequestContext::start()),
            connection: None,
            throughput: None,
            interim: RefCell::default(),
        }
    }

    /// A caller for a background fetch that this request triggers, and that may outlive it.
    pub fn detached(&self) -> Self {
        let mut detached = Self::new(self.address, self.tls);
        detached.early_data = self.early_data.clone();
        detached.throughput = self.throughput().cloned();
        detached.context.parent.replace(Some(self.context.clone()));
        detached.client.set(self.client.get());
        detached.context.trace.set(self.context.trace.get());
        detached
    }

    pub fn throughput(&self) -> Option<&Rc<Throughput>> {
        let own = self
            .connection
            .as_ref()
            .map(|connection| &connection.throughput);
        own.or(self.throughput.as_ref())
    }

    pub fn is_handshake_pending(&self) -> bool {
        self.early_data
            .as_ref()
            .is_some_and(|it| !it.is_cancelled())
    }

    /// Returns at once unless the request arrived as early data.
    pub async fn wait_for_handshake(&self) -> Result<(), Failure> {
        let Some(ended) = self.early_data.as_ref().filter(|it| !it.is_cancelled()) else {
            return Ok(());
        };
        let wait = Box::pin(tokio::time::timeout(HANDSHAKE_WAIT, ended.cancelled()));
        wait.await.map_err(|_| Failure::TooEarly)
    }

    /// Whether the client has authenticated its whole connection to an origin, as with NTLM.
    pub fn has_connection_auth(&self) -> bool {
        self.connection
            .as_ref()
            .is_some_and(|connection| connection.has_connection_auth.get())
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls { "https" } else { "http" }
    }

    /// Call this from the handler's own future: the listener drains the queue after each poll.
    pub fn send_interim(&self, head: Head) {
        let (queue, count) = &mut *self.interim.borrow_mut();
        if *count < MAX_INTERIM {
            *count += 1;
            queue.push(head);
        }
    }

    pub fn take_interim(&self) -> Vec<Head> {
        std::mem::take(&mut self.interim.borrow_mut().0)
    }

    pub fn send_continue(&self) {
        self.send_interim(Head::new(StatusCode::CONTINUE));
    }

    /// Prepares a request for a local service: sends `100 Continue` if needed, and times the body.
    pub fn accept_body(
        &self,
        request: Request,
        body_timeout: impl FnOnce(&Body) -> BodyTimeout,
    ) -> Request {
        if expects_continue(request.headers()) {
            self.send_continue();
        }
        request.map(|body| body_timeout(&body).wrap(body))
    }
}
