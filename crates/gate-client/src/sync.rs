//! A gate's background tasks: heartbeats to each node, the `watch` stream from one, outbox delivery
//! and door orders.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http_body_util::BodyExt;
use jiff::{SignedDuration, Timestamp};
use menshen_gate_protocol::wire::{Hello, NEWS_EVERY, News, Report};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, timeout};

use crate::api::Order;
use crate::controller::Post;
use crate::net::{Peer, Pulse};

/// For the node in use, for that node over a backup link, and for standby nodes.
const BEATS: [Duration; 3] = [
    Duration::from_secs(1),
    Duration::from_secs(2),
    Duration::from_secs(5),
];
const LEAST_PATIENCE: Duration = Duration::from_millis(400);
const MOST_REST: Duration = Duration::from_secs(5);
const FAR: Duration = Duration::from_millis(20);
/// Probes in a row that a better path must pass, so that a flapping one is not used.
const STEADY: u32 = 3;
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_LINE: usize = 16 << 20;
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// After this, the person that a remote opening was meant for may have left.
const OPEN_WITHIN: SignedDuration = SignedDuration::from_secs(5);

/// So that gates which lost their node together do not come back together.
fn jittered(time: Duration) -> Duration {
    time.mul_f32(0.75 + fastrand::f32() / 2.0)
}

impl Post {
    pub fn start_upkeep(self: &Rc<Self>, order: impl Fn(Order) + 'static) {
        self.nodes
            .in_order()
            .into_iter()
            .for_each(|peer| drop(spawn_local(self.clone().keep(peer))));
        let this = self.clone();
        spawn_local(async move {
            tokio::join!(
                this.keep_following(),
                this.keep_delivering(),
                this.mind_the_door(order)
            )
        });
    }

    fn report(&self, peer: &Rc<Peer>) -> Report {
        let (link, on_backup, http3) = peer.link.way().unwrap_or_default();
        let recent = self.recent.borrow();
        let mean = |values: Vec<f32>| {
            (!values.is_empty())
                .then(|| (100.0 * values.iter().sum::<f32>() / values.len() as f32).round() / 100.0)
        };
        let condition = self.condition.borrow();
        Report {
            door: condition.door,
            order: condition.obeyed.clone(),
            faults: condition.faults(),
            link: link.to_owned(),
            round_trip_ms: if let Pulse::Up { round_trip, .. } = peer.pulse.get() {
                crate::diagnostics::milliseconds(round_trip) as f32
            } else {
                0.0
            },
            retry_rate: mean(
                recent
                    .iter()
                    .map(|(is_retry, _)| f32::from(*is_retry))
                    .collect(),
            ),
            frame_quality: mean(recent.iter().filter_map(|(_, quality)| *quality).collect()),
            clock_skew_ms: self.state.skew_ms(),
            sync_age_seconds: self.state.age().map(|it| it.as_secs()),
            outbox: self.outbox.len(),
            is_here: Rc::ptr_eq(peer, &self.nodes.in_order()[0]),
            on_backup,
            http3,
        }
    }

    async fn keep(self: Rc<Self>, peer: Rc<Peer>) {
        let (link, mut misses, mut told) = (&peer.link, 0, String::new());
        let (mut better, mut steady, mut beats, mut smooth) = (None, 0, 0u32, None);
        loop {
            let (mut rest, mut trouble) = (Duration::ZERO, None);
            match self.beat(&peer, &mut smooth).await {
                Ok(report) => {
                    (misses, beats, rest) = (
                        0,
                        beats.wrapping_add(1),
                        BEATS[if report.is_here {
                            usize::from(report.on_backup)
                        } else {
                            2
                        }],
                    );
                    // A path that was just found unreachable is not probed again for a while.
                    if better.is_some() || beats % 3 == 0 {
                        let now = link.better_way().await;
                        (steady, better) = (if now == better { steady + 1 } else { 1 }, now);
                    }
                    if let Some(way) = better.take_if(|_| steady >= STEADY) {
                        let _ = link.move_to(way).await;
                    }
                }
                Err(error) if peer.pulse.get() == Pulse::Refused => {
                    (rest, trouble) = (MOST_REST, Some(error))
                }
                Err(_) => {
                    misses += 1;
                    if let Err(error) = link.mend(misses).await {
                        (rest, trouble) = (MOST_REST.min(LEAST_PATIENCE * misses), Some(error));
                    } else if misses > 3 {
                        rest = MOST_REST.min(LEAST_PATIENCE * misses);
                    }
                }
            }
            self.tell(&peer, trouble, &mut told);
            let _ = timeout(jittered(rest), peer.trouble.notified()).await;
        }
    }

