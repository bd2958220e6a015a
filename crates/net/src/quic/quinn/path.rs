//! The last address that a peer has proved. quinn does not say, but puts a challenge in every packet
//! that it sends on a path until that path has answered one.

use std::net::SocketAddr;

use quinn_proto::{Connection, Transmit};

pub struct ProvenPath {
    pub address: SocketAddr,
    /// The responses to challenges that have been seen, right or wrong.
    responses: u64,
}

/// The challenges that have been sent, and the packets that have none wherever they go.
#[derive(PartialEq)]
pub struct Sent([u64; 3]);

impl Sent {
    fn by(machine: &Connection) -> Self {
        let stats = machine.stats();
        Self([
            stats.frame_tx.path_challenge,
            stats.path.sent_plpmtud_probes,
            stats.frame_tx.path_response,
        ])
    }
}

impl ProvenPath {
    pub fn new(machine: &Connection) -> Self {
        Self {
            address: machine.remote_address(),
            responses: 0,
        }
    }

    /// After a packet has come. A response is followed by a packet of ours, which shows whether it was right.
    pub fn received(&mut self, machine: &mut Connection) {
        if machine.remote_address() != self.address {
            let responses = machine.stats().frame_rx.path_response;
            if std::mem::replace(&mut self.responses, responses) != responses {
                machine.ping();
            }
        }
    }

    /// `None` unless the peer has moved.
    pub fn before_sending(&self, machine: &Connection) -> Option<Sent> {
        (machine.remote_address() != self.address).then(|| Sent::by(machine))
    }

    pub fn after_sending(&mut self, machine: &Connection, before: Sent, transmit: &Transmit) {
        if before == Sent::by(machine)
            && transmit.destination == machine.remote_address()
            && !machine.is_closed()
        {
            self.address = transmit.destination;
        }
    }
}
