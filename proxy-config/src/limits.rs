//! Limits and timeouts on clients' connections, which are the same on every protocol.

use std::time::Duration;

use crate::section::Section;

const MAX_DEFAULT_PROMPT_MEMORY: usize = 512 << 20;
const MAX_DEFAULT_RESUME_MEMORY: usize = 1 << 30;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Limits {
    pub connections: usize,
    pub head_size: usize,
    pub head_fields: usize,
    pub head_timeout: Duration,
    pub body_timeout: Duration,
    pub write_timeout: Duration,
    pub min_read_rate: usize,
    pub idle_timeout: Duration,
    pub keep_alive: Duration,
    pub streams: usize,
    pub resets_per_minute: usize,
    pub drain_timeout: Duration,
    pub handover_timeout: Duration,
    pub tracked_keys: usize,
    pub ipv6_prefix: u8,
    pub prompt_size: usize,
    pub prompt_memory: usize,
    pub resume_size: usize,
    pub resume_memory: usize,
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
            // Above what OpenAI and Anthropic accept.
            prompt_size: 64 << 20,
            prompt_memory: crate::memory_share(MAX_DEFAULT_PROMPT_MEMORY),
            // About 50,000 events of OpenAI's chat.
            resume_size: 16 << 20,
            resume_memory: crate::memory_share(MAX_DEFAULT_RESUME_MEMORY),
        }
    }
}

impl Limits {
    /// How long a client may be unreachable, as in a lift or a tunnel, before it is disconnected.
    pub fn client_outage_timeout(&self) -> Duration {
        10 * self.keep_alive
    }

    /// The connection's flow-control window. It fits every stream's window, so that none starves.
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
                .key(
                    "connections",
                    "Client connections per worker; more are closed.",
                )
                .count_or(1..=10_000_000, default.connections),
            head_size: section
                .key(
                    "head_size",
                    "A larger request head, in HTTP/1.1 form, gets 431.",
                )
                .size_or(8 << 10..=256 << 10, default.head_size),
            head_fields: section
                .key("head_fields", "A request with more headers gets 431.")
                .count_or(16..=4096, default.head_fields),
            head_timeout: section
                .key(
                    "head_timeout",
                    "Time to finish a handshake or head; then 408, or HTTP/2 closes.",
                )
                .get_or(default.head_timeout),
            body_timeout: section
                .key(
                    "body_timeout",
                    "Silence in a request body before the response; then 408.",
                )
                .get_or(default.body_timeout),
            write_timeout: section
                .key(
                    "write_timeout",
                    "A write blocked this long ends the response.",
                )
                .get_or(default.write_timeout),
            min_read_rate: section
                .key(
                    "min_read_rate",
                    "Bytes a second, for bodies of declared length; 0 for none.",
                )
                .doc_link("proxy.md#slow-clients")
                .size_or(0..=1 << 30, default.min_read_rate),
            idle_timeout: section
                .key("idle_timeout", "Closes a connection without requests.")
                .get_or(default.idle_timeout),
            keep_alive: section
                .key(
                    "keep_alive",
                    "The probe interval; origins may miss two, clients ten.",
                )
                .get_or(default.keep_alive),
            streams: section
                .key(
                    "streams",
                    "Concurrent requests per connection; see [QUIC](quic.md#bounds).",
                )
                .count_or(1..=10_000, default.streams),
            resets_per_minute: section
                .key(
                    "resets_per_minute",
                    "Malformed streams, or cancellations within 100 ms, before GOAWAY.",
                )
                .count_or(1..=1_000_000, default.resets_per_minute),
            drain_timeout: section
                .key("drain_timeout", "How long requests may run after SIGTERM.")
                .get_or(default.drain_timeout),
            handover_timeout: section
                .key(
                    "handover_timeout",
                    "How long old streams outlive an upgrade.",
                )
                .doc_link("changing.md#upgrade")
                .get_or(default.handover_timeout),
            tracked_keys: section
                .key(
                    "tracked_keys",
                    "Separate counts in each rate, stream or bandwidth limit.",
                )
                .doc_link("limits.md#many-keys")
                .count_or(16..=100_000_000, default.tracked_keys),
            ipv6_prefix: section
                .key("ipv6_prefix", "Address bits that identify one IPv6 client.")
                .count_or(16..=128, default.ipv6_prefix.into()) as u8,
            prompt_size: section
                .key(
                    "prompt_size",
                    "The largest request body that is kept to be sent again.",
                )
                .doc_link("llm.md#memory")
                .size_or(1 << 10..=1 << 30, default.prompt_size),
            prompt_memory: section
                .key("prompt_memory", "For all such bodies on the node.")
                .doc_link("llm.md#memory")
                .size_or_memory_share(1 << 20..=usize::MAX >> 1, MAX_DEFAULT_PROMPT_MEMORY),
            resume_size: section
                .key(
                    "resume_size",
                    "How much of one answer is kept for `resume`.",
                )
                .doc_link("llm.md#memory")
                .size_or(64 << 10..=1 << 30, default.resume_size),
            resume_memory: section
                .key("resume_memory", "For all such answers on the node.")
                .doc_link("llm.md#memory")
                .size_or_memory_share(1 << 20..=usize::MAX >> 1, MAX_DEFAULT_RESUME_MEMORY),
        }
    }
}
