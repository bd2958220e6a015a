//! What s2n-quic reports only as events: a cancelled stream, a change of address, and the state
//! of the path.

use std::collections::HashMap;
use std::task::Waker;

use menshen_exchange::ConnectionSample;
use menshen_metrics::{Counter, MIGRATIONS, MIGRATIONS_REFUSED, Metrics};
use s2n_quic::provider::event::events::{
    DatagramDropReason, Frame, MigrationDenyReason, PathChallengeStatus,
};
use s2n_quic::provider::event::{ConnectionInfo, ConnectionMeta, Subscriber, events};

/// s2n-quic allows five paths over a connection's lifetime. Asking the client to reconnect at the
/// fourth leaves one for the streams that are still running.
const PATHS_BEFORE_GOAWAY: u64 = 4;

const REFUSAL_REASONS: [&str; 7] = [
    "blocked_port",
    "port_scope_changed",
    "ip_scope_changed",
    "during_handshake",
    "path_limit",
    "no_connection_id",
    "other",
];

pub(super) struct EventSubscriber {
    migrations: Counter,
    refusals: HashMap<&'static str, Counter>,
}

/// One connection's state from events, and the tasks that wait for them.
#[derive(Default)]
pub(super) struct EventContext {
    pub stream_wakers: HashMap<u64, Waker>,
    pub connection_waker: Option<Waker>,
    pub near_path_limit: bool,
    pub sample: ConnectionSample,
    /// The active path's id, and a bit for each validated path. The handshake validates path 0.
    paths: (u64, u64),
    pub chain: Vec<Vec<u8>>,
}

impl EventContext {
    pub fn is_path_validated(&self) -> bool {
        let (active, validated) = self.paths;
        active == 0 || validated >> (active % 64) & 1 == 1
    }

    fn wake_streams(&mut self) {
        self.stream_wakers
            .drain()
            .for_each(|(_, waker)| waker.wake());
    }
}

impl Drop for EventContext {
    fn drop(&mut self) {
        self.wake_streams();
    }
}

impl EventSubscriber {
    pub fn new(metrics: &Metrics) -> Self {
        let refusal = |reason| {
            (
                reason,
                metrics.counter(MIGRATIONS_REFUSED, &[("reason", reason)]),
            )
        };
        Self {
            migrations: metrics.counter(MIGRATIONS, &[]),
            refusals: REFUSAL_REASONS.map(refusal).into(),
        }
    }
}

impl Subscriber for EventSubscriber {
    type ConnectionContext = EventContext;

    fn create_connection_context(
        &mut self,
        _: &ConnectionMeta,
        _: &ConnectionInfo,
    ) -> EventContext {
        EventContext::default()
    }

    fn on_frame_received(
        &mut self,
        context: &mut EventContext,
        _: &ConnectionMeta,
        event: &events::FrameReceived,
    ) {
        if let Frame::StopSending { id, .. } = event.frame
            && let Some(waker) = context.stream_wakers.remove(&id)
        {
            waker.wake();
        }
    }

    fn on_tls_exporter_ready(
        &mut self,
        context: &mut EventContext,
        _: &ConnectionMeta,
        event: &events::TlsExporterReady,
    ) {
        context.chain = event.session.peer_cert_chain_der().unwrap_or_default();
    }

    fn on_packet_sent(
        &mut self,
        context: &mut EventContext,
        _: &ConnectionMeta,
        _: &events::PacketSent,
    ) {
        context.sample.sent += 1;
    }

    fn on_packet_lost(
        &mut self,
        context: &mut EventContext,
        _: &ConnectionMeta,
        event: &events::PacketLost,
    ) {
        // A probe for a larger packet size is expected to be lost.
        context.sample.lost += u64::from(!event.is_mtu_probe);
    }

    fn on_recovery_metrics(
        &mut self,
        context: &mut EventContext,
        _: &ConnectionMeta,
        event: &events::RecoveryMetrics,
    ) {
        if event.path.is_active {
            context.sample.round_trip = event.smoothed_rtt;
            context.sample.jitter = event.rtt_variance;
        }
    }

    fn on_connection_closed(
        &mut self,
        context: &mut EventContext,
        _: &ConnectionMeta,
        _: &events::ConnectionClosed,
    ) {
        context.wake_streams();
    }

    fn on_active_path_updated(
        &mut self,
        context: &mut EventContext,
        _: &ConnectionMeta,
        event: &events::ActivePathUpdated,
    ) {
        self.migrations.increment();
        context.paths.0 = event.active.id;
        context.near_path_limit |= event.active.id + 1 >= PATHS_BEFORE_GOAWAY;
        if let Some(waker) = context.connection_waker.take() {
            waker.wake();
        }
    }

    fn on_path_challenge_updated(
        &mut self,
        context: &mut EventContext,
        _: &ConnectionMeta,
        event: &events::PathChallengeUpdated,
    ) {
        if let PathChallengeStatus::Validated { .. } = event.path_challenge_status {
            context.paths.1 |= 1 << (event.path.id % 64);
        }
    }

    fn on_datagram_dropped(
        &mut self,
        _: &mut EventContext,
        _: &ConnectionMeta,
        event: &events::DatagramDropped,
    ) {
        let reason = match &event.reason {
            DatagramDropReason::RejectedConnectionMigration { reason, .. } => match reason {
                MigrationDenyReason::BlockedPort { .. } => "blocked_port",
                MigrationDenyReason::PortScopeChanged { .. } => "port_scope_changed",
                MigrationDenyReason::IpScopeChange { .. } => "ip_scope_changed",
                _ => "other",
            },
            DatagramDropReason::ConnectionMigrationDuringHandshake { .. } => "during_handshake",
            DatagramDropReason::PathLimitExceeded { .. } => "path_limit",
            DatagramDropReason::InsufficientConnectionIds { .. } => "no_connection_id",
            _ => return,
        };
        if let Some(counter) = self.refusals.get(reason) {
            counter.increment();
        }
    }
}
