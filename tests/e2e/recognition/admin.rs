//! The admin API's records, which need no models.

use http::Method;
use serde_json::json;

use super::support::*;
use crate::harness::*;

#[tokio::test]
async fn every_route_needs_the_owners_token() {
    let node = admin_only().await;
    let anyone = node.anonymous_admin();
    let gate =
        anyone.bearer(&add_gate(&node, json!({ "id": "lobby", "rights": ["events"] })).await);

    for (method, path) in [
        (Method::GET, "/v1/people"),
        (Method::GET, "/v1/people/1"),
        (Method::PUT, "/v1/people/1"),
        (Method::DELETE, "/v1/people/1"),
        (Method::POST, "/v1/people/1/photos"),
        (Method::GET, "/v1/zones"),
        (Method::GET, "/v1/zones/default"),
        (Method::PUT, "/v1/zones/default"),
        (Method::GET, "/v1/gates"),
        (Method::POST, "/v1/gates"),
        (Method::DELETE, "/v1/gates/lobby"),
        (Method::GET, "/v1/events"),
    ] {
        for (client, status) in [(&anyone, 401), (&anyone.bearer("guess"), 401), (&gate, 403)] {
            let reply = client.call(method.clone(), path, empty()).await;
            assert_eq!(reply.problem().0, status, "{method} {path}");
        }
    }
}

#[tokio::test]
async fn records_keep_their_ids_and_fields_across_a_kill() {
    let mut node = admin_only().await;
    let (admin, path) = (node.admin(), "/v1/people/00%2F%E5%BC%A0");
    let saved_on_windows = "\u{feff}{\r\n\"name\": \"张伟\",\r\n\"consent\": true\r\n}\r\n";
    let created = admin.call(Method::PUT, path, full(saved_on_windows)).await;
    assert_eq!(created.status, 201);
    assert_eq!(
        put(&admin, path, json!({ "name": "Wei" })).await.status,
        200
    );
    put(&admin, "/v1/zones/lab", json!({ "liveness": "strict" })).await;
    put(&admin, "/v1/zones/lab", json!({ "liveness_cut": 0.8 })).await;
    let gate = json!({ "id": "007", "zone": "lab", "rights": ["offline", "vectors"] });
    add_gate(&node, gate.clone()).await;

    node.restart().await;

    let admin = node.admin();
    let person = json!({ "id": "00/张", "name": "Wei", "consent": true, "photos": 0 });
    assert_eq!(admin.get(path).await.json(), person);
    let people = admin.get("/v1/people").await;
    assert_eq!(people.json(), json!({ "people": [person], "next": null }));
    assert_eq!(people.header("cache-control"), "no-store");
    assert_eq!(
        admin.get("/v1/gates").await.json(),
        json!({ "gates": [gate] })
    );
    let zone = |id, liveness, cut| json!({ "id": id, "liveness": liveness, "liveness_cut": cut, "false_accept_target": 0.002 });
    let zones = [zone("default", "balanced", 0.5), zone("lab", "strict", 0.8)];
    assert_eq!(
        admin.get("/v1/zones").await.json(),
        json!({ "zones": zones })
    );

    assert_eq!(delete(&admin, path).await.json()["id"], "00/张");
    assert_eq!(admin.get(path).await.problem(), (404, "not_found".into()));
}

#[tokio::test]
async fn a_mistake_is_a_problem_that_names_its_cause_and_changes_nothing() {
    let node = admin_only().await;
    let admin = node.admin();
    add_gate(&node, json!({ "id": "lobby" })).await;
    let state = async || {
        let (people, zones) = (admin.get("/v1/people").await, admin.get("/v1/zones").await);
        [
            people.json(),
            zones.json(),
            admin.get("/v1/gates").await.json(),
        ]
    };
    let before = state().await;
    let huge = json!({ "name": "x".repeat(64 << 10) }).to_string();
    let deep = format!("{{\"name\": {}", "[".repeat(50_000));

    for (request, body, status, cause) in [
        ("PUT people/1", "", 400, "JSON object"),
        ("PUT people/1", "[\"Ann\", true]", 400, "JSON object"),
        ("PUT people/1", "{\"name\": \"A\"} x", 400, "trailing"),
        ("PUT people/1", &deep, 400, "expected a string"),
        ("PUT people/1", &huge, 413, "65536 bytes"),
        ("PUT people/1", "{\"consent\": true}", 400, "needs a name"),
        ("PUT people/1", "{\"consent\": \"no\"}", 400, "consent: "),
        ("PUT people/1%0A", "{\"name\": \"A\"}", 400, "control"),
        ("PUT people/%FF", "{\"name\": \"A\"}", 400, "UTF-8"),
        ("PUT zones/a", "{\"livenes\": \"off\"}", 400, "`livenes`"),
        ("PUT zones/a", "{\"liveness\": \"on\"}", 400, "balanced"),
        ("PUT zones/a", "{\"false_accept_target\": 0.2}", 400, "0.05"),
        ("POST gates", "{\"id\": 7}", 400, "id: "),
        ("POST gates", "{\"id\": \"lobby\"}", 409, "gate_exists"),
        ("POST gates", r#"{"id": "a", "zone": "b"}"#, 422, "no zone"),
        (
            "POST gates",
            r#"{"id": "a", "rights": [""]}"#,
            400,
            "events",
        ),
        ("DELETE gates/dock", "", 404, "no gate"),
        ("DELETE people/1", "", 404, "no person"),
        ("GET people?after=x", "", 400, "after"),
        ("GET nothing", "", 404, "no such route"),
        ("PATCH people/1", "", 405, "method_not_allowed"),
    ] {
        let (method, path) = request.split_once(' ').unwrap();
        let (method, path) = (method.parse().unwrap(), format!("/v1/{path}"));
        let reply = admin.call(method, &path, full(body.to_owned())).await;
        assert_eq!(reply.problem().0, status, "{request}: {reply:?}");
        assert!(reply.text().contains(cause), "{request}: {reply:?}");
    }
    assert_eq!(state().await, before);
}
