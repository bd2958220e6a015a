//! Minimal single-threaded servers, which `proxies/throughput.py` compares Menshen with.
//!
//! - `hyper`, `h2` and `h3` are those crates with a fixed response, over HTTP/1.1, 2 and 3.
//! - `quinn` parses no headers and sends fixed bytes.
//! - `proxy` forwards HTTP/1.1 from hyper's server to its pooling client, and changes nothing.
//!
//! usage: cargo bench -p benches --bench bare -- hyper|h2|h3|quinn PORT BODY_BYTES PEM_FILE
//!        cargo bench -p benches --bench bare -- proxy PORT ORIGIN_PORT PEM_FILE

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Result, bail};
use bytes::Bytes;
use http::uri::{Authority, Scheme};
use http::{HeaderValue, Request, Response, Uri, header};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioIo};
use quinn::crypto::rustls::QuicServerConfig;
use quinn::rustls::ServerConfig;
use quinn::rustls::crypto::aws_lc_rs::default_provider;
use quinn::rustls::pki_types::pem::PemObject;
use quinn::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const USAGE: &str = "usage: bare hyper|h2|h3|quinn|proxy PORT BODY_BYTES|ORIGIN_PORT PEM_FILE";
/// HEADERS with `:status: 200`, and the type of a DATA frame.
const HEAD: &[u8] = b"\x01\x03\0\0\xd9\0";
/// The control stream's type, and an empty SETTINGS frame.
const CONTROL: &[u8] = b"\0\x04\0";

type TlsStream = tokio_rustls::server::TlsStream<TcpStream>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let [_, layer, port, number, pem, ..] = &Vec::from_iter(std::env::args())[..] else {
        bail!(USAGE);
    };
    let mut tls = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(
            vec![CertificateDer::from_pem_file(pem)?],
            PrivateKeyDer::from_pem_file(pem)?,
        )?;
    tls.alpn_protocols = vec![match layer.as_str() {
        "h3" | "quinn" => "h3".into(),
        "h2" => "h2".into(),
        _ => "http/1.1".into(),
    }];
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port.parse()?));
    let number: u32 = number.parse()?;
    let body = Bytes::from_static(vec![0; number as usize].leak());
    match layer.as_str() {
        "hyper" => over_tcp(address, tls, body, serve_with_hyper).await,
        "h2" => over_tcp(address, tls, body, serve_with_h2).await,
        "h3" => over_quic(address, tls, body, serve_with_h3).await,
        "quinn" => {
            let response = [HEAD, &(0x8000_0000 | number).to_be_bytes(), &body].concat();
            let response = Bytes::from_static(response.leak());
            over_quic(address, tls, response, serve_with_quinn).await
        }
        "proxy" => {
            let mut connector = HttpConnector::new();
            connector.set_nodelay(true);
            let origin = Origin {
                authority: format!("127.0.0.1:{number}").parse()?,
                client: Client::builder(TokioExecutor::new()).build(connector),
            };
            over_tcp(address, tls, Arc::new(origin), proxy).await
        }
        _ => bail!(USAGE),
    }
}

async fn over_tcp<T, F>(
    address: SocketAddr,
    tls: ServerConfig,
    shared: T,
    serve: fn(TlsStream, T) -> F,
) -> Result<()>
where
    T: Clone + Send + 'static,
    F: Future<Output = Result<()>> + Send + 'static,
{
    let listener = TcpListener::bind(address).await?;
    let acceptor = TlsAcceptor::from(Arc::new(tls));
    println!("{}", std::process::id());
    loop {
        let (plain, _) = listener.accept().await?;
        plain.set_nodelay(true)?;
        let (handshake, shared) = (acceptor.accept(plain), shared.clone());
        tokio::spawn(async move { serve(handshake.await?, shared).await });
    }
}

async fn over_quic<F>(
    address: SocketAddr,
    tls: ServerConfig,
    bytes: Bytes,
    serve: fn(quinn::Incoming, Bytes) -> F,
) -> Result<()>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let config = quinn::ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls)?));
    let endpoint = quinn::Endpoint::server(config, address)?;
    println!("{}", std::process::id());
    while let Some(incoming) = endpoint.accept().await {
        tokio::spawn(serve(incoming, bytes.clone()));
    }
    Ok(())
}

/// Fewer fields than a cache hit has.
fn head(body: &Bytes) -> Response<()> {
    let mut response = Response::new(());
    let fixed = [
        (header::CONTENT_TYPE, "application/octet-stream"),
        (header::CACHE_CONTROL, "max-age=3600"),
        (header::DATE, "Thu, 01 Jan 2026 00:00:00 GMT"),
        (header::ETAG, "\"6955b900-400\""),
        (header::AGE, "0"),
    ];
    let fields = response.headers_mut();
    fields.extend(fixed.map(|(name, value)| (name, HeaderValue::from_static(value))));
    fields.insert(header::CONTENT_LENGTH, body.len().into());
    response
}

async fn serve_with_quinn(incoming: quinn::Incoming, response: Bytes) -> Result<()> {
    let connection = incoming.await?;
    let mut control = connection.open_uni().await?;
    control.write_all(CONTROL).await?;
    loop {
        let (mut send, mut receive) = connection.accept_bi().await?;
        while receive.read_chunk(usize::MAX, true).await?.is_some() {}
        send.write_chunk(response.clone()).await?;
    }
}

async fn serve_with_h3(incoming: quinn::Incoming, body: Bytes) -> Result<()> {
    let connection = h3_quinn::Connection::new(incoming.await?);
    let mut connection = h3::server::builder()
        .send_grease(false)
        .build(connection)
        .await?;
    while let Some(request) = connection.accept().await? {
        let body = body.clone();
        tokio::spawn(async move {
            let (_, mut stream) = request.resolve_request().await?;
            while stream.recv_data().await?.is_some() {}
            stream.send_response(head(&body)).await?;
            stream.send_data(body).await?;
            anyhow::Ok(stream.finish().await?)
        });
    }
    Ok(())
}

async fn serve_with_h2(stream: TlsStream, body: Bytes) -> Result<()> {
    let mut connection = h2::server::handshake(stream).await?;
    while let Some((_, mut respond)) = connection.accept().await.transpose()? {
        let mut stream = respond.send_response(head(&body), false)?;
        stream.send_data(body.clone(), true)?;
    }
    Ok(())
}

async fn serve_with_hyper(stream: TlsStream, body: Bytes) -> Result<()> {
    let respond = service_fn(|_| {
        let response = head(&body).map(|()| Full::new(body.clone()));
        std::future::ready(Ok::<_, Infallible>(response))
    });
    Ok(http1::Builder::new()
        .serve_connection(TokioIo::new(stream), respond)
        .await?)
}

struct Origin {
    authority: Authority,
    client: Client<HttpConnector, Incoming>,
}

impl Origin {
    async fn forward(&self, mut request: Request<Incoming>) -> Result<Response<Incoming>> {
        let mut uri = std::mem::take(request.uri_mut()).into_parts();
        (uri.scheme, uri.authority) = (Some(Scheme::HTTP), Some(self.authority.clone()));
        *request.uri_mut() = Uri::from_parts(uri)?;
        Ok(self.client.request(request).await?)
    }
}

async fn proxy(stream: TlsStream, origin: Arc<Origin>) -> Result<()> {
    let forward = service_fn(|request| origin.forward(request));
    Ok(http1::Builder::new()
        .serve_connection(TokioIo::new(stream), forward)
        .await?)
}
