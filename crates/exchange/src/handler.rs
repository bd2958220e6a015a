//! The one call between a listener and whatever answers its requests.

use std::cell::{Cell, RefCell};
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use http::StatusCode;
use tokio_util::sync::CancellationToken;

use crate::headers::expects_continue;
use crate::{Body, Failure, Head, Link, Pace, Request, Response, Throughput, Trail};

/// Interim replies are only hints, so those past this many are dropped.
const MAX_INTERIM: usize = 16;

/// By then its connection has given up on the handshake too.
const HANDSHAKE_WAIT: Duration = Duration::from_secs(10);

pub trait Handler {
    /// Dropping the future, or the response's body, cancels the exchange.
    fn handle<'a>(&'a self, request: Request, caller: &'a Caller) -> LocalBoxFuture<'a, Response>;

    /// Whether this peer's word on who its client is counts.
    fn trusts(&self, _peer: IpAddr) -> bool {
        false
    }
}

/// The SHA-256 of a certificate whose key the client has proved that it holds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ClientCertificate(pub [u8; 32]);

/// What a listener knows of a request beyond its head, and the way back for interim replies.
pub struct Caller {
    pub address: SocketAddr,
    /// The peer, or whom the trusted proxies before it name.
    pub client: Cell<IpAddr>,
    pub tls: bool,
    /// For a request that came before the handshake ended, and so may be a replay or have a forged
    /// address. It is cancelled when the handshake ends.
    pub early: Option<CancellationToken>,
    /// The request is a `GET` that opens a WebSocket. Status 101 accepts it, and the two bodies
    /// then carry its two directions.
    pub websocket: bool,
    pub trail: Rc<Trail>,
    pub link: Option<Rc<Link>>,
    /// That of the client which set off a detached fetch.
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
            early: None,
            websocket: false,
            trail: Rc::new(Trail::start()),
            link: None,
            throughput: None,
            interim: RefCell::default(),
        }
    }

    /// For a fetch that this request sets off, and that may outlive it.
    pub fn detached(&self) -> Self {
        let mut detached = Self::new(self.address, self.tls);
        detached.early = self.early.clone();
        detached.throughput = self.throughput().cloned();
        detached.trail.payer.replace(Some(self.trail.clone()));
        detached.client.set(self.client.get());
        detached.trail.context.set(self.trail.context.get());
        detached
    }

    pub fn throughput(&self) -> Option<&Rc<Throughput>> {
        let own = self.link.as_ref().map(|link| &link.throughput);
        own.or(self.throughput.as_ref())
    }

    pub fn is_unproven(&self) -> bool {
        self.early.as_ref().is_some_and(|it| !it.is_cancelled())
    }

    /// Holds an early request until the handshake has ended.
    pub async fn prove(&self) -> Result<(), Failure> {
        let Some(ended) = self.early.as_ref().filter(|it| !it.is_cancelled()) else {
            return Ok(());
        };
        let wait = Box::pin(tokio::time::timeout(HANDSHAKE_WAIT, ended.cancelled()));
        wait.await.map_err(|_| Failure::TooEarly)
    }

    /// Whether an origin knows this client by its connection, as with NTLM.
    pub fn is_signed_in(&self) -> bool {
        self.link
            .as_ref()
            .is_some_and(|link| link.is_signed_in.get())
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls { "https" } else { "http" }
    }

    /// Call it from the handler's own future: the listener looks after each poll of that.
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
        let mut head = Head::default();
        *head.status_mut() = StatusCode::CONTINUE;
        self.send_interim(head);
    }

    /// Readies a request for a service inside the node, which just reads the body.
    pub fn admit_body(&self, request: Request, pace: impl FnOnce(&Body) -> Pace) -> Request {
        if expects_continue(request.headers()) {
            self.send_continue();
        }
        request.map(|body| pace(&body).watch(body))
    }
}
