//! The tour's origin. It queues each request for the current step to answer.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;

use bytes::Bytes;
use futures_util::stream::poll_fn;
use http::{HeaderName, HeaderValue, Response};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use menshen_exchange::Body;
use tokio::net::TcpListener;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::task::spawn_local;

/// More requests than any step makes. Further ones are aborted.
const MAX_WAITING: usize = 64;

pub type Headers<'a> = &'a [(&'static str, &'static str)];

pub struct Origin {
    pub address: SocketAddr,
    queue: Rc<RequestQueue>,
}

#[derive(Default)]
struct RequestQueue {
    waiting: RefCell<VecDeque<PendingRequest>>,
    notify: Notify,
}

pub struct PendingRequest(oneshot::Sender<Response<Body>>);

impl Origin {
    pub async fn start() -> io::Result<Self> {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (address, queue) = (socket.local_addr()?, Rc::new(RequestQueue::default()));
        spawn_local(queue.clone().accept_loop(socket));
        Ok(Self { address, queue })
    }

    pub async fn next(&self) -> PendingRequest {
        loop {
            if let Some(request) = self.queue.waiting.borrow_mut().pop_front() {
                return request;
            }
            self.queue.notify.notified().await;
        }
    }

    /// Requests that no step has taken.
    pub fn waiting(&self) -> usize {
        self.queue.waiting.borrow().len()
    }
}

impl RequestQueue {
    async fn accept_loop(self: Rc<Self>, socket: TcpListener) {
        while let Ok((stream, _)) = socket.accept().await {
            let queue = self.clone();
            let service = service_fn(move |_| queue.enqueue());
            spawn_local(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    }

    fn enqueue(&self) -> oneshot::Receiver<Response<Body>> {
        let (answer, answered) = oneshot::channel();
        let mut waiting = self.waiting.borrow_mut();
        if waiting.len() < MAX_WAITING {
            waiting.push_back(PendingRequest(answer));
            self.notify.notify_one();
        }
        answered
    }
}

impl PendingRequest {
    pub fn answer(self, headers: Headers<'_>, body: impl Into<Bytes>) {
        self.respond(headers, body.into().into());
    }

    /// The body ends when the sender is dropped.
    pub fn stream(self, content_type: &'static str) -> mpsc::Sender<Bytes> {
        let (sender, mut pieces) = mpsc::channel(1);
        let headers = [
            ("content-type", content_type),
            ("cache-control", "no-store"),
        ];
        self.respond(
            &headers,
            Body::stream(poll_fn(move |cx| pieces.poll_recv(cx))),
        );
        sender
    }

    fn respond(self, headers: Headers<'_>, body: Body) {
        let mut response = Response::new(body);
        for (name, value) in headers {
            let (name, value) = (
                HeaderName::from_static(name),
                HeaderValue::from_static(value),
            );
            response.headers_mut().append(name, value);
        }
        // If the node has gone, the step's client reports the error.
        let _ = self.0.send(response);
    }
}
