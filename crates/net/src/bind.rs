//! The listening sockets of one address, which each process hands to its successor on an upgrade.

use std::io;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::ops::Range;

use serde::{Deserialize, Serialize};
use socket2::{Domain, SockRef, Socket, Type};

use crate::steering;
use crate::steering::WorkerId;

/// The kernel caps it at its own maximum.
const BACKLOG: i32 = 65_535;

pub struct Sockets {
    /// With the port that was actually bound.
    pub address: SocketAddr,
    pub tcp: Vec<TcpListener>,
    /// Never closed individually, since the kernel would then renumber the `SO_REUSEPORT` group.
    pub udp: Vec<UdpSocket>,
    /// The newest process's range is last.
    pub ranges: Vec<SocketRange>,
}

/// The indexes of the UDP sockets that one process reads.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SocketRange {
    pub process: u32,
    /// The name is the one that older processes send in an upgrade.
    #[serde(rename = "seats")]
    pub indices: Range<usize>,
}

impl Sockets {
    /// With port 0, TCP and UDP get the same free port.
    pub fn bind(address: SocketAddr, with_udp: bool) -> io::Result<Self> {
        let mut attempts = if address.port() == 0 { 16 } else { 1 };
        loop {
            attempts -= 1;
            let (tcp, udp, ranges) = Default::default();
            let mut sockets = Self {
                address,
                tcp,
                udp,
                ranges,
            };
            match (sockets.grow_tcp(1)).and_then(|()| sockets.grow_udp(with_udp.into())) {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse && attempts > 0 => {}
                result => return result.map(|()| sockets),
            }
        }
    }

    pub fn grow_tcp(&mut self, count: usize) -> io::Result<()> {
        while self.tcp.len() < count {
            let socket = self.bind_one(Type::STREAM, self.tcp.is_empty())?;
            socket.listen(BACKLOG)?;
            self.tcp.push(socket.into());
        }
        Ok(())
    }

    fn grow_udp(&mut self, count: usize) -> io::Result<()> {
        while self.udp.len() < count {
            let socket = self.bind_one(Type::DGRAM, self.udp.is_empty())?;
            self.udp.push(socket.into());
        }
        Ok(())
    }

    /// The first socket sets `SO_REUSEPORT` only after binding. Binding a port that another node
    /// holds thus fails, instead of splitting the clients between the two nodes.
    fn bind_one(&mut self, kind: Type, is_first: bool) -> io::Result<Socket> {
        let socket = Socket::new(Domain::for_address(self.address), kind, None)?;
        socket.set_nonblocking(true)?;
        if self.address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.set_reuse_address(kind == Type::STREAM)?;
        socket.set_reuse_port(!is_first)?;
        socket.bind(&self.address.into())?;
        socket.set_reuse_port(true)?;
        self.address = socket.local_addr()?.as_socket().unwrap_or(self.address);
        Ok(socket)
    }

    /// Gives each worker a UDP socket, and steers new QUIC connections to those sockets.
    pub fn assign_to_workers(
        &mut self,
        process: u32,
        workers: usize,
        buffer: usize,
    ) -> io::Result<Vec<(UdpSocket, WorkerId)>> {
        self.ranges.retain(|range| range.process != process);
        let is_free = |start: &usize| {
            (self.ranges.iter())
                .all(|it| it.indices.end <= *start || start + workers <= it.indices.start)
        };
        let start = (0..self.udp.len()).find(is_free).unwrap_or(self.udp.len());
        let mut indices = start..start + workers;
        self.grow_udp(indices.end)?;
        if !self.ranges.is_empty() {
            self.attach_steering()?;
            // Drop queued packets: they belong to another process, whose connections we would
            // reset.
            (self.udp[indices.clone()].iter())
                .for_each(|socket| while socket.recv(&mut [0]).is_ok() {});
        }
        self.ranges.push(SocketRange {
            process,
            indices: indices.clone(),
        });
        match (self.attach_steering(), &mut self.ranges[..]) {
            (Err(error), [only]) => {
                tracing::warn!(
                    "one worker serves all HTTP/3 on {}: cannot steer packets: {error}",
                    self.address
                );
                self.udp.truncate(1);
                (indices, only.indices) = (0..1, 0..1);
            }
            (steered, _) => steered?,
        }
        let worker_socket = |index: usize| {
            let socket = SockRef::from(&self.udp[index]);
            socket.set_recv_buffer_size(buffer)?;
            socket.set_send_buffer_size(buffer)?;
            Ok((self.udp[index].try_clone()?, WorkerId(index)))
        };
        indices.map(worker_socket).collect()
    }

    /// Frees the ranges of processes that have exited.
    pub fn retain_ranges(&mut self, is_alive: impl Fn(u32) -> bool) {
        let before = self.ranges.len();
        self.ranges.retain(|range| is_alive(range.process));
        if self.ranges.len() < before {
            // A failure is harmless: the old filter only sends stray packets to unread sockets.
            let _ = self.attach_steering();
        }
    }

    pub fn attach_steering(&self) -> io::Result<()> {
        let ranges = Vec::from_iter(self.ranges.iter().map(|range| range.indices.clone()));
        match &self.udp[..] {
            [first, _, ..] => steering::attach(first, &ranges),
            _ => Ok(()),
        }
    }
}

/// The smaller of the send and receive buffers. The kernel reports double, to cover its overhead.
pub fn granted_buffer_size(socket: &UdpSocket) -> io::Result<usize> {
    let socket = SockRef::from(socket);
    Ok(socket.recv_buffer_size()?.min(socket.send_buffer_size()?) / 2)
}
