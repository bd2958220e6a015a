//! Passes sockets to the new process in an upgrade, over a Unix socket that is its standard input:
//! a JSON manifest, then the descriptors in manifest order. Later releases must read this format.

use std::io;
use std::io::{IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use menshen_net::bind::{SocketRange, Sockets};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use serde::{Deserialize, Serialize};

use super::listeners::BoundListener;
use super::upgrade_ipc;
use super::upgrade_ipc::IpcMessage;

/// Set in the new process of an upgrade.
pub const HANDOFF_ENV: &str = "MENSHEN_HANDOVER";
/// The kernel accepts at most 253.
const FDS_PER_MESSAGE: usize = 200;
const CMSG_SPACE: usize = rustix::cmsg_space!(ScmRights(FDS_PER_MESSAGE));

#[derive(Serialize, Deserialize)]
pub struct HandoffManifest {
    pub process: u32,
    pub data_dir: PathBuf,
    pub had_models: bool,
    /// The unhealthy origins, as pairs of route and origin.
    pub sick: Vec<[String; 2]>,
    /// The admin listener comes first.
    ports: Vec<ListenerEntry>,
    /// The pids of older processes that are still draining.
    elders: Vec<u32>,
}

#[derive(Serialize, Deserialize)]
struct ListenerEntry {
    configured: SocketAddr,
    address: SocketAddr,
    tcp: usize,
    udp: usize,
    banks: Vec<SocketRange>,
}

/// The old process's side.
pub struct SocketHandoff(HandoffManifest, Vec<OwnedFd>);

impl SocketHandoff {
    pub fn new(data_dir: PathBuf, had_models: bool, sick: Vec<[String; 2]>) -> Self {
        let (process, ports, elders) = (std::process::id(), Vec::new(), Vec::new());
        Self(
            HandoffManifest {
                process,
                data_dir,
                had_models,
                sick,
                ports,
                elders,
            },
            Vec::new(),
        )
    }

    pub fn add_listener(
        &mut self,
        BoundListener {
            configured,
            sockets,
            ..
        }: &BoundListener,
    ) -> io::Result<()> {
        self.0.ports.push(ListenerEntry {
            configured: *configured,
            address: sockets.address,
            tcp: sockets.tcp.len(),
            udp: sockets.udp.len(),
            banks: sockets.ranges.clone(),
        });
        let mut all =
            (sockets.tcp.iter().map(AsFd::as_fd)).chain(sockets.udp.iter().map(AsFd::as_fd));
        all.try_for_each(|socket| self.add(socket))
    }

    /// Call it after adding every listener.
    pub fn add_draining(&mut self, process: u32, socket: &UnixStream) -> io::Result<()> {
        self.0.elders.push(process);
        self.add(socket.as_fd())
    }

    fn add(&mut self, socket: BorrowedFd<'_>) -> io::Result<()> {
        socket.try_clone_to_owned().map(|copy| self.1.push(copy))
    }

    /// Blocks.
    pub fn send(self, mut socket: &UnixStream) -> io::Result<()> {
        let manifest = serde_json::to_vec(&self.0)?;
        socket.write_all(&[&(manifest.len() as u32).to_be_bytes()[..], &manifest].concat())?;
        for fds in self.1.chunks(FDS_PER_MESSAGE) {
            let fds = Vec::from_iter(fds.iter().map(AsFd::as_fd));
            let mut space = [MaybeUninit::uninit(); CMSG_SPACE];
            let mut control = SendAncillaryBuffer::new(&mut space);
            control.push(SendAncillaryMessage::ScmRights(&fds));
            sendmsg(
                socket,
                &[IoSlice::new(&[0])],
                &mut control,
                SendFlags::empty(),
            )?;
        }
        Ok(())
    }
}

/// The new process's side.
pub struct InheritedSockets {
    pub(super) manifest: HandoffManifest,
    pub(super) listeners: Vec<BoundListener>,
    pub(super) draining: Vec<(u32, UnixStream)>,
    pub(super) socket: UnixStream,
}

/// Tells the old process why this one cannot start.
pub struct FailureReporter(UnixStream);

impl FailureReporter {
    pub fn send(self, error: &anyhow::Error) {
        let _ = upgrade_ipc::write_message(&self.0, &IpcMessage::Failed(format!("{error:#}")));
    }
}

impl InheritedSockets {
    /// `None` unless an upgrade started this process.
    pub fn receive() -> Result<Option<Self>> {
        let received = std::env::var_os(HANDOFF_ENV).map(|_| Self::read());
        received
            .transpose()
            .context("cannot take over the old process's sockets")
    }

    fn read() -> Result<Self> {
        let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        let (mut length, mut text) = ([0; 4], Vec::new());
        socket.read_exact(&mut length)?;
        (&socket)
            .take(u32::from_be_bytes(length).into())
            .read_to_end(&mut text)?;
        let mut manifest: HandoffManifest = serde_json::from_slice(&text)?;

        let count = manifest.elders.len()
            + manifest
                .ports
                .iter()
                .map(|it| it.tcp + it.udp)
                .sum::<usize>();
        let mut all = Vec::new();
        while all.len() < count {
            let (before, mut space) = (all.len(), [MaybeUninit::uninit(); CMSG_SPACE]);
            let mut control = RecvAncillaryBuffer::new(&mut space);
            recvmsg(
                &socket,
                &mut [IoSliceMut::new(&mut [0])],
                &mut control,
                menshen_runtime::platform::RECV_CLOEXEC,
            )?;
            for message in control.drain() {
                if let RecvAncillaryMessage::ScmRights(fds) = message {
                    all.extend(fds);
                }
            }
            ensure!(
                all.len() == count.min(before + FDS_PER_MESSAGE),
                "some did not arrive"
            );
        }
        let mut all = all.into_iter();
        let ports = manifest.ports.drain(..).map(|port| {
            let tcp = all.by_ref().take(port.tcp).map(Into::into).collect();
            let udp = all.by_ref().take(port.udp).map(Into::into).collect();
            BoundListener::new(
                port.configured,
                Sockets {
                    address: port.address,
                    ranges: port.banks,
                    tcp,
                    udp,
                },
            )
        });
        Ok(Self {
            listeners: ports.collect(),
            draining: manifest.elders.drain(..).zip(all.map(Into::into)).collect(),
            manifest,
            socket,
        })
    }

    pub fn had_models(&self) -> bool {
        self.manifest.had_models
    }

    pub fn failure_reporter(&self) -> Result<FailureReporter> {
        Ok(FailureReporter(self.socket.try_clone()?))
    }
}
