//! Binds a listener's address once for each worker.

use std::io;
use std::net::{SocketAddr, TcpListener, UdpSocket};

use socket2::{Domain, Socket, Type};

use super::steering::{self, Seat};

/// The kernel lowers both to its own maximum.
const BACKLOG: i32 = 65_535;
const UDP_BUFFER: usize = 4 << 20;

/// One worker's share of an address.
pub struct Sockets {
    pub tcp: TcpListener,
    pub udp: Option<(UdpSocket, Seat)>,
}

/// With port 0, TCP and UDP get the same free port.
pub fn bind(address: SocketAddr, quic: bool, workers: usize) -> io::Result<Vec<Sockets>> {
    let mut attempts = if address.port() == 0 { 16 } else { 1 };
    loop {
        attempts -= 1;
        match bind_once(address, quic, workers) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && attempts > 0 => {}
            result => return result,
        }
    }
}

fn bind_once(address: SocketAddr, quic: bool, workers: usize) -> io::Result<Vec<Sockets>> {
    let mut tcp = Vec::new();
    for socket in group(address, Type::STREAM, workers)? {
        socket.listen(BACKLOG)?;
        tcp.push(TcpListener::from(socket));
    }
    let mut udp = match tcp.first() {
        Some(first) if quic => group(first.local_addr()?, Type::DGRAM, workers)?,
        _ => Vec::new(),
    };
    if udp.len() > 1
        && let Err(error) = steering::attach(&udp[0], udp.len())
    {
        tracing::warn!("one worker serves all HTTP/3 on {address}: cannot steer packets: {error}");
        udp.truncate(1);
    }
    let seats = udp.len();
    let mut udp = (udp.into_iter().enumerate())
        .map(|(index, socket)| (socket.into(), Seat::new(index, seats)));
    let share = |tcp| Sockets {
        tcp,
        udp: udp.next(),
    };
    Ok(tcp.into_iter().map(share).collect())
}

/// The first socket binds alone and only then allows company. A port that another node holds is
/// thus refused, where `SO_REUSEPORT` from the start would split the clients between the two.
fn group(mut address: SocketAddr, kind: Type, count: usize) -> io::Result<Vec<Socket>> {
    let mut sockets = Vec::new();
    for index in 0..count {
        let socket = Socket::new(Domain::for_address(address), kind, None)?;
        socket.set_nonblocking(true)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        if kind == Type::STREAM {
            socket.set_reuse_address(true)?;
        } else {
            socket.set_recv_buffer_size(UDP_BUFFER)?;
            socket.set_send_buffer_size(UDP_BUFFER)?;
        }
        socket.set_reuse_port(index > 0)?;
        socket.bind(&address.into())?;
        socket.set_reuse_port(count > 1)?;
        address = socket.local_addr()?.as_socket().unwrap_or(address);
        sockets.push(socket);
    }
    Ok(sockets)
}
