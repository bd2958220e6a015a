//! QUIC on s2n-quic: faster for bulk transfers, but it supports fewer migrations.

mod events;
mod socket;
mod streams;

use std::net::UdpSocket;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use aws_lc_rs::hmac;
use futures_util::StreamExt;
use futures_util::stream::LocalBoxStream;
use menshen_metrics::{Counter, QUIC_RETRIES};
use proxy_config::Congestion;
use s2n_quic::Server;
use s2n_quic::provider::congestion_controller::Bbr;
use s2n_quic::provider::connection_id::{ConnectionInfo, LocalId};
use s2n_quic::provider::endpoint_limits::{ConnectionAttempt, Limiter, Outcome};
use s2n_quic::provider::{connection_id, io, limits, stateless_reset_token, tls};
use s2n_quic_core::stateless_reset::Token;

use super::{
    Connection, HANDSHAKES_BEFORE_RETRY, MAX_UNI_STREAMS, SEND_BUFFER, STREAM_WINDOW, Settings,
};
use crate::steering::{ID_LENGTH, WorkerId};

/// The packet queues between the socket and the endpoint, in each direction.
const QUEUE_BYTES: usize = 2 << 20;

/// s2n-quic acknowledges every tenth packet. If loss shrinks a sender's window below that, each
/// round waits this long.
const ACK_DELAY: Duration = Duration::from_millis(2);

pub(super) fn listen(
    settings: &Settings,
    socket: UdpSocket,
    worker_id: WorkerId,
) -> Result<LocalBoxStream<'static, Connection>> {
    let io = io::tokio::Builder::default()
        .with_rx_socket(socket)?
        .with_internal_recv_buffer_size(QUEUE_BYTES)?
        .with_internal_send_buffer_size(QUEUE_BYTES)?
        .build()?;
    let limiter = HandshakeLimiter {
        retries: settings.metrics.counter(QUIC_RETRIES, &[]),
        standard: Default::default(),
    };
    let (alive, dropped) = tokio::sync::oneshot::channel();
    let builder = Server::builder()
        .with_io(socket::Io {
            io,
            has_dscp: settings.listener.dscp.is_some(),
            server_dropped: dropped,
        })?
        .with_tls(tls::rustls::Server::from(settings.tls.clone()))?
        .with_limits(connection_limits(&settings.limits).map_err(|error| anyhow!("{error}"))?)?
        .with_connection_id(worker_id)?
        .with_endpoint_limits(limiter)?
        .with_stateless_reset_token(ResetTokens(settings.reset_key.clone()))?
        .with_event(events::EventSubscriber::new(&settings.metrics))?;
    let server = match settings.listener.congestion {
        Congestion::Cubic => builder.start(),
        Congestion::Bbr => builder.with_congestion_controller(Bbr::default())?.start(),
    };
    let server = server.map_err(|error| anyhow!("{error}"))?;
    Ok(server
        .filter_map(move |connection| {
            let _held = &alive;
            async { streams::adapt(connection) }
        })
        .boxed_local())
}

fn connection_limits(
    limits: &proxy_config::Limits,
) -> Result<limits::Limits, s2n_quic_core::transport::parameters::ValidationError> {
    limits::Limits::new()
        .with_max_open_remote_bidirectional_streams(limits.streams as u64)?
        .with_max_open_remote_unidirectional_streams(MAX_UNI_STREAMS.into())?
        .with_bidirectional_remote_data_window(STREAM_WINDOW.into())?
        .with_data_window(limits.connection_window(STREAM_WINDOW).into())?
        .with_max_ack_delay(ACK_DELAY)?
        // s2n-quic limits each stream's buffer, not the connection's.
        .with_max_send_buffer_size(SEND_BUFFER / 4)?
        .with_max_handshake_duration(limits.head_timeout)?
        .with_max_keep_alive_period(limits.keep_alive)?
        .with_max_idle_timeout(limits.client_outage_timeout())
}

impl connection_id::Generator for WorkerId {
    fn generate(&mut self, _: &ConnectionInfo) -> LocalId {
        LocalId::try_from_bytes(&self.connection_id()).expect("ten bytes are a valid id")
    }
}

impl connection_id::Validator for WorkerId {
    fn validate(&self, _: &ConnectionInfo, packet: &[u8]) -> Option<usize> {
        (packet.len() >= ID_LENGTH).then_some(ID_LENGTH)
    }
}

struct HandshakeLimiter {
    retries: Counter,
    /// Throttles the source ports that reflection attacks come from.
    standard: s2n_quic::provider::endpoint_limits::Default,
}

impl Limiter for HandshakeLimiter {
    fn on_connection_attempt(&mut self, attempt: &ConnectionAttempt<'_>) -> Outcome {
        match self.standard.on_connection_attempt(attempt) {
            Outcome::Allow { .. } if attempt.inflight_handshakes >= HANDSHAKES_BEFORE_RETRY => {
                self.retries.increment();
                Outcome::retry()
            }
            outcome => outcome,
        }
    }
}

struct ResetTokens(Arc<hmac::Key>);

impl stateless_reset_token::Generator for ResetTokens {
    fn generate(&mut self, connection_id: &[u8]) -> Token {
        let tag = hmac::sign(&self.0, connection_id);
        std::array::from_fn::<u8, 16, _>(|index| tag.as_ref()[index]).into()
    }
}

impl stateless_reset_token::Provider for ResetTokens {
    type Generator = Self;
    type Error = std::convert::Infallible;

    fn start(self) -> Result<Self, Self::Error> {
        Ok(self)
    }
}
