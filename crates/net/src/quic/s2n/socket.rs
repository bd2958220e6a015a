//! Two workarounds for s2n-quic's socket handling.
//!
//! Setting ECN overwrites a packet's whole traffic class, so a socket with a DSCP sends without
//! ECN. And an idle endpoint does not notice that its server was dropped, so it is woken to release
//! the port.

use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::Fuse;
use s2n_quic::provider::io;
use s2n_quic::provider::io::Provider;
use s2n_quic_core::endpoint;
use s2n_quic_core::endpoint::{CloseError, Endpoint};
use s2n_quic_core::inet::{ExplicitCongestionNotification, SocketAddress};
use s2n_quic_core::io::{rx, tx};
use s2n_quic_core::path::mtu;
use s2n_quic_core::time::{Clock, Timestamp};
use tokio::sync::oneshot;

pub struct Io {
    pub io: io::tokio::Provider,
    pub has_dscp: bool,
    pub server_dropped: oneshot::Receiver<()>,
}

/// Wraps the transmit queue, and through it each message, to turn ECN off if the flag is set.
struct EcnFilter<T>(T, bool);

struct EndpointWrapper<E>(E, bool, Fuse<oneshot::Receiver<()>>);

impl Provider for Io {
    type PathHandle = <io::tokio::Provider as Provider>::PathHandle;
    type Error = std::io::Error;

    fn start<E: Endpoint<PathHandle = Self::PathHandle>>(
        self,
        endpoint: E,
    ) -> Result<SocketAddress, Self::Error> {
        Provider::start(
            self.io,
            EndpointWrapper(endpoint, self.has_dscp, self.server_dropped.fuse()),
        )
    }
}

impl<E: Endpoint> Endpoint for EndpointWrapper<E> {
    type PathHandle = E::PathHandle;
    type Subscriber = E::Subscriber;

    const ENDPOINT_TYPE: endpoint::Type = E::ENDPOINT_TYPE;

    fn transmit<Q: tx::Queue<Handle = E::PathHandle>, C: Clock>(
        &mut self,
        queue: &mut Q,
        clock: &C,
    ) {
        self.0.transmit(&mut EcnFilter(queue, self.1), clock);
    }

    fn receive<Q: rx::Queue<Handle = E::PathHandle>, C: Clock>(
        &mut self,
        queue: &mut Q,
        clock: &C,
    ) {
        self.0.receive(queue, clock);
    }

    fn poll_wakeups<C: Clock>(
        &mut self,
        cx: &mut Context<'_>,
        clock: &C,
    ) -> Poll<Result<usize, CloseError>> {
        let _ = self.2.poll_unpin(cx);
        self.0.poll_wakeups(cx, clock)
    }

    fn timeout(&self) -> Option<Timestamp> {
        self.0.timeout()
    }

    fn set_mtu_config(&mut self, config: mtu::Config) {
        self.0.set_mtu_config(config);
    }

    fn subscriber(&mut self) -> &mut E::Subscriber {
        self.0.subscriber()
    }
}

impl<Q: tx::Queue> tx::Queue for EcnFilter<&mut Q> {
    type Handle = Q::Handle;

    const SUPPORTS_ECN: bool = Q::SUPPORTS_ECN;
    const SUPPORTS_PACING: bool = Q::SUPPORTS_PACING;
    const SUPPORTS_FLOW_LABELS: bool = Q::SUPPORTS_FLOW_LABELS;

    fn push<M: tx::Message<Handle = Q::Handle>>(
        &mut self,
        message: M,
    ) -> Result<tx::Outcome, tx::Error> {
        self.0.push(EcnFilter(message, self.1))
    }

    fn flush(&mut self) {
        self.0.flush();
    }

    fn capacity(&self) -> usize {
        self.0.capacity()
    }

    fn has_capacity(&self) -> bool {
        self.0.has_capacity()
    }
}

impl<M: tx::Message> tx::Message for EcnFilter<M> {
    type Handle = M::Handle;

    fn ecn(&mut self) -> ExplicitCongestionNotification {
        match self.1 {
            true => ExplicitCongestionNotification::NotEct,
            false => self.0.ecn(),
        }
    }

    fn path_handle(&self) -> &M::Handle {
        self.0.path_handle()
    }

    fn delay(&mut self) -> Duration {
        self.0.delay()
    }

    fn ipv6_flow_label(&mut self) -> u32 {
        self.0.ipv6_flow_label()
    }

    fn can_gso(&self, segment_length: usize, segments: usize) -> bool {
        self.0.can_gso(segment_length, segments)
    }

    fn write_payload(
        &mut self,
        buffer: tx::PayloadBuffer<'_>,
        offset: usize,
    ) -> Result<usize, tx::Error> {
        self.0.write_payload(buffer, offset)
    }
}
