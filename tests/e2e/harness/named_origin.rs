//! An origin that answers every request with its name, and whose health a test can set.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::{Error, full, stay_silent_for};

/// Dropping it closes its port and every connection, as a crash would.
pub struct NamedOrigin {
    pub address: SocketAddr,
    /// Its status, its delay in milliseconds, and its requests so far.
    state: Arc<[AtomicU64; 3]>,
    _server: AbortOnDropHandle<()>,
}

impl NamedOrigin {
    pub async fn start(name: &'static str) -> Self {
        Self::start_at("127.0.0.1:0", name).await
    }

    /// Each response has the peer's address in `x-peer`.
    pub async fn start_at(address: &str, name: &'static str) -> Self {
        let socket = TcpListener::bind(address).await.unwrap();
        let state = Arc::new([200, 0, 0].map(AtomicU64::new));
        let (address, shared) = (socket.local_addr().unwrap(), state.clone());
        let server = tokio::spawn(async move {
            let mut tasks = JoinSet::new();
            while let Ok((stream, peer)) = socket.accept().await {
                while tasks.try_join_next().is_some() {}
                let state = shared.clone();
                let service = service_fn(move |_| {
                    let [status, delay, _] = state.each_ref().map(|value| value.load(Relaxed));
                    state[2].fetch_add(1, Relaxed);
                    let head = http::Response::builder().status(status as u16);
                    async move {
                        stay_silent_for(delay).await;
                        Ok::<_, Error>(
                            head.header("x-peer", peer.ip().to_string())
                                .body(full(name))?,
                        )
                    }
                });
                tasks.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        Self {
            address,
            state,
            _server: AbortOnDropHandle::new(server),
        }
    }

    pub fn url(&self) -> String {
        format!("\"http://{}\"", self.address)
    }

    pub fn set_status(&self, status: u64) {
        self.state[0].store(status, Relaxed);
    }

    pub fn set_delay_ms(&self, milliseconds: u64) {
        self.state[1].store(milliseconds, Relaxed);
    }

    pub fn requests(&self) -> u64 {
        self.state[2].load(Relaxed)
    }
}
