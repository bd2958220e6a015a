//! An address that clients connect to.

use std::net::SocketAddr;

use toml::de::DeValue;

use crate::Invalid;
use crate::section::Section;
use crate::value::{Value, choice};

const UDP_BUFFER: usize = 4 << 20;

#[derive(Debug, Clone, PartialEq)]
pub struct Listener {
    pub address: SocketAddr,
    pub tls: bool,
    pub quic: QuicStack,
    pub congestion: Congestion,
    /// Asked of the kernel for each worker's UDP socket, in each direction.
    pub udp_buffer: usize,
    /// The mark on all that it sends (RFC 2474).
    pub dscp: Option<u8>,
    /// A TCP peer in `trusted_proxies` begins with the address of its own client.
    pub proxy_protocol: bool,
    /// TLS asks for a certificate, which a gate may show in place of its token.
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
            tls: true,
            quic: QuicStack::Quinn,
            congestion: Congestion::Cubic,
            udp_buffer: UDP_BUFFER,
            dscp: None,
            proxy_protocol: false,
            client_certificates: false,
        }
    }

    pub(crate) fn read(section: &mut Section<'_>) -> Option<Self> {
        section.require("address", "address = \"127.0.0.1:8443\"");
        let tls = section.get("tls").unwrap_or(true);
        let quic = section.get("quic").unwrap_or(if tls {
            QuicStack::Quinn
        } else {
            QuicStack::Off
        });
        if !tls && quic != QuicStack::Off {
            section.reject("quic", "QUIC needs TLS", "remove this line, or tls = false");
        }
        let congestion = section.get("congestion").unwrap_or(Congestion::Cubic);
        let udp_buffer = section
            .size("udp_buffer", 64 << 10..=1 << 29)
            .unwrap_or(UDP_BUFFER);
        let dscp = section.count("dscp", 0..=63).map(|mark| mark as u8);
        let client_certificates = section.get("client_certificates").unwrap_or(false);
        if client_certificates && !tls {
            section.reject(
                "client_certificates",
                "they need TLS",
                "remove this line, or tls = false",
            );
        }
        Some(Self {
            client_certificates,
            proxy_protocol: section.get("proxy_protocol").unwrap_or(false),
            address: section.get("address")?,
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

impl Value for QuicStack {
    const EXAMPLE: &str = "\"quinn\" or \"off\"";

    fn read(value: &DeValue<'_>) -> Result<Self, Invalid> {
        choice(
            value,
            &[
                ("quinn", Self::Quinn),
                ("s2n-quic", Self::S2nQuic),
                ("off", Self::Off),
            ],
        )
    }
}

impl Value for Congestion {
    const EXAMPLE: &str = "\"cubic\"";

    fn read(value: &DeValue<'_>) -> Result<Self, Invalid> {
        choice(value, &[("cubic", Self::Cubic), ("bbr", Self::Bbr)])
    }
}
