//! The DSCP mark, as a raw socket sees it on the wire.

use std::io::Read;

use socket2::{Domain, Socket, Type};

use super::namespaces::Namespace;
use crate::harness::*;

#[apply(every_protocol)]
#[ignore = "needs root, and iproute2"]
async fn every_packet_from_a_marked_listener_carries_its_mark(protocol: Protocol) {
    let namespace = Namespace::new();
    namespace.enter();
    let origin = Origin::start().await.echoing();
    let transport = match protocol {
        Protocol::H1 | Protocol::H2 => socket2::Protocol::TCP,
        Protocol::H3 | Protocol::H3S2n => socket2::Protocol::UDP,
    };
    // The second is dual-stack. Replies must use the address that the client called as their
    // source.
    for (host, setting, mark) in [
        ("0.0.0.0", "dscp = 46", 46),
        ("[::]", "dscp = 34", 34),
        ("0.0.0.0", "", 0),
    ] {
        let node = Node::proxying(&origin)
            .bind(host)
            .listener(setting)
            .start()
            .await;
        let address = ([127, 0, 0, 2], node.address(protocol).port()).into();
        let wire = Socket::new(Domain::IPV4, Type::RAW, Some(transport)).unwrap();
        wire.set_nonblocking(true).unwrap();

        let client = node.client_at(protocol, address);
        assert_eq!(
            soon(client.post("/", noise(20_000))).await.body,
            noise(20_000)
        );

        let (mut packet, mut marks) = (vec![0; 1 << 16], Vec::new());
        while (&wire).read(&mut packet).is_ok() {
            // RFC 791: the class is byte 1, and the source port follows a header of 20 bytes.
            let is_reset = transport == socket2::Protocol::TCP && packet[33] & 4 != 0;
            if packet[20..22] == address.port().to_be_bytes() && !is_reset {
                marks.push(packet[1] >> 2);
            }
        }
        assert!(marks.len() > 2, "{host} {marks:?}");
        assert!(marks.iter().all(|seen| *seen == mark), "{host} {marks:?}");
    }
}
