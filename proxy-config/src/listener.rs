//! An address that clients connect to.

use std::net::SocketAddr;

use toml::de::DeValue;

use crate::Invalid;
use crate::section::Section;
use crate::value::{Value, choice};

#[derive(Debug, Clone, PartialEq)]
pub struct Listener {
    pub address: SocketAddr,
    pub tls: bool,
    pub quic: QuicStack,
    pub congestion: Congestion,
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
        Some(Self {
            address: section.get("address")?,
            tls,
            quic,
            congestion,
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
