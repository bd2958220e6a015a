//! Messages between a centre and its edges. They are MessagePack with named fields, so the only
//! compatible change is to add a field that has a default.

use std::time::Duration;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use menshen_access::{CampusId, Digest, Faces, NodeId};
use menshen_diagnostics::{SpendingLine, UsageLine};
use menshen_gate_server::{RemoteSearch, RemoteSearchResult};
use menshen_metrics::HealthSummary;
use menshen_net::tls::acme::Challenges;
use menshen_people::GatePhoto;
use menshen_people::migration::EmbedderChoice;
use menshen_proxy::cache::PurgeOrder;
use menshen_store::fleet::{
    Inventory, Journal, JournalPosition, JournalRows, ReplicaChecksum, RetainedFrames,
};
use menshen_store::{LastPassage, PassagePage};
use serde::{Deserialize, Serialize};

pub const PING_INTERVAL: Duration = Duration::from_secs(2);
const TOKEN_PREFIX: &str = "msj_";

#[derive(Clone, Serialize, Deserialize)]
pub struct JoinToken {
    pub serial: u32,
    pub campus: CampusId,
    #[serde(with = "serde_bytes")]
    pub secret: [u8; 32],
    #[serde(with = "serde_bytes")]
    pub centre: [u8; 32],
}

impl JoinToken {
    pub fn encode(&self) -> Result<String> {
        Ok(TOKEN_PREFIX.to_owned() + &URL_SAFE_NO_PAD.encode(rmp_serde::to_vec(self)?))
    }

    pub fn decode(token: &str) -> Result<Self> {
        let read = || {
            rmp_serde::from_slice(
                &URL_SAFE_NO_PAD
                    .decode(token.strip_prefix(TOKEN_PREFIX)?)
                    .ok()?,
            )
            .ok()
        };
        read().context("it is not a whole join token; `menshen nodes add` at the centre makes one")
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct JoinResponse {
    pub id: NodeId,
    /// The centre's public key for verifying records.
    pub signer: Vec<u8>,
    /// The CA certificate, as PEM.
    pub authority: String,
}

#[derive(Serialize, Deserialize)]
pub enum RpcRequest {
    Ping(Box<Ping>),
    Inventory(Inventory),
    Sites(Digest),
    Certificate {
        names: Vec<String>,
        is_public: bool,
    },
    Refer(Box<RemoteSearch>),
    Learn(Box<GatePhoto>),
    ApiKeys,
    /// With the edge's first serial, as for its usage.
    Spending(u32, Vec<SpendingLine>),
    /// The edge's new passages, and how far it has the centre's.
    Passages(Vec<LastPassage>, PassageCursor),
}

#[derive(Serialize, Deserialize)]
pub enum RpcResponse {
    Pong(Box<Pong>),
    Done,
    /// Sites, API keys, or a certificate with its key.
    Text(String),
    /// That of the rest of the fleet.
    Spending(Vec<SpendingLine>),
    /// With the centre's run, as in [`PassageCursor`].
    Passages(u64, PassagePage),
    Opinion(RemoteSearchResult),
    /// The edge should retry soon.
    Later,
    Refused(String),
    Revoked,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct PassageCursor {
    /// Random for each start of the centre, which may have been restored from a backup.
    pub run: u64,
    pub after: i64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ping {
    pub version: String,
    pub tally: ReplicaChecksum,
    pub unarchived: i64,
    /// Captures that are waiting to be matched.
    pub pending: i64,
    /// The edge's own time zone; empty if it has none.
    pub time_zone: Option<String>,
    /// `None` if it serves the sites in its own config file.
    pub sites: Option<Digest>,
    pub refused_sites: Option<(Option<Digest>, String)>,
    pub trial: CanaryStats,
    /// The number of the last purge that it applied.
    pub purged: i64,
    pub challenges: Challenges,
    pub embedder: EmbedderChoice,
    /// Why it lacks the centre's embedder or a certificate.
    pub obstacle: Option<String>,
    pub gates: Vec<(menshen_access::GateKey, menshen_gate_server::Health)>,
}

/// An edge's health before and since it applied its current sites.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CanaryStats {
    /// Time since it applied the sites, or since it started.
    pub age: Duration,
    pub before: HealthSummary,
    pub since: HealthSummary,
}

#[derive(Serialize, Deserialize)]
pub struct Pong {
    pub key: [u8; 32],
    pub faces: Faces,
    pub code_key: Vec<u8>,
    /// The campus's time zone.
    #[serde(default)]
    pub time_zone: Option<String>,
    pub archived: [JournalPosition; 4],
    /// How long ago the edge's replica matched the centre's, if it is known to have matched.
    pub behind: Option<Duration>,
    pub wants_inventory: bool,
    pub sites: Option<Digest>,
    /// Numbered purges. `None` purges everything, for an edge that has missed too many.
    pub purges: Vec<(i64, Option<PurgeOrder>)>,
    pub challenges: Challenges,
    pub embedder: EmbedderChoice,
    pub force_embedder: bool,
    /// The SHA-256 of the centre's API keys, if it has any.
    #[serde(default)]
    pub api_keys: Option<[u8; 32]>,
    /// Seals the streams that are relayed to and from this edge.
    #[serde(default)]
    pub relay_key: Option<[u8; 32]>,
}

#[derive(Serialize, Deserialize)]
pub struct Batch {
    pub journal: Journal,
    pub after: i64,
    pub through: JournalPosition,
    pub load: BatchPayload,
}

#[derive(Serialize, Deserialize)]
pub enum BatchPayload {
    Events(JournalRows),
    Audit(JournalRows),
    Kept(Box<RetainedFrames>),
    /// Carries the edge's first serial, so that usage is not counted twice after it rejoins.
    Usage(u32, Vec<UsageLine>),
}

pub fn sites_digest(text: &str) -> Digest {
    Digest::of([text.as_bytes()])
}
