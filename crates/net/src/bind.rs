//! The listening sockets of one address, which each process hands to its successor on an upgrade.

use std::io;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::ops::Range;

use serde::{Deserialize, Serialize};
use socket2::{Domain, SockRef, Socket, Type};

use crate::steering;
use crate::steering::Seat;

/// The kernel caps it at its own maximum.
const BACKLOG: i32 = 65_535;

pub struct Sockets {
    /// With the port that was actually bound.
    pub address: SocketAddr,
    pub tcp: Vec<TcpListener>,
    /// Never closed individually, since the kernel would then renumber the `SO_REUSEPORT` group.
    pub udp: Vec<UdpSocket>,
    /// The newest process's range is last.
    pub banks: Vec<Bank>,
}

/// The indexes of the UDP sockets that one process reads.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Bank {
    pub process: u32,
    pub seats: Range<usize>,
}

impl Sockets {
    /// With port 0, TCP and UDP get the same free port.
    pub fn bind(address: SocketAddr, with_udp: bool) -> io::Result<Self> {
        let mut attempts = if address.port() == 0 { 16 } else { 1 };
        loop {
            attempts -= 1;
            let (tcp, udp, banks) = Default::default();
            let mut sockets = Self {
                address,
                tcp,
                udp,
                banks,
            };
            match (sockets.grow_tcp(1)).and_then(|()| sockets.grow_udp(with_udp.into())) {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse && attempts > 0 => {}
                result => return result.map(|()| sockets),
            }
        }
    }

    pub fn grow_tcp(&mut self, count: usize) -> io::Result<()> {
        while self.tcp.len() < count {
            let socket = self.another(Type::STREAM, self.tcp.is_empty())?;
            socket.listen(BACKLOG)?;
            self.tcp.push(socket.into());
        }
        Ok(())
    }

    fn grow_udp(&mut self, count: usize) -> io::Result<()> {
        while self.udp.len() < count {
            let socket = self.another(Type::DGRAM, self.udp.is_empty())?;
            self.udp.push(socket.into());
        }
        Ok(())
    }

    /// The first socket sets `SO_REUSEPORT` only after binding. Binding a port that another node
    /// holds thus fails, instead of splitting the clients between the two nodes.
    fn another(&mut self, kind: Type, is_first: bool) -> io::Result<Socket> {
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
    pub fn take_bank(
        &mut self,
        process: u32,
        workers: usize,
        buffer: usize,
    ) -> io::Result<Vec<(UdpSocket, Seat)>> {
        self.banks.retain(|bank| bank.process != process);
        let is_free = |start: &usize| {
            (self.banks.iter())
                .all(|it| it.seats.end <= *start || start + workers <= it.seats.start)
        };
        let start = (0..self.udp.len()).find(is_free).unwrap_or(self.udp.len());
        let mut seats = start..start + workers;
        self.grow_udp(seats.end)?;
        if !self.banks.is_empty() {
            self.steer()?;
            // Drop queued packets: they belong to another process, whose connections we would
            // reset.
            (self.udp[seats.clone()].iter())
                .for_each(|socket| while socket.recv(&mut [0]).is_ok() {});
        }
        self.banks.push(Bank {
            process,
            seats: seats.clone(),
        });
        match (self.steer(), &mut self.banks[..]) {
            (Err(error), [only]) => {
                tracing::warn!(
                    "one worker serves all HTTP/3 on {}: cannot steer packets: {error}",
                    self.address
                );
                self.udp.truncate(1);
                (seats, only.seats) = (0..1, 0..1);
            }
            (steered, _) => steered?,
        }
        let seat = |index: usize| {
            let socket = SockRef::from(&self.udp[index]);
            socket.set_recv_buffer_size(buffer)?;
            socket.set_send_buffer_size(buffer)?;
            Ok((self.udp[index].try_clone()?, Seat(index)))
        };
        seats.map(seat).collect()
    }

    /// Frees the ranges of processes that have exited.
    pub fn keep_banks(&mut self, lives: impl Fn(u32) -> bool) {
        let before = self.banks.len();
        self.banks.retain(|bank| lives(bank.process));
        if self.banks.len() < before {
            // A failure is harmless: the old filter only sends stray packets to unread sockets.
            let _ = self.steer();
        }
    }

    pub fn steer(&self) -> io::Result<()> {
        let banks = Vec::from_iter(self.banks.iter().map(|bank| bank.seats.clone()));
        match &self.udp[..] {
            [first, _, ..] => steering::attach(first, &banks),
            _ => Ok(()),
        }
    }
}

/// The smaller of the send and receive buffers. The kernel reports double, to cover its overhead.
pub fn granted_buffer(socket: &UdpSocket) -> io::Result<usize> {
    let socket = SockRef::from(socket);
    Ok(socket.recv_buffer_size()?.min(socket.send_buffer_size()?) / 2)
}
