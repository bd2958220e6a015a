//! TLS to origins that need SNI or a client certificate.

use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;

use super::*;
use crate::harness::raw::read_through;
use crate::harness::tls::Identity;

#[tokio::test]
async fn a_hosted_origin_gets_its_own_name_and_the_nodes_certificate_and_its_redirect_is_made_ours()
{
    let hosted = Identity::new("app.hosting.test");
    let ours = Identity::new("edge.test");
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let certificate =
        |identity: &Identity| CertificateDer::from_pem_slice(identity.cert.as_bytes()).unwrap();
    let mut clients = rustls::RootCertStore::empty();
    clients.add(certificate(&ours)).unwrap();
    let verifier = WebPkiClientVerifier::builder_with_provider(clients.into(), provider.clone())
        .build()
        .unwrap();
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(verifier)
        .with_single_cert(
            vec![certificate(&hosted)],
            PrivateKeyDer::from_pem_slice(hosted.key.as_bytes()).unwrap(),
        );
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));
    let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let node = Node::routing(&format!(
        "origins = [\"https://{}\"]",
        socket.local_addr().unwrap()
    ))
    .route("origin_ca = \"ca.pem\"\norigin_host = \"app.hosting.test\"")
    .route("origin_cert = { cert = \"cert.pem\", key = \"key.pem\" }")
    .file("ca.pem", &hosted.cert)
    .file("cert.pem", &ours.cert)
    .file("key.pem", &ours.key)
    .start()
    .await;

    let response = node.h3().start_get("/");
    let mut stream = acceptor
        .accept(soon(socket.accept()).await.unwrap().0)
        .await
        .unwrap();
    assert_eq!(stream.get_ref().1.server_name(), Some("app.hosting.test"));
    let head = read_through(&mut stream, "\r\n\r\n").await;
    assert_contains(&head, "\nHost: app.hosting.test\r");
    assert_contains(&head, "X-Forwarded-Host: localhost");
    let moved = "HTTP/1.1 302 Found\r\nLocation: https://app.hosting.test/login?a#b\r\nContent-Length: 0\r\n\r\n";
    stream.write_all(moved.as_bytes()).await.unwrap();
    assert_eq!(
        response.await.unwrap().headers()["location"],
        "https://localhost/login?a#b"
    );

    node.reload("origin_host", "origin_sni = \"other.test\"\norigin_host")
        .await;
    let response = node.h3().start_get("/");
    assert!(
        acceptor
            .accept(soon(socket.accept()).await.unwrap().0)
            .await
            .is_err()
    );
    assert_eq!(reply_to(response).await.problem(), "502 origin_tls");
}

#[tokio::test]
async fn serve_gives_an_https_origin_its_own_host() {
    let mut origin = Origin::start_with(ServerProtocol::H1Tls).await;
    let folder = tempfile::TempDir::new().unwrap();
    std::fs::create_dir(folder.path().join("env")).unwrap();
    std::fs::write(
        folder.path().join("env/SSL_CERT_FILE"),
        origin.ca().to_str().unwrap(),
    )
    .unwrap();
    let url = format!("https://{}", origin.address);
    let node = Node::serve(folder, &[&ANY_PORTS[..], &["--origin", &url]].concat()).await;

    let _response = node.h2().start_get("/");
    assert_eq!(
        origin.next().await.header("host"),
        origin.address.to_string()
    );
}
