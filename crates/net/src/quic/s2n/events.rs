//! What s2n-quic reports only as events: a cancelled stream, a change of address, and the state
//! of the path.

use std::collections::HashMap;
use std::task::Waker;

use menshen_exchange::{ClientCertificate, LinkSample};
use menshen_metrics::{Counter, MIGRATIONS, MIGRATIONS_REFUSED, Metrics};
use s2n_quic::provider::event::events::{
    DatagramDropReason, Frame, MigrationDenyReason, PathChallengeStatus,
};
use s2n_quic::provider::event::{ConnectionInfo, ConnectionMeta, Subscriber, events};

use crate::tls;

/// s2n-quic allows five paths over a connection's lifetime. Asking the client to reconnect at the
/// fourth leaves one for the streams that are still running.
const PATHS_BEFORE_GOAWAY: u64 = 4;

const REFUSALS: [&str; 7] = [
    "blocked_port",
    "port_scope_changed",
    "ip_scope_changed",
    "during_handshake",
    "path_limit",
    "no_connection_id",
    "other",
];

pub(super) struct Events {
    migrations: Counter,
    refusals: HashMap<&'static str, Counter>,
}

/// One connection's state from events, and the tasks that wait for them.
#[derive(Default)]
pub(super) struct Watchers {
    pub streams: HashMap<u64, Waker>,
    pub connection: Option<Waker>,
    pub worn_out: bool,
    pub link: LinkSample,
    /// The active path's id, and a bit for each validated path. The handshake validates path 0.
    paths: (u64, u64),
    pub certificate: Option<ClientCertificate>,
}

impl Watchers {
    pub fn is_path_proven(&self) -> bool {
        let (active, proven) = self.paths;
        active == 0 || proven >> (active % 64) & 1 == 1
    }

    fn wake_streams(&mut self) {
        self.streams.drain().for_each(|(_, waker)| waker.wake());
    }
}

impl Drop for Watchers {
    fn drop(&mut self) {
        self.wake_streams();
    }
}

impl Events {
    pub fn new(metrics: &Metrics) -> Self {
        let refusal = |reason| {
            (
                reason,
                metrics.counter(MIGRATIONS_REFUSED, &[("reason", reason)]),
            )
        };
        Self {
            migrations: metrics.counter(MIGRATIONS, &[]),
            refusals: REFUSALS.map(refusal).into(),
        }
    }
}

impl Subscriber for Events {
    type ConnectionContext = Watchers;

    fn create_connection_context(&mut self, _: &ConnectionMeta, _: &ConnectionInfo) -> Watchers {
        Watchers::default()
    }

    fn on_frame_received(
        &mut self,
        watchers: &mut Watchers,
        _: &ConnectionMeta,
        event: &events::FrameReceived,
    ) {
        if let Frame::StopSending { id, .. } = event.frame
            && let Some(waker) = watchers.streams.remove(&id)
        {
            waker.wake();
        }
    }

    fn on_tls_exporter_ready(
        &mut self,
        watchers: &mut Watchers,
        _: &ConnectionMeta,
        event: &events::TlsExporterReady,
    ) {
        let chain = event.session.peer_cert_chain_der().unwrap_or_default();
        watchers.certificate = chain.first().map(|own| tls::fingerprint(own));
    }

    fn on_packet_sent(
        &mut self,
        watchers: &mut Watchers,
        _: &ConnectionMeta,
        _: &events::PacketSent,
    ) {
        watchers.link.sent += 1;
    }

    fn on_packet_lost(
        &mut self,
        watchers: &mut Watchers,
        _: &ConnectionMeta,
        event: &events::PacketLost,
    ) {
        // A probe for a larger packet size is expected to be lost.
        watchers.link.lost += u64::from(!event.is_mtu_probe);
    }

    fn on_recovery_metrics(
        &mut self,
        watchers: &mut Watchers,
        _: &ConnectionMeta,
        event: &events::RecoveryMetrics,
    ) {
        if event.path.is_active {
            watchers.link.round_trip = event.smoothed_rtt;
            watchers.link.jitter = event.rtt_variance;
        }
    }

    fn on_connection_closed(
        &mut self,
        watchers: &mut Watchers,
        _: &ConnectionMeta,
        _: &events::ConnectionClosed,
    ) {
        watchers.wake_streams();
    }

    fn on_active_path_updated(
        &mut self,
        watchers: &mut Watchers,
        _: &ConnectionMeta,
        event: &events::ActivePathUpdated,
    ) {
        self.migrations.increment();
        watchers.paths.0 = event.active.id;
        watchers.worn_out |= event.active.id + 1 >= PATHS_BEFORE_GOAWAY;
        if let Some(waker) = watchers.connection.take() {
            waker.wake();
        }
    }

    fn on_path_challenge_updated(
        &mut self,
        watchers: &mut Watchers,
        _: &ConnectionMeta,
        event: &events::PathChallengeUpdated,
    ) {
        if let PathChallengeStatus::Validated { .. } = event.path_challenge_status {
            watchers.paths.1 |= 1 << (event.path.id % 64);
        }
    }

    fn on_datagram_dropped(
        &mut self,
        _: &mut Watchers,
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
