//! A UDP socket that receives and sends many packets in one call.

use std::io;
use std::io::IoSliceMut;
use std::net::UdpSocket;
use std::task::{Context, Poll, ready};

use menshen_runtime::platform;
use quinn_udp::{EcnCodepoint, RecvMeta, Transmit, UdpSocketState};
use tokio::io::Interest;

use crate::dscp::traffic_class;

/// The most that one UDP datagram, and so one offloaded batch, may hold.
pub const MAX_BATCH_BYTES: usize = 65_507;

pub struct Socket {
    io: tokio::net::UdpSocket,
    state: UdpSocketState,
    dscp: Option<u8>,
}

impl Socket {
    pub fn new(socket: UdpSocket, dscp: Option<u8>) -> io::Result<Self> {
        Ok(Self {
            state: UdpSocketState::new((&socket).into())?,
            io: tokio::net::UdpSocket::from_std(socket)?,
            dscp,
        })
    }

    pub fn may_fragment(&self) -> bool {
        self.state.may_fragment()
    }

    /// How many packets of this size fit in one GSO send.
    pub fn max_segments(&self, packet: u16) -> usize {
        (MAX_BATCH_BYTES / usize::from(packet)).clamp(1, self.state.max_gso_segments())
    }

    /// How many buffers were filled. An error on a UDP socket concerns one packet, and is skipped.
    pub fn poll_receive(
        &self,
        cx: &mut Context<'_>,
        buffers: &mut [IoSliceMut<'_>],
        meta: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.io.poll_recv_ready(cx))?;
            let mut filled = 0;
            let _ = self.io.try_io(Interest::READABLE, || {
                filled = self.state.recv((&self.io).into(), buffers, meta)?;
                // A short batch means that the socket is empty, which saves a call to find that
                // out.
                (filled == buffers.len())
                    .then_some(())
                    .ok_or(io::ErrorKind::WouldBlock.into())
            });
            if filled > 0 {
                return Poll::Ready(Ok(filled));
            }
        }
    }

    /// False if the socket is full. Any other failure is a lost packet.
    pub fn try_send(&self, packets: &quinn_proto::Transmit, bytes: &[u8]) -> bool {
        let transmit = Transmit {
            destination: packets.destination,
            ecn: packets
                .ecn
                .and_then(|ecn| EcnCodepoint::from_bits(ecn as u8)),
            contents: &bytes[..packets.size],
            segment_size: packets.segment_size,
            src_ip: packets.src_ip,
        };
        let send = || match self
            .dscp
            .map(|dscp| platform::send_with_dscp(&self.io, &transmit, traffic_class(dscp)))
        {
            Some(Ok(())) => Ok(()),
            // On failure, retry through quinn-udp, which knows whether to wait or to disable
            // offloading.
            _ => self.state.send((&self.io).into(), &transmit),
        };
        self.io.try_io(Interest::WRITABLE, send).is_ok()
    }

    pub async fn send(&self, packets: &quinn_proto::Transmit, bytes: &[u8]) {
        while self.io.writable().await.is_ok() && !self.try_send(packets, bytes) {}
    }
}
