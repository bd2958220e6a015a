//! A gate's background tasks: heartbeats to each node, the `watch` stream from one, outbox delivery
//! and door orders.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http_body_util::BodyExt;
use jiff::{SignedDuration, Timestamp};
use menshen_gate_protocol::wire::{
    CHECKS_PINS, HelloResponse, Report, WATCH_HEARTBEAT, WatchUpdate,
};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, timeout};

use crate::api::Order;
use crate::controller::Controller;
use crate::net::{Peer, PeerStatus};

/// For the node in use, for that node over a backup link, and for standby nodes.
const HEARTBEAT_INTERVALS: [Duration; 3] = [
    Duration::from_secs(1),
    Duration::from_secs(2),
    Duration::from_secs(5),
];
const MIN_HEARTBEAT_TIMEOUT: Duration = Duration::from_millis(400);
const MAX_BACKOFF: Duration = Duration::from_secs(5);
const HIGH_RTT: Duration = Duration::from_millis(20);
/// Probes in a row that a better path must pass, so that a flapping one is not used.
const STABLE_PROBES: u32 = 3;
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_LINE: usize = 16 << 20;
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// After this, the person that a remote opening was meant for may have left.
const REMOTE_OPEN_TTL: SignedDuration = SignedDuration::from_secs(5);

/// So that gates which lost their node together do not come back together.
fn jittered(time: Duration) -> Duration {
    time.mul_f32(0.75 + fastrand::f32() / 2.0)
}

impl Controller {
    pub fn start_background_tasks(self: &Rc<Self>, order: impl Fn(Order) + 'static) {
        self.nodes
            .ranked()
            .into_iter()
            .for_each(|peer| drop(spawn_local(self.clone().heartbeat_loop(peer))));
        let this = self.clone();
        spawn_local(async move {
            tokio::join!(
                this.watch_loop(),
                this.outbox_loop(),
                this.door_order_loop(order)
            )
        });
    }

