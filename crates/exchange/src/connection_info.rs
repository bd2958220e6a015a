//! The state and network statistics of a client's connection.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::{ClientCertificate, Throughput};

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct LinkSample {
    /// Smoothed.
    pub round_trip: Duration,
    /// The round trip's mean deviation (RFC 6298's RTTVAR).
    pub jitter: Duration,
    pub sent: u64,
    pub lost: u64,
}

/// Shared by all requests on one connection.
pub struct Link {
    pub certificate: Cell<Option<ClientCertificate>>,
    pub is_signed_in: Cell<bool>,
    pub throughput: Rc<Throughput>,
    /// Returns totals since the connection began, or `None` once it has closed.
    read: Box<dyn Fn() -> Option<LinkSample>>,
    next: Cell<Option<Instant>>,
    counted: Cell<(u64, u64)>,
}

impl Link {
    const SAMPLE_EVERY: Duration = Duration::from_secs(1);

    pub fn new(
        throughput: Rc<Throughput>,
        read: impl Fn() -> Option<LinkSample> + 'static,
    ) -> Rc<Self> {
        Rc::new(Self {
            certificate: None.into(),
            is_signed_in: false.into(),
            throughput,
            read: Box::new(read),
            next: None.into(),
            counted: (0, 0).into(),
        })
    }

    /// Sampling may cost a system call, so most requests skip it.
    pub fn is_due(&self, now: Instant) -> bool {
        self.next.get().is_none_or(|next| now >= next)
    }

    /// The packet counts are those since the previous sample.
    pub fn sample(&self, now: Instant) -> Option<LinkSample> {
        self.next.set(Some(now + Self::SAMPLE_EVERY));
        let whole = (self.read)()?;
        let (sent, lost) = self.counted.replace((whole.sent, whole.lost));
        Some(LinkSample {
            sent: whole.sent.saturating_sub(sent),
            lost: whole.lost.saturating_sub(lost),
            ..whole
        })
    }
}
