//! Fallbacks for systems other than Linux. docs/deploying.md lists what they lose.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::time::Duration;

use quinn_udp::Transmit;
use rustix::net::RecvFlags;
use rustix::time::{ClockId, clock_gettime};
use socket2::Socket;

use super::TcpInfo;

pub const RECV_CLOEXEC: RecvFlags = RecvFlags::empty();

pub fn attach_reuseport_filter(_: &impl AsRawFd, _: &[Range<usize>], _: u32) -> io::Result<()> {
    Ok(())
}

pub fn tcp_info(_: RawFd) -> Option<TcpInfo> {
    None
}

pub fn set_tcp_limits(_: &Socket, _: u32, _: Duration) -> io::Result<()> {
    Ok(())
}

pub fn bind_to_interface(_: &Socket, _: &str) -> io::Result<()> {
    let why = "only Linux can bind to an interface; give its address";
    Err(io::Error::new(io::ErrorKind::Unsupported, why))
}

/// The caller then sends the packets without a DSCP.
pub fn send_with_dscp(_: &impl AsFd, _: &Transmit<'_>, _: u32) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn boot_id() -> Option<String> {
    None
}

pub fn since_boot() -> Duration {
    clock_gettime(ClockId::Monotonic)
        .try_into()
        .unwrap_or_default()
}

pub fn use_huge_pages() -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
