//! The network paths to a node, each an uplink and a protocol, and their reachability probes.

use std::net::SocketAddr;
use std::time::Duration;

use menshen_net::uplink;
use tokio::time::timeout;

use super::LinkSettings;

/// The timeout for each of a probe's three packets.
const PROBE_TIMEOUT: Duration = Duration::from_millis(120);

/// Ordered by preference, best first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct NetworkPath {
    pub uplink: usize,
    pub tcp: bool,
}

impl NetworkPath {
    pub fn all(settings: &LinkSettings) -> impl Iterator<Item = Self> + use<> {
        let protocols = if settings.may_use_tcp { 2 } else { 1 };
        (0..settings.uplinks.len().max(1)).flat_map(move |uplink| {
            [false, true]
                .into_iter()
                .take(protocols)
                .map(move |tcp| Self { uplink, tcp })
        })
    }

    pub fn name(self, settings: &LinkSettings) -> &str {
        settings
            .uplinks
            .get(self.uplink)
            .map_or("default", |it| &it.name)
    }

    /// The first of these that reaches the node.
    pub async fn first_reachable(
        paths: impl Iterator<Item = Self>,
        node: SocketAddr,
        settings: &LinkSettings,
    ) -> Option<Self> {
        let probes =
            paths.map(async |path| path.is_reachable(node, settings).await.then_some(path));
        let mut probes = futures_util::stream::FuturesOrdered::from_iter(probes);
        while let Some(probed) = futures_util::StreamExt::next(&mut probes).await {
            if probed.is_some() {
                return probed;
            }
        }
        None
    }

    async fn is_reachable(self, node: SocketAddr, settings: &LinkSettings) -> bool {
        let uplink = settings.uplinks.get(self.uplink);
        if self.tcp {
            return matches!(
                timeout(3 * PROBE_TIMEOUT, uplink::connect_tcp(node, uplink)).await,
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
                if let Ok(received) = timeout(PROBE_TIMEOUT, socket.recv(&mut [0; 256])).await {
                    return received.map(|_| true);
                }
            }
            Ok(false)
        };
        probing.await.unwrap_or(false)
    }
}
