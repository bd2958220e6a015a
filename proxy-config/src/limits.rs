//! What one client may ask of a node. The same on every protocol.

use std::time::Duration;

use crate::section::Section;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Limits {
    /// Client connections on each worker.
    pub connections: usize,
    pub head_size: usize,
    pub head_fields: usize,
    /// The wait for a handshake, and for a request head once it has begun.
    pub head_timeout: Duration,
    /// Silence in a request body, until the response begins.
    pub body_timeout: Duration,
    /// How long a write to a client may stay blocked.
    pub write_timeout: Duration,
    /// Bytes a second that a client must take of a response with a declared length.
    pub min_read_rate: usize,
    /// How long a connection with no request in progress stays open.
    pub idle_timeout: Duration,
    /// How often a quiet peer is probed. An origin that misses two probes is gone.
    pub keep_alive: Duration,
    pub streams: usize,
    pub resets_per_minute: usize,
    /// How long requests in progress may take after SIGTERM.
    pub drain_timeout: Duration,
    /// The same in the old process, after an upgrade.
    pub handover_timeout: Duration,
    /// Clients, gates or header values that each rate, stream or bandwidth limit tells apart.
    pub tracked_keys: usize,
    /// The bits of an IPv6 address that name one client.
    pub ipv6_prefix: u8,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 100_000,
            head_size: 32 << 10,
            head_fields: 128,
            head_timeout: Duration::from_secs(10),
            body_timeout: Duration::from_secs(60),
            write_timeout: Duration::from_secs(60),
            min_read_rate: 1 << 10,
            idle_timeout: Duration::from_secs(300),
            // Under the 30 s after which QUIC peers and many NATs forget a quiet connection.
            keep_alive: Duration::from_secs(15),
            streams: 128,
            resets_per_minute: 200,
            // Inside the 30 s that Kubernetes gives a pod before it kills it.
            drain_timeout: Duration::from_secs(25),
            handover_timeout: Duration::from_secs(86_400),
            tracked_keys: 100_000,
            // A host may take any address in its /64.
            ipv6_prefix: 64,
        }
    }
}

impl Limits {
    /// How long a client may be out of reach, as in a lift or a tunnel, before it is gone.
    pub fn outage(&self) -> Duration {
        10 * self.keep_alive
    }

    /// Unread bytes of a connection: room for all its streams at once, so that none starves another.
    pub fn connection_window(&self, stream_window: u32) -> u32 {
        (self.streams as u32)
            .saturating_mul(stream_window)
            .min(1 << 30)
    }

    /// The head limit as HTTP/2 and HTTP/3 count it, with 32 bytes on top of each field. It only
    /// bounds memory; the exact limits are applied to the decoded head.
    pub fn field_section_size(&self) -> usize {
        self.head_size + 32 * (self.head_fields + 8)
    }

    pub(crate) fn read(section: &mut Section<'_>) -> Self {
        let default = Self::default();
        Self {
            connections: section
                .count("connections", 1..=10_000_000)
                .unwrap_or(default.connections),
            head_size: section
                .size("head_size", 8 << 10..=256 << 10)
                .unwrap_or(default.head_size),
            head_fields: section
                .count("head_fields", 16..=4096)
                .unwrap_or(default.head_fields),
            head_timeout: section.get("head_timeout").unwrap_or(default.head_timeout),
            body_timeout: section.get("body_timeout").unwrap_or(default.body_timeout),
            write_timeout: section
                .get("write_timeout")
                .unwrap_or(default.write_timeout),
            min_read_rate: section
                .size("min_read_rate", 0..=1 << 30)
                .unwrap_or(default.min_read_rate),
            idle_timeout: section.get("idle_timeout").unwrap_or(default.idle_timeout),
            keep_alive: section.get("keep_alive").unwrap_or(default.keep_alive),
            streams: section
                .count("streams", 1..=10_000)
                .unwrap_or(default.streams),
            resets_per_minute: section
                .count("resets_per_minute", 1..=1_000_000)
                .unwrap_or(default.resets_per_minute),
            drain_timeout: section
                .get("drain_timeout")
                .unwrap_or(default.drain_timeout),
            handover_timeout: (section.get("handover_timeout")).unwrap_or(default.handover_timeout),
            tracked_keys: section
                .count("tracked_keys", 16..=100_000_000)
                .unwrap_or(default.tracked_keys),
            ipv6_prefix: section
                .count("ipv6_prefix", 16..=128)
                .map_or(default.ipv6_prefix, |bits| bits as u8),
        }
    }
}
