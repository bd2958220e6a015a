//! The Linux implementations.

use std::io;
use std::io::IoSlice;
use std::net::IpAddr;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::time::Duration;

use quinn_udp::Transmit;
use rustix::net::RecvFlags;
use rustix::time::{ClockId, clock_gettime};
use socket2::{MsgHdr, SockRef, Socket};

use super::TcpInfo;

/// For descriptors that another process sends, so that no child inherits them.
pub const RECV_CLOEXEC: RecvFlags = RecvFlags::CMSG_CLOEXEC;
/// The state's number in the kernel's `tcp_states.h`.
const ESTABLISHED: u8 = 1;

/// Steers each QUIC packet to the socket whose index is its connection id XOR `mask`, if that index
/// is in one of `groups`. Other packets are spread over the last group. Sockets are indexed in bind
/// order. This needs no privileges.
#[allow(unsafe_code)]
pub fn attach_reuseport_filter(
    socket: &impl AsRawFd,
    groups: &[Range<usize>],
    mask: u32,
) -> io::Result<()> {
    use libc::{
        BPF_A, BPF_ABS, BPF_ADD, BPF_ALU, BPF_B, BPF_JA, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD,
        BPF_MOD, BPF_RET, BPF_W, BPF_XOR,
    };

    let jump = |test: u32, k, jt, jf| libc::sock_filter {
        code: (BPF_JMP | test) as u16,
        jt,
        jf,
        k,
    };
    let op = |code: u32, k| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf: 0,
        k,
    };
    // The filter sees the UDP payload. The id starts at byte 6 of a long header, whose first bit
    // is set, and at byte 1 of a short one (RFC 8999 §5).
    let mut filter = vec![
        op(BPF_LD | BPF_B | BPF_ABS, 0),
        jump(BPF_JSET, 0x80, 0, 2),
        op(BPF_LD | BPF_W | BPF_ABS, 6),
        jump(BPF_JA, 1, 0, 0),
        op(BPF_LD | BPF_W | BPF_ABS, 1),
        op(BPF_ALU | BPF_XOR, mask),
    ];
    for group in groups {
        filter.extend([
            jump(BPF_JGE, group.start as u32, 0, 2),
            jump(BPF_JGE, group.end as u32, 1, 0),
            op(BPF_RET | BPF_A, 0),
        ]);
    }
    let newest = groups.last().ok_or(io::ErrorKind::InvalidInput)?;
    filter.extend([
        op(BPF_ALU | BPF_MOD, newest.len() as u32),
        op(BPF_ALU | BPF_ADD, newest.start as u32),
        op(BPF_RET | BPF_A, 0),
    ]);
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

pub fn tcp_info(socket: RawFd) -> Option<TcpInfo> {
    raw_tcp_info(socket).map(|info| TcpInfo {
        is_open: info.tcpi_state == ESTABLISHED,
        acknowledged: info.tcpi_bytes_acked,
        received: info.tcpi_bytes_received,
        round_trip: Duration::from_micros(info.tcpi_rtt.into()),
        jitter: Duration::from_micros(info.tcpi_rttvar.into()),
        packets_sent: info.tcpi_data_segs_out.into(),
        packets_lost: info.tcpi_total_retrans.into(),
    })
}

#[allow(unsafe_code)]
fn raw_tcp_info(socket: RawFd) -> Option<libc::tcp_info> {
    let mut length = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: `tcp_info` is all integers, so zeros are a valid one, and the kernel writes at most
    // `length` bytes over it. A descriptor that is not an open TCP socket only makes the call fail.
    let (result, info) = unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        let into = (&raw mut info).cast();
        let result = libc::getsockopt(socket, libc::IPPROTO_TCP, libc::TCP_INFO, into, &mut length);
        (result, info)
    };
    (result == 0).then_some(info)
}

/// Limits the unsent bytes in the kernel, and how long sent bytes may go unacknowledged.
pub fn set_tcp_limits(socket: &Socket, unsent: u32, user_timeout: Duration) -> io::Result<()> {
    socket.set_tcp_notsent_lowat(unsent)?;
    socket.set_tcp_user_timeout(Some(user_timeout))
}

