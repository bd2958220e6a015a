//! Simulates the gates against a running node.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use menshen_gate_client::{Attempt, Intent, MAX_PAYLOADS, Payload, Reply};
use menshen_runtime::local_runtime;
use serde_json::Value;
use tokio::sync::oneshot;
use tokio::task::{spawn_blocking, spawn_local};
use tokio::time::sleep_until;

use crate::network::{DIRECT, Network, relayed};
use crate::node::{Node, Reading, Site};
use crate::pulse::{Approach, BUILDINGS, GATES};
use crate::relay::{self, Carried};
use crate::scenario::Scenario;
use crate::shots::{Sends, Shots, work};
use crate::tally::ms;
use crate::wire::Wire;

const READING_INTERVAL: Duration = Duration::from_secs(1);
/// The hundred warm-up uploads raise the node's load estimate, which takes this long to decay.
const AFTER_WARM_UP: Duration = Duration::from_secs(3);

pub struct Bench {
    pub network: Network,
    pub site: Site,
    pub shots: Arc<Shots>,
    pub seed: u64,
}

#[derive(Clone, Copy)]
pub enum Pace {
    /// Open loop: people arrive on schedule, however many are still waiting.
    Open,
    /// Closed loop: this many are always waiting, which keeps the engine busy.
    Closed(usize),
}

pub struct Outcome {
    pub approach: Approach,
    /// From arrival to the last response, including the gate's own processing.
    pub latency: Duration,
    pub gate_work: Duration,
    /// How far behind schedule the first payload was sent. It is included in the latency.
    pub lateness: Duration,
    pub bytes: usize,
    /// Milliseconds, as the gate and the node report them.
    pub stages: Vec<(String, f64)>,
    /// One response for each payload sent, or null if none arrived.
    pub answers: Vec<Value>,
}

pub struct Run {
    pub outcomes: Vec<Outcome>,
    /// Samples from the start of the run to the last response.
    pub readings: Vec<Reading>,
    pub carried: Carried,
    pub node: Node,
}

impl Bench {
    /// Runs on a fresh node, so that no frame is cached.
    pub fn run(
        &self,
        scenario: &Scenario,
        approaches: &[Approach],
        body_timeout: Pace,
    ) -> Result<Run> {
        let first_shots = self.shots.prepare(approaches, scenario.sends)?;
        let usual = first_shots
            .first()
            .context("nobody arrives; use a longer pulse")?;
        let node = self.site.start(scenario.tuning)?;
        let stop = AtomicBool::new(false);
        let (ready, connected) = oneshot::channel();
        let (outcomes, readings, carried) = thread::scope(|scope| {
            let (tunnels, stop) = (&self.network.tunnels, &stop);
            let relay = |line| scope.spawn(move || relay::run(tunnels, line, self.seed, stop));
            let relay = scenario.line.map(relay);
            let gates = scope.spawn(|| {
                self.network.join_gates()?;
                local_runtime()?.block_on(async {
                    let wires = self.connect(scenario, usual).await?;
                    tokio::time::sleep(AFTER_WARM_UP).await;
                    let _ = ready.send(());
                    let visits = approaches.iter().cloned().zip(first_shots.iter().cloned());
                    self.play(wires, scenario.sends, visits, body_timeout).await
                })
            });
            let _ = connected.blocking_recv();
            let readings = watch(&node, || gates.is_finished());
            let outcomes = gates.join();
            stop.store(true, Ordering::Relaxed);
            let carried = relay.map(|relay| relay.join().expect("no panic"));
            (outcomes.expect("no panic"), readings, carried)
        });
        Ok(Run {
            outcomes: outcomes?,
            readings: readings?,
            carried: carried.unwrap_or_default(),
            node,
        })
    }

    /// Warms up each connection's congestion window with one upload of typical size, which the node
    /// rejects as an invalid image.
    async fn connect(&self, scenario: &Scenario, usual: &Payload) -> Result<Vec<Rc<Wire>>> {
        let mut blank = usual.clone();
        blank.frames = vec![vec![0; usual.frames[0].len()].into()];
        let building = async |(building, tokens): (usize, &[String])| {
            let address = scenario.line.map_or(DIRECT, |_| relayed(building));
            let ca = self.site.ca();
            let open = tokens
                .iter()
                .map(|token| Wire::open(scenario.protocol, address, token, &ca));
            let wires = try_join_all(open).await?;
            for wire in &wires {
                wire.ask(&Attempt::new(&Intent::default(), &blank)).await?;
            }
            anyhow::Ok(wires)
        };
        let buildings = self.site.tokens.chunks(GATES / BUILDINGS).enumerate();
        let wires = try_join_all(buildings.map(building)).await?;
        Ok(wires.into_iter().flatten().map(Rc::new).collect())
    }

