//! One client for every protocol: hyper for HTTP/1.1, h2, and h3 on quinn.

use std::future::poll_fn;
use std::net::{SocketAddr, UdpSocket};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures_util::stream::try_unfold;
use http::header::{CONTENT_LENGTH, HOST};
use http::{HeaderMap, HeaderValue, Method, Request, Response};
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, StreamBody};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tokio_util::task::AbortOnDropHandle;

use super::quic::{self, h3_body, send_h3_body};
use super::{Body, Error, Reply, empty, full, tls};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Protocol {
    H1,
    H2,
    H3,
    H3S2n,
}

pub trait Io: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Io for T {}

type H3Sender = h3::client::SendRequest<h3_quinn::OpenStreams, Bytes>;

/// HTTP/2 and HTTP/3 use one connection, which clones share and which is never replaced.
/// HTTP/1.1 uses a new one for each request.
#[derive(Clone)]
pub struct Client {
    protocol: Protocol,
    address: SocketAddr,
    /// `None` for no TLS.
    ca: Option<PathBuf>,
    name: String,
    /// A PEM file with the client certificate and its key.
    identity: Option<PathBuf>,
    headers: HeaderMap,
    h2: Arc<OnceCell<h2::client::SendRequest<Bytes>>>,
    h3: Arc<OnceCell<(quinn::Endpoint, H3Sender, quinn::Connection)>>,
    interim: Arc<Mutex<Vec<(u16, HeaderMap)>>>,
}

impl Client {
    pub fn new(protocol: Protocol, address: SocketAddr, ca: Option<PathBuf>) -> Self {
        let (headers, h2, h3, interim) = Default::default();
        Self {
            protocol,
            address,
            ca,
            name: "localhost".into(),
            identity: None,
            headers,
            h2,
            h3,
            interim,
        }
    }

    /// The name for TLS and for `Host`.
    pub fn with_server_name(self, name: &str) -> Self {
        Self {
            name: name.into(),
            ..self
        }
    }

    pub fn with_client_cert(self, identity: PathBuf) -> Self {
        Self {
            identity: Some(identity),
            ..self
        }
    }

    pub fn with_new_connection(&self) -> Self {
        let (h2, h3) = Default::default();
        Self {
            h2,
            h3,
            ..self.clone()
        }
    }

    /// A client on the same connection that also sends this header.
    pub fn with_header(&self, name: &'static str, value: &str) -> Self {
        let mut client = self.clone();
        client
            .headers
            .append(name, HeaderValue::from_bytes(value.as_bytes()).unwrap());
        client
    }

    pub fn bearer(&self, token: &str) -> Self {
        let mut other = self.clone();
        other.headers.remove("authorization");
        other.with_header("authorization", &format!("Bearer {token}"))
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.call(Method::GET, path, empty()).await
    }

    pub async fn post(&self, path: &str, body: impl Into<Bytes>) -> Reply {
        self.call(Method::POST, path, full(body)).await
    }

    pub async fn call(&self, method: Method, path: &str, body: Body) -> Reply {
        self.try_call(method, path, body).await.unwrap()
    }

    pub async fn try_call(&self, method: Method, path: &str, body: Body) -> Result<Reply, Error> {
        Reply::read(self.open(method, path, body).await?).await
    }

