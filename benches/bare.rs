//! Minimal HTTP/3 servers on the quinn crate, which `proxies/throughput.py` compares Menshen with.
//! `h3` is the h3 crate with a fixed response. `quinn` parses no headers and sends fixed bytes.
//!
//! usage: cargo bench -p benches --bench bare -- h3|quinn PORT BODY_BYTES PEM_FILE

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Result, bail};
use bytes::Bytes;
use quinn::crypto::rustls::QuicServerConfig;
use quinn::rustls::ServerConfig;
use quinn::rustls::crypto::aws_lc_rs::default_provider;
use quinn::rustls::pki_types::pem::PemObject;
use quinn::rustls::pki_types::{CertificateDer, PrivateKeyDer};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// HEADERS with `:status: 200`, and the type of a DATA frame.
const HEAD: &[u8] = b"\x01\x03\0\0\xd9\0";
/// The control stream's type, and an empty SETTINGS frame.
const CONTROL: &[u8] = b"\0\x04\0";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let [_, layer, port, size, pem, ..] = &Vec::from_iter(std::env::args())[..] else {
        bail!("usage: bare h3|quinn PORT BODY_BYTES PEM_FILE");
    };
    let mut tls = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(
            vec![CertificateDer::from_pem_file(pem)?],
            PrivateKeyDer::from_pem_file(pem)?,
        )?;
    tls.alpn_protocols = vec![b"h3".into()];
    let config = quinn::ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls)?));
    let endpoint = quinn::Endpoint::server(config, (Ipv4Addr::LOCALHOST, port.parse()?).into())?;

    let size: u32 = size.parse()?;
    let response = [
        HEAD,
        &(0x8000_0000 | size).to_be_bytes(),
        &vec![0; size as usize],
    ]
    .concat();
    let response = Bytes::from_static(response.leak());
    println!("{}", std::process::id());
    while let Some(incoming) = endpoint.accept().await {
        match layer.as_str() {
            "h3" => tokio::spawn(serve_with_h3(
                incoming,
                response.slice(response.len() - size as usize..),
            )),
            _ => tokio::spawn(serve(incoming, response.clone())),
        };
    }
    Ok(())
}

async fn serve(incoming: quinn::Incoming, response: Bytes) -> Result<()> {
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
            // Fewer fields than a cache hit has.
            let head = http::Response::builder()
                .header("content-type", "application/octet-stream")
                .header("content-length", body.len())
                .header("cache-control", "max-age=3600")
                .header("date", "Thu, 01 Jan 2026 00:00:00 GMT")
                .header("etag", "\"6955b900-400\"")
                .header("age", "0");
            stream.send_response(head.body(())?).await?;
            stream.send_data(body).await?;
            anyhow::Ok(stream.finish().await?)
        });
    }
    Ok(())
}
