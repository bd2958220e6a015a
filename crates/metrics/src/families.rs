//! Every metric's name, kind and description.

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Family {
    pub name: &'static str,
    pub kind: &'static str,
    pub help: &'static str,
}

impl Family {
    pub fn is_time(self) -> bool {
        self.name.contains("_seconds")
    }
}

macro_rules! families {
    ($($kind:ident $constant:ident $name:literal $help:literal)+) => {
        $(pub const $constant: Family = Family {
            name: concat!("menshen_", $name),
            kind: stringify!($kind),
            help: $help,
        };)+

        pub const ALL: &[Family] = &[$($constant),+];
    };
}

families! {
    counter REQUESTS "requests_total"
        "Requests received, by the site's first host."
    counter PROTOCOL_REQUESTS "protocol_requests_total"
        "Requests that a site received, by their version of HTTP."
    counter RESPONSES "responses_total"
        "Responses begun, by the class of their status."
    counter ROUTE_REQUESTS "route_requests_total"
        "Requests that have ended, by route, origin, status, gRPC status and key."
    counter ROUTE_TIME "route_seconds_total"
        "The sum of those requests' latencies."
    counter RECEIVED_BYTES "received_bytes_total"
        "Body bytes read from clients."
    counter SENT_BYTES "sent_bytes_total"
        "Body bytes handed to clients' connections."
    counter ORIGIN_BYTES "origin_bytes_total"
        "Body bytes read from origins, background refreshes included."
    counter CACHE_REQUESTS "cache_requests_total"
        "Requests on routes with a cache, by what it did for them."
    counter LIMITED "limited_total"
        "Requests refused by a rate, stream or bandwidth limit."
    histogram REQUEST_TIME "request_seconds"
        "From a request's head to its response's end, or to a stream's first data. Not gates' attempts."
    histogram STAGE_TIME "stage_seconds"
        "Time in each stage of a request."

    counter STREAMS "streams_total"
        "Streams that have ended, by how."
    gauge STREAMS_OPEN "streams_open"
        "Event streams, gRPC calls and WebSockets in progress."
    counter STREAM_TIME "stream_seconds_total"
        "Time for which streams have been open."
    histogram STREAM_FIRST_BYTE "stream_first_byte_seconds"
        "From a request's head to its stream's first data, which an SSE comment is not."

    counter RESUMES "resumes_total"
        "Requests to resume or join an answer, by outcome."
    gauge RESUME_MEMORY "resume_memory_bytes"
        "Memory that holds answers for clients that may come back."
    counter RESUME_EVICTIONS "resume_evictions_total"
        "Answers that were cut short or dropped before their time, for lack of memory."

    counter LLM_TOKENS "llm_tokens_total"
        "Input and output tokens, by key, model and origin."
    counter LLM_CACHE_TOKENS "llm_cache_tokens_total"
        "Those input tokens that a provider read from its prompt cache, or wrote to it."
    counter LLM_ESTIMATED_TOKENS "llm_estimated_tokens_total"
        "Those tokens that are estimates, since the provider gave no figure."
    counter LLM_GENERATIONS "llm_generations_total"
        "Requests to a model that have ended, by their last origin and by how."
    counter LLM_RESUMED "llm_resumed_total"
        "Generations that a client came back to."
    counter LLM_FAILOVERS "llm_failovers_total"
        "Requests to a model that moved on from this origin."
    histogram LLM_FIRST_TOKEN "llm_first_token_seconds"
        "From sending a request to its origin to the stream's first token."
    counter LLM_STREAMED_TOKENS "llm_streamed_tokens_total"
        "Tokens of completed streams after the first. Divide by the next for tokens a second."
    counter LLM_STREAMING_TIME "llm_streaming_seconds_total"
        "From the first token to the end, over completed streams."

    counter ORIGIN_COMPRESSED "origin_compressed_total"
        "Responses that an origin compressed when it was asked to."
    counter ORIGIN_UNCOMPRESSED "origin_uncompressed_total"
        "Compressible responses that an origin sent plain, though it was asked to compress."

    counter COOKIE_MISSES "cache_cookie_misses_total"
        "Responses that a cache would have stored, had their requests had no cookie."

    gauge ORIGIN_HEALTHY "origin_healthy"
        "1 while an origin passes its route's health_check."
    counter BREAKER_OPENED "origin_breaker_opened_total"
        "Times that an origin's circuit breaker opened on a worker."
    counter ORIGIN_RETRIES "origin_retries_total"
        "Retries of unread and of idempotent requests, and retries that the budget refused."
    gauge UPLINK_UP "uplink_up"
        "1 while an origin answers probes over an uplink."
    gauge UPLINK_IN_USE "uplink_in_use"
        "1 for the uplink that carries new requests to an origin."
    gauge UPLINK_ROUND_TRIP "uplink_round_trip_seconds"
        "The smoothed round trip of the probes to an origin over an uplink."
    gauge UPLINK_LOSS "uplink_loss_percent"
        "The share of the latest such probes that went unanswered."

    counter KEY_REQUESTS "key_requests_total"
        "Requests with an API key, or whose caller forward_auth named."
    counter KEY_RECEIVED_BYTES "key_received_bytes_total"
        "Body bytes read from a key's requests."
    counter KEY_SENT_BYTES "key_sent_bytes_total"
        "Body bytes sent in answer to a key's requests."

    counter GATE_REQUESTS "gate_requests_total"
        "Requests with a gate's token."
    counter GATE_RECEIVED_BYTES "gate_received_bytes_total"
        "Body bytes read from a gate."
    counter GATE_SENT_BYTES "gate_sent_bytes_total"
        "Body bytes handed to a gate's connections."
    counter GATE_STREAM_TIME "gate_stream_seconds_total"
        "Time for which a gate's streams have been open."
    gauge GATE_CLOCK_SKEW "gate_clock_skew_seconds"
        "How far a gate's clock is ahead of the node's."
    counter DECISIONS "decisions_total"
        "Answers to gates, by decision and reason."
    histogram DECISION_TIME "decision_seconds"
        "From an attempt's head to its answer."

    gauge ENGINE_THREADS "engine_threads"
        "Threads that run the models."
    counter ENGINE_BUSY "engine_busy_seconds_total"
        "Time that the engine's threads have spent working."
    gauge ENGINE_WAITING "engine_waiting"
        "Attempts in the engine's queue."
    gauge PEAK_PROFILE "peak_profile"
        "1 while the peak profile is in force."
    gauge PENDING_CAPTURES "pending_captures"
        "Attendance captures that are stored and not yet matched."

    histogram ROUND_TRIP "round_trip_seconds"
        "Clients' smoothed round-trip times, from QUIC and TCP_INFO."
    histogram JITTER "jitter_seconds"
        "The mean deviation of clients' round-trip times."
    counter PACKETS_SENT "packets_sent_total"
        "Packets sent to clients."
    counter PACKETS_LOST "packets_lost_total"
        "Packets to clients that were lost or sent again."
    counter MIGRATIONS "quic_migrations_total"
        "QUIC connections that carried on from a new client address."
    counter MIGRATIONS_REFUSED "quic_migrations_refused_total"
        "Packets from a new client address that the QUIC stack would not follow."
    counter QUIC_RETRIES "quic_retries_total"
        "QUIC clients asked to prove their address, because many handshakes were in progress."
    counter CONNECTIONS_REFUSED "connections_refused_total"
        "Client connections refused or closed for passing a limit."

    gauge FLEET_NODES "fleet_nodes"
        "A centre's edges, by their state."
    gauge CLOCK_IN_DOUBT "clock_in_doubt"
        "1 while the clock differs from the store's latest time, and nobody has confirmed it."
    gauge FLEET_STALENESS "fleet_staleness_seconds"
        "Time since the centre last confirmed this edge's replica."
    gauge FLEET_UNARCHIVED "fleet_unarchived_events"
        "Events that an edge's centre has not confirmed."
    counter FLEET_REJECTED "fleet_rejected_total"
        "Messages from NATS that were forged, damaged or not their sender's to send."

    gauge DELIVERY_WAITING "delivery_waiting_events"
        "Events that a webhook or the MQTT broker has yet to take."
    gauge DELIVERY_LAG "delivery_lag_seconds"
        "The age of the oldest of them."

    gauge UDP_BUFFER "udp_buffer_bytes"
        "The smaller of the two buffers that the kernel granted a listener's UDP socket."
    gauge CERTIFICATE_EXPIRY "certificate_expiry_timestamp_seconds"
        "When the first certificate in a site's chain to expire does so."
    gauge RENEWAL_FAILING "certificate_renewal_failing"
        "1 while a site's certificate cannot be issued, or its changed files cannot be used."
    counter CHANGES "changes_total"
        "Reloads and upgrades, by whether they were done or refused."
    gauge TASKS "worker_tasks"
        "Tasks on the workers: about one for each connection and each request."
    gauge DRAINING_PROCESSES "draining_processes"
        "Older processes that are finishing their streams after an upgrade."
    counter DROPPED "telemetry_dropped_total"
        "Log lines and traces dropped because their destination was blocked or failing."
    counter SAVES_FAILED "usage_saves_failed_total"
        "Times that usage could not be written to disk. It is kept, and written later."
}
