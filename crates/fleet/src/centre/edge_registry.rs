//! Tracks the heartbeats and sync state of each edge since the centre started.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use menshen_access::CampusId;
use menshen_metrics::FLEET_NODES;
use menshen_store::Db;
use menshen_store::fleet::{EdgeNode, ReplicaChecksum};
use serde::Serialize;
use utoipa::ToSchema;

use super::{Centre, lock};
use crate::wire::{PING_INTERVAL, Ping};

pub const SILENT_AFTER: Duration = Duration::from_secs(10);
/// An edge that lags by no more than this still counts as current.
const CURRENT_WITHIN: Duration = Duration::from_secs(5);
const CHECKSUM_HISTORY_LEN: usize = 512;
/// Initial and maximum delay before an edge that is out of sync and making no progress is asked for
/// its inventory. The delay doubles each time.
const INVENTORY_BACKOFF: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(600)];

#[derive(Default)]
pub struct EdgeRegistry {
    edges: HashMap<u32, LastHeartbeat>,
    /// Per edge: when the centre last had all its punches, and when that time was last stored.
    reported: HashMap<u32, (Timestamp, Timestamp)>,
    /// When each edge came back from a silence, until the centre has its punches from that time.
    returned: HashMap<u32, Instant>,
    /// Each campus's recent checksums, and when each was last known to be complete and current.
    checksum_history: HashMap<CampusId, VecDeque<(ReplicaChecksum, Instant)>>,
}

#[derive(Clone)]
pub struct LastHeartbeat {
    pub ping: Ping,
    pub received_at: Instant,
    /// When its replica last matched the centre's, and the highest version at that time.
    pub synced: Option<(Instant, i64)>,
    /// When it stopped making progress while out of sync, and the current inventory delay.
    stalled: (Instant, Duration),
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum NodeState {
    /// Its join token has not been used.
    Invited,
    Expired,
    Syncing,
    Current,
    Silent,
    Revoked,
}

impl NodeState {
    const ALL: [(Self, &str); 6] = [
        (Self::Invited, "invited"),
        (Self::Expired, "expired"),
        (Self::Syncing, "syncing"),
        (Self::Current, "current"),
        (Self::Silent, "silent"),
        (Self::Revoked, "revoked"),
    ];

    pub fn classify(node: &EdgeNode, last_heartbeat: Option<&LastHeartbeat>) -> Self {
        match last_heartbeat.filter(|it| it.is_live()) {
            _ if node.revoked => Self::Revoked,
            _ if node.public_key.is_none() && node.invitation.1 < Timestamp::now() => Self::Expired,
            _ if node.public_key.is_none() => Self::Invited,
            None => Self::Silent,
            Some(it)
                if it
                    .synced
                    .is_some_and(|(at, _)| it.received_at.duration_since(at) <= CURRENT_WITHIN) =>
            {
                Self::Current
            }
            Some(_) => Self::Syncing,
        }
    }
}

impl LastHeartbeat {
    pub fn is_live(&self) -> bool {
        self.received_at.elapsed() < SILENT_AFTER
    }
}

impl EdgeRegistry {
    /// `at` must be taken before the store is read.
    pub fn record_checksum(&mut self, campus: &CampusId, tally: ReplicaChecksum, at: Instant) {
        let known = self.checksum_history.entry(campus.clone()).or_default();
        match known.iter_mut().rfind(|(it, _)| *it == tally) {
            Some((_, last)) => *last = at.max(*last),
            None => known.push_back((tally, at)),
        }
        known.drain(..known.len().saturating_sub(CHECKSUM_HISTORY_LEN));
    }

