//! A gate's connection to one node, opened on demand and migrated when its network path fails.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use futures_util::future::{LocalBoxFuture, Shared};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use http::header::{AUTHORIZATION, CONTENT_LENGTH};
use http::{HeaderValue, Request, Response};
use menshen_exchange::{Body, Failure};
use menshen_net::{happy_eyeballs, uplink};
use proxy_config::Uplink;
use serde::Serialize;
use serde_json::Value;
use tokio::net::lookup_host;
use tokio::time::{Instant, timeout};

use super::connection::Connection;
use super::paths::NetworkPath;
use crate::{Attempt, NodeUrl};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Applies when earlier addresses are cached. The resolver may be behind the link that just failed.
const LOOKUP_TIMEOUT: Duration = Duration::from_millis(300);
/// For this long after a failure to connect, attempts fail at once with the same error.
const HOLD_DOWN: Duration = Duration::from_secs(1);
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_RESPONSE_BYTES: usize = 64 << 10;

/// What all of a gate's links share.
#[derive(Clone)]
pub struct LinkSettings {
    /// `None` where `tls` has a certificate.
    pub authorization: Option<HeaderValue>,
    pub tls: Arc<rustls::ClientConfig>,
    pub dscp: Option<u8>,
    /// In order of preference. If empty, the system's routing table decides.
    pub uplinks: Vec<Uplink>,
    pub may_use_tcp: bool,
}

pub struct Reply {
    pub head: http::Response<()>,
    /// Null if it is not JSON.
    pub body: Value,
}

/// A connection, or why there is none and since when.
type Dial = Shared<LocalBoxFuture<'static, Result<Rc<Connection>, (String, Instant)>>>;

pub struct Link {
    pub node: NodeUrl,
    pub(super) settings: LinkSettings,
    dial: RefCell<Option<Dial>>,
    addresses: Rc<RefCell<Vec<SocketAddr>>>,
}

impl Reply {
    async fn read(response: Response<Body>) -> Result<Self> {
        let (head, body) = response.into_parts();
        let body = body
            .collect_up_to(MAX_RESPONSE_BYTES)
            .await
            .ok()
            .context("the node ended the exchange early")?;
        Ok(Self {
            head: http::Response::from_parts(head, ()),
            body: serde_json::from_slice(&body).unwrap_or_default(),
        })
    }

    pub fn error_message(&self, node: &NodeUrl) -> String {
        match (self.body["detail"].as_str(), self.body["code"].as_str()) {
            (Some(detail), Some(code)) => format!("{node}: {detail} ({code})"),
            _ => format!(
                "{node} answered {} with no decision; is {} its gates route?",
                self.head.status(),
                node.prefix
            ),
        }
    }
}

impl Link {
    pub fn new(node: NodeUrl, settings: LinkSettings) -> Self {
        Self {
            node,
            settings,
            dial: RefCell::default(),
            addresses: Rc::default(),
        }
    }

    /// Starts to connect now, unless it is connected. The future need not be awaited.
    pub fn connect(&self) -> impl Future<Output = Result<Rc<Connection>>> + use<> {
        let mut held = self.dial.borrow_mut();
        held.take_if(|dial| match dial.peek() {
            Some(Ok(connection)) => !connection.is_usable(),
            Some(Err((_, since))) => since.elapsed() >= HOLD_DOWN,
            None => false,
        });
        let dial =
            held.get_or_insert_with(|| self.start_dial(NetworkPath::all(&self.settings).collect()));
        (dial.clone()).map(|made| made.map_err(|(cause, _)| anyhow!(cause)))
    }

    fn start_dial(&self, paths: Vec<NetworkPath>) -> Dial {
        let dial = dial(
            self.node.clone(),
            paths,
            self.settings.clone(),
            self.addresses.clone(),
        );
        let dial = dial
            .map(|made| made.map_err(|cause| (cause, Instant::now())))
            .boxed_local()
            .shared();
        tokio::task::spawn_local(dial.clone().map(drop));
        dial
    }

    pub fn current(&self) -> Option<Rc<Connection>> {
        let held = self.dial.borrow().as_ref()?.peek()?.clone();
        held.ok().filter(|it| it.is_usable())
    }

    /// Closes the connection, unless a call still holds it.
    pub async fn close(&self) {
        self.dial.take();
        // Lets the closing packet leave, so that the node need not time the connection out.
        tokio::time::sleep(Duration::from_millis(1)).await;
    }

    /// The old connection stays until there is a new one, since its path may recover.
    async fn replace(&self, paths: Vec<NetworkPath>) -> Result<()> {
        let dial = self.start_dial(paths);
        dial.clone().await.map_err(|(cause, _)| anyhow!(cause))?;
        self.dial.replace(Some(dial));
        Ok(())
    }

    /// Migrates or reconnects after the node has missed `misses` heartbeats in a row.
    pub async fn recover(&self, misses: u32) -> Result<()> {
        let (Some(held), settings) = (self.current(), &self.settings) else {
            return self.connect().await.map(drop);
        };
        if misses <= 2 && !held.path.get().tcp {
            match NetworkPath::first_reachable(
                NetworkPath::all(settings).filter(|path| !path.tcp),
                held.address,
                settings,
            )
            .await
            {
                // It may only have been slow.
                Some(path) if path == held.path.get() && misses == 1 => return Ok(()),
                Some(path) if held.migrate(path, settings) => return Ok(()),
                _ => {}
            }
        }
        self.replace(NetworkPath::all(settings).collect()).await
    }

