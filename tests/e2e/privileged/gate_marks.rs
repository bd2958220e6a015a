//! The DSCP mark of `menshen gate`, as a raw socket sees it on the wire.

use std::io::Read;
use std::net::UdpSocket;
use std::time::Duration;

use models::Image;
use socket2::{Domain, Protocol, Socket, Type};
use tempfile::TempDir;

use super::namespaces::Namespace;
use crate::harness::{menshen, tls};

#[tokio::test]
#[ignore = "needs root, and iproute2"]
async fn a_gate_marks_its_packets_only_when_asked() {
    let namespace = Namespace::new();
    namespace.enter();
    let folder = TempDir::new().unwrap();
    let frame = Image::from_rgb(1, 1, vec![0; 3]).unwrap().encode_jpeg(80);
    for (name, contents) in [
        ("frame.jpg", frame.unwrap()),
        ("token", b"secret".into()),
        ("ca.pem", tls::Identity::new("127.0.0.1").cert.into()),
    ] {
        std::fs::write(folder.path().join(name), contents).unwrap();
    }

    for (flags, mark) in [(&["--dscp", "46"][..], 46), (&[], 0)] {
        let silent = UdpSocket::bind("127.0.0.1:0").unwrap();
        let node = format!("https://{}", silent.local_addr().unwrap());
        let wire = Socket::new(Domain::IPV4, Type::RAW, Some(Protocol::UDP)).unwrap();
        wire.set_read_timeout(Some(Duration::from_secs(30)))
            .unwrap();
        let mut gate = menshen(folder.path());
        gate.args([
            "gate",
            "--node",
            &node,
            "--token-file",
            "token",
            "--ca",
            "ca.pem",
        ]);
        let mut gate = gate.args(flags).arg("frame.jpg").spawn().unwrap();

        let mut packet = [0; 20];
        assert_eq!((&wire).read(&mut packet).unwrap(), packet.len());

        assert_eq!(packet[1] >> 2, mark);
        gate.kill().await.unwrap();
    }
}
