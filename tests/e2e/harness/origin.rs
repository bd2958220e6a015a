//! An origin that hands each request to the test, which answers it step by step.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use quinn::crypto::rustls::QuicServerConfig;
use tempfile::NamedTempFile;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use super::client::Io;
use super::quic::{h3_body, send_h3_body};
use super::tls::Identity;
use super::{Body, BodySender, Client, Error, feed, full, soon};

/// The streams that an HTTP/2 or HTTP/3 origin allows on one connection.
const MAX_STREAMS: u32 = 4;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ServerProtocol {
    H1,
    H1Tls,
    H2,
    H2Tls,
    H3,
}

impl ServerProtocol {
    pub const EACH_VERSION: [Self; 3] = [Self::H1, Self::H2, Self::H3];
}

pub struct Origin {
    pub address: SocketAddr,
    server_protocol: ServerProtocol,
    certificate: NamedTempFile,
    requests: mpsc::Receiver<OriginRequest>,
    connections: Arc<AtomicUsize>,
    _server: AbortOnDropHandle<()>,
}

/// Dropping it without a response aborts the exchange.
pub struct OriginRequest {
    pub head: Parts,
    pub body: Body,
    responder: Option<oneshot::Sender<Response<Body>>>,
}

impl OriginRequest {
    /// All values of a header, joined with commas.
    pub fn header(&self, name: &str) -> String {
        let values = self
            .head
            .headers
            .get_all(name)
            .iter()
            .map(|value| value.to_str().unwrap());
        values.collect::<Vec<_>>().join(", ")
    }

    pub fn target(&self) -> &str {
        self.head.uri.path_and_query().unwrap().as_str()
    }

    pub async fn read(&mut self) -> Result<Bytes, Error> {
        Ok((&mut self.body).collect().await?.to_bytes())
    }

    pub fn respond(&mut self, status: u16, headers: &[(&str, &str)], body: Body) {
        let head = headers
            .iter()
            .fold(Response::builder().status(status), |head, (name, value)| {
                head.header(*name, *value)
            });
        let _ = self
            .responder
            .take()
            .unwrap()
            .send(head.body(body).unwrap());
    }

    pub fn respond_ok(mut self, text: impl Into<Bytes>) {
        self.respond(200, &[], full(text));
    }

    pub fn stream(&mut self, content_type: &str) -> BodySender {
        let (feed, body) = feed();
        self.respond(200, &[("content-type", content_type)], body);
        feed
    }

    /// Resolves when the proxy cancels the request.
    pub async fn cancelled(&mut self) {
        self.responder.as_mut().unwrap().closed().await;
    }
}

impl Origin {
    pub async fn start() -> Self {
        Self::start_with(ServerProtocol::H1).await
    }

    pub async fn start_with(server_protocol: ServerProtocol) -> Self {
        let (identity, certificate) = (Identity::new("127.0.0.1"), NamedTempFile::new().unwrap());
        std::fs::write(&certificate, &identity.cert).unwrap();
        let (door, requests) = mpsc::channel(1024);
        let connections = Arc::new(AtomicUsize::new(0));
        let door = OriginServer {
            requests: door,
            connections: connections.clone(),
        };
        let (address, server) = if server_protocol == ServerProtocol::H3 {
            let crypto = QuicServerConfig::try_from(identity.server_config("h3")).unwrap();
            let mut config = quinn::ServerConfig::with_crypto(Arc::new(crypto));
            Arc::get_mut(&mut config.transport)
                .unwrap()
                .max_concurrent_bidi_streams(MAX_STREAMS.into());
            let endpoint = quinn::Endpoint::server(config, ([127, 0, 0, 1], 0).into()).unwrap();
            (
                endpoint.local_addr().unwrap(),
                tokio::spawn(door.serve_quic(endpoint)),
            )
        } else {
            let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
            (
                socket.local_addr().unwrap(),
                tokio::spawn(door.serve_tcp(socket, server_protocol, identity)),
            )
        };
        Self {
            address,
            server_protocol,
            certificate,
            requests,
            connections,
            _server: AbortOnDropHandle::new(server),
        }
    }

    /// The file with its certificate.
    pub fn ca(&self) -> std::path::PathBuf {
        self.certificate.path().into()
    }

    /// The config of a route to this origin.
    pub fn route(&self, path: &str) -> String {
        let (scheme, protocol) = match self.server_protocol {
            ServerProtocol::H1 => ("http", "auto"),
            ServerProtocol::H2 => ("http", "h2"),
            ServerProtocol::H1Tls | ServerProtocol::H2Tls => ("https", "auto"),
            ServerProtocol::H3 => ("https", "h3"),
        };
        format!(
            "[[site.route]]\npath = {path:?}\norigins = [\"{scheme}://{}\"]\norigin_protocol = {protocol:?}\norigin_ca = {:?}",
            self.address,
            self.certificate.path(),
        )
    }