    /// Logs each change in how a node is reached.
    fn tell(&self, peer: &Rc<Peer>, trouble: Option<anyhow::Error>, told: &mut String) {
        let (node, is_used) = (&peer.link.node, Rc::ptr_eq(peer, &self.nodes.in_order()[0]));
        let (news, is_bad) = match (trouble, peer.pulse.get(), peer.link.way()) {
            (Some(error), ..) if peer.pulse.get() == Pulse::Refused => (error.to_string(), true),
            (Some(error), ..) => (format!("{node}: {error:#}"), true),
            (_, Pulse::Up { round_trip, .. }, Some((link, _, http3))) => {
                // Hysteresis: once far, a node stays so until it is well under the limit.
                let is_far = is_used
                    && round_trip
                        > if told.contains("away") {
                            FAR * 3 / 4
                        } else {
                            FAR
                        };
                let [role, far] = [
                    if is_used { "using" } else { "standing by with" },
                    if is_far {
                        ", which is over 20 ms away"
                    } else {
                        ""
                    },
                ];
                (
                    format!(
                        "{role} {node}{far}, over HTTP/{} on link {link}",
                        if http3 { 3 } else { 2 }
                    ),
                    is_far,
                )
            }
            _ => return,
        };
        match std::mem::replace(told, news) == *told {
            true => {}
            false if is_bad => tracing::warn!("{told}"),
            false => tracing::info!("{told}"),
        }
    }

    async fn beat(
        self: &Rc<Self>,
        peer: &Rc<Peer>,
        smooth: &mut Option<Duration>,
    ) -> Result<Report> {
        let asking = async {
            // Only the first handshake is awaited here. `recover` makes the later ones.
            if peer.pulse.get() == Pulse::Unknown {
                peer.link.connect().await?;
            }
            let (report, began, patience) = (
                self.report(peer),
                Instant::now(),
                LEAST_PATIENCE.max(4 * smooth.unwrap_or(LEAST_PATIENCE)),
            );
            anyhow::Ok((
                timeout(patience, peer.link.call("hello", &report)).await??,
                began.elapsed(),
                report,
            ))
        };
        let asked = asking.await;
        peer.pulse.set(Pulse::Down);
        let (reply, took, report) = asked?;
        if reply.body["code"] == "unauthorized" {
            peer.pulse.set(Pulse::Refused);
            // One misconfigured node cannot wipe the replica, unless it is the replica's source.
            let is_shunned = self
                .nodes
                .in_order()
                .iter()
                .all(|it| matches!(it.pulse.get(), Pulse::Refused | Pulse::Down));
            if self.state.terms().is_some()
                && (is_shunned || self.state.source() == Some(peer.link.node.to_string()))
            {
                self.state.wipe().await?;
            }
        }
        let hello: Hello = serde_json::from_value(reply.body.clone())
            .ok()
            .with_context(|| reply.refusal(&peer.link.node))?;
        // It falls at once and rises slowly, since one slow answer is mostly a lost packet.
        let round_trip = *smooth.insert(smooth.map_or(took, |old| took.min((3 * old + took) / 4)));
        peer.pulse.set(Pulse::Up {
            round_trip,
            has_models: hello.has_models,
        });
        if report.is_here {
            self.state.set_clock(hello.now + took / 2, hello.clock_step);
            let new = hello
                .other_nodes
                .iter()
                .filter_map(|url| self.nodes.add(url.parse().ok()?));
            new.for_each(|peer| drop(spawn_local(self.clone().keep(peer))));
            if !hello.other_nodes.is_empty() {
                self.state.learn_nodes(hello.other_nodes);
            }
        }
        Ok(report)
    }

