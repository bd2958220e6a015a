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

use http::Version;
use menshen_exchange::headers::Value;
use menshen_exchange::headers::names::HOST;
use menshen_exchange::{Body, Failure, Head, RequestHead};
use proxy_config::Uplink;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::control::{ControlStreams, Shared, Side};
use super::recv_stream::{RecvError, RecvStream};
use super::{Code, SendStream};
use crate::field_compression::Pseudo;
use crate::quic::quinn::StreamOpener;
use crate::quic::{StreamError, quinn};

/// Dropping it closes the connection.
pub struct Client {
    opener: StreamOpener,
    shared: Rc<Shared>,
    usable: Rc<Cell<bool>>,
    /// The first stream id that the server will not process.
    goaway_id: watch::Receiver<u64>,
    _control: AbortOnDropHandle<()>,
}

/// An open stream on which nothing has been sent.
pub struct ReservedStream(SendStream, ResponseStream);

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
        let control = ControlStreams::start(
            connection.handle.clone(),
            connection.uni_streams,
            Side::Server,
            head_limit,
        );
        let mut control = control.await.ok_or(Failure::OriginAborted)?;
        let (usable, shared) = (Rc::new(Cell::new(true)), control.shared.clone());
        let (usable_flag, (goaway_sender, goaway_id)) = (usable.clone(), watch::channel(u64::MAX));
        let driver = poll_fn(move |cx| {
            let ended = control.poll_ended(cx);
            usable_flag.set(ended.is_pending() && control.peer_goaway_id().is_none());
            control.peer_goaway_id().map(|id| goaway_sender.send(id));
            ended
        });
        Ok(Self {
            opener,
            shared,
            usable,
            goaway_id,
            _control: AbortOnDropHandle::new(tokio::task::spawn_local(driver)),
        })
    }

    /// Whether the server still takes requests here.
    pub fn is_usable(&self) -> bool {
        self.usable.get()
    }

    /// `None` if the server allows no more streams for now.
    pub fn try_open(&self) -> Option<ReservedStream> {
        let (tx, rx) = self.opener.try_open()?;
        let cancelled = Code::RequestCancelled;
        let recv = RecvStream::new(rx, tx.id(), self.shared.clone(), cancelled);
        let (id, goaway_id) = (tx.id(), self.goaway_id.clone());
        Some(ReservedStream(
            SendStream::new(tx, cancelled),
            ResponseStream {
                recv,
                id,
                goaway_id,
            },
        ))
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.shared.connection.close(Code::NoError as u64);
    }
}

impl ReservedStream {
    /// Queues the head. It is sent with the body, which the caller writes to the `SendStream`.
    pub fn request(self, head: &RequestHead) -> (SendStream, ResponseStream) {
        let (Self(mut send, response), mut fields) = (self, head.headers.clone());
        // RFC 9114 §4.3.1.
        fields.remove(HOST);
        let pseudo = [
            (Pseudo::Method, head.method.as_str().as_bytes()),
            (Pseudo::Scheme, b"https"),
            (
                Pseudo::Path,
                head.uri
                    .path_and_query()
                    .map_or("/", |it| it.as_str())
                    .as_bytes(),
            ),
            (
                Pseudo::Authority,
                head.headers.get(HOST).map_or(&[], Value::as_bytes),
            ),
        ];
        send.push_fields(&pseudo, &fields);
        (send, response)
    }
}

pub struct ResponseStream {
    recv: RecvStream,
    id: u64,
    goaway_id: watch::Receiver<u64>,
}

impl ResponseStream {
    /// The next head, interim or final.
    pub async fn head(&mut self) -> Result<Head, Failure> {
        let (id, mut goaway_id) = (self.id, self.goaway_id.clone());
        let head = tokio::select! {
            biased;
            head = poll_fn(|cx| self.poll_head(cx)) => head,
            true = async { goaway_id.wait_for(|first| *first <= id).await.is_ok() } => Err(Failure::OriginAborted),
        };
        // RFC 9114 §5.2.
        match head {
            Err(Failure::OriginAborted) if *goaway_id.borrow() <= id => Err(Failure::OriginRefused),
            head => head,
        }
    }

    fn poll_head(&mut self, cx: &mut Context<'_>) -> Poll<Result<Head, Failure>> {
        let rejected = StreamError::Reset(Code::RequestRejected as u64);
        let malformed = Failure::OriginMalformed("its head is malformed or too large");
        Poll::Ready(match ready!(self.recv.poll_head(cx)) {
            Ok(Some(section)) => section
                .into_response(Version::HTTP_3)
                .map_err(|_| malformed),
            Err(RecvError::Protocol(_)) => Err(malformed),
            Err(RecvError::Transport(error)) if error == rejected => Err(Failure::OriginRefused),
            Ok(None) | Err(RecvError::Transport(_)) => Err(Failure::OriginAborted),
        })
    }

    pub fn into_body(mut self) -> Body {
        let _ = self.recv.poll_peek(&mut Context::from_waker(Waker::noop()));
        self.recv.into_body(Failure::OriginAborted)
    }
}