    fn report(&self, peer: &Rc<Peer>) -> Report {
        let (link, on_backup, http3) = peer.link.path().unwrap_or_default();
        let recent = self.recent.borrow();
        let mean = |values: Vec<f32>| {
            (!values.is_empty())
                .then(|| (100.0 * values.iter().sum::<f32>() / values.len() as f32).round() / 100.0)
        };
        let device_status = self.device_status.borrow();
        Report {
            door: device_status.door,
            order: device_status.last_order.clone(),
            faults: device_status.faults(),
            is_open: device_status.is_open,
            alarms: device_status.alarms(),
            link: link.to_owned(),
            round_trip_ms: if let PeerStatus::Up { round_trip, .. } = peer.status.get() {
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
            is_here: Rc::ptr_eq(peer, &self.nodes.ranked()[0]),
            on_backup,
            http3,
        }
    }

    async fn heartbeat_loop(self: Rc<Self>, peer: Rc<Peer>) {
        let (link, mut misses, mut last_logged) = (&peer.link, 0, String::new());
        let (mut better, mut steady, mut beats, mut smoothed_rtt) = (None, 0, 0u32, None);
        loop {
            let (mut delay, mut failure) = (Duration::ZERO, None);
            match self.heartbeat(&peer, &mut smoothed_rtt).await {
                Ok(report) => {
                    (misses, beats, delay) = (
                        0,
                        beats.wrapping_add(1),
                        HEARTBEAT_INTERVALS[if report.is_here {
                            usize::from(report.on_backup)
                        } else {
                            2
                        }],
                    );
                    // A path that was just found unreachable is not probed again for a while.
                    if better.is_some() || beats % 3 == 0 {
                        let now = link.better_path().await;
                        (steady, better) = (if now == better { steady + 1 } else { 1 }, now);
                    }
                    if let Some(path) = better.take_if(|_| steady >= STABLE_PROBES) {
                        let _ = link.move_to(path).await;
                    }
                }
                Err(error) if peer.status.get() == PeerStatus::Unauthorized => {
                    (delay, failure) = (MAX_BACKOFF, Some(error))
                }
                Err(_) => {
                    misses += 1;
                    if let Err(error) = link.recover(misses).await {
                        (delay, failure) =
                            (MAX_BACKOFF.min(MIN_HEARTBEAT_TIMEOUT * misses), Some(error));
                    } else if misses > 3 {
                        delay = MAX_BACKOFF.min(MIN_HEARTBEAT_TIMEOUT * misses);
                    }
                }
            }
            self.log_status_change(&peer, failure, &mut last_logged);
            let _ = timeout(jittered(delay), peer.check_now.notified()).await;
        }
    }

    /// Logs each change in how a node is reached.
    fn log_status_change(
        &self,
        peer: &Rc<Peer>,
        failure: Option<anyhow::Error>,
        last_logged: &mut String,
    ) {
        let (node, is_used) = (&peer.link.node, Rc::ptr_eq(peer, &self.nodes.ranked()[0]));
        let (news, is_bad) = match (failure, peer.status.get(), peer.link.path()) {
            (Some(error), ..) if peer.status.get() == PeerStatus::Unauthorized => {
                (error.to_string(), true)
            }
            (Some(error), ..) => (format!("{node}: {error:#}"), true),
            (_, PeerStatus::Up { round_trip, .. }, Some((link, _, http3))) => {
                // Hysteresis: once far, a node stays so until it is well under the limit.
                let is_far = is_used
                    && round_trip
                        > if last_logged.contains("away") {
                            HIGH_RTT * 3 / 4
                        } else {
                            HIGH_RTT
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
        match std::mem::replace(last_logged, news) == *last_logged {
            true => {}
            false if is_bad => tracing::warn!("{last_logged}"),
            false => tracing::info!("{last_logged}"),
        }
    }

    async fn heartbeat(
        self: &Rc<Self>,
        peer: &Rc<Peer>,
        smoothed_rtt: &mut Option<Duration>,
    ) -> Result<Report> {
        let asking = async {
            // Only the first handshake is awaited here. `recover` makes the later ones.
            if peer.status.get() == PeerStatus::Unknown {
                peer.link.connect().await?;
            }
            let report = self.report(peer);
            let began = Instant::now();
            let max_wait =
                MIN_HEARTBEAT_TIMEOUT.max(4 * smoothed_rtt.unwrap_or(MIN_HEARTBEAT_TIMEOUT));
            anyhow::Ok((
                timeout(max_wait, peer.link.call("hello", &report)).await??,
                began.elapsed(),
                report,
            ))
        };
        let asked = asking.await;
        peer.status.set(PeerStatus::Down);
        let (reply, took, report) = asked?;
        if reply.body["code"] == "unauthorized" {
            peer.status.set(PeerStatus::Unauthorized);
            // One misconfigured node cannot wipe the replica, unless it is the replica's source.
            let is_rejected_everywhere =
                self.nodes.ranked().iter().all(|it| {
                    matches!(it.status.get(), PeerStatus::Unauthorized | PeerStatus::Down)
                });
            if self.state.gate_config().is_some()
                && (is_rejected_everywhere
                    || self.state.source_node() == Some(peer.link.node.to_string()))
            {
                self.state.wipe().await?;
            }
        }
        let hello: HelloResponse = serde_json::from_value(reply.body.clone())
            .ok()
            .with_context(|| reply.error_message(&peer.link.node))?;
        // It falls at once and rises slowly, since one slow answer is mostly a lost packet.
        let round_trip =
            *smoothed_rtt.insert(smoothed_rtt.map_or(took, |old| took.min((3 * old + took) / 4)));
        peer.status.set(PeerStatus::Up {
            round_trip,
            has_models: hello.has_models,
        });
        if report.is_here {
            self.state.set_clock(hello.now + took / 2, hello.clock_step);
            let new = hello
                .other_nodes
                .iter()
                .filter_map(|url| self.nodes.add(url.parse().ok()?));
            new.for_each(|peer| drop(spawn_local(self.clone().heartbeat_loop(peer))));
            if !hello.other_nodes.is_empty() {
                self.state.set_nodes(hello.other_nodes);
            }
        }
        Ok(report)
    }

    /// Prefers the replica's source, since any other node would send the whole replica again.
    fn node_to_watch(&self) -> Option<Rc<Peer>> {
        let (mut up, source) = (self.nodes.ranked(), self.state.source_node());
        let is_source = |it: &Rc<Peer>| Some(it.link.node.to_string()) == source;
        if up
            .iter()
            .any(|it| is_source(it) && it.status.get() == PeerStatus::Unknown)
        {
            return None;
        }
        up.retain(|it| matches!(it.status.get(), PeerStatus::Up { .. }));
        up.iter().find(|it| is_source(it)).or(up.first()).cloned()
    }

    async fn watch_loop(&self) {
        let mut last_logged = String::new();
        loop {
            let Some(peer) = self.node_to_watch() else {
                sleep(POLL_INTERVAL).await;
                continue;
            };
            if let Err(error) = self.watch(&peer, false).await
                && std::mem::replace(&mut last_logged, format!("{error:#}")) != last_logged
            {
                tracing::warn!("the news from {} stopped: {last_logged}", peer.link.node);
            }
            sleep(jittered(HEARTBEAT_INTERVALS[0])).await;
        }
    }

    /// With `once`, it returns as soon as the gate is fully synced.
    pub async fn watch(&self, peer: &Peer, once: bool) -> Result<()> {
        let node = peer.link.node.to_string();
        let (connection, response) = timeout(
            CALL_TIMEOUT,
            peer.link
                .open(&format!("watch?{CHECKS_PINS}"), &self.state.cursor(&node)),
        )
        .await??;
        if !response.status().is_success() {
            peer.check_now.notify_one();
            if once && response.status() == 401 {
                peer.status.set(PeerStatus::Unauthorized);
            }
            return Err(peer.link.read_error(response).await);
        }
        let mut body = response.into_body();
        let mut line = zeroize::Zeroizing::new(Vec::new());
        let mut heard_at = Instant::now();
        loop {
            let data = match timeout(HEARTBEAT_INTERVALS[0], body.frame()).await {
                Ok(frame) => frame
                    .context("the node ended it")?
                    .ok()
                    .context("it broke off")?
                    .into_data()
                    .unwrap_or_default(),
                Err(_) if heard_at.elapsed() > 3 * WATCH_HEARTBEAT => {
                    bail!("the node has gone silent")
                }
                Err(_)
                    if peer
                        .link
                        .current()
                        .is_some_and(|now| !Rc::ptr_eq(&now, &connection)) =>
                {
                    return Ok(());
                }
                Err(_)
                    if heard_at.elapsed() > WATCH_HEARTBEAT
                        && peer.status.get() == PeerStatus::Down =>
                {
                    bail!("the node is out of reach")
                }
                Err(_) => continue,
            };
            for piece in data.split_inclusive(|byte| *byte == b'\n') {
                line.extend(piece);
                ensure!(line.len() <= MAX_LINE, "the node sent too long a line");
                if piece.ends_with(b"\n") {
                    let news: WatchUpdate = serde_json::from_slice(&std::mem::take(&mut line))?;
                    self.region.set(news.terms.gate.region);
                    if self.state.apply_update(news, &node).await? && once {
                        return Ok(());
                    }
                }
            }
            heard_at = Instant::now();
        }
    }

    async fn outbox_loop(&self) {
        let mut last_logged = String::new();
        loop {
            let nearest = self.nodes.ranked().remove(0);
            if self.outbox.len() > 0
                && matches!(nearest.status.get(), PeerStatus::Up { .. })
                && let Err(error) = self.flush_outbox(&nearest).await
                && std::mem::replace(&mut last_logged, format!("{error:#}")) != last_logged
            {
                tracing::warn!(
                    "{} events wait in the outbox: {last_logged}",
                    self.outbox.len()
                );
            }
            let _ = timeout(
                jittered(HEARTBEAT_INTERVALS[0]),
                self.outbox.pushed.notified(),
            )
            .await;
        }
    }

    pub async fn flush_outbox(&self, peer: &Peer) -> Result<u64> {
        let send = async |events| {
            let reply = timeout(CALL_TIMEOUT, peer.link.call("outbox", &events)).await??;
            ensure!(
                reply.head.status() == 200 && reply.body.is_object(),
                reply.error_message(&peer.link.node)
            );
            Ok(())
        };
        let resend = async |attempt: crate::Attempt| {
            let reply = timeout(CALL_TIMEOUT, peer.link.send_attempt(&attempt)).await??;
            match (reply.head.status().as_u16(), reply.body["code"].as_str()) {
                (200 | 202, _) if reply.body["decision"].is_string() => {}
                // The node has already recorded it, but the response was lost.
                (_, Some("idempotency_key_reused")) => {}
                (400 | 409 | 413, Some(_)) => tracing::error!(
                    "an attendance attempt is lost: {}",
                    reply.error_message(&peer.link.node)
                ),
                _ => bail!(reply.error_message(&peer.link.node)),
            }
            Ok(())
        };
        Ok(self.outbox.flush_events(send).await? + self.outbox.flush_attempts(resend).await?)
    }

    /// Flushes the outbox and updates the replica, with the first node that responds. Returns how
    /// many events were delivered.
    pub async fn sync(&self) -> Result<u64> {
        self.nodes.measure(Instant::now() + CALL_TIMEOUT).await;
        let (mut peers, source, mut faults) =
            (self.nodes.ranked(), self.state.source_node(), Vec::new());
        peers.sort_by_key(|it| Some(it.link.node.to_string()) != source);
        for peer in &peers {
            match self.watch(peer, true).await {
                Ok(()) => {
                    return self
                        .state
                        .maintain(true)
                        .await
                        .and(self.flush_outbox(peer).await);
                }
                Err(error) => faults.push(format!("{}: {error:#}", peer.link.node)),
            }
        }
        if peers
            .iter()
            .any(|it| it.status.get() == PeerStatus::Unauthorized)
        {
            self.state.wipe().await?;
        }
        bail!(faults.join("; "))
    }

    /// The gate ends a hold by its own clock, with or without a node.
    async fn door_order_loop(&self, order: impl Fn(Order)) {
        let door = || {
            self.state
                .gate_config()
                .map(|it| it.gate.door)
                .unwrap_or_default()
        };
        // The previous run may have left the door held.
        let mut current_order =
            (door().held_until.is_none() && !door().lockdown).then_some(Order::Release);
        if current_order.is_some() {
            let mut device_status = self.device_status.borrow_mut();
            let released_at = door().ordered_at.filter(|at| Some(*at) != door().opened_at);
            device_status.pending_order = released_at.map(|at| (Order::Release, at));
            device_status.confirm(Order::Release, Ok(()));
        }
        let (mut opened_at, mut is_failing) = (door().opened_at, false);
        let mut ordered_at = door().ordered_at;
        let order = |it, at: Option<Timestamp>| {
            self.device_status.borrow_mut().pending_order = at.map(|at| (it, at));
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
            if current_order.replace(wanted) != current_order || is_new {
                order(wanted, door.ordered_at.filter(|_| !is_opening));
            }
            if std::mem::replace(&mut opened_at, door.opened_at) != opened_at
                && is_before(opened_at.map(|at| at + REMOTE_OPEN_TTL))
                && self.state.is_clock_synced()
            {
                order(Order::Open, door.ordered_at.filter(|_| is_opening));
            }
            match self.state.maintain(false).await {
                Err(error) if !std::mem::replace(&mut is_failing, true) => {
                    tracing::error!("{error:#}")
                }
                Err(_) => {}
                Ok(_) => is_failing = false,
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}
