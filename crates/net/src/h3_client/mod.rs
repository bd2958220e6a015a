//! The HTTP/3 client for gates and the CLI, built on the h3 and quinn crates. It can migrate to
//! another socket. Origins use [`crate::http3::Client`], whose module says why.

mod marked_socket;

use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;
use std::{future, io};

use bytes::{Buf, Bytes};
use futures_util::{StreamExt, stream};
use h3::ConnectionState;
use h3::client::{RequestStream, SendRequest};
use h3::error::Code;
use menshen_exchange::{Body, Failure};
use quinn::{ConnectionError, Endpoint, EndpointConfig, TokioRuntime};
use tokio_util::task::AbortOnDropHandle;

use crate::quic::quinn::{client_config, tls_failure};

const MAX_HEAD: u64 = 64 << 10;
/// Under the 30 s after which many NATs drop an idle flow.
const KEEP_ALIVE: Duration = Duration::from_secs(10);

/// One connection. Dropping it closes the connection, and so ends its responses.
pub struct Client {
    endpoint: Endpoint,
    connection: quinn::Connection,
    sender: SendRequest<h3_quinn::OpenStreams, Bytes>,
    dscp: Option<u8>,
    _driver: AbortOnDropHandle<()>,
}

impl Client {
    /// The caller applies the timeout.
    pub async fn connect(
        socket: UdpSocket,
        (address, name): (SocketAddr, &str),
        tls: Arc<rustls::ClientConfig>,
        dscp: Option<u8>,
    ) -> Result<Self, Failure> {
        let config = client_config(tls, KEEP_ALIVE)?;
        let endpoint = marked_socket::wrap(socket, dscp)
            .and_then(|socket| {
                Endpoint::new_with_abstract_socket(
                    EndpointConfig::default(),
                    None,
                    socket,
                    Arc::new(TokioRuntime),
                )
            })
            .map_err(Failure::from_connect_error)?;
        let connecting = endpoint
            .connect_with(config, address, name)
            .map_err(|error| tls_failure(&error))?;
        let connection = connecting.await.map_err(|error| match error {
            ConnectionError::TimedOut => Failure::Unreachable(io::ErrorKind::TimedOut),
            other => tls_failure(&other),
        })?;
        let (mut driver, sender) = h3::client::builder()
            .max_field_section_size(MAX_HEAD)
            .send_grease(false)
            .build(h3_quinn::Connection::new(connection.clone()))
            .await
            .map_err(|_| Failure::OriginAborted)?;
        let driver = tokio::spawn(async move { drop(driver.wait_idle().await) });
        Ok(Self {
            endpoint,
            connection,
            sender,
            dscp,
            _driver: AbortOnDropHandle::new(driver),
        })
    }

    /// Whether the server still takes requests on this connection.
    pub fn is_usable(&self) -> bool {
        self.connection.close_reason().is_none() && !self.sender.is_closing()
    }

    /// Migrates the connection, with its open streams, to another socket.
    pub fn rebind(&self, socket: UdpSocket) -> io::Result<()> {
        self.endpoint
            .rebind_abstract(marked_socket::wrap(socket, self.dscp)?)
    }

    /// Returns once the final response head arrives. The caller applies the timeout.
    pub async fn send(
        &self,
        head: http::Request<()>,
        body: Bytes,
    ) -> Result<http::Response<Body>, Failure> {
        let stream = self.sender.clone().send_request(head).await;
        let (upload, mut download) = stream.map_err(|_| Failure::OriginRefused)?.split();
        // A server that rejects the request stops reading, so a failed upload may still get a
        // response.
        let upload = async {
            Upload {
                stream: upload,
                is_finished: false,
            }
            .send(body)
            .await;
            future::pending().await
        };
        let final_head = async {
            loop {
                match download.recv_response().await {
                    Ok(head) if head.status().is_informational() => {}
                    other => break other.map_err(|_| Failure::OriginAborted),
                }
            }
        };
        let head = tokio::select! { head = final_head => head?, never = upload => never };
        let chunks = stream::try_unfold(download, async |mut download| {
            let chunk = download
                .recv_data()
                .await
                .map_err(|_| Failure::OriginAborted)?;
            let chunk = chunk.map(|mut chunk| chunk.copy_to_bytes(chunk.remaining()));
            Ok(chunk.map(|chunk| (chunk, download)))
        });
        Ok(head.map(|()| Body::from_chunks(chunks.fuse().boxed_local(), None)))
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.connection.close(
            quinn::VarInt::from_u64(Code::H3_NO_ERROR.value()).unwrap_or_default(),
            &[],
        );
    }
}

struct Upload {
    stream: RequestStream<h3_quinn::SendStream<Bytes>, Bytes>,
    is_finished: bool,
}

impl Upload {
    async fn send(mut self, body: Bytes) {
        let is_sent = body.is_empty() || self.stream.send_data(body).await.is_ok();
        self.is_finished = is_sent && self.stream.finish().await.is_ok();
    }
}

impl Drop for Upload {
    /// quinn would finish the stream mid-frame, which is a connection error.
    fn drop(&mut self) {
        if !self.is_finished {
            self.stream.stop_stream(Code::H3_REQUEST_CANCELLED);
        }
    }
}
