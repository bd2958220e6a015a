//! HTTP/1.1 as bytes, for what a well-behaved library will not send.

use std::net::SocketAddr;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::{Node, NodeBuilder, soon};

pub struct RawConnection(pub TcpStream);

impl RawConnection {
    pub async fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Self(stream)
    }

    pub async fn send(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        self.0.write_all(text.as_ref()).await.unwrap();
        self
    }

    pub async fn read_through(&mut self, end: &str) -> String {
        read_through(&mut self.0, end).await
    }

    pub async fn read_head(&mut self) -> String {
        self.read_through("\r\n\r\n").await
    }

    /// Reads until the peer closes cleanly.
    pub async fn read_to_end(&mut self) -> std::io::Result<String> {
        let mut text = String::new();
        soon(self.0.read_to_string(&mut text)).await.map(|_| text)
    }
}

pub async fn read_through(stream: &mut (impl AsyncRead + Unpin), end: &str) -> String {
    let mut text = Vec::new();
    while !text.ends_with(end.as_bytes()) {
        let byte = soon(stream.read_u8()).await;
        text.push(
            byte.unwrap_or_else(|error| {
                panic!("{error} after {:?}", String::from_utf8_lossy(&text))
            }),
        );
    }
    String::from_utf8(text).unwrap()
}

/// An origin whose every byte the test writes.
pub struct RawOrigin(TcpListener);

impl RawOrigin {
    pub async fn start() -> Self {
        Self(TcpListener::bind("127.0.0.1:0").await.unwrap())
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }

    pub fn node(&self) -> NodeBuilder {
        Node::routing(&format!("origins = ['http://{}']", self.address()))
    }

    /// The next connection, and the head of its first request.
    pub async fn next(&self) -> (RawConnection, String) {
        let mut wire = RawConnection(soon(self.0.accept()).await.unwrap().0);
        wire.0.set_nodelay(true).unwrap();
        let head = wire.read_head().await;
        (wire, head)
    }
}