    async fn play(
        &self,
        wires: Vec<Rc<Wire>>,
        sends: Sends,
        visits: impl Iterator<Item = (Approach, Payload)>,
        body_timeout: Pace,
    ) -> Result<Vec<Outcome>> {
        let start = Instant::now();
        let visits = visits.map(|(approach, shot)| {
            let (wire, shots) = (wires[approach.gate].clone(), self.shots.clone());
            let due = match body_timeout {
                Pace::Open => start + approach.at + work(&shot),
                Pace::Closed(_) => Instant::now(),
            };
            spawn_local(visit(wire, shots, sends, approach, shot, due))
        });
        let outcomes = match body_timeout {
            Pace::Open => {
                let mut outcomes = Vec::new();
                for visit in visits.collect::<Vec<_>>() {
                    outcomes.push(visit.await?);
                }
                outcomes
            }
            Pace::Closed(waiting) => {
                stream::iter(visits)
                    .buffer_unordered(waiting)
                    .try_collect()
                    .await?
            }
        };
        outcomes.into_iter().collect()
    }
}

/// `due` is when the gate would have its first payload ready. After a `retry` it sends the next
/// best, as the real client does.
async fn visit(
    wire: Rc<Wire>,
    shots: Arc<Shots>,
    sends: Sends,
    approach: Approach,
    mut shot: Payload,
    mut due: Instant,
) -> Result<Outcome> {
    let intent = Intent {
        purpose: Some(approach.purpose),
        ..Intent::default()
    };
    sleep_until(due.into()).await;
    let mut outcome = Outcome {
        approach,
        latency: Duration::ZERO,
        gate_work: Duration::ZERO,
        lateness: due.elapsed(),
        bytes: shot.frames[0].len(),
        stages: Vec::new(),
        answers: Vec::new(),
    };
    loop {
        let reply = wire.ask(&Attempt::new(&intent, &shot)).await;
        outcome.latency += work(&shot) + due.elapsed();
        outcome.gate_work += work(&shot);
        outcome.stages.extend(stages(&shot, reply.as_ref().ok()));
        outcome
            .answers
            .push(reply.map(|reply| reply.body).unwrap_or_default());
        let sent = outcome.answers.len();
        if outcome.decision() != "retry" || sent == MAX_PAYLOADS {
            return Ok(outcome);
        }
        // Retries cannot be predicted, so their frames are generated here, outside the timing.
        let (shots, approach) = (shots.clone(), outcome.approach.clone());
        match spawn_blocking(move || shots.get(approach, sends, sent)).await?? {
            Some(next) => (shot, due) = (next, Instant::now()),
            None => return Ok(outcome),
        }
    }
}

fn stages(shot: &Payload, reply: Option<&Reply>) -> impl Iterator<Item = (String, f64)> {
    let timing = reply.and_then(|reply| reply.head.headers().get("server-timing")?.to_str().ok());
    let on_node = timing.unwrap_or_default().split(", ").filter_map(|stage| {
        let (name, spent) = stage.split_once(";dur=")?;
        Some((name.to_owned(), spent.parse().ok()?))
    });
    let on_gate = shot.stages.iter();
    (on_gate.map(|(name, spent)| (format!("gate_{name}"), ms(*spent)))).chain(on_node)
}

fn watch(node: &Node, is_over: impl Fn() -> bool) -> Result<Vec<Reading>> {
    let mut readings = vec![node.reading()?];
    loop {
        let next = readings[0].at + READING_INTERVAL * readings.len() as u32;
        while Instant::now() < next && !is_over() {
            thread::sleep(READING_INTERVAL / 20);
        }
        let is_last = is_over();
        readings.push(node.reading()?);
        if is_last {
            return Ok(readings);
        }
    }
}
