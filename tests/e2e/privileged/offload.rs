//! Segmentation offload, as a raw socket sees it: loopback delivers each batch whole.

use std::io::Read;
use std::net::SocketAddr;

use socket2::{Domain, Socket, Type};

use super::namespaces::Namespace;
use crate::harness::*;

#[tokio::test]
#[ignore = "needs root, and iproute2"]
async fn packets_leave_in_batches_even_after_one_that_cannot_be_answered() {
    let namespace = Namespace::new();
    namespace.enter();
    namespace.ip("link set lo mtu 1500");
    let origin = Origin::start().await.echoing();
    let node = Node::proxying(&origin).workers(1).start().await;
    let address = node.address(Protocol::H3);
    let port = address.port().to_be_bytes();
    let wire = Socket::new(Domain::IPV4, Type::RAW, Some(socket2::Protocol::UDP)).unwrap();
    wire.set_nonblocking(true).unwrap();

    // From port 0, in an unknown version of QUIC, which asks for an answer.
    let udp = [[0, 0], port, 1208u16.to_be_bytes(), [0, 0]].concat();
    let mut packet = [&udp[..], b"\xc0\x1a\x2a\x3a\x4a\x08to-there\x08and-back"].concat();
    packet.resize(1208, 0);
    let host = SocketAddr::new(address.ip(), 0);
    wire.send_to(&packet, &host.into()).unwrap();
    let reply = soon(node.h3().post("/", noise(20_000))).await;
    assert_eq!(reply.body, noise(20_000));

    let (mut packet, mut largest) = (vec![0; 1 << 16], 0);
    while let Ok(size) = (&wire).read(&mut packet) {
        if packet[20..22] == port {
            largest = largest.max(size);
        }
    }
    assert!(largest > 1500, "{largest}");
}
