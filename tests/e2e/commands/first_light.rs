//! The README's quick start, from an empty folder to an `allow`.

use std::path::Path;
use std::process::Stdio;

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::harness::*;
use crate::recognition::photos::{ANN, drawing};

fn data_path(name: &str) -> String {
    test_data(name).display().to_string()
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn the_commands_that_serve_prints_lead_to_an_allow() {
    let folder = TempDir::new().unwrap();
    std::fs::copy(
        data_path("faces/liveness/real/image_T1.jpg"),
        folder.path().join("me.jpg"),
    )
    .unwrap();
    let mut command = menshen(folder.path());
    command.arg("serve").args(ANY_PORTS).args([
        "--data-dir",
        "my node's data",
        "--models",
        &data_path("models"),
    ]);
    let mut node = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut printed = BufReader::new(node.stdout.take().unwrap()).lines();
    let mut log = BufReader::new(node.stderr.take().unwrap()).lines();
    while !within(120, log.next_line())
        .await
        .unwrap()
        .unwrap()
        .contains("recognition is ready")
    {}

    let mut outputs = Vec::new();
    while outputs.len() < 3 {
        let line = soon(printed.next_line()).await.unwrap().unwrap();
        if line.contains(env!("CARGO_BIN_EXE_menshen")) {
            let output = run(tokio::process::Command::new("sh")
                .args(["-c", &line])
                .current_dir(&folder))
            .await;
            assert!(output.success, "{line}: {output:?}");
            outputs.push(output);
        }
    }

    let decision = outputs[2].json();
    assert_eq!(decision["decision"], "allow");
    assert_eq!(decision["person"]["name"], "My Name");
}

/// `menshen gate`, in the node's folder.
async fn gate(node: &Node, nodes: &[String], ca: &Path, photos: &[&str]) -> Output {
    let mut command = menshen(&node.path(""));
    command
        .args(["gate", "--token-file", "gate.token", "--ca"])
        .arg(ca);
    run(command
        .args(nodes.iter().flat_map(|url| ["--node", url]))
        .args(photos))
    .await
}

#[apply(both_quic_stacks)]
async fn a_gate_prints_any_decision_and_names_the_cause_when_there_is_none(protocol: Protocol) {
    let node = Node::with_models(Models::Synthetic).start().await;
    let ca = node.ca();
    let urls = [format!(
        "https://localhost:{}",
        node.address(protocol).port()
    )];
    for number in 1..=3 {
        node.write(&format!("{number}.jpg"), drawing(ANN, number));
    }
    let output = gate(&node, &urls, &ca, &["2.jpg"]).await;
    output.assert_fails_with("there is no gate.token");
    for words in [
        &["gates", "add", "lobby", "--token-file", "gate.token"][..],
        &["zones", "set", "default", "--liveness", "off"],
    ] {
        assert!(node.run(words).await.success);
    }

    let stranger = gate(&node, &urls, &ca, &["2.jpg"]).await;
    assert!(stranger.success, "{stranger:?}");
    assert!(stranger.json()["decision"] == "deny", "{stranger:?}");

    command(&node, "people add 7 --name 张伟 --consent 1.jpg").await;
    let after_a_dead_node = ["https://127.0.0.1:1".to_owned(), urls[0].clone()];
    assert_eq!(
        gate(&node, &after_a_dead_node, &ca, &["2.jpg", "3.jpg"])
            .await
            .json()["person"]["name"],
        "张伟"
    );

    let output = gate(&node, &urls, &ca, &["menshen.toml"]).await;
    output.assert_fails_with("(bad_image)");
    node.write("other.pem", tls::Identity::new("other").cert);
    let output = gate(&node, &urls, &node.path("other.pem"), &["2.jpg"]).await;
    output.assert_fails_with("--ca must be");
}
