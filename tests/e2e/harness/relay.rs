//! A UDP relay that delays and drops packets.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use tokio::net::UdpSocket;

use super::pace;

pub struct Packet {
    /// Its client, counted from 0 in the order in which they first sent.
    pub flow: usize,
    pub is_from_server: bool,
}

/// `delay_for` gives each packet's delay in milliseconds, or `None` to drop it.
pub async fn udp_relay(
    server: SocketAddr,
    delay_for: impl FnMut(Packet) -> Option<u64> + Send + 'static,
) -> SocketAddr {
    let bind = async || Arc::new(UdpSocket::bind("127.0.0.1:0").await.unwrap());
    let (client_side, delay_for) = (bind().await, Arc::new(Mutex::new(delay_for)));
    let address = client_side.local_addr().unwrap();
    let pass = move |packet, bytes: &[u8], socket: &Arc<UdpSocket>, to| {
        let (socket, bytes) = (socket.clone(), bytes.to_vec());
        match delay_for.lock().unwrap()(packet) {
            Some(0) => drop(socket.try_send_to(&bytes, to)),
            Some(delay) => drop(tokio::spawn(async move {
                pace(delay).await;
                socket.send_to(&bytes, to).await
            })),
            None => {}
        }
    };
    tokio::spawn(async move {
        let (mut buffer, mut flows) = (vec![0; 1 << 16], HashMap::new());
        while let Ok((length, client)) = client_side.recv_from(&mut buffer).await {
            if !flows.contains_key(&client) {
                let (flow, server_side, client_side, pass) =
                    (flows.len(), bind().await, client_side.clone(), pass.clone());
                server_side.writable().await.unwrap();
                flows.insert(client, (flow, server_side.clone()));
                tokio::spawn(async move {
                    let mut buffer = vec![0; 1 << 16];
                    while let Ok(length) = server_side.recv(&mut buffer).await {
                        pass(
                            Packet {
                                flow,
                                is_from_server: true,
                            },
                            &buffer[..length],
                            &client_side,
                            client,
                        );
                    }
                });
            }
            let (flow, server_side) = &flows[&client];
            pass(
                Packet {
                    flow: *flow,
                    is_from_server: false,
                },
                &buffer[..length],
                server_side,
                server,
            );
        }
    });
    address
}
