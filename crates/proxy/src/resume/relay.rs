//! Carries a query to the worker that holds an answer: in this process, in an older one that an
//! upgrade left running, or on another node of the fleet.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::{ArcSwap, ArcSwapOption};
use async_channel::{Receiver, Sender};
use aws_lc_rs::hmac;
use crossbeam_skiplist::SkipMap;
use proxy_config::{Config, Limits};
use tokio::sync::oneshot;

use super::binding::Digest;
use super::id::StreamId;
use super::process_link::{ProcessLink, SocketNames};
use super::protocol::{Action, Query, Reply};
use crate::shared_memory::SharedMemory;

/// Askers wait while a queue is full.
const QUEUE_LENGTH: usize = 1024;

pub type FleetCall = (Query, oneshot::Sender<Reply>);
pub(super) type WorkerCall = (StreamId, Action, oneshot::Sender<Reply>);

pub struct Relay {
    pub(super) limits: Limits,
    pub(super) memory: SharedMemory,
    pub(super) sockets: SocketNames,
    workers: Vec<(Sender<WorkerCall>, Receiver<WorkerCall>)>,
    /// This process's answers, by their join keys.
    claims: SkipMap<Digest, StreamId>,
    node: AtomicU32,
    older_processes: ArcSwap<Vec<u32>>,
    /// Zero until an upgrade has replaced this process.
    successor: AtomicU32,
    is_in_fleet: bool,
    fleet: ArcSwapOption<Sender<FleetCall>>,
}

impl Relay {
    pub fn new(config: &Config, workers: usize, identity: &hmac::Key) -> Self {
        Self {
            limits: config.limits,
            memory: SharedMemory::new(config.limits.resume_memory),
            sockets: SocketNames::new(&config.data_dir, identity),
            workers: (0..workers)
                .map(|_| async_channel::bounded(QUEUE_LENGTH))
                .collect(),
            claims: SkipMap::new(),
            node: 0.into(),
            older_processes: ArcSwap::default(),
            successor: 0.into(),
            is_in_fleet: config.fleet.is_some(),
            fleet: ArcSwapOption::default(),
        }
    }

    pub fn memory_used(&self) -> usize {
        self.memory.used()
    }

    pub fn node(&self) -> u32 {
        self.node.load(Relaxed)
    }

    /// An edge calls this as soon as it knows its serial.
    pub fn set_node(&self, serial: u32) {
        self.node.store(serial, Relaxed);
    }

    pub fn set_older_processes(&self, processes: Vec<u32>) {
        self.older_processes.store(processes.into());
    }

    /// From now on, other nodes are reached through that process.
    pub fn set_successor(&self, process: u32) {
        self.successor.store(process, Relaxed);
    }

    /// The queries for the centre and for other nodes.
    pub fn connect_fleet(&self) -> Receiver<FleetCall> {
        let (sender, receiver) = async_channel::bounded(QUEUE_LENGTH);
        self.fleet.store(Some(sender.into()));
        receiver
    }

    pub(super) fn inbox(&self, worker: usize) -> Option<Receiver<WorkerCall>> {
        self.workers.get(worker).map(|(_, inbox)| inbox.clone())
    }

    /// Answers another node, which may reach only the answers that this node holds.
    pub async fn answer(&self, stream: StreamId, action: Action) -> Reply {
        match stream.node == self.node() {
            true => self.ask(Query::Stream(stream, action), &mut None).await,
            false => Reply::Gone,
        }
    }

    /// `link` keeps a connection to another process for the caller's next query.
    pub(super) async fn ask(&self, query: Query, link: &mut Option<ProcessLink>) -> Reply {
        match query {
            Query::Find(key) => self
                .claims
                .get(&key)
                .map_or(Reply::Gone, |it| Reply::Found(*it.value())),
            Query::Stream(stream, action) if stream.node == self.node() => {
                if stream.process == std::process::id() {
                    return self.ask_worker(stream, action).await;
                }
                let query = Query::Stream(stream, action);
                self.sockets.ask(stream.process, &query, link).await
            }
            query => match self.successor.load(Relaxed) {
                0 => self.ask_fleet(query).await,
                successor => self.sockets.ask(successor, &query, link).await,
            },
        }
    }

    async fn ask_worker(&self, stream: StreamId, action: Action) -> Reply {
        let (reply, replied) = oneshot::channel();
        match self.workers.get(usize::from(stream.worker)) {
            Some((inbox, _)) if inbox.send((stream, action, reply)).await.is_ok() => {
                replied.await.unwrap_or(Reply::Gone)
            }
            _ => Reply::Gone,
        }
    }

    async fn ask_fleet(&self, query: Query) -> Reply {
        let (Some(fleet), (reply, replied)) = (self.fleet.load_full(), oneshot::channel()) else {
            return if self.is_in_fleet {
                Reply::Unreachable
            } else {
                Reply::Gone
            };
        };
        let _ = fleet.send((query, reply)).await;
        replied.await.unwrap_or(Reply::Unreachable)
    }

    /// Returns the answer that has this join key already, if there is one. `gone` is one that has
    /// just proved to be no more.
    pub(super) async fn claim(
        &self,
        key: Digest,
        stream: StreamId,
        gone: Option<StreamId>,
    ) -> Option<StreamId> {
        let own = *self.claims.get_or_insert(key, stream).value();
        if own != stream {
            return Some(own);
        }
        let older = Arc::clone(&self.older_processes.load());
        for process in older.iter() {
            match self
                .sockets
                .ask(*process, &Query::Find(key), &mut None)
                .await
            {
                Reply::Found(other) if Some(other) != gone => return Some(other),
                _ => {}
            }
        }
        match self
            .ask(Query::Claim { key, stream, gone }, &mut None)
            .await
        {
            Reply::Found(other) => Some(other),
            _ => None,
        }
    }

    pub(super) fn release(&self, key: &Digest, stream: StreamId) {
        if let Some(claim) = self.claims.get(key).filter(|it| *it.value() == stream) {
            claim.remove();
        }
    }
}
