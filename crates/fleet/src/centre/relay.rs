//! The centre's part in resumable streams: it passes queries between nodes, and knows which node has
//! each `Idempotency-Key`.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Context;
use async_nats::Message;
use futures_util::StreamExt;
use menshen_proxy::resume::{FleetCall, Query, Relay, Reply, StreamId};
use moka::ops::compute::{CompResult, Op};
use moka::policy::EvictionPolicy;
use moka::sync::Cache;

use crate::relay_link::{MAX_QUERIES, RelayLink, sender_of};

/// A claim that has outlived its answer costs only one query, so these need not be exact.
const MAX_CLAIMS: u64 = 200_000;
const CLAIM_LIFE: Duration = Duration::from_secs(6 * 3600);

pub(super) struct RelayHub<'a> {
    relay: &'a Relay,
    /// By serial.
    pub links: RefCell<HashMap<u32, Rc<RelayLink>>>,
    claims: Cache<[u8; 32], StreamId>,
}

impl<'a> RelayHub<'a> {
    pub fn new(relay: &'a Relay) -> Self {
        let claims = Cache::builder()
            .max_capacity(MAX_CLAIMS)
            .time_to_live(CLAIM_LIFE);
        Self {
            relay,
            links: RefCell::default(),
            claims: claims.eviction_policy(EvictionPolicy::lru()).build(),
        }
    }

    fn link(&self, serial: u32) -> Option<Rc<RelayLink>> {
        self.links.borrow().get(&serial).cloned()
    }

    async fn route(&self, query: Query) -> Reply {
        match query {
            Query::Stream(stream, action) if stream.node == 0 => {
                self.relay.answer(stream, action).await
            }
            Query::Stream(stream, _) => match self.link(stream.node) {
                Some(link) => link.ask(query).await,
                None => Reply::Unreachable,
            },
            Query::Claim { key, stream, gone } => {
                // An answer on a node that has fallen silent is of no use to a retry.
                let stands = |it: &StreamId| {
                    Some(*it) != gone
                        && (it.node == 0 || self.link(it.node).is_some_and(|it| it.is_alive()))
                };
                let claimed = self.claims.entry(key).and_compute_with(|held| match held {
                    Some(held) if stands(held.value()) => Op::Nop,
                    _ => Op::Put(stream),
                });
                match claimed {
                    CompResult::Unchanged(held) => Reply::Found(held.into_value()),
                    _ => Reply::Done,
                }
            }
            Query::Find(_) => Reply::Gone,
        }
    }

    /// Serves the centre's own clients.
    pub async fn serve_own(&self) {
        let each = async |(query, reply): FleetCall| drop(reply.send(self.route(query).await));
        self.relay
            .connect_fleet()
            .for_each_concurrent(MAX_QUERIES, each)
            .await;
    }

    pub async fn serve_edge(&self, message: Message) -> anyhow::Result<()> {
        let Some(serial) = sender_of(&message.subject) else {
            return Ok(());
        };
        let link = self.link(serial).filter(|it| it.is_alive());
        let link = link.context("that edge has sent no heartbeat")?;
        link.answer(message, async |query| self.route(query).await)
            .await
    }
}
