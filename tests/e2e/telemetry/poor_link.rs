//! A relay for one QUIC client that delays and drops the node's packets.

use crate::harness::*;

/// `fate` gives each packet's delay in milliseconds, or `None` to drop it.
pub async fn client(
    node: &Node,
    protocol: Protocol,
    mut fate: impl FnMut() -> Option<u64> + Send + 'static,
) -> Client {
    let fate = move |packet: Packet| {
        if packet.is_from_server {
            fate()
        } else {
            Some(0)
        }
    };
    let relay = udp_relay(node.address(protocol), fate).await;
    node.client_at(protocol, relay)
}
