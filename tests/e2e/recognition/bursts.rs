//! `menshen gate`: what it sends of a burst, to a scripted node and to a real one.

use std::fs;
use std::path::Path;

use bytes::Bytes;
use models::{Image, ImageLimits};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::task::JoinHandle;

use super::photos::*;
use super::support::*;
use crate::harness::*;

fn real_models() -> [&'static str; 2] {
    ["--models", test_data("models").display().to_string().leak()]
}

/// The folder has `gate.token`. The frames are written to it as 1.jpg and so on.
async fn gate(folder: &Path, url: &str, ca: &Path, flags: &[&str], frames: &[Bytes]) -> Output {
    let mut command = menshen(folder);
    command.args(["gate", "--node", url, "--token-file", "gate.token", "--ca"]);
    command.arg(ca).args(flags);
    for (number, frame) in (1..).zip(frames) {
        fs::write(folder.join(format!("{number}.jpg")), frame).unwrap();
        command.arg(format!("{number}.jpg"));
    }
    run(&mut command).await
}

/// A gate that talks to the test.
async fn scripted(flags: &[&'static str], frames: &[Bytes]) -> (Origin, JoinHandle<Output>) {
    let node = Origin::start_with(ServerProtocol::H3).await;
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("gate.token"), "secret").unwrap();
    let (url, ca) = (format!("https://{}", node.address), node.ca());
    let (flags, frames) = (flags.to_vec(), frames.to_vec());
    let gate = async move { gate(folder.path(), &url, &ca, &flags, &frames).await };
    (node, tokio::spawn(gate))
}

struct Lobby(Node);

impl Lobby {
    async fn new(gate: Value) -> Self {
        let node = Building::new(Protocol::H3).await.node;
        node.write("gate.token", add_gate(&node, gate).await);
        Self(node)
    }

    async fn attempt(&self, flags: &[&str], frames: &[Bytes]) -> Value {
        let url = format!("https://localhost:{}", self.0.address(Protocol::H3).port());
        let (folder, ca) = (self.0.path(""), self.0.ca());
        let output = gate(&folder, &url, &ca, flags, frames).await;
        assert!(output.success, "{output:?}");
        output.json()
    }
}

fn size(file: &[u8]) -> [u32; 2] {
    let limits = ImageLimits {
        max_bytes: 1 << 20,
        max_pixels: 1280 * 720,
    };
    let image = Image::decode(file, limits).unwrap();
    [image.width(), image.height()]
}

fn at_gate(person: &str, side: u32) -> Bytes {
    scene(&[(&photo(person, 2), side, [200, 120])])
}

