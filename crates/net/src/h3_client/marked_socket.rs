//! quinn's UDP socket with a DSCP. quinn sets each packet's traffic class for ECN, which would
//! clear a mark that was set on the socket.

use std::io;
use std::io::IoSliceMut;
use std::net::{SocketAddr, UdpSocket};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use menshen_runtime::platform;
use quinn::udp::{RecvMeta, Transmit};
use quinn::{AsyncUdpSocket, Runtime, TokioRuntime, UdpPoller};

use crate::dscp::traffic_class;

pub fn wrap(socket: UdpSocket, dscp: Option<u8>) -> io::Result<Arc<dyn AsyncUdpSocket>> {
    let Some(dscp) = dscp else {
        return TokioRuntime.wrap_udp_socket(socket);
    };
    let inner = TokioRuntime.wrap_udp_socket(socket.try_clone()?)?;
    Ok(Arc::new(MarkedSocket {
        inner,
        socket,
        dscp,
    }))
}

#[derive(Debug)]
struct MarkedSocket {
    inner: Arc<dyn AsyncUdpSocket>,
    socket: UdpSocket,
    dscp: u8,
}

impl AsyncUdpSocket for MarkedSocket {
    fn try_send(&self, transmit: &Transmit<'_>) -> io::Result<()> {
        // On failure, retry through quinn, which knows whether to wait or to disable offloading.
        platform::send_with_dscp(&self.socket, transmit, traffic_class(self.dscp))
            .or_else(|_| self.inner.try_send(transmit))
    }

    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        self.inner.clone().create_io_poller()
    }

    fn poll_recv(
        &self,
        cx: &mut Context<'_>,
        buffers: &mut [IoSliceMut<'_>],
        meta: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        self.inner.poll_recv(cx, buffers, meta)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.inner.local_addr()
    }

    fn max_transmit_segments(&self) -> usize {
        self.inner.max_transmit_segments()
    }

    fn max_receive_segments(&self) -> usize {
        self.inner.max_receive_segments()
    }

    fn may_fragment(&self) -> bool {
        self.inner.may_fragment()
    }
}
