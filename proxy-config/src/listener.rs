//! An address that clients connect to.

use std::net::SocketAddr;

use crate::DEFAULT_LISTEN;
use crate::section::Section;
use crate::value::Choice;

#[derive(Debug, Clone, PartialEq)]
pub struct Listener {
    pub address: SocketAddr,
    /// The port that clients use, where something maps it to ours.
    pub public_port: Option<u16>,
    pub tls: bool,
    pub quic: QuicStack,
    pub congestion: Congestion,
    pub udp_buffer: usize,
    pub dscp: Option<u8>,
    pub proxy_protocol: bool,
    pub client_certificates: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum QuicStack {
    Quinn,
    S2nQuic,
    Off,
}

/// QUIC's congestion controller.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Congestion {
    Cubic,
    Bbr,
}

impl Listener {
    pub(crate) fn new(address: SocketAddr) -> Self {
        Self {
            address,
            public_port: None,
            tls: true,
            quic: QuicStack::Quinn,
            congestion: Congestion::Cubic,
            udp_buffer: 4 << 20,
            dscp: None,
            proxy_protocol: false,
            client_certificates: false,
        }
    }

    pub(crate) fn read(section: &mut Section<'_>) -> Option<Self> {
        section.require("address", "address = \"127.0.0.1:8443\"");
        let address = section
            .key(
                "address",
                "For TCP and UDP; `[::]` covers IPv4; port 0 takes a free one.",
            )
            .get();
        let default = Self::new(DEFAULT_LISTEN);
        let tls = section
            .key(
                "tls",
                "`false` serves HTTP/1.1 and prior-knowledge HTTP/2, without QUIC.",
            )
            .get_or(default.tls);
        let quic = section
            .key("quic", "The QUIC stack; or `\"s2n-quic\"`, or `\"off\"`.")
            .doc_link("quic.md#the-two-stacks")
            .get_or(if tls { default.quic } else { QuicStack::Off });
        if !tls && quic != QuicStack::Off {
            section.reject("quic", "QUIC needs TLS", "remove this line, or tls = false");
        }
        let congestion = section
            .key("congestion", "QUIC's congestion control; or `\"bbr\"`.")
            .get_or(default.congestion);
        let udp_buffer = section
            .key(
                "udp_buffer",
                "Per worker and direction, up to `net.core.rmem_max` and `wmem_max`.",
            )
            .size_or(64 << 10..=1 << 29, default.udp_buffer);
        let dscp = section
            .key("dscp", "Marks every packet sent.")
            .doc_link("scheduling.md#dscp")
            .count(0..=63)
            .map(|mark| mark as u8);
        let client_certificates = section
            .key(
                "client_certificates",
                "Gates may authenticate by certificate.",
            )
            .doc_link("certificates.md#gates-certificates")
            .get_or(default.client_certificates);
        if client_certificates && !tls {
            section.reject(
                "client_certificates",
                "they need TLS",
                "remove this line, or tls = false",
            );
        }
        Some(Self {
            public_port: section
                .key(
                    "public_port",
                    "The port in `Alt-Svc` and redirects, behind a port mapping.",
                )
                .describe_default("Its own")
                .count(1..=65_535)
                .map(|port| port as u16),
            client_certificates,
            proxy_protocol: section
                .key("proxy_protocol", "Trusted proxies send a PROXY header.")
                .doc_link("routes.md#behind-a-balancer")
                .get_or(default.proxy_protocol),
            address: address?,
            tls,
            quic,
            congestion,
            udp_buffer,
            dscp,
        })
    }
}

/// Whether both addresses would claim the same connections. Port 0 asks for any free port.
pub(crate) fn overlap(a: SocketAddr, b: SocketAddr) -> bool {
    let covers = |wide: SocketAddr, other: SocketAddr| {
        wide.ip().is_unspecified() && (wide.is_ipv6() || other.is_ipv4())
    };
    a.port() == b.port() && a.port() != 0 && (a.ip() == b.ip() || covers(a, b) || covers(b, a))
}

impl Choice for QuicStack {
    const EXAMPLE: &str = "\"quinn\" or \"off\"";
    const WORDS: &[(&str, Self)] = &[
        ("quinn", Self::Quinn),
        ("s2n-quic", Self::S2nQuic),
        ("off", Self::Off),
    ];
}

impl Choice for Congestion {
    const EXAMPLE: &str = "\"cubic\"";
    const WORDS: &[(&str, Self)] = &[("cubic", Self::Cubic), ("bbr", Self::Bbr)];
}
