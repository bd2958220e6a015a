//! The HTTP/3 client for origins.
//!
//! h3 0.0.8 is unsuitable here. It closes the whole connection when one stream ends before its
//! response, which would abort other users' streams. It also hides GOAWAY's stream id, which shows
//! which requests are safe to retry.

use std::cell::Cell;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use menshen_exchange::{Body, Failure, Head};
use proxy_config::Uplink;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::control::{Control, Side};
use super::recv_stream::{Fault, Inbox};
use super::{Code, Outbox, heads};
use crate::quic::quinn::Opener;
use crate::quic::{Broken, Handle, quinn};

/// Dropping it closes the connection.
pub struct Client {
    opener: Opener,
    connection: Rc<dyn Handle>,
    head_limit: usize,
    usable: Rc<Cell<bool>>,
    /// The first stream id that the server will not process.
    unserved: watch::Receiver<u64>,
    _control: AbortOnDropHandle<()>,
}

/// An open stream on which nothing has been sent.
pub struct Slot(Outbox, Reply);

impl Client {
    /// `head_limit` is the largest response head accepted. The caller applies the timeout.
    pub async fn connect(
        address: SocketAddr,
        name: &str,
        tls: Arc<rustls::ClientConfig>,
        keep_alive: Duration,
        uplink: Option<&Uplink>,
        head_limit: usize,
    ) -> Result<Self, Failure> {
        let (connection, opener) = quinn::connect(address, name, tls, keep_alive, uplink).await?;
        let control = Control::start(
            connection.handle.clone(),
            connection.one_way,
            Side::Server,
            head_limit,
        );
        let mut control = control.await.ok_or(Failure::OriginAborted)?;
        let usable = Rc::new(Cell::new(true));
        let (told, (leaving, unserved)) = (usable.clone(), watch::channel(u64::MAX));
        let attending = poll_fn(move |cx| {
            let ended = control.poll_ended(cx);
            told.set(ended.is_pending() && control.first_unserved().is_none());
            control.first_unserved().map(|id| leaving.send(id));
            ended
        });
        Ok(Self {
            opener,
            connection: connection.handle,
            head_limit,
            usable,
            unserved,
            _control: AbortOnDropHandle::new(tokio::task::spawn_local(attending)),
        })
    }

    /// Whether the server still takes requests here.
    pub fn is_usable(&self) -> bool {
        self.usable.get()
    }

    /// `None` if the server allows no more streams for now.
    pub fn try_open(&self) -> Option<Slot> {
        let (tx, rx) = self.opener.try_open()?;
        let cancelled = Code::RequestCancelled;
        let inbox = Inbox::new(rx, self.connection.clone(), self.head_limit, cancelled);
        let (id, unserved) = (tx.id(), self.unserved.clone());
        Some(Slot(
            Outbox::new(tx, cancelled),
            Reply {
                inbox,
                id,
                unserved,
            },
        ))
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.connection.close(Code::NoError as u64);
    }
}

impl Slot {
    /// Queues the head. It is sent with the body, which the caller writes to the `SendStream`.
    pub fn request(self, head: &http::Request<()>) -> (Outbox, Reply) {
        let Self(mut outbox, reply) = self;
        outbox.push(heads::encode_request(head));
        (outbox, reply)
    }
}

pub struct Reply {
    inbox: Inbox,
    id: u64,
    unserved: watch::Receiver<u64>,
}

impl Reply {
    /// The next head, interim or final.
    pub async fn head(&mut self) -> Result<Head, Failure> {
        let (id, mut unserved) = (self.id, self.unserved.clone());
        let head = tokio::select! {
            biased;
            head = poll_fn(|cx| self.poll_head(cx)) => head,
            true = async { unserved.wait_for(|first| *first <= id).await.is_ok() } => Err(Failure::OriginAborted),
        };
        // RFC 9114 §5.2.
        match head {
            Err(Failure::OriginAborted) if *unserved.borrow() <= id => Err(Failure::OriginRefused),
            head => head,
        }
    }

    fn poll_head(&mut self, cx: &mut Context<'_>) -> Poll<Result<Head, Failure>> {
        let rejected = Broken::Reset(Code::RequestRejected as u64);
        let malformed = Failure::OriginMalformed("its head is malformed or too large");
        Poll::Ready(match ready!(self.inbox.poll_head(cx)) {
            Ok(Some(section)) => heads::response(section).ok_or(malformed),
            Err(Fault::Violation(_)) => Err(malformed),
            Err(Fault::Broken(broken)) if broken == rejected => Err(Failure::OriginRefused),
            Ok(None) | Err(Fault::Broken(_)) => Err(Failure::OriginAborted),
        })
    }

    pub fn into_body(mut self) -> Body {
        let _ = self
            .inbox
            .poll_peek(&mut Context::from_waker(Waker::noop()));
        self.inbox.into_body(Failure::OriginAborted)
    }
}