    /// Prefers the replica's source, since any other node would send the whole replica again.
    fn node_to_follow(&self) -> Option<Rc<Peer>> {
        let (mut up, source) = (self.nodes.in_order(), self.state.source());
        let is_source = |it: &Rc<Peer>| Some(it.link.node.to_string()) == source;
        if up
            .iter()
            .any(|it| is_source(it) && it.pulse.get() == Pulse::Unknown)
        {
            return None;
        }
        up.retain(|it| matches!(it.pulse.get(), Pulse::Up { .. }));
        up.iter().find(|it| is_source(it)).or(up.first()).cloned()
    }

    async fn keep_following(&self) {
        let mut told = String::new();
        loop {
            let Some(peer) = self.node_to_follow() else {
                sleep(LOOK_EVERY).await;
                continue;
            };
            if let Err(error) = self.follow(&peer, false).await
                && std::mem::replace(&mut told, format!("{error:#}")) != told
            {
                tracing::warn!("the news from {} stopped: {told}", peer.link.node);
            }
            sleep(jittered(BEATS[0])).await;
        }
    }

    /// With `once`, it returns as soon as the gate is fully synced.
    pub async fn follow(&self, peer: &Peer, once: bool) -> Result<()> {
        let node = peer.link.node.to_string();
        let (connection, response) = timeout(
            CALL_TIMEOUT,
            peer.link.open("watch", &self.state.place(&node)),
        )
        .await??;
        if !response.status().is_success() {
            peer.trouble.notify_one();
            if once && response.status() == 401 {
                peer.pulse.set(Pulse::Refused);
            }
            return Err(peer.link.refusal(response).await);
        }
        let (mut body, mut line, mut heard_at) = (
            response.into_body(),
            zeroize::Zeroizing::new(Vec::new()),
            Instant::now(),
        );
        loop {
            let data = match timeout(BEATS[0], body.frame()).await {
                Ok(frame) => frame
                    .context("the node ended it")?
                    .ok()
                    .context("it broke off")?
                    .into_data()
                    .unwrap_or_default(),
                Err(_) if heard_at.elapsed() > 3 * NEWS_EVERY => bail!("the node has gone silent"),
                Err(_)
                    if peer
                        .link
                        .current()
                        .is_some_and(|now| !Rc::ptr_eq(&now, &connection)) =>
                {
                    return Ok(());
                }
                Err(_) if heard_at.elapsed() > NEWS_EVERY && peer.pulse.get() == Pulse::Down => {
                    bail!("the node is out of reach")
                }
                Err(_) => continue,
            };
            for piece in data.split_inclusive(|byte| *byte == b'\n') {
                line.extend(piece);
                ensure!(line.len() <= MAX_LINE, "the node sent too long a line");
                if piece.ends_with(b"\n") {
                    let news: News = serde_json::from_slice(&std::mem::take(&mut line))?;
                    self.region.set(news.terms.gate.region);
                    if self.state.take(news, &node).await? && once {
                        return Ok(());
                    }
                }
            }
            heard_at = Instant::now();
        }
    }

    async fn keep_delivering(&self) {
        let mut told = String::new();
        loop {
            let nearest = self.nodes.in_order().remove(0);
            if self.outbox.len() > 0
                && matches!(nearest.pulse.get(), Pulse::Up { .. })
                && let Err(error) = self.deliver(&nearest).await
                && std::mem::replace(&mut told, format!("{error:#}")) != told
            {
                tracing::warn!("{} events wait in the outbox: {told}", self.outbox.len());
            }
            let _ = timeout(jittered(BEATS[0]), self.outbox.filled.notified()).await;
        }
    }