fn answer(decision: &str) -> String {
    json!({ "decision": decision, "reason": "scripted" }).to_string()
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn only_the_face_is_sent_with_the_gates_stages_trace_and_claim() {
    let flags = [
        &real_models()[..],
        &["--claim", "a&b", "--purpose", "visitor"],
    ]
    .concat();
    let frames = [at_gate(ANN, 220), scene(&[]), scene(&[]), scene(&[])];
    let (mut node, gate) = scripted(&flags, &frames).await;

    let mut visit = node.next().await;

    let query = "purpose=visitor&claim=a%26b&crop=true";
    assert_eq!(visit.target(), format!("/v1/recognize?{query}"));
    let [width, height] = size(&visit.read().await.unwrap());
    assert!(width == height && (300..=480).contains(&width), "{width}");
    let timing = visit.header("gate-timing");
    let stages = timing.split(", ").map(|stage| stage.split_once(";dur="));
    let stages: Vec<_> = stages.map(|stage| stage.unwrap().0).collect();
    assert_eq!(stages.len(), 4, "{timing}");
    for stage in ["decode", "detect", "quality", "encode"] {
        assert!(stages.contains(&stage), "{timing}");
    }
    assert_eq!(visit.header("traceparent").len(), 55);
    assert!(visit.header("date").ends_with("GMT"));
    visit.respond_ok(answer("deny"));
    assert_eq!(gist(&gate.await.unwrap().json()), "deny scripted");
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn a_retry_gets_one_more_frame_on_the_same_connection() {
    let frames = [230, 240, 250].map(|side| at_gate(ANN, side));
    let (mut node, gate) = scripted(&real_models(), &frames).await;

    let mut sent = Vec::new();
    for _ in 0..2 {
        let mut visit = node.next().await;
        sent.push((visit.read().await.unwrap(), visit.header("idempotency-key")));
        visit.respond_ok(answer("retry"));
    }

    assert_eq!(gist(&gate.await.unwrap().json()), "retry scripted");
    assert!(sent[0].0 != sent[1].0 && sent[0].1 != sent[1].1);
    assert_eq!((node.connections(), node.has_pending_request()), (1, false));
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn a_retry_is_never_spent_on_a_bystander() {
    let frames = [at_gate(BOB, 140), at_gate(ANN, 250)];
    let (mut node, gate) = scripted(&real_models(), &frames).await;

    node.next().await.respond_ok(answer("retry"));

    assert_eq!(gist(&gate.await.unwrap().json()), "retry scripted");
    assert!(!node.has_pending_request());
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn with_no_models_whole_frames_are_sent_at_720p_and_some_are_skipped() {
    let flags = ["--models", "nowhere", "--format", "webp"];
    let (mut node, gate) =
        scripted(&flags, &[read_data("inputs/photos/same/phone-12mp.jpg")]).await;
    let mut visit = node.next().await;
    let sent = visit.read().await.unwrap();
    assert_eq!(visit.target().trim_end_matches('?'), "/v1/recognize");
    assert_eq!(&sent[8..16], b"WEBPVP8 ");
    assert_eq!(size(&sent).into_iter().min(), Some(720));
    visit.respond_ok(answer("deny"));
    let output = gate.await.unwrap();
    assert!(output.success && output.stderr.contains("sending whole frames"));

    let (mut node, gate) = scripted(&[], &vec![scene(&[]); 9]).await;
    let mut visit = node.next().await;
    let form = visit.read().await.unwrap();
    assert_eq!(form.windows(8).filter(|w| w == b"filename").count(), 3);
    visit.respond_ok(answer("deny"));
    assert_eq!(gate.await.unwrap().stderr, "");
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn a_node_decides_on_a_crop_as_it_would_on_the_frame() {
    let lobby = Lobby::new(json!({ "id": "door" })).await;
    enrol(&lobby.0, "real", read_data(REAL)).await;
    let both = scene(&[
        (&photo(ANN, 2), 250, [70, 120]),
        (&photo(ANN, 2), 250, [320, 120]),
    ]);
    let heic = read_data("inputs/photos/same/photo.heic");

    for format in ["jpeg", "webp"] {
        let flags = [&real_models()[..], &["--format", format]].concat();
        for (liveness, frame, expected) in [
            ("off", heic.clone(), "allow ann"),
            ("off", at_gate(STRANGER, 250), "deny unknown"),
            ("off", both.clone(), "retry several_faces"),
            ("strict", read_data(REAL), "allow real"),
            ("strict", read_data(SPOOFS[0]), "deny spoof"),
            ("strict", read_data(SPOOFS[1]), "deny spoof"),
        ] {
            set_liveness(&lobby.0, "default", liveness).await;
            command(&lobby.0, "gates clear-spoofs door").await;
            assert_eq!(gist(&lobby.attempt(&flags, &[frame]).await), expected);
        }
    }
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn a_claim_admits_only_the_person_claimed() {
    let lobby = Lobby::new(json!({ "id": "door" })).await;
    enrol(&lobby.0, "bob", photo(BOB, 1)).await;

    for (claim, expected) in [("ann", "allow"), ("bob", "deny")] {
        let flags = [&real_models()[..], &["--claim", claim]].concat();
        let answer = lobby.attempt(&flags, &[at_gate(ANN, 250)]).await;
        assert_eq!(answer["decision"], expected, "{answer}");
    }
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn a_crop_cannot_get_a_passer_by_round_the_gates_region() {
    let left = json!({ "x": 0.0, "y": 0.0, "width": 0.45, "height": 1.0 });
    let lobby = Lobby::new(json!({ "id": "door", "region": left })).await;
    let at = |x| [scene(&[(&photo(ANN, 2), 250, [x, 120])])];

    let outside = lobby.attempt(&real_models(), &at(380)).await;
    let inside = lobby.attempt(&real_models(), &at(20)).await;

    assert_eq!(gist(&outside), "retry outside_region");
    assert_eq!(gist(&inside), "allow ann");
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn the_trace_of_a_decision_has_the_gates_stages_and_the_nodes() {
    let lobby = Lobby::new(json!({ "id": "door" })).await;

    let answer = lobby.attempt(&real_models(), &[at_gate(ANN, 250)]).await;

    let path = format!("/v1/traces/{}", answer["trace_id"].as_str().unwrap());
    let trace = soon(poll(async || {
        Some(lobby.0.admin().get(&path).await).filter(|it| it.status == 200)
    }))
    .await;
    for stage in ["gate_decode", "gate_detect", "gate_encode", "embed"] {
        assert!(trace.text().contains(stage), "{trace:?}");
    }
}
