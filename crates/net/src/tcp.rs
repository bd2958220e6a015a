//! TCP connections, tuned to detect dead peers and to buffer little.

use std::cell::{Cell, RefCell};
use std::io;
use std::io::IoSlice;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, RawFd};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use menshen_exchange::{BodyTimeout, CertificateChain, ConnectionInfo, Throughput};
use menshen_runtime::platform;
use proxy_config::Limits;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;

use crate::proxy_protocol;

/// Unsent bytes that the kernel may buffer. Its default of megabytes would hide a stalled reader,
/// and queue an event behind another stream's download.
const NOTSENT_LOWAT: u32 = 128 << 10;

pub trait Duplex: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Duplex for T {}

/// A connection, with or without TLS.
pub type Io = Box<dyn Duplex>;

/// The peer is considered dead after `max_probes` unanswered keep-alive probes.
pub fn set_options(stream: &TcpStream, keep_alive: Duration, max_probes: u32) -> io::Result<()> {
    // The kernel counts these in whole seconds, up to about nine hours.
    let every = keep_alive.clamp(Duration::from_secs(1), Duration::from_secs(32_767));
    let probes = TcpKeepalive::new()
        .with_time(every)
        .with_interval(every)
        .with_retries(max_probes);
    SockRef::from(stream).set_tcp_keepalive(&probes)?;
    stream.set_nodelay(true)
}