    pub async fn deliver(&self, peer: &Peer) -> Result<u64> {
        let send = async |events| {
            let reply = timeout(CALL_TIMEOUT, peer.link.call("outbox", &events)).await??;
            ensure!(
                reply.head.status() == 200 && reply.body.is_object(),
                reply.refusal(&peer.link.node)
            );
            Ok(())
        };
        let resend = async |attempt: crate::Attempt| {
            let reply = timeout(CALL_TIMEOUT, peer.link.ask(&attempt)).await??;
            match (reply.head.status().as_u16(), reply.body["code"].as_str()) {
                (200 | 202, _) if reply.body["decision"].is_string() => {}
                // The node has already recorded it, but the response was lost.
                (_, Some("idempotency_key_reused")) => {}
                (400 | 409 | 413, Some(_)) => tracing::error!(
                    "an attendance attempt is lost: {}",
                    reply.refusal(&peer.link.node)
                ),
                _ => bail!(reply.refusal(&peer.link.node)),
            }
            Ok(())
        };
        Ok(self.outbox.empty(send).await? + self.outbox.empty_attempts(resend).await?)
    }

    /// Flushes the outbox and updates the replica, with the first node that responds. Returns how
    /// many events were delivered.
    pub async fn sync(&self) -> Result<u64> {
        self.nodes.measure(Instant::now() + CALL_TIMEOUT).await;
        let (mut peers, source, mut faults) =
            (self.nodes.in_order(), self.state.source(), Vec::new());
        peers.sort_by_key(|it| Some(it.link.node.to_string()) != source);
        for peer in &peers {
            match self.follow(peer, true).await {
                Ok(()) => return self.state.tidy(true).await.and(self.deliver(peer).await),
                Err(error) => faults.push(format!("{}: {error:#}", peer.link.node)),
            }
        }
        if peers.iter().any(|it| it.pulse.get() == Pulse::Refused) {
            self.state.wipe().await?;
        }
        bail!(faults.join("; "))
    }

    /// The gate ends a hold by its own clock, with or without a node.
    async fn mind_the_door(&self, order: impl Fn(Order)) {
        let door = || {
            self.state
                .terms()
                .map(|it| it.gate.door)
                .unwrap_or_default()
        };
        // The previous run may have left the door held.
        let mut standing =
            (door().held_until.is_none() && !door().lockdown).then_some(Order::Release);
        if standing.is_some() {
            let mut condition = self.condition.borrow_mut();
            let released_at = door().ordered_at.filter(|at| Some(*at) != door().opened_at);
            condition.awaited = released_at.map(|at| (Order::Release, at));
            condition.confirm(Order::Release, Ok(()));
        }
        let (mut opened_at, mut is_failing) = (door().opened_at, false);
        let mut ordered_at = door().ordered_at;
        let order = |it, at: Option<Timestamp>| {
            self.condition.borrow_mut().awaited = at.map(|at| (it, at));
            order(it);
        };
        loop {
            let (door, now) = (door(), self.state.now());
            let is_before =
                |time: Option<Timestamp>| now.zip(time).is_some_and(|(now, time)| now < time);
            let wanted = match door.lockdown {
                true => Order::Lockdown,
                false if is_before(door.held_until) => Order::Hold,
                false => Order::Release,
            };
            // An order that is given again is tried again.
            let is_opening = door.opened_at == door.ordered_at;
            let is_new =
                std::mem::replace(&mut ordered_at, door.ordered_at) != ordered_at && !is_opening;
            if standing.replace(wanted) != standing || is_new {
                order(wanted, door.ordered_at.filter(|_| !is_opening));
            }
            if std::mem::replace(&mut opened_at, door.opened_at) != opened_at
                && is_before(opened_at.map(|at| at + OPEN_WITHIN))
                && self.state.is_in_step()
            {
                order(Order::Open, door.ordered_at.filter(|_| is_opening));
            }
            match self.state.tidy(false).await {
                Err(error) if !std::mem::replace(&mut is_failing, true) => {
                    tracing::error!("{error:#}")
                }
                Err(_) => {}
                Ok(_) => is_failing = false,
            }
            sleep(LOOK_EVERY).await;
        }
    }
}
