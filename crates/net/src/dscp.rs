//! Marks packets with a DSCP (RFC 2474), so that a network can prioritize them over bulk traffic.

use std::io;
use std::os::fd::AsFd;

use socket2::SockRef;

/// The two low bits are for ECN.
pub fn traffic_class(dscp: u8) -> u32 {
    u32::from(dscp) << 2
}

/// Applies to packets that set no traffic class of their own. Accepted connections inherit it.
pub fn mark(socket: &impl AsFd, dscp: u8) -> io::Result<()> {
    let socket = SockRef::from(socket);
    if socket.local_addr()?.is_ipv6() {
        socket.set_tclass_v6(traffic_class(dscp))?;
    }
    // An IPv6 socket has IPv4 peers too.
    socket.set_tos_v4(traffic_class(dscp))
}
