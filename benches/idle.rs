//! Holds many idle connections to a node, for `proxies/growth.py`. It prints `open`, waits for the
//! end of its input, and prints how many are still open.
//!
//! usage: cargo bench -p benches --bench idle -- quic|tcp COUNT ADDRESS CA_FILE

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use quinn::crypto::rustls::QuicClientConfig;
use quinn::rustls::client::Resumption;
use quinn::rustls::crypto::aws_lc_rs::default_provider;
use quinn::rustls::pki_types::pem::PemObject;
use quinn::rustls::pki_types::{CertificateDer, ServerName};
use quinn::rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

const AT_ONCE: usize = 32;
/// With many more, their keep-alives would overflow the socket's buffer.
const CONNECTIONS_ON_A_SOCKET: usize = 500;

/// Whether the connection is still open.
type Held = Box<dyn FnMut() -> bool>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let [_, transport, count, address, ca, ..] = &Vec::from_iter(std::env::args())[..] else {
        bail!("usage: idle quic|tcp COUNT ADDRESS CA_FILE");
    };
    let (count, address): (usize, SocketAddr) = (count.parse()?, address.parse()?);
    ensure!(address.ip().is_loopback(), "the node must be on loopback");
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(ca)?)?;
    let mut tls = ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    tls.resumption = Resumption::disabled();

    let connections = stream::iter(0..count);
    let mut held: Vec<Held> = if transport == "quic" {
        tls.alpn_protocols = vec![b"h3".into()];
        let config = quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls)?));
        let sockets = (0..count.div_ceil(CONNECTIONS_ON_A_SOCKET))
            .map(|_| quinn::Endpoint::client((Ipv4Addr::LOCALHOST, 0).into()));
        let sockets = sockets.collect::<Result<Vec<_>, _>>()?;
        let open = |index| over_quic(&sockets[index % sockets.len()], config.clone(), address);
        connections
            .map(open)
            .buffer_unordered(AT_ONCE)
            .try_collect()
            .await?
    } else {
        let connector = TlsConnector::from(Arc::new(tls));
        let open = |_| over_tcp(&connector, address);
        connections
            .map(open)
            .buffer_unordered(AT_ONCE)
            .try_collect()
            .await?
    };
    println!("open");
    tokio::task::spawn_blocking(|| std::io::stdin().lines().count()).await?;
    held.retain_mut(|is_open| is_open());
    println!("{}", held.len());
    // Closing the connections one by one would take longer than the rest of the run.
    std::process::exit(0)
}

/// Opens an idle connection as a browser does, with a control stream and settings.
async fn over_quic(
    socket: &quinn::Endpoint,
    config: quinn::ClientConfig,
    address: SocketAddr,
) -> Result<Held> {
    let connection = socket.connect_with(config, address, "localhost")?.await?;
    let mut control = connection.open_uni().await?;
    control.write_all(b"\0\x04\0").await?;
    Ok(Box::new(move || {
        let _open = &control;
        connection.close_reason().is_none()
    }))
}

/// Opens a connection, and leaves it idle after one HTTP/1.1 request.
async fn over_tcp(connector: &TlsConnector, address: SocketAddr) -> Result<Held> {
    let plain = TcpStream::connect(address).await?;
    let mut stream = connector
        .connect(ServerName::try_from("localhost")?, plain)
        .await?;
    stream
        .write_all(b"HEAD /hit/1k HTTP/1.1\r\nHost: a\r\n\r\n")
        .await?;
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        let read = tokio::time::timeout(Duration::from_secs(10), stream.read_buf(&mut head));
        ensure!(
            read.await.context("no answer")?? > 0,
            "the node closed a connection"
        );
    }
    Ok(Box::new(move || stream.read_u8().now_or_never().is_none()))
}
