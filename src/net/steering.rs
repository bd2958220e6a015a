//! Keeps a QUIC connection on its worker when the client's address changes. The kernel would
//! choose a socket by hashing addresses; a classic BPF filter has it choose by connection id.

use std::io;
use std::os::fd::AsRawFd;

use socket2::Socket;

pub const ID_LENGTH: usize = 8;

/// A socket's place in its group.
#[derive(Debug, Clone, Copy)]
pub struct Seat {
    index: usize,
    seats: usize,
}

impl Seat {
    pub(super) fn new(index: usize, seats: usize) -> Self {
        Self { index, seats }
    }

    /// A random id whose first byte, modulo the group's size, is this seat.
    pub fn connection_id(self) -> [u8; ID_LENGTH] {
        let mut id = [0; ID_LENGTH];
        if aws_lc_rs::rand::fill(&mut id).is_err() {
            fastrand::fill(&mut id);
        }
        let rounds = (256 - self.index).div_ceil(self.seats);
        id[0] = (usize::from(id[0]) % rounds * self.seats + self.index) as u8;
        id
    }
}

/// Sockets are numbered in the order in which they were bound. It needs no privileges.
#[allow(unsafe_code)]
pub(super) fn attach(socket: &Socket, seats: usize) -> io::Result<()> {
    use libc::{BPF_A, BPF_ABS, BPF_ALU, BPF_B, BPF_JA, BPF_JMP, BPF_JSET, BPF_K, BPF_LD};
    use libc::{BPF_MOD, BPF_RET};

    let op = |code: u32, k, jf| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let load_byte = |offset| op(BPF_LD | BPF_B | BPF_ABS, offset, 0);
    // The filter sees the UDP payload. The id starts at byte 6 of a long header, whose first bit
    // is set, and at byte 1 of a short one (RFC 8999 §5).
    let mut filter = [
        load_byte(0),
        op(BPF_JMP | BPF_JSET | BPF_K, 0x80, 2),
        load_byte(6),
        op(BPF_JMP | BPF_JA, 1, 0),
        load_byte(1),
        op(BPF_ALU | BPF_MOD | BPF_K, seats as u32, 0),
        op(BPF_RET | BPF_A, 0, 0),
    ];
    let program = libc::sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_mut_ptr(),
    };
    // SAFETY: the descriptor is open, and `program` and the instructions that it points to live
    // through the call, which copies them.
    let result = unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_ATTACH_REUSEPORT_CBPF,
            (&raw const program).cast(),
            size_of_val(&program) as libc::socklen_t,
        )
    };
    match result {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

#[cfg(test)]
mod tests {
    use std::net::UdpSocket;
    use std::time::Duration;

    use crate::net::bind::bind;

    #[test]
    fn a_packet_from_any_port_reaches_the_socket_that_made_its_id() {
        for workers in [2, 3, 7] {
            for sockets in &bind(([127, 0, 0, 1], 0).into(), true, workers).unwrap() {
                let (socket, seat) = sockets.udp.as_ref().unwrap();
                socket.set_nonblocking(false).unwrap();
                socket
                    .set_read_timeout(Some(Duration::from_secs(5)))
                    .unwrap();
                for header in [&[0x40][..], &[0xc0, 0, 0, 0, 1, 8]].repeat(10) {
                    let packet = [header, &seat.connection_id()].concat();
                    let client = UdpSocket::bind("127.0.0.1:0").unwrap();
                    client
                        .send_to(&packet, socket.local_addr().unwrap())
                        .unwrap();

                    let mut received = [0; 32];
                    let length = socket.recv(&mut received).unwrap();
                    assert_eq!(received[..length], packet);
                }
            }
        }
    }
}