    /// `None` if the connection is on the best reachable path.
    pub async fn better_path(&self) -> Option<NetworkPath> {
        let held = self.current()?;
        NetworkPath::first_reachable(
            NetworkPath::all(&self.settings).filter(|path| *path < held.path.get()),
            held.address,
            &self.settings,
        )
        .await
    }

    pub async fn move_to(&self, path: NetworkPath) -> Result<()> {
        match self
            .current()
            .is_some_and(|held| held.migrate(path, &self.settings))
        {
            true => Ok(()),
            false => self.replace(vec![path]).await,
        }
    }

    /// The uplink's name, whether that is a backup, and whether the connection is HTTP/3.
    pub fn path(&self) -> Option<(&str, bool, bool)> {
        let path = self.current()?.path.get();
        Some((path.name(&self.settings), path.uplink > 0, !path.tcp))
    }

    pub async fn send_attempt(&self, attempt: &Attempt) -> Result<Reply> {
        let connection = self.connect().await?;
        let head = attempt.request_head(
            &self.node,
            self.settings.authorization.as_ref(),
            SystemTime::now(),
        )?;
        let asking =
            async { Reply::read(connection.send(head, attempt.body.clone()).await?).await };
        timeout(RESPONSE_TIMEOUT, asking)
            .await
            .with_context(|| format!("no answer within {RESPONSE_TIMEOUT:?}"))?
    }

    /// The caller sets the timeout, and holds the connection while it reads.
    pub async fn open(
        &self,
        endpoint: &str,
        body: &impl Serialize,
    ) -> Result<(Rc<Connection>, Response<Body>)> {
        let connection = self.connect().await?;
        let body = Bytes::from(serde_json::to_vec(body)?);
        let mut head = Request::post(format!("{}{}{endpoint}", self.node, self.node.prefix))
            .header(CONTENT_LENGTH, body.len())
            .body(())?;
        head.headers_mut().extend(
            self.settings
                .authorization
                .clone()
                .map(|token| (AUTHORIZATION, token)),
        );
        let response = connection.send(head, body).await?;
        Ok((connection, response))
    }

    pub async fn call(&self, endpoint: &str, body: &impl Serialize) -> Result<Reply> {
        let (_held, response) = self.open(endpoint, body).await?;
        Reply::read(response).await
    }

    /// The error for an unsuccessful response from [`Self::open`].
    pub async fn read_error(&self, response: Response<Body>) -> anyhow::Error {
        Reply::read(response).await.map_or_else(
            |error| error,
            |reply| anyhow!(reply.error_message(&self.node)),
        )
    }
}

async fn dial(
    node: NodeUrl,
    paths: Vec<NetworkPath>,
    settings: LinkSettings,
    known: Rc<RefCell<Vec<SocketAddr>>>,
) -> Result<Rc<Connection>, String> {
    let (host, port, settings) = (&node.origin.host, node.origin.port, &settings);
    let raced = async {
        let max_wait = if known.borrow().is_empty() {
            CONNECT_TIMEOUT
        } else {
            LOOKUP_TIMEOUT
        };
        if let Ok(Ok(found)) = timeout(max_wait, lookup_host((host.as_str(), port))).await {
            known.replace(found.collect());
        }
        let addresses = &known.borrow().clone();
        let by = async |path: NetworkPath| {
            let own = addresses
                .iter()
                .copied()
                .filter(|it| uplink::can_reach(settings.uplinks.get(path.uplink), it.ip()));
            happy_eyeballs::first_to_connect(own, |address| {
                Connection::dial(address, host, path, settings)
            })
            .await
        };
        // Each path has a head start on the next, unless it fails sooner.
        let mut paths = paths.into_iter().peekable();
        let mut tries = FuturesUnordered::new();
        let mut failure = Failure::Dns;
        loop {
            tries.extend(paths.next().map(&by));
            let max_wait = paths
                .peek()
                .map_or(CONNECT_TIMEOUT, |_| happy_eyeballs::ATTEMPT_DELAY);
            match timeout(max_wait, tries.next()).await {
                Ok(Some(outcome @ (Ok(_) | Err(Failure::Tls { .. })))) => return outcome,
                Ok(Some(Err(latest))) => failure = latest,
                Ok(None) => return Err(failure),
                Err(_) => {}
            }
        }
    };
    Err(match timeout(CONNECT_TIMEOUT, raced).await {
        Ok(Ok(connection)) => return Ok(Rc::new(connection)),
        Ok(Err(Failure::Dns)) => "the name does not resolve; add it to DNS or to /etc/hosts".into(),
        Ok(Err(Failure::Tls { cause }))
            if cause.contains("expired") || cause.contains("not valid yet") =>
        {
            format!("{cause}; is the clock right, here and at the node?")
        }
        Ok(Err(Failure::Tls { cause })) if !cause.contains("certificate") => cause,
        Ok(Err(Failure::Tls { cause })) => {
            format!("{cause}; --ca must be the node's ca.pem, and --node a name in its certificate")
        }
        _ => format!(
            "no answer over HTTP/3 or HTTP/2; is the node running, and is port {port} open?"
        ),
    })
}
