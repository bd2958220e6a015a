//! Carries queries between the processes of one node, on a Unix socket that each listens on. Only
//! the same user may be at either end.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::hmac;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufStream};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{sleep, timeout};

use super::Relay;
use super::protocol::{POLL_TIME, Query, Reply};

const MAX_MESSAGE: u32 = 4 << 20;
const REPLY_TIMEOUT: Duration = POLL_TIME.saturating_mul(3);

pub struct SocketNames {
    /// A process's id follows it.
    prefix: String,
}

pub struct ProcessLink {
    socket: BufStream<UnixStream>,
}

impl SocketNames {
    pub fn new(data_dir: &Path, identity: &hmac::Key) -> Self {
        // An abstract name leaves nothing behind, and has room however long the folder's path is.
        let prefix = match cfg!(target_os = "linux") {
            true => format!(
                "\0menshen-{}-",
                hex::encode(&hmac::sign(identity, b"relay").as_ref()[..8])
            ),
            false => format!("{}/relay-", data_dir.display()),
        };
        Self { prefix }
    }

    fn of(&self, process: u32) -> PathBuf {
        format!("{}{process}", self.prefix).into()
    }

    pub async fn ask(&self, process: u32, query: &Query, kept: &mut Option<ProcessLink>) -> Reply {
        let exchange = async {
            // Taken, so that a query which is cancelled leaves no reply for the next to read.
            let mut link = match kept.take() {
                Some(link) => link,
                None => ProcessLink::new(UnixStream::connect(self.of(process)).await?)?,
            };
            link.send(query).await?;
            let reply = link.receive().await?;
            *kept = Some(link);
            io::Result::Ok(reply)
        };
        match timeout(REPLY_TIMEOUT, exchange).await {
            Ok(Ok(reply)) => reply,
            Ok(Err(error))
                if matches!(
                    error.kind(),
                    ErrorKind::ConnectionRefused | ErrorKind::NotFound
                ) =>
            {
                Reply::Gone
            }
            _ => Reply::Unreachable,
        }
    }
}

impl ProcessLink {
    fn new(socket: UnixStream) -> io::Result<Self> {
        match socket.peer_cred()?.uid() == rustix::process::geteuid().as_raw() {
            true => Ok(Self {
                socket: BufStream::with_capacity(2 << 10, 2 << 10, socket),
            }),
            false => Err(ErrorKind::PermissionDenied.into()),
        }
    }

    async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let bytes = rmp_serde::to_vec_named(message).map_err(io::Error::other)?;
        self.socket.write_u32(bytes.len() as u32).await?;
        self.socket.write_all(&bytes).await?;
        self.socket.flush().await
    }

    async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut bytes = vec![0; self.socket.read_u32().await?.min(MAX_MESSAGE) as usize];
        self.socket.read_exact(&mut bytes).await?;
        rmp_serde::from_slice(&bytes).map_err(io::Error::other)
    }
}

impl Relay {
    /// Returns the task that answers this node's other processes.
    pub fn listen(self: Arc<Self>) -> io::Result<impl Future<Output = ()>> {
        let listener = UnixListener::bind(self.sockets.of(std::process::id()))?;
        Ok(async move {
            loop {
                match listener.accept().await {
                    Ok((socket, _)) => drop(tokio::task::spawn_local(self.clone().serve(socket))),
                    // It has run out of descriptors.
                    Err(_) => sleep(Duration::from_millis(100)).await,
                }
            }
        })
    }

    async fn serve(self: Arc<Self>, socket: UnixStream) -> io::Result<()> {
        let (mut link, mut onward) = (ProcessLink::new(socket)?, None);
        loop {
            let reply = self.ask(link.receive().await?, &mut onward).await;
            link.send(&reply).await?;
        }
    }
}