    /// Sends the request in the background, so the test can act as the origin. Dropping cancels it.
    pub fn start(
        &self,
        method: Method,
        path: &str,
        body: Body,
    ) -> impl Future<Output = Result<Response<Body>, Error>> + use<> {
        let (client, path) = (self.clone(), path.to_owned());
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            client.open(method, &path, body).await
        }));
        async { task.await.unwrap() }
    }

    pub fn start_get(
        &self,
        path: &str,
    ) -> impl Future<Output = Result<Response<Body>, Error>> + use<> {
        self.start(Method::GET, path, empty())
    }

    /// Whether a GET ends without a whole response.
    pub async fn fails(&self, path: &str) -> bool {
        self.try_call(Method::GET, path, empty()).await.is_err()
    }

    /// A barrier: sends a request that the node rejects itself, after all that was sent before it.
    pub async fn round_trip(&self) {
        assert_eq!(super::soon(self.get("/%00")).await.status, 400);
    }

    /// Waits until flow control has stopped every transfer on the QUIC connection.
    pub async fn until_stalled(&self) {
        let bytes = || {
            let stats = self.h3.get().unwrap().2.stats();
            stats.udp_rx.bytes + stats.udp_tx.bytes
        };
        super::eventually(async || {
            let before = bytes();
            for _ in 0..5 {
                self.round_trip().await;
            }
            bytes() - before < 8 << 10
        })
        .await;
    }

    /// The 1xx responses received so far.
    pub fn interim(&self) -> Vec<(u16, HeaderMap)> {
        self.interim.lock().unwrap().clone()
    }

    /// Makes the QUIC connection now, from this socket.
    pub async fn connect_from(&self, socket: UdpSocket) {
        let (endpoint, connecting) =
            quic::dial_from(socket, self.address, &self.name, self.h3_tls());
        let connection = connecting.await.unwrap();
        let sender = start_h3(connection.clone()).await.unwrap();
        assert!(self.h3.set((endpoint, sender, connection)).is_ok());
    }

    fn h3_tls(&self) -> Arc<rustls::ClientConfig> {
        tls::client_config_with_cert(self.ca.as_ref().unwrap(), "h3", self.identity.as_deref())
    }

    /// Closes the QUIC connection, if there is one.
    pub fn close_quic(&self) {
        if let Some((endpoint, ..)) = self.h3.get() {
            endpoint.close(0x100u32.into(), b"");
        }
    }

    /// Moves the QUIC connection to another socket.
    pub fn rebind(&self, socket: UdpSocket) {
        self.h3.get().unwrap().0.rebind(socket).unwrap();
    }

    /// Returns as soon as the response head arrives.
    pub async fn open(
        &self,
        method: Method,
        path: &str,
        body: Body,
    ) -> Result<Response<Body>, Error> {
        let mut request = Request::new(body);
        (*request.method_mut(), *request.headers_mut()) = (method, self.headers.clone());
        if let Some(length @ 1..) = request.body().size_hint().exact() {
            request.headers_mut().insert(CONTENT_LENGTH, length.into());
        }
        let host = request
            .headers_mut()
            .remove(HOST)
            .unwrap_or(self.name.parse()?);
        if self.protocol == Protocol::H1 {
            *request.uri_mut() = path.parse()?;
            request.headers_mut().insert(HOST, host);
            return self.over_h1(request).await;
        }
        *request.uri_mut() = format!("https://{}{path}", host.to_str()?).parse()?;
        match self.protocol {
            Protocol::H2 => self.over_h2(request).await,
            _ => self.over_h3(request).await,
        }
    }

    pub async fn connect_tcp(&self) -> Result<Box<dyn Io>, Error> {
        let protocol = if self.protocol == Protocol::H2 {
            "h2"
        } else {
            "http/1.1"
        };
        Ok(match &self.ca {
            Some(ca) => Box::new(
                tls::connect(
                    self.address,
                    &self.name,
                    tls::client_config_with_cert(ca, protocol, self.identity.as_deref()),
                )
                .await?,
            ),
            None => Box::new(TcpStream::connect(self.address).await?),
        })
    }

    pub async fn connect_quic(&self) -> Result<(quinn::Endpoint, quinn::Connection), Error> {
        let (endpoint, connecting) = quic::dial(self.address, &self.name, self.h3_tls());
        Ok((endpoint, connecting.await?))
    }

    pub async fn h2_sender(&self) -> Result<h2::client::SendRequest<Bytes>, Error> {
        let connect = async || {
            let mut builder = h2::client::Builder::new();
            builder
                .initial_connection_window_size(1 << 30)
                .initial_max_send_streams(1);
            let (sender, connection) = builder.handshake(self.connect_tcp().await?).await?;
            tokio::spawn(connection);
            Ok::<_, Error>(sender)
        };
        Ok(self
            .h2
            .get_or_try_init(connect)
            .await?
            .clone()
            .ready()
            .await?)
    }

    async fn over_h1(&self, mut request: Request<Body>) -> Result<Response<Body>, Error> {
        let interim = self.interim.clone();
        hyper::ext::on_informational(&mut request, move |head| {
            interim
                .lock()
                .unwrap()
                .push((head.status().as_u16(), head.headers().clone()));
        });
        let io = TokioIo::new(self.connect_tcp().await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(io).await?;
        tokio::spawn(connection);
        Ok(sender
            .send_request(request)
            .await?
            .map(|body| body.map_err(Error::from).boxed_unsync()))
    }

    async fn over_h2(&self, request: Request<Body>) -> Result<Response<Body>, Error> {
        let (head, body) = request.into_parts();
        let (mut response, stream) = self
            .h2_sender()
            .await?
            .send_request(Request::from_parts(head, ()), body.is_end_stream())?;
        if !body.is_end_stream() {
            tokio::spawn(send_h2_body(stream, body));
        }
        while let Some(head) = poll_fn(|cx| response.poll_informational(cx))
            .await
            .transpose()?
        {
            self.interim
                .lock()
                .unwrap()
                .push((head.status().as_u16(), head.headers().clone()));
        }
        Ok(response.await?.map(|stream| {
            let frames = try_unfold(stream, async |mut stream| {
                let frame = match stream.data().await.transpose()? {
                    Some(data) => {
                        stream.flow_control().release_capacity(data.len())?;
                        Some(Frame::data(data))
                    }
                    None => stream.trailers().await?.map(Frame::trailers),
                };
                Ok::<_, Error>(frame.map(|frame| (frame, stream)))
            });
            StreamBody::new(frames).boxed_unsync()
        }))
    }

    async fn over_h3(&self, request: Request<Body>) -> Result<Response<Body>, Error> {
        let connect = async || {
            let (endpoint, connection) = self.connect_quic().await?;
            Ok::<_, Error>((endpoint, start_h3(connection.clone()).await?, connection))
        };
        let mut sender = self.h3.get_or_try_init(connect).await?.1.clone();
        let (head, mut body) = request.into_parts();
        let (mut send, mut receive) = sender
            .send_request(Request::from_parts(head, ()))
            .await?
            .split();
        tokio::spawn(async move {
            send_h3_body!(send, body);
        });
        loop {
            let head = receive.recv_response().await?;
            if !head.status().is_informational() {
                // The connection closes with its last sender.
                let keep = move |frame| (frame, &sender).0;
                return Ok(head.map(|()| h3_body!(receive).map_frame(keep).boxed_unsync()));
            }
            self.interim
                .lock()
                .unwrap()
                .push((head.status().as_u16(), head.headers().clone()));
        }
    }
}

async fn start_h3(connection: quinn::Connection) -> Result<H3Sender, Error> {
    let (mut control, sender) = h3::client::new(h3_quinn::Connection::new(connection)).await?;
    tokio::spawn(async move { control.wait_idle().await });
    Ok(sender)
}

async fn send_h2_body(mut stream: h2::SendStream<Bytes>, mut body: Body) -> Option<()> {
    while let Some(frame) = body.frame().await {
        match frame.map(Frame::into_data) {
            Ok(Ok(mut data)) => {
                while !data.is_empty() {
                    stream.reserve_capacity(data.len());
                    while stream.capacity() == 0 {
                        poll_fn(|cx| stream.poll_capacity(cx)).await?.ok()?;
                    }
                    stream
                        .send_data(data.split_to(stream.capacity().min(data.len())), false)
                        .ok()?;
                }
            }
            Ok(Err(trailers)) => return stream.send_trailers(trailers.into_trailers().ok()?).ok(),
            Err(_) => {
                stream.send_reset(h2::Reason::CANCEL);
                return None;
            }
        }
    }
    stream.send_data(Bytes::new(), true).ok()
}
