//! The state and network statistics of a client's connection.

use std::cell::{Cell, RefCell};
use std::net::IpAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::{ClientCertificate, Headers, Throughput};

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct ConnectionSample {
    /// Smoothed.
    pub round_trip: Duration,
    /// The round trip's mean deviation (RFC 6298's RTTVAR).
    pub jitter: Duration,
    pub sent: u64,
    pub lost: u64,
}

/// A client's certificates in DER, its own first. The handshake has proved only that it holds the key.
pub struct CertificateChain {
    pub certificates: Vec<Vec<u8>>,
    /// Which verifier last accepted it, when, and the subject that it found.
    pub verified: RefCell<Option<(u64, Instant, std::sync::Arc<str>)>>,
}

impl CertificateChain {
    pub fn new(certificates: &[impl AsRef<[u8]>]) -> Option<Box<Self>> {
        (!certificates.is_empty()).then(|| {
            let certificates = certificates.iter().map(|it| it.as_ref().to_vec()).collect();
            Box::new(Self {
                certificates,
                verified: None.into(),
            })
        })
    }
}

/// Shared by all requests on one connection.
pub struct ConnectionInfo {
    pub certificate: Cell<Option<ClientCertificate>>,
    pub chain: RefCell<Option<Box<CertificateChain>>>,
    /// Whether it has had a request for a site without `client_ca`, on a node that has both kinds.
    pub has_had_open_site: Cell<bool>,
    pub has_connection_auth: Cell<bool>,
    pub throughput: Rc<Throughput>,
    /// The lines that described this client to an origin last time, and the address in them.
    pub forwarding_headers: RefCell<Option<(IpAddr, Headers)>>,
    /// Returns totals since the connection began, or `None` once it has closed.
    read_stats: Box<dyn Fn() -> Option<ConnectionSample>>,
    next_sample_at: Cell<Option<Instant>>,
    last_totals: Cell<(u64, u64)>,
}

impl ConnectionInfo {
    const SAMPLE_EVERY: Duration = Duration::from_secs(1);

    pub fn new(
        throughput: Rc<Throughput>,
        read_stats: impl Fn() -> Option<ConnectionSample> + 'static,
    ) -> Rc<Self> {
        Rc::new(Self {
            certificate: None.into(),
            chain: None.into(),
            has_had_open_site: false.into(),
            has_connection_auth: false.into(),
            throughput,
            read_stats: Box::new(read_stats),
            next_sample_at: None.into(),
            last_totals: (0, 0).into(),
            forwarding_headers: None.into(),
        })
    }

    /// Sampling may cost a system call, so most requests skip it.
    pub fn is_sample_due(&self, now: Instant) -> bool {
        self.next_sample_at.get().is_none_or(|next| now >= next)
    }

    /// The packet counts are those since the previous sample.
    pub fn sample(&self, now: Instant) -> Option<ConnectionSample> {
        self.next_sample_at.set(Some(now + Self::SAMPLE_EVERY));
        let totals = (self.read_stats)()?;
        let (sent, lost) = self.last_totals.replace((totals.sent, totals.lost));
        Some(ConnectionSample {
            sent: totals.sent.saturating_sub(sent),
            lost: totals.lost.saturating_sub(lost),
            ..totals
        })
    }
}
