//! Fault injection on a centre, three NATS servers and three edges, each on its own network.

use std::time::{Duration, Instant};

use serde_json::json;

use super::namespaces::Namespace;
use crate::fleet::support::*;
use crate::harness::*;
use crate::recognition::support::*;

/// The zone's `max_stale_seconds`.
const BOUND: Duration = Duration::from_secs(8);
const CENTRE: usize = 3;
const EDGES: [usize; 3] = [4, 5, 6];

/// Its parts are numbered: the servers, the centre, the edges.
struct World {
    servers: Vec<Nats>,
    nodes: Vec<Node>,
    is_up: [bool; 7],
    token: String,
    /// The trace id of every answer that a gate got.
    answered: Vec<String>,
    /// By card: when its holder was revoked.
    revoked: Vec<Instant>,
    networks: Vec<Namespace>,
    hub: Namespace,
}

fn address(part: usize) -> String {
    format!("10.9.{part}.2")
}

impl World {
    async fn new() -> Self {
        let hub = Namespace::new();
        hub.enter();
        std::fs::write("/proc/sys/net/ipv4/ip_forward", "1").unwrap();
        let networks = Vec::from_iter(
            (0..7).map(|part| hub.attach(&format!("part{part}"), &format!("10.9.{part}"))),
        );
        let mut servers = Nats::cluster(&[0, 1, 2].map(address));
        for (server, network) in servers.iter_mut().zip(&networks) {
            network.enter();
            server.start().await;
        }
        networks[CENTRE].enter();
        let centre = servers[0].centre().await;
        command(
            &centre,
            &format!(
                "zones set default --max-stale-seconds {} --when-stale refuse",
                BOUND.as_secs()
            ),
        )
        .await;
        for card in (0..12).chain([99]) {
            put(
                &centre.admin(),
                &format!("/v1/people/p{card}"),
                json!({ "name": "P", "cards": [format!("c{card}")] }),
            )
            .await;
        }
        let token = add_gate(&centre, json!({ "id": "lobby" })).await;
        let mut nodes = vec![centre];
        for part in EDGES {
            networks[CENTRE].enter();
            let invitation = invite(&nodes[0], &format!("edge{part}"), "default").await;
            networks[part].enter();
            nodes.push(servers[0].edge_with("default", &invitation).start().await);
        }
        Self {
            servers,
            nodes,
            is_up: [true; 7],
            token,
            answered: Vec::new(),
            revoked: Vec::new(),
            networks,
            hub,
        }
    }

    fn at(&self, part: usize) -> &Node {
        self.networks[part].enter();
        &self.nodes[part - CENTRE]
    }

    fn cut(&self, parts: &[usize], verb: &str) {
        (parts.iter()).for_each(|part| {
            self.hub
                .ip(&format!("route {verb} blackhole {}", address(*part)))
        });
    }

    async fn kill(&mut self, part: usize) {
        self.is_up[part] = false;
        match part.checked_sub(CENTRE) {
            Some(node) => self.nodes[node].kill().await,
            None => self.servers[part].kill().await,
        }
    }

    async fn start(&mut self, part: usize) {
        self.networks[part].enter();
        match part.checked_sub(CENTRE) {
            Some(node) => self.nodes[node].restart().await,
            None => self.servers[part].start().await,
        }
        self.is_up[part] = true;
    }

    async fn revoke_one(&mut self) {
        let card = self.revoked.len();
        let line = ["people erase pN", "people set pN --status blocked"][card % 2]
            .replace('N', &card.to_string());
        command(self.at(CENTRE), &line).await;
        self.revoked.push(Instant::now());
    }

    /// Tries every card at every running edge. Returns whether each admitted only the right person.
    async fn round(&mut self) -> bool {
        let mut is_right = true;
        for part in EDGES {
            for card in (0..self.revoked.len())
                .chain([99])
                .filter(|_| self.is_up[part])
            {
                let (gate, asked) = (self.at(part).h2().bearer(&self.token), Instant::now());
                let answer = ask(&gate, &format!("card=c{card}"), "").await.json();
                let is_allowed = answer["decision"] == "allow";
                let is_late = self.revoked.get(card).is_some_and(|at| asked > *at + BOUND);
                assert!(
                    !(is_allowed && is_late),
                    "edge {part} admitted c{card} past the bound"
                );
                is_right &= is_allowed == (card == 99);
                self.answered
                    .push(answer["trace_id"].as_str().unwrap().to_owned());
            }
        }
        pace(400).await;
        is_right
    }

    async fn pass(&mut self, time: Duration) {
        let end = Instant::now() + time;
        while Instant::now() < end {
            self.round().await;
        }
    }

    async fn recover(&mut self, from: &str) {
        let began = Instant::now();
        within(120, async {
            while !self.round().await {}
            self.answered.sort();
            until(async || events(self.at(CENTRE)).await == self.answered).await;
        })
        .await;
        eprintln!(
            "{from}: whole again in {:?}, with {} events",
            began.elapsed(),
            self.answered.len()
        );
    }
}

#[tokio::test]
#[ignore = "needs the right to make network namespaces"]
async fn no_event_is_lost_or_doubled_and_nobody_is_admitted_past_the_bound() {
    let (mut world, outage) = (World::new().await, BOUND + Duration::from_secs(2));
    world.recover("the start").await;

    for parts in [&[4][..], &[CENTRE], &[0, 5], &[1, 2]] {
        world.cut(parts, "add");
        world.revoke_one().await;
        world.pass(outage).await;
        world.cut(parts, "delete");
        world.recover(&format!("a partition of {parts:?}")).await;
    }
    for part in 0..7 {
        world.round().await;
        world.revoke_one().await;
        world.kill(part).await;
        world
            .pass(if part == EDGES[0] { outage } else { outage / 5 })
            .await;
        world.start(part).await;
        world.recover(&format!("a kill of {part}")).await;
    }

    world.kill(CENTRE).await;
    world.pass(outage / 5).await;
    for part in 0..CENTRE {
        world.kill(part).await;
        world.servers[part].lose_storage();
    }
    world.start(CENTRE).await;
    world.revoke_one().await;
    world.pass(outage).await;
    for part in 0..CENTRE {
        world.start(part).await;
    }
    world.recover("the loss of all NATS storage").await;
}
