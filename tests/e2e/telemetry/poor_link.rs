//! A relay for one QUIC client that delays and drops the node's packets.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::net::UdpSocket;

use crate::harness::*;

/// `fate` gives each packet's delay in milliseconds, or `None` to drop it.
pub async fn client(
    node: &Node,
    protocol: Protocol,
    mut fate: impl FnMut() -> Option<u64> + Send + 'static,
) -> Client {
    let socket = Arc::new(UdpSocket::bind("127.0.0.1:0").await.unwrap());
    let (relay, node_address) = (socket.local_addr().unwrap(), node.address(protocol));
    tokio::spawn(async move {
        let (mut buffer, mut client) = (vec![0; 1 << 16], None::<SocketAddr>);
        while let Ok((length, from)) = socket.recv_from(&mut buffer).await {
            if from != node_address {
                client = Some(from);
                let _ = socket.send_to(&buffer[..length], node_address).await;
            } else if let Some((client, delay)) = client.zip(fate()) {
                let (socket, packet) = (socket.clone(), buffer[..length].to_vec());
                tokio::spawn(async move {
                    pause(delay).await;
                    let _ = socket.send_to(&packet, client).await;
                });
            }
        }
    });
    Client::new(protocol, relay, Some(node.path("data/ca.pem")))
}
