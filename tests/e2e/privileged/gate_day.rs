//! One gate through a day on bad links, with two edges and their centre.

use std::process::Command;

use serde_json::json;

use super::namespaces::Namespace;
use crate::fleet::support::{Nats, archived_events, events, invite};
use crate::gate::support::*;
use crate::harness::*;
use crate::recognition::photos::*;
use crate::recognition::support::*;

const SERVICE: &str = "198.18.0.1";
const STAFF: usize = 30;
const STRANGERS: usize = 10;

/// Replaces the rules for packets that come into the namespace that this thread is in.
fn filter(rules: &str) {
    let table = format!(
        "flush ruleset; table inet t {{ chain c {{ type filter hook input priority 0; {rules} }}; }}"
    );
    assert!(Command::new("nft").arg(table).status().unwrap().success());
}

fn first(folder: &str, count: usize) -> Vec<std::path::PathBuf> {
    let mut all = Vec::from_iter(
        test_data(folder)
            .read_dir()
            .unwrap()
            .map(|it| it.unwrap().path()),
    );
    all.sort();
    all.truncate(count);
    all
}

struct Day {
    device: Device,
    gate: Running,
    staff: Vec<String>,
    strangers: std::vec::IntoIter<std::path::PathBuf>,
    /// The trace id of every answer that must be recorded as an event.
    traces: Vec<String>,
}

impl Day {
    /// People start arriving as soon as the link changes. Returns how many the gate decided itself.
    async fn phase(&mut self, name: &str) -> usize {
        let staff = self.staff.iter().map(|id| (Some(id), photo(id, 4)));
        let strangers = self
            .strangers
            .by_ref()
            .take(STRANGERS)
            .map(|it| (None, read_data(it)));
        let (mut admitted, mut offline, mut slowest) = (0, 0, 0);
        for (id, frame) in staff.chain(strangers) {
            self.device.show(&frame);
            // A frame with no clear face, right after someone else's, does not start an attempt.
            let Some(answer) = self.gate.within(1500).await else {
                continue;
            };
            slowest = slowest.max(answer["elapsed_ms"].as_u64().unwrap());
            offline += usize::from(answer["offline"] == true);
            if answer["decision"] == "allow" {
                assert_eq!(
                    answer["person"]["id"].as_str(),
                    id.map(String::as_str),
                    "{name}"
                );
                admitted += 1;
            }
            self.traces.extend(
                (answer["decision"] != "fallback")
                    .then(|| answer["trace_id"].as_str().unwrap().to_owned()),
            );
            pace(120).await;
        }
        eprintln!(
            "{name}: {admitted} of {STAFF} admitted, {offline} answers offline, the slowest in {slowest} ms"
        );
        // These bounds are the product's targets, not test margins.
        assert!(10 * admitted >= 9 * STAFF && slowest <= 800, "{name}");
        offline
    }
}

#[tokio::test]
#[ignore = "needs the right to make network namespaces"]
async fn every_attempt_is_answered_in_time_and_recorded_once() {
    let (pop, lobby) = (Namespace::new(), Namespace::new());
    pop.ip(&format!("address add {SERVICE}/32 dev lo"));
    let route = |link, subnet| {
        lobby.ip(&format!(
            "route replace default via 10.0.{subnet}.1 dev {link} metric {subnet}"
        ))
    };
    for (link, subnet) in [("wire", 1), ("cell", 2)] {
        pop.link(link, &lobby, link, &format!("10.0.{subnet}"));
        route(link, subnet);
    }
    let filter_both = |rules: &str| [&lobby, &pop].map(|side| (side.enter(), filter(rules)));
    pop.enter();
    let nats = Nats::single().await.for_nodes_with(Models::Real);
    let centre = nats.centre().await;
    let staff = Vec::from_iter(
        first("faces/staff", STAFF)
            .iter()
            .map(|it| it.file_name().unwrap().to_string_lossy().into_owned()),
    );
    for id in &staff {
        add_person(&centre, id).await;
        for number in 1..=3 {
            add_photo(&centre, id, photo(id, number)).await;
        }
    }
    let token = add_gate(&centre, json!({ "id": "door", "rights": ["offline"] })).await;
    let mut edges = Vec::new();
    for id in ["one", "two"] {
        edges.push(
            nats.edge_with("default", &invite(&centre, id, "default").await)
                .bind("0.0.0.0")
                .start()
                .await,
        );
    }
    let urls = Vec::from_iter(
        edges
            .iter()
            .map(|it| format!("https://{SERVICE}:{}", it.address(Protocol::H3).port())),
    );
    let device = Device::new(
        &urls,
        &centre.ca(),
        &token,
        "links = ['wire', 'cell']\ndeadline_ms = 800",
    )
    .with_real_models();
    lobby.enter();
    let gate = device.run("--frames frames").await;
    pop.enter();
    let reports = async |link: &str, http3: bool| {
        eventually(async || {
            let now = health(&centre).await;
            now["link"] == link
                && now["http3"] == http3
                && now["sync_age_seconds"].is_number()
                && now["outbox"] == 0
        })
        .await
    };
    let mut day = Day {
        device,
        gate,
        staff,
        strangers: first("faces/strangers", 300).into_iter(),
        traces: Vec::new(),
    };
    reports("wire", true).await;
    assert!(day.phase("on the wire").await < 3);

    filter_both("iifname wire drop;");
    day.phase("the wire cut").await;
    reports("cell", true).await;
    assert!(
        edges[0].metric("menshen_quic_migrations_total").await
            + edges[1].metric("menshen_quic_migrations_total").await
            > 0
    );

    filter_both("iifname wire drop; iifname cell numgen random mod 100 < 3 drop;");
    assert!(day.phase("5G with 3% loss").await < STAFF / 2);

    filter_both("iifname wire drop; iifname cell meta l4proto udp drop;");
    day.phase("UDP blocked").await;
    reports("cell", false).await;

    let nearest = usize::from(health(&edges[1]).await["is_here"] == true);
    edges[nearest].kill().await;
    assert!(day.phase("the nearest node killed").await < STAFF / 2);

    filter_both("iifname != lo drop;");
    assert!(day.phase("fully offline").await > STAFF);

    day.gate.process.kill().await.unwrap();
    lobby.enter();
    day.gate = day.device.run("--frames frames").await;
    assert!(day.phase("a restart while offline").await > STAFF);

    filter_both("");
    edges[nearest].restart().await;
    day.phase("recovery").await;
    reports("wire", true).await;

    day.traces.sort();
    eventually(async || {
        let recorded = events(&centre).await;
        day.traces.iter().all(|it| recorded.contains(it))
    })
    .await;
    eventually(async || day.device.undelivered() == 0).await;
    let recorded = archived_events(&centre, &[&edges[0], &edges[1]], &token).await;
    assert!(recorded.windows(2).all(|pair| pair[0] != pair[1]));
    eprintln!(
        "{} answers, and {} events",
        day.traces.len(),
        recorded.len()
    );
}
