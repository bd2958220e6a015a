//! A load client that shares no code with h2load, for `proxies/throughput.py`. After the QUIC
//! handshake it pads no packet. It reads the expected body from its input, fails on any other
//! response, and prints how many it got. Every stream makes at least one request.
//!
//! usage: cargo bench -p benches --bench client -- ALPN URL CONNECTIONS STREAMS SECONDS [NAME:VALUE]...

mod tls;

use std::io::Read;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bytes::{BufMut, Bytes};
use futures_util::future::try_join_all;
use http::header::HOST;
use http::{Request, StatusCode, Uri};
use http_body_util::{BodyExt, Empty};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use quinn::crypto::rustls::QuicClientConfig;
use quinn::rustls::ClientConfig;
use quinn::rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const USAGE: &str = "usage: client http/1.1|h2|h3 URL CONNECTIONS STREAMS SECONDS [NAME:VALUE]...";
/// How long a run may take beyond its length.
const PATIENCE: Duration = Duration::from_secs(30);

struct Load {
    address: SocketAddr,
    tls: Arc<ClientConfig>,
    streams: usize,
    length: Duration,
    request: Request<()>,
    expected: Vec<u8>,
}

/// Makes one request at a time, on a connection that it may share.
enum Sender {
    Http1(http1::SendRequest<Empty<Bytes>>),
    Http2(http2::SendRequest<Empty<Bytes>>),
    Http3(h3::client::SendRequest<h3_quinn::OpenStreams, Bytes>),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Vec::from_iter(std::env::args().filter(|arg| arg != "--bench"));
    let [_, alpn, url, connections, streams, seconds, fields @ ..] = &args[..] else {
        bail!(USAGE);
    };
    let url: Uri = url.parse()?;
    let authority = url.authority().context(USAGE)?.as_str();
    let address: SocketAddr = authority.parse()?;
    ensure!(address.ip().is_loopback(), "the server must be on loopback");
    let mut request = match alpn.as_str() {
        "http/1.1" => Request::get(url.path()).header(HOST, authority),
        "h2" | "h3" => Request::get(&url),
        _ => bail!(USAGE),
    };
    for field in fields {
        let (name, value) = field.split_once(':').context(USAGE)?;
        request = request.header(name, value.trim());
    }
    let mut expected = Vec::new();
    std::io::stdin().read_to_end(&mut expected)?;
    let load = Arc::new(Load {
        address,
        tls: tls::client_config(alpn)?.into(),
        streams: streams.parse()?,
        length: Duration::try_from_secs_f64(seconds.parse()?)?,
        request: request.body(())?,
        expected,
    });

    let connections: usize = connections.parse()?;
    let run = async {
        let senders = try_join_all((0..connections).map(|_| load.connect(alpn))).await?;
        let end = Instant::now() + load.length;
        let repeat = |sender| {
            let task = tokio::spawn(load.clone().repeat(sender, end));
            async { task.await? }
        };
        try_join_all(senders.into_iter().flatten().map(repeat)).await
    };
    let counts = timeout(load.length + PATIENCE, run).await;
    println!("{}", counts.context("no answer")??.iter().sum::<u64>());
    // Lets each connection tell the server that it is closing.
    tokio::time::sleep(Duration::from_millis(5)).await;
    Ok(())
}

impl Load {
    async fn connect(&self, alpn: &str) -> Result<Vec<Sender>> {
        if alpn == "h3" {
            return self.connect_over_quic().await;
        }
        let plain = TcpStream::connect(self.address).await?;
        plain.set_nodelay(true)?;
        let name = ServerName::try_from("localhost")?;
        let connecting = TlsConnector::from(self.tls.clone()).connect(name, plain);
        let stream = TokioIo::new(connecting.await?);
        if alpn == "h2" {
            let (sender, connection) = http2::handshake(TokioExecutor::new(), stream).await?;
            tokio::spawn(connection);
            return Ok(self.share(sender, Sender::Http2));
        }
        ensure!(self.streams == 1, "HTTP/1.1 has one stream");
        let (sender, connection) = http1::handshake(stream).await?;
        tokio::spawn(connection);
        Ok(vec![Sender::Http1(sender)])
    }

    async fn connect_over_quic(&self) -> Result<Vec<Sender>> {
        // Each of these would pad some packets.
        let mut transport = quinn::TransportConfig::default();
        transport
            .enable_segmentation_offload(false)
            .mtu_discovery_config(None);
        let tls = QuicClientConfig::try_from(self.tls.clone())?;
        let mut config = quinn::ClientConfig::new(Arc::new(tls));
        config.transport_config(transport.into());
        let socket = quinn::Endpoint::client((Ipv4Addr::LOCALHOST, 0).into())?;
        let connecting = socket.connect_with(config, self.address, "localhost")?;
        let connection = h3_quinn::Connection::new(connecting.await?);
        let (mut connection, sender) = h3::client::new(connection).await?;
        tokio::spawn(async move { connection.wait_idle().await });
        Ok(self.share(sender, Sender::Http3))
    }

    fn share<T: Clone>(&self, sender: T, wrap: fn(T) -> Sender) -> Vec<Sender> {
        Vec::from_iter(std::iter::repeat_n(sender, self.streams).map(wrap))
    }

    async fn repeat(self: Arc<Self>, mut sender: Sender, end: Instant) -> Result<u64> {
        let mut count = 0;
        while count == 0 || Instant::now() < end {
            let (status, body) = sender.fetch(self.request.clone()).await?;
            ensure!(
                status == StatusCode::OK && body == self.expected,
                "a wrong response: {status}, with {} bytes",
                body.len()
            );
            count += 1;
        }
        Ok(count)
    }
}

impl Sender {
    async fn fetch(&mut self, request: Request<()>) -> Result<(StatusCode, Bytes)> {
        let response = match self {
            Self::Http1(sender) => {
                sender.ready().await?;
                sender.send_request(request.map(|()| Empty::new())).await?
            }
            Self::Http2(sender) => sender.send_request(request.map(|()| Empty::new())).await?,
            Self::Http3(sender) => {
                let mut stream = sender.send_request(request).await?;
                stream.finish().await?;
                let (response, mut body) = (stream.recv_response().await?, Vec::new());
                while let Some(data) = stream.recv_data().await? {
                    body.put(data);
                }
                return Ok((response.status(), body.into()));
            }
        };
        Ok((response.status(), response.collect().await?.to_bytes()))
    }
}
