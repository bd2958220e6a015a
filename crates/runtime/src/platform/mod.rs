//! The Linux-only system calls, and their fallbacks on other Unix systems.
//!
//! The feature `portable` selects the fallbacks on Linux too, to check that their callers compile.

use std::time::Duration;

#[cfg(all(target_os = "linux", not(feature = "portable")))]
mod linux;
// Compiled on Linux too, so that it cannot fall behind.
#[cfg_attr(all(target_os = "linux", not(feature = "portable")), expect(dead_code))]
mod portable;

#[cfg(all(target_os = "linux", not(feature = "portable")))]
pub use linux::*;
#[cfg(any(not(target_os = "linux"), feature = "portable"))]
pub use portable::*;

/// What the kernel has measured of a TCP connection.
#[derive(Debug, Clone, Copy)]
pub struct TcpInfo {
    pub is_open: bool,
    /// Our bytes that the peer has acknowledged.
    pub acknowledged: u64,
    /// Bytes received from the peer. Its FIN counts as one.
    pub received: u64,
    pub round_trip: Duration,
    pub jitter: Duration,
    pub packets_sent: u64,
    pub packets_lost: u64,
}
