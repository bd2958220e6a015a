//! The client's side of a connection, for origins and for a gate.

use std::cell::RefCell;
use std::future::poll_fn;
use std::net::{SocketAddr, UdpSocket};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use futures_util::FutureExt;
use h3::ConnectionState;
use h3::client::{RequestStream, SendRequest};
use h3::error::Code;
use proxy_config::Limits;
use tokio_util::task::AbortOnDropHandle;

use super::bridge::{Bridge, Tape};
use super::inbox::{Fault, Inbox};
use super::section::{Pseudo, pseudo_headers};
use super::{Outbox, field_section_limit};
use crate::exchange::{Body, Closed, Failure, Head};
use crate::net::quic::quinn::{self, Opener};
use crate::net::quic::{Broken, Handle};

/// Dropping it closes the connection.
pub struct Client {
    h3: RefCell<SendRequest<Bridge, Bytes>>,
    next_request: Rc<RefCell<Tape>>,
    opener: Opener,
    connection: Rc<dyn Handle>,
    head_limit: usize,
    control: AbortOnDropHandle<()>,
}

/// An open stream on which nothing has been sent.
pub struct Slot(Outbox, Inbox);

impl Client {
    /// The caller bounds the wait.
    pub async fn connect(
        address: SocketAddr,
        name: &str,
        tls: Arc<rustls::ClientConfig>,
        limits: &Limits,
    ) -> Result<Self, Failure> {
        let (connection, opener) = quinn::connect(address, name, tls, limits.keep_alive).await?;
        let bridge = Bridge::new(connection.one_way, connection.handle.clone());
        let (next_request, head_limit) = (bridge.next_request.clone(), field_section_limit(limits));
        let mut builder = h3::client::builder();
        builder
            .send_grease(false)
            .max_field_section_size(head_limit as u64);
        let (mut control, h3) = builder
            .build(bridge)
            .await
            .map_err(|_| Failure::OriginAborted)?;
        let control = tokio::task::spawn_local(async move { drop(control.wait_idle().await) });
        Ok(Self {
            h3: h3.into(),
            next_request,
            opener,
            connection: connection.handle,
            head_limit,
            control: AbortOnDropHandle::new(control),
        })
    }

    /// Whether the server still takes requests here.
    pub fn is_usable(&self) -> bool {
        !self.control.is_finished() && !self.h3.borrow().is_closing()
    }

    /// Carries the connection on from another socket.
    pub fn rebind(&self, socket: UdpSocket) -> std::io::Result<()> {
        self.opener.rebind(socket)
    }

    /// `None` if the server allows no more streams for now.
    pub fn try_open(&self) -> Option<Slot> {
        let (tx, rx) = self.opener.try_open()?.ok()?;
        let cancelled = Code::H3_REQUEST_CANCELLED;
        let inbox = Inbox::new(rx, self.connection.clone(), self.head_limit, cancelled);
        Some(Slot(Outbox::new(tx, cancelled), inbox))
    }

    /// Queues the head. It leaves with the body, which the caller sends into the outbox.
    pub fn request(&self, slot: Slot, head: http::Request<()>) -> Result<(Outbox, Reply), Closed> {
        let Slot(mut outbox, inbox) = slot;
        let tape = Tape::default();
        self.next_request.replace(tape.clone());
        let coded = self.h3.borrow_mut().send_request(head).now_or_never();
        let stream = coded.and_then(Result::ok).ok_or(Closed)?;
        outbox.push(tape.take());
        Ok((
            outbox,
            Reply {
                inbox,
                tape,
                stream,
            },
        ))
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.connection.close(Code::H3_NO_ERROR.value());
    }
}

pub struct Reply {
    inbox: Inbox,
    tape: Tape,
    stream: RequestStream<Tape, Bytes>,
}

impl Reply {
    /// The next head, interim or final.
    pub async fn head(&mut self) -> Result<Head, Failure> {
        poll_fn(|cx| self.poll_head(cx)).await
    }

    fn poll_head(&mut self, cx: &mut Context<'_>) -> Poll<Result<Head, Failure>> {
        let rejected = Broken::Reset(Code::H3_REQUEST_REJECTED.value());
        let malformed = Failure::OriginMalformed("its head is malformed or too large");
        Poll::Ready(match ready!(self.inbox.poll_head(cx)) {
            Ok(Some(section)) if pseudo_headers(&section) == Some(Pseudo::STATUS) => {
                self.tape.load(&section);
                let head = self.stream.recv_response().now_or_never();
                head.and_then(Result::ok).ok_or(malformed)
            }
            Ok(Some(_)) | Err(Fault::Violation(_)) => Err(malformed),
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