    #[track_caller]
    pub fn next(&mut self) -> impl Future<Output = OriginRequest> {
        soon(self.wait())
    }

    /// The next request, however long it takes.
    pub async fn wait(&mut self) -> OriginRequest {
        self.requests.recv().await.unwrap()
    }

    /// Answers the next request.
    pub async fn respond(&mut self, status: u16, headers: &[(&str, &str)], body: Body) {
        self.next().await.respond(status, headers, body);
    }

    /// Answers the client's GET with a stream of this type, and returns the stream's two ends.
    pub async fn open_stream(
        &mut self,
        client: &Client,
        path: &str,
        content_type: &str,
    ) -> (BodySender, Body) {
        let response = client.start_get(path);
        let feed = self.next().await.stream(content_type);
        (feed, soon(response).await.unwrap().into_body())
    }

    /// The same for an event stream on `/`.
    pub async fn open_events(&mut self, client: &Client) -> (BodySender, Body) {
        self.open_stream(client, "/", "text/event-stream").await
    }

    pub fn has_pending_request(&self) -> bool {
        !self.requests.is_empty()
    }

    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::Relaxed)
    }

    /// From now on, answers each request with its own body, streamed, and its target in `x-target`.
    pub fn echoing(mut self) -> Self {
        let mut requests = std::mem::replace(&mut self.requests, mpsc::channel(1).1);
        tokio::spawn(async move {
            while let Some(mut visit) = requests.recv().await {
                let (target, body) = (visit.target().to_owned(), std::mem::take(&mut visit.body));
                visit.respond(200, &[("x-target", &target)], body);
            }
        });
        self
    }
}

#[derive(Clone)]
struct OriginServer {
    requests: mpsc::Sender<OriginRequest>,
    connections: Arc<AtomicUsize>,
}

impl OriginServer {
    async fn handle(self, request: Request<Body>) -> Result<Response<Body>, Error> {
        let ((head, body), (answer, response)) = (request.into_parts(), oneshot::channel());
        let visit = OriginRequest {
            head,
            body,
            responder: Some(answer),
        };
        self.requests
            .send(visit)
            .await
            .map_err(|_| "the test has ended")?;
        Ok(response.await?)
    }

    async fn serve_tcp(
        self,
        socket: TcpListener,
        server_protocol: ServerProtocol,
        identity: Identity,
    ) {
        let mut tasks = JoinSet::new();
        while let Ok((stream, _)) = socket.accept().await {
            self.connections.fetch_add(1, Ordering::Relaxed);
            stream.set_nodelay(true).unwrap();
            let door = self.clone();
            let is_http2 = matches!(server_protocol, ServerProtocol::H2 | ServerProtocol::H2Tls);
            let tls =
                TlsAcceptor::from(identity.server_config(if is_http2 { "h2" } else { "http/1.1" }));
            tasks.spawn(async move {
                let io: Box<dyn Io> = match server_protocol {
                    ServerProtocol::H1Tls | ServerProtocol::H2Tls => {
                        Box::new(tls.accept(stream).await.ok()?)
                    }
                    _ => Box::new(stream),
                };
                let service = service_fn(|request: Request<hyper::body::Incoming>| {
                    door.clone()
                        .handle(request.map(|body| body.map_err(Error::from).boxed_unsync()))
                });
                if is_http2 {
                    let mut builder = http2::Builder::new(TokioExecutor::new());
                    builder
                        .max_concurrent_streams(MAX_STREAMS)
                        .max_header_list_size(1 << 20)
                        .enable_connect_protocol();
                    builder
                        .serve_connection(TokioIo::new(io), service)
                        .await
                        .ok()
                } else {
                    http1::Builder::new()
                        .max_headers(256)
                        .serve_connection(TokioIo::new(io), service)
                        .with_upgrades()
                        .await
                        .ok()
                }
            });
        }
    }

    async fn serve_quic(self, endpoint: quinn::Endpoint) {
        let mut tasks = JoinSet::new();
        while let Some(incoming) = endpoint.accept().await {
            self.connections.fetch_add(1, Ordering::Relaxed);
            let door = self.clone();
            tasks.spawn(async move {
                let connection = h3_quinn::Connection::new(incoming.await.ok()?);
                let mut connection = h3::server::Connection::<_, Bytes>::new(connection)
                    .await
                    .ok()?;
                while let Some(resolver) = connection.accept().await.ok()? {
                    let Ok((head, stream)) = resolver.resolve_request().await else {
                        continue;
                    };
                    let ((mut send, receive), door) = (stream.split(), door.clone());
                    tokio::spawn(async move {
                        let Ok(response) = door.handle(head.map(|()| h3_body!(receive))).await
                        else {
                            return send.stop_stream(h3::error::Code::H3_INTERNAL_ERROR);
                        };
                        let (head, mut body) = response.into_parts();
                        let _ = send.send_response(Response::from_parts(head, ())).await;
                        send_h3_body!(send, body);
                    });
                }
                Some(())
            });
        }
    }
}
