//! Tracks the peer's last validated address. quinn does not expose it, but adds a PATH_CHALLENGE to
//! every packet on a path until that path is validated.

use std::net::SocketAddr;

use quinn_proto::{Connection, Transmit};

pub struct ProvenPath {
    pub address: SocketAddr,
    /// PATH_RESPONSE frames received, valid or not.
    responses: u64,
}

/// Counts of challenges sent, and of the packets that never carry one, even on an unvalidated path.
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

    /// After a PATH_RESPONSE, sends a ping: whether it carries a challenge shows if validation
    /// succeeded.
    pub fn received(&mut self, machine: &mut Connection) {
        if machine.remote_address() != self.address {
            let responses = machine.stats().frame_rx.path_response;
            if std::mem::replace(&mut self.responses, responses) != responses {
                machine.ping();
            }
        }
    }

    /// `None` unless the peer has migrated.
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
