//! Two network namespaces, the node's and the gates', and the two links between them: a veth pair,
//! and a pair of TUN devices for [the relay](crate::relay). They vanish with the process.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::process::{self, Command};

use anyhow::{Context, Result, ensure};

use crate::pulse::BUILDINGS;

/// The node's address over the veth pair.
pub const DIRECT: Ipv4Addr = Ipv4Addr::new(10, 78, 0, 1);

/// The node's address through the relay. The third octet identifies the building's link.
pub fn relayed(building: usize) -> Ipv4Addr {
    Ipv4Addr::new(10, 77, building as u8, 1)
}

pub struct Network {
    gates: File,
    /// The gates' end, and the node's.
    pub tunnels: [File; 2],
}

impl Network {
    /// Leaves this thread, and its future threads and processes, in the node's namespace.
    pub fn new() -> Result<Self> {
        let (gates, gates_tunnel) = namespace(2)?;
        let (node, node_tunnel) = namespace(1)?;
        let there = format!("/proc/{}/fd/{}", process::id(), gates.as_raw_fd());
        ip(&format!(
            "link add wire type veth peer name wire netns {there}"
        ))?;
        for (namespace, host) in [(&gates, 2), (&node, 1)] {
            enter(namespace)?;
            ip(&format!("address add 10.78.0.{host}/24 dev wire"))?;
            ip("link set wire up")?;
        }
        Ok(Self {
            gates,
            tunnels: [gates_tunnel, node_tunnel],
        })
    }

    /// Moves this thread to the gates' namespace.
    pub fn join_gates(&self) -> Result<()> {
        enter(&self.gates)
    }
}

/// Moves this thread to a new namespace, whose TUN device has an address in each building.
fn namespace(host: u8) -> Result<(File, File)> {
    // SAFETY: it takes no pointer, and changes only this thread's network.
    check(unsafe { libc::unshare(libc::CLONE_NEWNET) })
        .context("cannot make a network namespace; run this as root")?;
    let mut options = File::options();
    options
        .read(true)
        .write(true)
        .custom_flags(libc::O_NONBLOCK);
    let tunnel = options
        .open("/dev/net/tun")
        .context("cannot open /dev/net/tun")?;
    // A `struct ifreq`: the name, and then the flags.
    let mut request = [0u8; size_of::<libc::ifreq>()];
    request[..5].copy_from_slice(b"relay");
    let flags = (libc::IFF_TUN | libc::IFF_NO_PI) as i16;
    request[libc::IFNAMSIZ..][..2].copy_from_slice(&flags.to_ne_bytes());
    // SAFETY: the kernel reads and writes one `ifreq`, and the buffer has that size.
    check(unsafe { libc::ioctl(tunnel.as_raw_fd(), libc::TUNSETIFF, request.as_mut_ptr()) })
        .context("cannot make a TUN device")?;
    ip("link set lo up")?;
    ip("link set relay txqueuelen 20000 up")?;
    for building in 0..BUILDINGS {
        ip(&format!("address add 10.77.{building}.{host}/24 dev relay"))?;
    }
    Ok((File::open("/proc/thread-self/ns/net")?, tunnel))
}

fn enter(namespace: &File) -> Result<()> {
    // SAFETY: it takes no pointer, and the descriptor is open.
    Ok(check(unsafe {
        libc::setns(namespace.as_raw_fd(), libc::CLONE_NEWNET)
    })?)
}

/// Waits until one of the files can be read, for at most this many nanoseconds, under a second.
pub fn wait_for(files: &[File; 2], nanos: u32) {
    let mut waits = files.each_ref().map(|file| libc::pollfd {
        fd: file.as_raw_fd(),
        events: libc::POLLIN,
        revents: 0,
    });
    let limit = libc::timespec {
        tv_sec: 0,
        tv_nsec: nanos.into(),
    };
    // SAFETY: both pointers are to locals, and the count is the array's. A failure is an early end.
    unsafe { libc::ppoll(waits.as_mut_ptr(), 2, &limit, std::ptr::null()) };
}

fn check(result: libc::c_int) -> io::Result<()> {
    (result >= 0)
        .then_some(())
        .ok_or_else(io::Error::last_os_error)
}

fn ip(words: &str) -> Result<()> {
    let status = Command::new("ip").args(words.split(' ')).status();
    let status = status.context("cannot run ip; install iproute2")?;
    ensure!(status.success(), "ip {words} failed");
    Ok(())
}
