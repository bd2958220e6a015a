//! Keeps a QUIC connection on its worker when the client's address changes. The kernel would
//! choose a socket by hashing addresses; a classic BPF filter has it choose by connection id.

use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

pub const ID_LENGTH: usize = 10;
/// A connection id starts with its socket's index XOR this mask, which a client-chosen id almost
/// never does. Both processes in an upgrade must agree on it, so it must never change.
const MASK: u32 = 0x6d73_6e71;

/// The index of a worker's UDP socket in its `SO_REUSEPORT` group.
#[derive(Debug, Clone, Copy)]
pub struct WorkerId(pub(super) usize);

impl WorkerId {
    pub fn connection_id(self) -> [u8; ID_LENGTH] {
        let mut id = [0; ID_LENGTH];
        if aws_lc_rs::rand::fill(&mut id).is_err() {
            fastrand::fill(&mut id);
        }
        id[..4].copy_from_slice(&(self.0 as u32 ^ MASK).to_be_bytes());
        id
    }
}

/// Attaches the filter that sends each packet to the socket that its connection id names.
pub(super) fn attach(socket: &impl AsRawFd, ranges: &[Range<usize>]) -> io::Result<()> {
    menshen_runtime::platform::attach_reuseport_filter(socket, ranges, MASK)
}

#[cfg(test)]
mod tests {
    use std::net::UdpSocket;
    use std::time::Duration;

    use crate::bind::Sockets;

    fn assert_arrives(id: &[u8], at: &UdpSocket) {
        at.set_nonblocking(false).unwrap();
        at.set_read_timeout(Some(Duration::from_secs(5))).unwrap();
        for header in [&[0x40][..], &[0xc0, 0, 0, 0, 1, 10]].repeat(10) {
            let (packet, mut received) = ([header, id].concat(), [0; 32]);
            let client = UdpSocket::bind("127.0.0.1:0").unwrap();
            client.send_to(&packet, at.local_addr().unwrap()).unwrap();
            let length = at.recv(&mut received).unwrap();
            assert_eq!(received[..length], packet);
        }
        at.set_nonblocking(true).unwrap();
    }

    #[test]
    fn a_packet_from_any_port_reaches_the_socket_that_made_its_id_while_its_process_lives() {
        let mut sockets = Sockets::bind(([127, 0, 0, 1], 0).into(), true).unwrap();
        let mut assigned = Vec::new();
        for (process, workers) in [(1, 1), (2, 7), (3, 2)] {
            assigned.extend(
                sockets
                    .assign_to_workers(process, workers, 1 << 20)
                    .unwrap(),
            );
            (assigned.iter())
                .for_each(|(socket, worker_id)| assert_arrives(&worker_id.connection_id(), socket));
        }

        sockets.retain_ranges(|process| process != 2);
        let newest = sockets.assign_to_workers(4, 1, 1 << 20).unwrap();
        assert_eq!(sockets.udp.len(), 10);
        assert_arrives(&assigned[5].1.connection_id(), &newest[0].0);
        assert_arrives(b"any client", &newest[0].0);
    }
}