/// A single slice is written with `send`, which skips the file layer that `writev` goes through.
pub fn poll_write(
    io: &mut (impl AsyncWrite + Unpin),
    cx: &mut Context<'_>,
    slices: &[IoSlice<'_>],
) -> Poll<io::Result<usize>> {
    let mut filled = slices.iter().filter(|slice| !slice.is_empty());
    match (filled.next(), filled.next()) {
        (Some(only), None) => Pin::new(io).poll_write(cx, only),
        _ => Pin::new(io).poll_write_vectored(cx, slices),
    }
}

/// Closes a connection after discarding what the peer still sends, for a short time. Closing with
/// unread bytes sends a reset, which can destroy our last response (RFC 9112 §9.6).
pub async fn close_gently(mut io: Io) {
    const LINGER: Duration = Duration::from_secs(2);
    if io.shutdown().await.is_ok() {
        let _ =
            tokio::time::timeout(LINGER, tokio::io::copy(&mut io, &mut tokio::io::sink())).await;
    }
}

/// A client's connection. A write that stays blocked for too long fails.
pub struct ClientSocket {
    stream: TcpStream,
    unread: Bytes,
    control: Rc<SocketControl>,
    /// The limits that the kernel has been given.
    unsent_limit: u32,
    user_timeout: Duration,
}

/// Gives access to the socket underneath TLS and HTTP.
pub struct SocketControl {
    pub body_timeout: RefCell<BodyTimeout>,
    pub throughput: Rc<Throughput>,
    /// Close with a reset, for a client that would take a plain close as the body's end.
    pub reset_on_close: Cell<bool>,
    /// Several responses share the connection, so the kernel should queue as little as will do.
    pub(crate) is_multiplexing: Cell<bool>,
    /// `None` once it is closed, since the descriptor may then be reused.
    descriptor: Cell<Option<RawFd>>,
    pub chain: Cell<Option<Box<CertificateChain>>>,
}

impl SocketControl {
    pub fn connection_info(self: Rc<Self>) -> Rc<ConnectionInfo> {
        let chain = self.chain.take();
        let connection_info = ConnectionInfo::new(self.throughput.clone(), move || {
            let info = platform::tcp_info(self.descriptor.get()?)?;
            Some(menshen_exchange::ConnectionSample {
                round_trip: info.round_trip,
                jitter: info.jitter,
                sent: info.packets_sent,
                lost: info.packets_lost,
            })
        });
        crate::tls::set_client_chain(&connection_info, chain);
        connection_info
    }
}

impl ClientSocket {
    pub fn new(stream: TcpStream, limits: &Limits) -> io::Result<(Self, Rc<SocketControl>)> {
        let max_probes = limits
            .client_outage_timeout()
            .div_duration_f32(limits.keep_alive) as u32
            - 1;
        set_options(&stream, limits.keep_alive, max_probes)?;
        // Keep-alive pauses while data is unacknowledged, so that case needs its own timeout.
        let user_timeout = limits
            .client_outage_timeout()
            .max(limits.write_timeout)
            .min(Duration::from_secs(86_400));
        platform::set_tcp_limits(&SockRef::from(&stream), NOTSENT_LOWAT, user_timeout)?;
        let control = Rc::new(SocketControl {
            body_timeout: BodyTimeout::new(limits.write_timeout).into(),
            throughput: Rc::default(),
            reset_on_close: false.into(),
            is_multiplexing: false.into(),
            chain: None.into(),
            descriptor: Some(stream.as_raw_fd()).into(),
        });
        Ok((
            Self {
                stream,
                unread: Bytes::new(),
                control: control.clone(),
                unsent_limit: NOTSENT_LOWAT,
                user_timeout,
            },
            control,
        ))
    }

    /// What the kernel has queued cannot be overtaken by a more urgent response.
    fn fit_unsent_limit(&mut self) -> io::Result<()> {
        let limit = match self.control.is_multiplexing.get() {
            true => NOTSENT_LOWAT.min(self.control.throughput.chunk_size() as u32),
            false => NOTSENT_LOWAT,
        };
        if std::mem::replace(&mut self.unsent_limit, limit) != limit {
            platform::set_tcp_limits(&SockRef::from(&self.stream), limit, self.user_timeout)?;
        }
        Ok(())
    }

    /// Peeks at just enough bytes to decide. They are not consumed.
    pub async fn starts_with(&mut self, prefix: &[u8]) -> io::Result<bool> {
        while self.unread.len() < prefix.len() && prefix.starts_with(&self.unread) {
            if !self.read_ahead().await? {
                break;
            }
        }
        Ok(self.unread.starts_with(prefix))
    }

    /// Consumes the PROXY protocol header, and returns the client's address from it.
    pub async fn read_proxy_header(&mut self) -> io::Result<Option<SocketAddr>> {
        loop {
            if let Some((length, client)) = proxy_protocol::parse(&self.unread)? {
                self.unread = self.unread.split_off(length);
                return Ok(client);
            }
            if !self.read_ahead().await? {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }

    /// Returns false at EOF.
    async fn read_ahead(&mut self) -> io::Result<bool> {
        let mut seen = Vec::from(std::mem::take(&mut self.unread));
        // Enough for a ClientHello, so that looking at its first byte costs no extra read.
        seen.reserve(2 << 10);
        let read = self.stream.read_buf(&mut seen).await?;
        self.unread = seen.into();
        Ok(read > 0)
    }
}

impl Drop for ClientSocket {
    fn drop(&mut self) {
        self.control.descriptor.set(None);
        if self.control.reset_on_close.get() {
            let _ = SockRef::from(&self.stream).set_linger(Some(Duration::ZERO));
        }
    }
}

impl AsyncRead for ClientSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            return Pin::new(&mut self.stream).poll_read(cx, buf);
        }
        let length = self.unread.len().min(buf.remaining());
        buf.put_slice(&self.unread.split_to(length));
        if self.unread.is_empty() {
            // Even an empty slice would keep its buffer alive.
            self.unread = Bytes::new();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ClientSocket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if bufs.iter().map(|it| it.len()).sum::<usize>() >= Throughput::MIN_CHUNK {
            self.fit_unsent_limit()?;
        }
        let written = poll_write(&mut self.stream, cx, bufs)?;
        let mut body_timeout = self.control.body_timeout.borrow_mut();
        let Poll::Ready(written) = written else {
            ready!(body_timeout.poll_expired(cx));
            self.control.reset_on_close.set(true);
            return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
        };
        body_timeout.progress(written);
        self.control.throughput.add(written);
        Poll::Ready(Ok(written))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
