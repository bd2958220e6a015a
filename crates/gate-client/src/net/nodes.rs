//! Ranks the nodes by health and round-trip time, and hedges an attempt across them.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use menshen_access::Region;
use serde_json::Value;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::{Link, LinkSettings, Reply};
use crate::{Attempt, NodeUrl};

const MAX_NODES: usize = 16;
/// A node must be this much nearer to displace the one in use, or one listed before it.
const SWITCH_MARGIN: Duration = Duration::from_millis(3);
/// Extra time for a node that is listed earlier to finish its handshake too.
const HANDSHAKE_GRACE: Duration = Duration::from_millis(30);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum PeerStatus {
    Up {
        round_trip: Duration,
        has_models: bool,
    },
    Unknown,
    Down,
    /// The node does not accept the gate's credential.
    Unauthorized,
}

pub struct Peer {
    pub link: Link,
    pub status: Cell<PeerStatus>,
    /// Triggers an immediate heartbeat, such as when an attempt finds the node slow or down.
    pub check_now: Notify,
}

pub struct Nodes {
    settings: LinkSettings,
    /// The one in use is first.
    peers: RefCell<Vec<Rc<Peer>>>,
}

pub enum Outcome {
    Decided(Value),
    /// The gate chose the face without applying this region.
    WrongRegion(Option<Region>),
    /// The node wants frames.
    NoVectors,
}

pub enum AttemptError {
    /// No node was reached, or none decided in time. Holds a node's `fallback`, if there was one.
    Unavailable(String, Option<Value>),
    /// At least one node rejected the credential, and none accepted it.
    Unauthorized(String),
    /// The attempt itself is invalid.
    Invalid(String),
}

impl Peer {
    /// Lower is better.
    fn rank(&self) -> (u8, Duration) {
        match self.status.get() {
            PeerStatus::Up {
                round_trip,
                has_models,
            } => (u8::from(!has_models), round_trip),
            // A handshake is mostly CPU time, which hides small differences.
            PeerStatus::Unknown => self
                .link
                .current()
                .map_or((3, Duration::ZERO), |it| (2, it.handshake / 8)),
            PeerStatus::Down => (4, Duration::ZERO),
            PeerStatus::Unauthorized => (5, Duration::ZERO),
        }
    }
}

impl Nodes {
    pub fn new(settings: LinkSettings) -> Self {
        Self {
            settings,
            peers: RefCell::default(),
        }
    }

    /// Starts to connect, if the node is new.
    pub fn add(&self, node: NodeUrl) -> Option<Rc<Peer>> {
        let mut peers = self.peers.borrow_mut();
        if peers.len() >= MAX_NODES || peers.iter().any(|it| it.link.node.origin == node.origin) {
            return None;
        }
        let link = Link::new(node, self.settings.clone());
        drop(link.connect());
        Some(
            peers
                .push_mut(Rc::new(Peer {
                    link,
                    status: PeerStatus::Unknown.into(),
                    check_now: Notify::new(),
                }))
                .clone(),
        )
    }

    /// Best first.
    pub fn ranked(&self) -> Vec<Rc<Peer>> {
        let mut peers = self.peers.borrow_mut();
        for place in 1..peers.len() {
            for at in (0..place).rev() {
                let [(class, time), (its_class, its_time)] =
                    [at, at + 1].map(|it| peers[it].rank());
                if (its_class, its_time + SWITCH_MARGIN.max(its_time / 5)) < (class, time) {
                    peers.swap(at, at + 1);
                }
            }
        }
        peers.clone()
    }

    /// By the last heartbeats. If so, trying a node would only delay the person.
    pub fn are_all_down(&self) -> bool {
        self.peers
            .borrow()
            .iter()
            .all(|it| it.status.get() == PeerStatus::Down)
    }

    /// Before the first heartbeat, the handshake times show which node is nearest.
    pub async fn measure(&self, until: Instant) {
        let peers = self.ranked();
        if peers.len() > 1
            && peers
                .iter()
                .all(|it| it.status.get() == PeerStatus::Unknown)
        {
            let mut dials = FuturesUnordered::from_iter(peers.iter().map(|it| it.link.connect()));
            while let Ok(Some(Err(_))) = timeout_at(until, dials.next()).await {}
            let _ = timeout_at(
                until.min(Instant::now() + HANDSHAKE_GRACE),
                peers[0].link.connect(),
            )
            .await;
        }
    }

    /// Also sends to the next node when one sheds load, fails, or has used a third of the time.
    pub async fn send_attempt(
        &self,
        attempt: &Attempt,
        until: Instant,
    ) -> Result<Outcome, AttemptError> {
        self.measure(until).await;
        let mut rest = self.ranked().into_iter().peekable();
        let mut asked = FuturesUnordered::new();
        let (mut shed, mut faults, mut is_unauthorized, mut silent) =
            (None, Vec::new(), false, Vec::new());
        let max_wait = until.saturating_duration_since(Instant::now()) / 3;
        loop {
            if let Some(peer) = rest.next() {
                silent.push(peer.clone());
                asked.push(async move { (peer.link.send_attempt(attempt).await, peer) });
            }
            let next_at = rest
                .peek()
                .map_or(until, |_| until.min(Instant::now() + max_wait));
            let (reply, peer) = match timeout_at(next_at, asked.next()).await {
                Ok(Some(answered)) => answered,
                Ok(None) => break,
                Err(_) => {
                    silent.iter().for_each(|it| it.check_now.notify_one());
                    if next_at < until {
                        continue;
                    }
                    faults.extend(
                        silent
                            .iter()
                            .map(|it| format!("{}: no answer in time", it.link.node)),
                    );
                    break;
                }
            };
            silent.retain(|it| !Rc::ptr_eq(it, &peer));
            let node = &peer.link.node;
            match reply {
                Ok(Reply { head, body })
                    if head.status().is_success() && body["decision"].is_string() =>
                {
                    return Ok(Outcome::Decided(body));
                }
                Ok(Reply { body, .. }) if body["decision"] == "fallback" => shed = Some(body),
                Ok(mut reply) => {
                    match (reply.body["code"].as_str(), reply.head.status().as_u16()) {
                        (Some("wrong_region"), _) => {
                            return Ok(Outcome::WrongRegion(
                                serde_json::from_value(reply.body["region"].take())
                                    .unwrap_or_default(),
                            ));
                        }
                        (Some("wrong_model" | "stale_vector" | "forbidden"), _)
                            if attempt.is_vector() =>
                        {
                            return Ok(Outcome::NoVectors);
                        }
                        (Some(_), 400 | 413 | 422) => {
                            return Err(AttemptError::Invalid(reply.error_message(node)));
                        }
                        (code, _) => {
                            is_unauthorized |= code == Some("unauthorized");
                            faults.push(reply.error_message(node));
                        }
                    }
                }
                Err(error) => {
                    peer.check_now.notify_one();
                    faults.push(format!("{node}: {error:#}"));
                }
            }
        }
        let is_known = shed.is_some()
            || silent
                .iter()
                .any(|it| matches!(it.status.get(), PeerStatus::Up { .. }));
        Err(match is_unauthorized && !is_known {
            true => AttemptError::Unauthorized(faults.join("; ")),
            false => AttemptError::Unavailable(faults.join("; "), shed),
        })
    }
}