pub fn bind_to_interface(socket: &Socket, name: &str) -> io::Result<()> {
    socket.bind_device(Some(name.as_bytes()))
}

/// quinn-udp overrides the socket's traffic class on every packet, so this calls `sendmsg` itself.
pub fn send_with_dscp(socket: &impl AsFd, transmit: &Transmit<'_>, class: u32) -> io::Result<()> {
    let (to, control_messages) = (
        transmit.destination.into(),
        control_messages(transmit, class),
    );
    let packets = [IoSlice::new(transmit.contents)];
    let message = MsgHdr::new()
        .with_addr(&to)
        .with_buffers(&packets)
        .with_control(&control_messages);
    SockRef::from(socket).sendmsg(&message, 0).map(drop)
}

/// The traffic class, GSO segment size and source address (ip(7), ipv6(7), udp(7)).
fn control_messages(transmit: &Transmit<'_>, class: u32) -> Vec<u8> {
    let mut control_messages = Vec::with_capacity(96);
    let mut push = |level: i32, kind: i32, data: &[u8]| {
        // A `cmsghdr`, its data, and padding to a word: see cmsg(3).
        control_messages.extend((size_of::<libc::cmsghdr>() + data.len()).to_ne_bytes());
        control_messages.extend([level, kind].map(i32::to_ne_bytes).as_flattened());
        control_messages.extend(data);
        control_messages.resize(
            control_messages.len().next_multiple_of(size_of::<usize>()),
            0,
        );
    };
    let class = class | transmit.ecn.map_or(0, |ecn| ecn as u32);
    match transmit.destination.ip().to_canonical() {
        IpAddr::V4(_) => push(libc::IPPROTO_IP, libc::IP_TOS, &class.to_ne_bytes()),
        IpAddr::V6(_) => push(libc::IPPROTO_IPV6, libc::IPV6_TCLASS, &class.to_ne_bytes()),
    }
    if let Some(size) = transmit.segment_size {
        push(
            libc::SOL_UDP,
            libc::UDP_SEGMENT,
            &(size as u16).to_ne_bytes(),
        );
    }
    match transmit.src_ip {
        Some(IpAddr::V4(ip)) => push(
            libc::IPPROTO_IP,
            libc::IP_PKTINFO,
            [[0; 4], ip.octets(), [0; 4]].as_flattened(),
        ),
        Some(IpAddr::V6(ip)) => push(
            libc::IPPROTO_IPV6,
            libc::IPV6_PKTINFO,
            &[&ip.octets()[..], &[0; 4]].concat(),
        ),
        None => {}
    }
    control_messages
}

pub fn boot_id() -> Option<String> {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()
}

/// Includes time spent suspended.
pub fn since_boot() -> Duration {
    clock_gettime(ClockId::Boottime)
        .try_into()
        .unwrap_or_default()
}

/// Asks for huge pages in the allocator's first arena, which is 1 GiB. It began without them.
#[allow(unsafe_code)]
pub fn use_huge_pages() -> io::Result<()> {
    let allocation = Box::new(0u8);
    let address = std::ptr::from_ref(&*allocation).addr();
    let maps = std::fs::read_to_string("/proc/self/maps")?;
    let mut ranges = maps.lines().filter_map(|line| {
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
    });
    let arena = ranges
        .find(|it| it.contains(&address))
        .ok_or(io::ErrorKind::NotFound)?;
    let off: libc::c_ulong = 0;
    // SAFETY: Both calls only choose the size of pages. Neither changes what any address holds.
    let failed = unsafe {
        libc::prctl(libc::PR_SET_THP_DISABLE, off, off, off, off) != 0
            || libc::madvise(arena.start as *mut _, arena.len(), libc::MADV_HUGEPAGE) != 0
    };
    match failed {
        true => Err(io::Error::last_os_error()),
        false => Ok(()),
    }
}
