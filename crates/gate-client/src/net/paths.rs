//! The network paths to a node, each an uplink and a protocol, and their reachability probes.

use std::net::SocketAddr;
use std::time::Duration;

use menshen_net::uplink;
use tokio::time::timeout;

use super::LinkSettings;

/// The timeout for each of a probe's three packets.
const PROBE: Duration = Duration::from_millis(120);

/// Ordered by preference, best first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Way {
    pub uplink: usize,
    pub tcp: bool,
}

impl Way {
    pub fn all(with: &LinkSettings) -> impl Iterator<Item = Self> + use<> {
        let protocols = if with.may_use_tcp { 2 } else { 1 };
        (0..with.uplinks.len().max(1)).flat_map(move |uplink| {
            [false, true]
                .into_iter()
                .take(protocols)
                .map(move |tcp| Self { uplink, tcp })
        })
    }

    pub fn name(self, with: &LinkSettings) -> &str {
        with.uplinks
            .get(self.uplink)
            .map_or("default", |it| &it.name)
    }

    /// The first of these that reaches the node.
    pub async fn first_open(
        ways: impl Iterator<Item = Self>,
        node: SocketAddr,
        with: &LinkSettings,
    ) -> Option<Self> {
        let probes = ways.map(async |way| way.is_open(node, with).await.then_some(way));
        let mut probes = futures_util::stream::FuturesOrdered::from_iter(probes);
        while let Some(probed) = futures_util::StreamExt::next(&mut probes).await {
            if probed.is_some() {
                return probed;
            }
        }
        None
    }

    async fn is_open(self, node: SocketAddr, with: &LinkSettings) -> bool {
        let uplink = with.uplinks.get(self.uplink);
        if self.tcp {
            return matches!(
                timeout(3 * PROBE, uplink::connect_tcp(node, uplink)).await,
                Ok(Ok(_))
            );
        }
        // A reserved QUIC version, which a server answers statelessly with Version Negotiation (RFC
        // 9000 §6.3).
        let mut packet = [0; 1200];
        packet[..6].copy_from_slice(&[0xc0, 0x1a, 0x2a, 0x3a, 0x4a, 8]);
        fastrand::fill(&mut packet[6..14]);
        let probing = async {
            let socket = tokio::net::UdpSocket::from_std(uplink::udp(node, uplink)?)?;
            socket.connect(node).await?;
            for _ in 0..3 {
                socket.send(&packet).await?;
                if let Ok(received) = timeout(PROBE, socket.recv(&mut [0; 256])).await {
                    return received.map(|_| true);
                }
            }
            Ok(false)
        };
        probing.await.unwrap_or(false)
    }
}
