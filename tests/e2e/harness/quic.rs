//! QUIC connections for the tests' clients and origins, and the glue between h3's streams and bodies.

use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;

use quinn::crypto::rustls::QuicClientConfig;
use quinn::{Connecting, Endpoint};

/// A new socket on the loopback address of the same family, and a handshake begun on it.
pub fn dial(
    address: SocketAddr,
    name: &str,
    tls: Arc<rustls::ClientConfig>,
) -> (Endpoint, Connecting) {
    let local = if address.is_ipv4() {
        "127.0.0.1:0"
    } else {
        "[::1]:0"
    };
    dial_from(UdpSocket::bind(local).unwrap(), address, name, tls)
}

pub fn dial_from(
    socket: UdpSocket,
    address: SocketAddr,
    name: &str,
    tls: Arc<rustls::ClientConfig>,
) -> (Endpoint, Connecting) {
    let endpoint = Endpoint::new(
        Default::default(),
        None,
        socket,
        Arc::new(quinn::TokioRuntime),
    )
    .unwrap();
    let mut config = quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls).unwrap()));
    // Disable the client's idle timeout, so that the node's applies.
    let mut transport = quinn::TransportConfig::default();
    transport.max_idle_timeout(None);
    config.transport_config(transport.into());
    let connecting = endpoint.connect_with(config, address, name).unwrap();
    (endpoint, connecting)
}

/// Sends a body on an h3 stream. h3's client and server streams share methods but no trait.
macro_rules! send_h3_body {
    ($stream:ident, $body:ident) => {
        while let Some(frame) = http_body_util::BodyExt::frame(&mut $body).await {
            let sent = match frame.map(|frame| frame.into_data()) {
                Ok(Ok(data)) => $stream.send_data(data).await,
                Ok(Err(trailers)) => {
                    $stream
                        .send_trailers(trailers.into_trailers().unwrap())
                        .await
                }
                Err(_) => return $stream.stop_stream(h3::error::Code::H3_REQUEST_CANCELLED),
            };
            if sent.is_err() {
                return;
            }
        }
        let _ = $stream.finish().await;
    };
}

/// An h3 stream as a body. Dropping the body stops the stream.
macro_rules! h3_body {
    ($stream:ident) => {{
        let frames = futures_util::stream::try_unfold(Some($stream), async |stream| {
            let Some(mut stream) = stream else {
                return Ok::<_, $crate::harness::Error>(None);
            };
            let data = stream.recv_data().await?.map(|mut data| {
                let length = bytes::Buf::remaining(&data);
                bytes::Buf::copy_to_bytes(&mut data, length)
            });
            Ok(match data {
                Some(data) => Some((http_body::Frame::data(data), Some(stream))),
                None => stream
                    .recv_trailers()
                    .await?
                    .map(|fields| (http_body::Frame::trailers(fields), None)),
            })
        });
        http_body_util::BodyExt::boxed_unsync(http_body_util::StreamBody::new(frames))
    }};
}

pub(super) use h3_body;
pub(super) use send_h3_body;
