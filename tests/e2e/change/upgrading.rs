//! `menshen upgrade`.

use std::net::UdpSocket;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;

use rustix::process::Signal;

use super::*;
use crate::recognition::photos::*;
use crate::recognition::support::*;

#[apply(every_protocol)]
async fn each_old_process_finishes_its_streams_even_as_they_move_and_then_ends(protocol: Protocol) {
    let mut origin = Origin::start().await;
    let mut node = node_with(&origin).start().await;
    let mut streams = Vec::new();
    for (before, after) in [(1, 3), (3, 2), (2, 1)] {
        for _ in 0..4 {
            let client = node.client(protocol);
            streams.push((Open::stream(&client, &mut origin).await, client));
        }
        node.edit_config(
            &format!("workers = {before}"),
            &format!("workers = {after}"),
        );
        node.upgrade().await;
        for (stream, client) in &mut streams {
            if matches!(protocol, Protocol::H3 | Protocol::H3S2n) {
                client.rebind(UdpSocket::bind("127.0.0.1:0").unwrap());
            }
            stream.flows().await;
        }
    }
    node.metric_reaches("menshen_draining_processes", 3).await;
    node.reload("\"one\"", "\"two\"").await;
    for _ in 0..12 {
        assert_eq!(node.client(protocol).get("/").await.text(), "two");
    }

    for (stream, _client) in streams {
        stream.ends_whole().await;
    }
    assert!(node.exit_status().await.success());
    node.metric_reaches("menshen_draining_processes", 0).await;
    assert_eq!(json_of(&node, "usage").await["total"]["requests"], 24);
}

#[tokio::test]
async fn the_old_process_carries_on_whatever_becomes_of_the_new_one() {
    let mut origin = Origin::start().await;
    let node = node_with(&origin)
        .route("cache = true")
        .workers(2)
        .start()
        .await;
    let client = node.h3();
    let mut stream = Open::stream(&client, &mut origin).await;
    let mut refused = async |reason: &str| {
        refuses(&node, "upgrade", reason).await;
        stream.flows().await;
        for client in [&client, &node.h3(), &node.client(Protocol::H1)] {
            assert_eq!(client.get("/").await.text(), "one");
        }
    };

    node.edit_config("reply", "replay");
    refused("unknown key \"replay\"").await;
    node.edit_config("replay", "reply");
    let program = node.path("menshen");
    std::fs::remove_file(&program).unwrap();
    refused("cannot run ./menshen").await;
    // The second script exits after the old process has released the disk.
    for script in [
        "exit 3",
        r#"echo '{"ready":{"version":"9"}}' >&0; grep -aq '"go"'; exit 3"#,
    ] {
        std::fs::write(&program, format!("#!/bin/sh\n{script}\n")).unwrap();
        std::fs::set_permissions(&program, PermissionsExt::from_mode(0o755)).unwrap();
        refused("ended before it served (exit status: 3)").await;
    }
    command(&node, "purge --tag a").await;

    std::fs::remove_file(&program).unwrap();
    symlink(env!("CARGO_BIN_EXE_menshen"), &program).unwrap();
    node.upgrade().await;
    stream.ends_whole().await;
}

#[tokio::test]
async fn the_disk_cache_passes_to_the_new_process_and_stopping_that_stops_the_old() {
    let mut origin = Origin::start().await;
    let mut node = node_with(&origin)
        .route("cache = true")
        .limit("drain_timeout = \"200ms\"")
        .start()
        .await;
    let (client, first) = (node.h2(), node.pid());
    let response = client.start_get("/events/page");
    origin
        .respond(200, &[("cache-control", "max-age=600")], full("kept"))
        .await;
    reply_to(response).await;
    let mut stream = Open::stream(&client, &mut origin).await;

    node.upgrade().await;
    assert_eq!(
        soon(client.with_new_connection().get("/events/page"))
            .await
            .text(),
        "kept"
    );
    let files = std::fs::read_dir(format!("/proc/{first}/fd"))
        .unwrap()
        .flatten();
    assert!(
        !files
            .filter_map(|it| it.path().read_link().ok())
            .any(|file| file.ends_with("cache.db"))
    );
    stay_silent_for(400).await;
    stream.flows().await;

    node.stop().await;
}

#[tokio::test]
async fn the_old_process_does_not_serve_what_the_new_one_has_purged() {
    let mut origin = Origin::start().await;
    let node = node_with(&origin).route("cache = true").start().await;
    let client = node.client(Protocol::H1);
    let response = client.start_get("/events/page");
    let fresh = [("cache-control", "max-age=600"), ("cache-tag", "a")];
    origin.respond(200, &fresh, full("old")).await;
    reply_to(response).await;
    let _origin = origin.echoing();

    node.upgrade().await;
    command(&node, "purge --tag a").await;

    // On a slow machine the old process has closed the connection by now.
    if let Ok(response) = soon(client.start_get("/events/page")).await {
        assert_ne!(Reply::read(response).await.unwrap().text(), "old");
    }
}

#[tokio::test]
async fn under_systemd_the_old_process_makes_way_when_the_new_one_crashes() {
    let mut origin = Origin::start().await;
    let mut node = node_with(&origin)
        .env("NOTIFY_SOCKET", "/nowhere")
        .start()
        .await;
    let _stream = Open::stream(&node.h2(), &mut origin).await;
    node.upgrade().await;

    node.signal(Signal::KILL);

    assert_eq!(node.exit_status().await.code(), Some(1));
}

#[tokio::test]
async fn the_old_process_feeds_the_new_ones_events_and_knows_of_a_revocation_before_it_is_confirmed()
 {
    let building = Building::synthetic(Protocol::H2).await;
    let node = &building.node;
    let mut events = Subscription::to(node).await;
    let mut gates = Vec::new();
    for id in 0..8 {
        let token = add_gate(
            node,
            json!({ "id": format!("g{id}"), "rights": ["events"] }),
        )
        .await;
        let mut wire = node.connect_raw().await;
        // A head that is left unfinished keeps the connection on the old process.
        wire.send(format!(
            "POST /v1/tickets HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token}\r\n"
        ))
        .await;
        gates.push(wire);
    }

    node.upgrade().await;
    for (id, mut wire) in gates.into_iter().enumerate() {
        if id > 0 {
            delete(&node.admin(), &format!("/v1/gates/g{id}")).await;
        }
        let status = if id > 0 { 401 } else { 200 };
        let head = wire.send("\r\n").await.read_head().await;
        assert!(head.starts_with(&format!("HTTP/1.1 {status}")), "{head}");
        assert_contains(&head, "connection: close");
    }
    assert_eq!(decide(&building.gate(), drawing(ANN, 2)).await, "allow ann");
    assert_eq!(gist(&events.next().await.data), "allow ann");
}
