//! Tracks the peer's last validated address. quinn does not expose it, but adds a PATH_CHALLENGE to
//! every packet on a path until that path is validated.

use std::net::SocketAddr;

use quinn_proto::{Connection, Transmit};

pub struct ValidatedPath {
    pub address: SocketAddr,
    /// PATH_RESPONSE frames received, valid or not.
    responses: u64,
}

/// Counts of challenges sent, and of the packets that never carry one, even on an unvalidated path.
#[derive(PartialEq)]
pub struct ProbeCounts([u64; 3]);

impl ProbeCounts {
    fn read(proto: &Connection) -> Self {
        let stats = proto.stats();
        Self([
            stats.frame_tx.path_challenge,
            stats.path.sent_plpmtud_probes,
            stats.frame_tx.path_response,
        ])
    }
}

impl ValidatedPath {
    pub fn new(proto: &Connection) -> Self {
        Self {
            address: proto.remote_address(),
            responses: 0,
        }
    }

    /// After a PATH_RESPONSE, sends a ping: whether it carries a challenge shows if validation
    /// succeeded.
    pub fn on_packet_received(&mut self, proto: &mut Connection) {
        if proto.remote_address() != self.address {
            let responses = proto.stats().frame_rx.path_response;
            if std::mem::replace(&mut self.responses, responses) != responses {
                proto.ping();
            }
        }
    }

    /// `None` unless the peer has migrated.
    pub fn before_sending(&self, proto: &Connection) -> Option<ProbeCounts> {
        (proto.remote_address() != self.address).then(|| ProbeCounts::read(proto))
    }

    pub fn after_sending(&mut self, proto: &Connection, before: ProbeCounts, transmit: &Transmit) {
        if before == ProbeCounts::read(proto)
            && transmit.destination == proto.remote_address()
            && !proto.is_closed()
        {
            self.address = transmit.destination;
        }
    }
}
