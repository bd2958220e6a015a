//! Tracks the heartbeats and sync state of each edge since the centre started.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use menshen_access::CampusId;
use menshen_metrics::FLEET_NODES;
use menshen_store::Db;
use menshen_store::fleet::{Member, Tally};
use serde::Serialize;
use utoipa::ToSchema;

use super::{Centre, lock};
use crate::wire::{PING_EVERY, Ping};

pub const SILENT_AFTER: Duration = Duration::from_secs(10);
/// An edge that lags by no more than this still counts as current.
const CURRENT_WITHIN: Duration = Duration::from_secs(5);
const REMEMBERED: usize = 512;
/// Initial and maximum delay before an edge that is out of sync and making no progress is asked for
/// its inventory. The delay doubles each time.
const STUCK: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(600)];

#[derive(Default)]
pub struct Roll {
    edges: HashMap<u32, Sighting>,
    /// Per edge: when the centre last had all its punches, and when that time was last stored.
    reported: HashMap<u32, (Timestamp, Timestamp)>,
    /// Each campus's recent checksums, and when each was last known to be complete and current.
    tallies: HashMap<CampusId, VecDeque<(Tally, Instant)>>,
}

#[derive(Clone)]
pub struct Sighting {
    pub ping: Ping,
    pub at: Instant,
    /// When its replica last matched the centre's, and the highest version at that time.
    pub synced: Option<(Instant, i64)>,
    /// When it stopped making progress while out of sync, and the current inventory delay.
    stuck: (Instant, Duration),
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

    pub fn of(member: &Member, sighting: Option<&Sighting>) -> Self {
        match sighting.filter(|it| it.is_live()) {
            _ if member.revoked => Self::Revoked,
            _ if member.public_key.is_none() && member.invitation.1 < Timestamp::now() => {
                Self::Expired
            }
            _ if member.public_key.is_none() => Self::Invited,
            None => Self::Silent,
            Some(it)
                if it
                    .synced
                    .is_some_and(|(at, _)| it.at.duration_since(at) <= CURRENT_WITHIN) =>
            {
                Self::Current
            }
            Some(_) => Self::Syncing,
        }
    }
}

impl Sighting {
    pub fn is_live(&self) -> bool {
        self.at.elapsed() < SILENT_AFTER
    }
}

impl Roll {
    /// `at` must be taken before the store is read.
    pub fn note_current(&mut self, campus: &CampusId, tally: Tally, at: Instant) {
        let known = self.tallies.entry(campus.clone()).or_default();
        match known.iter_mut().rfind(|(it, _)| *it == tally) {
            Some((_, last)) => *last = at.max(*last),
            None => known.push_back((tally, at)),
        }
        known.drain(..known.len().saturating_sub(REMEMBERED));
    }

    /// Returns the edge's lag, and whether it should send its inventory. `published` is the
    /// campus's checksum, if no record is waiting to be published.
    pub fn hear(
        &mut self,
        member: &Member,
        ping: Ping,
        at_rest: Option<Tally>,
        now: Instant,
    ) -> (Option<Duration>, bool) {
        let known = self
            .tallies
            .get(&member.campus)
            .and_then(|all| all.iter().rfind(|(it, _)| *it == ping.tally));
        let (matched, last) = (
            known.map(|(tally, at)| (*at, tally.version)),
            self.edges.remove(&member.serial),
        );
        let mut stuck = match &last {
            Some(last)
                if last.ping.tally == ping.tally && at_rest.is_some_and(|it| it != ping.tally) =>
            {
                last.stuck
            }
            _ => (now, STUCK[0]),
        };
        let wants_inventory = now.duration_since(stuck.0) >= stuck.1;
        if wants_inventory {
            stuck = (now, STUCK[1].min(2 * stuck.1));
        }
        let synced = matched.or(last.and_then(|last| last.synced));
        self.edges.insert(
            member.serial,
            Sighting {
                ping,
                at: now,
                synced,
                stuck,
            },
        );
        (
            matched.map(|(at, _)| now.saturating_duration_since(at)),
            wants_inventory,
        )
    }
}

impl Centre {
    pub fn sighting(&self, member: &Member) -> Option<Sighting> {
        lock(&self.roll).edges.get(&member.serial).cloned()
    }

    /// When the centre last had all of the edge's punches. Covers only this run of the centre.
    pub fn reported_through(&self, member: &Member) -> Option<Timestamp> {
        lock(&self.roll)
            .reported
            .get(&member.serial)
            .map(|(at, _)| *at)
    }

    /// Stored at most once a minute. A failed write only makes reports mark more days as doubtful.
    pub(super) async fn note_reported(&self, member: &Member) {
        let now = Timestamp::now();
        let is_due = {
            let reported = &mut lock(&self.roll).reported;
            let (at, stored) = reported.entry(member.serial).or_default();
            *at = now;
            now.duration_since(*stored).as_mins() != 0 && std::mem::replace(stored, now) != now
        };
        if is_due {
            let member = member.clone();
            let _ = self
                .parts
                .store
                .write(move |db| db.note_reported(&member, now))
                .await;
        }
    }

    pub(super) fn live(&self, members: Vec<Member>) -> Vec<(Member, Sighting)> {
        let with_sighting = |member: Member| {
            let sighting = self
                .sighting(&member)
                .filter(|it| it.is_live() && !member.revoked)?;
            Some((member, sighting))
        };
        members.into_iter().filter_map(with_sighting).collect()
    }

    pub(super) async fn call_the_roll(&self) -> Result<()> {
        let metrics = self.parts.telemetry.metrics();
        let gauges = NodeState::ALL
            .map(|(state, word)| (state, metrics.gauge(FLEET_NODES, &[("state", word)])));
        loop {
            let members = self.parts.store.read_bulk(Db::members).await?;
            let (mut states, mut embedders) = (Vec::new(), Vec::new());
            for member in &members {
                let sighting = self.sighting(member);
                states.push(NodeState::of(member, sighting.as_ref()));
                let has_joined = member.public_key.is_some() && !member.revoked;
                embedders.extend(has_joined.then(|| sighting.map(|it| it.ping.embedder)));
            }
            for (state, gauge) in &gauges {
                gauge.set(states.iter().filter(|it| *it == state).count() as i64);
            }
            self.parts.migration.note_edges(embedders);
            tokio::time::sleep(PING_EVERY / 2).await;
        }
    }
}
