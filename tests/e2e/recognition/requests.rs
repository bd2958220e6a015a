//! The forms that a gate's request may take, and its refusals.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::future::join_all;
use http::Method;
use serde_json::json;

use super::photos::*;
use super::support::*;
use crate::harness::*;

#[apply(every_protocol)]
async fn a_frame_comes_bare_in_a_form_or_in_json(protocol: Protocol) {
    let building = Building::synthetic(protocol).await;
    let gate = building.gate();
    // Bytes after a JPEG's end are ignored, and make this one too large to unpack on a worker.
    let large = [drawing(ANN, 2), vec![0; 300 << 10].into()].concat().into();

    for frame in [drawing(ANN, 2), large] {
        let json = json!({ "image": STANDARD.encode(&frame) }).to_string();
        for (gate, body) in [
            (
                gate.with_header("content-type", "text/plain"),
                frame.to_vec(),
            ),
            (
                gate.with_header("content-type", "application/json"),
                json.into(),
            ),
            form(&gate, "cut", &[&frame]),
        ] {
            assert_eq!(decide(&gate, body).await, "allow ann");
        }
    }
}

#[apply(every_protocol)]
async fn a_bad_request_is_refused_with_its_cause_and_recorded_nowhere(protocol: Protocol) {
    let building = Building::synthetic(protocol).await;
    let gate = building.gate();

    let whole = drawing(ANN, 2).to_vec();
    let mut vast = whole.clone();
    // The height and the width in the JPEG's frame header.
    let size = memchr::memmem::find(&vast, b"\xff\xc0").unwrap() + 5;
    vast[size..size + 4].copy_from_slice(&30_000u16.to_be_bytes().repeat(2));

    for (bytes, status, code, cause) in [
        (&vast[..], 413, "too_large", "30000×30000"),
        (b"", 400, "bad_image", "empty"),
        (b"<html>Not found</html>", 400, "bad_image", "HTML"),
        (&whole[..whole.len() / 2], 400, "bad_image", "truncated"),
    ] {
        let bytes = bytes::Bytes::copy_from_slice(bytes);
        let at_gate = recognize(&gate, bytes.clone()).await;
        assert!(at_gate.header("server-timing").contains("total;dur="));
        for reply in [at_gate, add_photo(&building.node, "ann", bytes).await] {
            assert_eq!(reply.problem(), format!("{status} {code}"));
            assert!(reply.text().contains(cause), "{reply:?}");
        }
    }
    for (path, status, code) in [
        ("/v1/recognize?purpose=lunch", 400, "bad_request"),
        ("/v1/recognize?porpose=access", 400, "bad_request"),
        ("/v1/events", 405, "method_not_allowed"),
        ("/v1/gates", 404, "not_found"),
    ] {
        let reply = gate.post(path, drawing(ANN, 2)).await;
        assert_eq!(reply.problem(), format!("{status} {code}"));
    }
    assert_eq!(gate.get("/v1/recognize").await.header("allow"), "POST");
    assert_eq!(journal(&building).await.len(), 0);
}

#[apply(every_protocol)]
async fn only_a_standing_gates_token_gets_a_decision(protocol: Protocol) {
    let building = Building::synthetic(protocol).await;
    let (node, gate) = (&building.node, building.gate());
    let anyone = node.client(protocol);
    let owner = node.read("data/admin.token");
    assert_eq!(decide(&gate, drawing(ANN, 2)).await, "allow ann");

    assert_eq!(delete(&node.admin(), "/v1/gates/lobby").await.status, 204);
    add_gate(node, json!({ "id": "lobby" })).await;

    for client in [&anyone, &anyone.bearer("guess"), &gate] {
        let reply = recognize(client, drawing(ANN, 2)).await;
        assert_eq!(reply.problem(), "401 unauthorized");
        assert_eq!(reply.header("www-authenticate"), "Bearer");
    }
    let reply = recognize(&anyone.bearer(owner.trim()), drawing(ANN, 2)).await;
    assert_eq!(reply.problem(), "403 forbidden");
}

#[apply(every_protocol)]
async fn the_image_limits_hold_for_each_frame_and_for_all(protocol: Protocol) {
    let setup = Node::with_models(Models::Synthetic).recognition("gate_image_size = \"32KiB\"");
    let building = Building::with(setup.recognition("gate_image_megapixels = 1"), protocol).await;
    let (gate, blank) = (building.gate(), scene(&[]));
    let padded = [drawing(ANN, 2), vec![0; 32 << 10].into()].concat().into();

    for (frames, cause) in [
        (&[&blank, &padded][..], "frame 2: the image has"),
        (&[&padded; 2], "over 65536 bytes"),
        (&[&blank; 7], "over 2000000 pixels"),
    ] {
        let (gate, body) = form(&gate, "cut", frames);
        let reply = recognize(&gate, body).await;
        assert_eq!(reply.problem(), "413 too_large");
        assert!(reply.text().contains(cause), "{reply:?}");
    }

    let (upload, body) = feed();
    let reply = gate.start(Method::POST, "/v1/recognize", body);
    upload.send(vec![0xff; (64 << 10) + 1]).await;
    assert_eq!(soon(reply).await.unwrap().status(), 413);
    assert_eq!(decide(&gate, drawing(ANN, 2)).await, "allow ann");
}

#[apply(every_protocol)]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn a_full_queue_sheds_and_all_that_was_answered_is_recorded(protocol: Protocol) {
    let building = Building::with(Node::with_gates().recognition("queue = 1"), protocol).await;
    // Slow to decide and quick to send, so that the queue fills.
    let (gate, body) = form(&building.gate(), "cut", &[&photo(ANN, 2); 8]);

    let replies = join_all((0..16).map(|_| recognize(&gate, body.clone()))).await;

    let (shed, decided): (Vec<_>, Vec<_>) = replies.iter().partition(|reply| reply.status == 503);
    assert!(!shed.is_empty() && !decided.is_empty());
    for reply in shed {
        assert_eq!(gist(&reply.json()), "fallback overloaded");
    }
    assert!(
        decided
            .iter()
            .all(|reply| gist(&reply.json()) == "allow ann")
    );
    assert_eq!(journal(&building).await.len(), decided.len());
}

#[apply(every_protocol)]
async fn without_models_a_gate_is_told_to_fall_back(protocol: Protocol) {
    let node = Node::with_models(Models::None).start_unready().await;
    let token = add_gate(&node, json!({ "id": "lobby" })).await;
    add_person(&node, "ann").await;

    let reply = recognize(&node.client(protocol).bearer(&token), scene(&[])).await;

    assert_eq!(reply.status, 503);
    assert_eq!(gist(&reply.json()), "fallback unavailable");
    let refused = add_photo(&node, "ann", scene(&[])).await;
    assert_eq!(refused.problem(), "503 unavailable");
}

#[apply(every_protocol)]
async fn an_upload_that_stalls_gets_a_408_from_both_apis(protocol: Protocol) {
    let node = Node::with_models(Models::Synthetic)
        .limit("body_timeout = \"500ms\"")
        .start()
        .await;
    let gate = new_gate(&node, protocol, json!({ "id": "lobby" })).await;

    for (client, path) in [(gate, "/v1/recognize"), (node.admin(), "/v1/gates")] {
        let (_stalled, body) = feed();
        let reply = soon(client.call(http::Method::POST, path, body)).await;
        assert_eq!(reply.problem(), "408 body_timeout");
    }
}
