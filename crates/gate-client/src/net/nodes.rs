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
const NEARER_BY: Duration = Duration::from_millis(3);
/// Extra time for a node that is listed earlier to finish its handshake too.
const STRAGGLERS: Duration = Duration::from_millis(30);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Pulse {
    Up {
        round_trip: Duration,
        has_models: bool,
    },
    Unknown,
    Down,
    /// The node does not accept the gate's credential.
    Refused,
}

pub struct Peer {
    pub link: Link,
    pub pulse: Cell<Pulse>,
    /// Triggers an immediate heartbeat, such as when an attempt finds the node slow or down.
    pub trouble: Notify,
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

pub enum Unanswered {
    /// No node was reached, or none decided in time. Holds a node's `fallback`, if there was one.
    Away(String, Option<Value>),
    /// At least one node rejected the credential, and none accepted it.
    Unauthorized(String),
    /// The attempt itself is invalid.
    Refused(String),
}

impl Peer {
    /// Lower is better.
    fn rank(&self) -> (u8, Duration) {
        match self.pulse.get() {
            Pulse::Up {
                round_trip,
                has_models,
            } => (u8::from(!has_models), round_trip),
            // A handshake is mostly CPU time, which hides small differences.
            Pulse::Unknown => self
                .link
                .current()
                .map_or((3, Duration::ZERO), |it| (2, it.handshake / 8)),
            Pulse::Down => (4, Duration::ZERO),
            Pulse::Refused => (5, Duration::ZERO),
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
                    pulse: Pulse::Unknown.into(),
                    trouble: Notify::new(),
                }))
                .clone(),
        )
    }

    /// Best first.
    pub fn in_order(&self) -> Vec<Rc<Peer>> {
        let mut peers = self.peers.borrow_mut();
        for place in 1..peers.len() {
            for at in (0..place).rev() {
                let [(class, time), (its_class, its_time)] =
                    [at, at + 1].map(|it| peers[it].rank());
                if (its_class, its_time + NEARER_BY.max(its_time / 5)) < (class, time) {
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
            .all(|it| it.pulse.get() == Pulse::Down)
    }

    /// Before the first heartbeat, the handshake times show which node is nearest.
    pub async fn measure(&self, until: Instant) {
        let peers = self.in_order();
        if peers.len() > 1 && peers.iter().all(|it| it.pulse.get() == Pulse::Unknown) {
            let mut dials = FuturesUnordered::from_iter(peers.iter().map(|it| it.link.connect()));
            while let Ok(Some(Err(_))) = timeout_at(until, dials.next()).await {}
            let _ = timeout_at(
                until.min(Instant::now() + STRAGGLERS),
                peers[0].link.connect(),
            )
            .await;
        }
    }

    /// Also sends to the next node when one sheds load, fails, or has used a third of the time.
    pub async fn ask(&self, attempt: &Attempt, until: Instant) -> Result<Outcome, Unanswered> {
        self.measure(until).await;
        let (mut rest, mut asked) = (
            self.in_order().into_iter().peekable(),
            FuturesUnordered::new(),
        );
        let (mut shed, mut faults, mut is_unknown, mut silent) =
            (None, Vec::new(), false, Vec::new());
        let patience = until.saturating_duration_since(Instant::now()) / 3;
        loop {
            if let Some(peer) = rest.next() {
                silent.push(peer.clone());
                asked.push(async move { (peer.link.ask(attempt).await, peer) });
            }
            let next_at = rest
                .peek()
                .map_or(until, |_| until.min(Instant::now() + patience));
            let (reply, peer) = match timeout_at(next_at, asked.next()).await {
                Ok(Some(answered)) => answered,
                Ok(None) => break,
                Err(_) => {
                    silent.iter().for_each(|it| it.trouble.notify_one());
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
                            return Err(Unanswered::Refused(reply.refusal(node)));
                        }
                        (code, _) => {
                            is_unknown |= code == Some("unauthorized");
                            faults.push(reply.refusal(node));
                        }
                    }
                }
                Err(error) => {
                    peer.trouble.notify_one();
                    faults.push(format!("{node}: {error:#}"));
                }
            }
        }
        let is_known = shed.is_some()
            || silent
                .iter()
                .any(|it| matches!(it.pulse.get(), Pulse::Up { .. }));
        Err(match is_unknown && !is_known {
            true => Unanswered::Unauthorized(faults.join("; ")),
            false => Unanswered::Away(faults.join("; "), shed),
        })
    }
}