    /// Returns the edge's lag, and whether it should send its inventory. `published` is the
    /// campus's checksum, if no record is waiting to be published.
    pub fn record_ping(
        &mut self,
        node: &EdgeNode,
        ping: Ping,
        published: Option<ReplicaChecksum>,
        now: Instant,
    ) -> (Option<Duration>, bool) {
        let known = self
            .checksum_history
            .get(&node.campus)
            .and_then(|all| all.iter().rfind(|(it, _)| *it == ping.tally));
        let matched = known.map(|(tally, at)| (*at, tally.version));
        let last = self.edges.remove(&node.serial);
        let mut stalled = match &last {
            Some(last)
                if last.ping.tally == ping.tally
                    && published.is_some_and(|it| it != ping.tally) =>
            {
                last.stalled
            }
            _ => (now, INVENTORY_BACKOFF[0]),
        };
        let wants_inventory = now.duration_since(stalled.0) >= stalled.1;
        if wants_inventory {
            stalled = (now, INVENTORY_BACKOFF[1].min(2 * stalled.1));
        }
        let synced = matched.or(last.and_then(|last| last.synced));
        self.edges.insert(
            node.serial,
            LastHeartbeat {
                ping,
                received_at: now,
                synced,
                stalled,
            },
        );
        (
            matched.map(|(at, _)| now.saturating_duration_since(at)),
            wants_inventory,
        )
    }
}

impl Centre {
    pub fn last_heartbeat(&self, node: &EdgeNode) -> Option<LastHeartbeat> {
        lock(&self.registry).edges.get(&node.serial).cloned()
    }

    /// When the centre last had all of the edge's punches. Covers only this run of the centre.
    pub fn reported_through(&self, node: &EdgeNode) -> Option<Timestamp> {
        lock(&self.registry)
            .reported
            .get(&node.serial)
            .map(|(at, _)| *at)
    }

    /// Whether the edge is back from a silence, and may still hold punches from it.
    pub fn is_catching_up(&self, node: &EdgeNode) -> bool {
        lock(&self.registry).returned.contains_key(&node.serial)
    }

    /// Call it for each ping, before recording that. `has_all` is whether the edge has nothing left
    /// to report. Stored at most once a minute; a failed write only marks more days as doubtful.
    pub(super) async fn record_reported(&self, node: &EdgeNode, has_all: bool) {
        let now = Timestamp::now();
        let is_due = {
            let EdgeRegistry {
                edges,
                reported,
                returned,
                ..
            } = &mut *lock(&self.registry);
            if edges.get(&node.serial).is_some_and(|it| !it.is_live()) {
                returned.insert(node.serial, Instant::now());
            }
            // The first pings after a silence may have been queued during it, before later punches.
            let may_be_old = returned
                .get(&node.serial)
                .is_some_and(|at| at.elapsed() < PING_INTERVAL / 2);
            if !has_all || may_be_old {
                return;
            }
            returned.remove(&node.serial);
            let (at, stored) = reported.entry(node.serial).or_default();
            *at = now;
            now.duration_since(*stored).as_mins() != 0 && std::mem::replace(stored, now) != now
        };
        if is_due {
            let node = node.clone();
            let _ = self
                .services
                .store
                .write(move |db| db.set_reported_through(&node, now))
                .await;
        }
    }

    pub(super) fn live_edges(&self, nodes: Vec<EdgeNode>) -> Vec<(EdgeNode, LastHeartbeat)> {
        let with_heartbeat = |node: EdgeNode| {
            let last_heartbeat = self
                .last_heartbeat(&node)
                .filter(|it| it.is_live() && !node.revoked)?;
            Some((node, last_heartbeat))
        };
        nodes.into_iter().filter_map(with_heartbeat).collect()
    }

    pub(super) async fn monitor_edges(&self) -> Result<()> {
        let metrics = self.services.telemetry.metrics();
        let gauges = NodeState::ALL
            .map(|(state, word)| (state, metrics.gauge(FLEET_NODES, &[("state", word)])));
        loop {
            let nodes = self.services.store.read_bulk(Db::edge_nodes).await?;
            let (mut states, mut embedders) = (Vec::new(), Vec::new());
            for node in &nodes {
                let last_heartbeat = self.last_heartbeat(node);
                states.push(NodeState::classify(node, last_heartbeat.as_ref()));
                let has_joined = node.public_key.is_some() && !node.revoked;
                embedders.extend(has_joined.then(|| last_heartbeat.map(|it| it.ping.embedder)));
            }
            for (state, gauge) in &gauges {
                gauge.set(states.iter().filter(|it| *it == state).count() as i64);
            }
            self.services.migration.set_edge_embedders(embedders);
            tokio::time::sleep(PING_INTERVAL / 2).await;
        }
    }
}
