//! The admin API's records, which need no models.

use http::Method;
use serde_json::json;

use super::support::*;
use crate::harness::*;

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
    put(&admin, path, json!({ "groups": ["night", "lab"] })).await;
    let floors = json!({ "peak_liveness": "off", "peak_false_accept_target": 0.01 });
    put(&admin, "/v1/zones/lab", floors).await;
    put(&admin, "/v1/zones/lab", json!({ "peak_liveness": null })).await;
    let mut gate = json!({
        "id": "007", "zone": "lab", "rights": ["offline", "vectors"], "purpose": "attendance",
        "direction": "in", "counts_attendance": true,
        "region": { "x": 0.1, "y": 0.0, "width": 0.7, "height": 1.0 },
    });
    add_gate(&node, gate.clone()).await;
    (gate["lockdown"], gate["held_until"]) = (json!(false), json!(null));
    (gate["direction"], gate["certified_until"]) = (json!(null), json!(null));
    let change = full(r#"{"direction": null}"#);
    let changed = admin
        .call(Method::PATCH, "/v1/gates/007", change)
        .await
        .json();
    (gate["door"], gate["order"], gate["version"]) =
        (json!(null), json!(null), changed["version"].clone());
    assert_eq!(changed, gate);

    node.restart().await;

    let admin = node.admin();
    let person = json!({
        "id": "00/张", "name": "Wei", "consent": true, "photos": 0, "learning_consent": false, "learned": [],
        "campuses": ["default"], "groups": ["lab", "night"], "cards": [], "status": "active",
        "valid_from": null, "valid_until": null, "shift": null, "visit": null,
        "lost_cards": [], "barred": null, "has_pin": false, "version": admin.get("/v1/people/00%2F%E5%BC%A0").await.json()["version"],
        "consented_at": created.json()["consented_at"],
    });
    assert_eq!(admin.get(path).await.json(), person);
    let people = admin.get("/v1/people").await;
    assert_eq!(people.json(), json!({ "people": [person], "next": null }));
    assert_eq!(people.header("cache-control"), "no-store");
    assert_eq!(
        admin.get("/v1/gates").await.json(),
        json!({ "gates": [gate] })
    );
    let zone = |id, liveness, cut, floor: Option<f64>| {
        json!({
            "id": id, "campus": "default", "groups": [], "liveness": liveness, "liveness_cut": cut,
            "false_accept_target": 0.0001, "second_look": "doubtful", "retries": 3,
            "peak_liveness": null, "peak_false_accept_target": floor, "keep_attempts_days": 0,
            "schedule": "always", "group_schedules": {}, "anti_passback_minutes": 0,
            "card_and_face": false, "max_stale_seconds": 259_200, "when_stale": "exit_only",
            "card_and_pin": false, "screen_name": "initials", "show_faces": false,
            "pass_first": false, "time_zone": jiff::tz::TimeZone::system().iana_name().unwrap_or("UTC"),
        })
    };
    let zones = [
        zone("default", "balanced", 0.5, None),
        zone("lab", "strict", 0.8, Some(0.01)),
    ];
    assert_eq!(admin.get("/v1/zones").await.json()["zones"], json!(zones));

    assert_eq!(delete(&admin, path).await.json()["id"], "00/张");
    assert_eq!(admin.get(path).await.problem(), "404 not_found");
}

#[tokio::test]
async fn a_mistake_is_a_problem_that_names_its_cause_and_changes_nothing() {
    let node = admin_only().await;
    for group in ["b", "c"] {
        put(&node.admin(), &format!("/v1/groups/{group}"), json!({})).await;
    }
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
        ("PUT zones/a", r#"{"retries": 11}"#, 400, "0 to 10"),
        ("PUT people/1", r#"{"campuses": []}"#, 400, "1 to 16"),
        ("PUT zones/a", r#"{"schedule": "b"}"#, 422, "no schedule"),
        (
            "PUT zones/a",
            r#"{"groups": ["b"], "group_schedules": {"c": "always"}}"#,
            400,
            "not among",
        ),
        (
            "PUT zones/a",
            r#"{"time_zone": "UTC"}"#,
            400,
            "a whole campus's",
        ),
        ("DELETE zones/default", "", 409, "built in"),
        (
            "PUT schedules/a",
            r#"{"hours": ["mo 9:00-10:00"]}"#,
            400,
            "not one of mon",
        ),
        ("PUT schedules/a", "{}", 400, "1 to 64 hours"),
        (
            "PUT schedules/always",
            r#"{"hours": ["9:00-10:00"]}"#,
            409,
            "built in",
        ),
        (
            "PUT shifts/a",
            r#"{"hours": ["9:00-10:00"], "calendar": "b"}"#,
            422,
            "no calendar",
        ),
        (
            "PUT calendars/a",
            r#"{"holidays": ["1/2/2027"]}"#,
            400,
            "the day or the month first",
        ),
        ("DELETE calendars/default", "", 409, "is used by"),
        (
            "PUT people/1",
            r#"{"name": "A", "cards": ["000"]}"#,
            400,
            "all zeros",
        ),
        (
            "PUT people/1",
            r#"{"name": "A", "shift": "b"}"#,
            422,
            "no shift",
        ),
        (
            "PUT people/1",
            r#"{"name": "A", "valid_from": "2027-01-02", "valid_until": "2027-01-01"}"#,
            400,
            "must be after",
        ),
        ("POST roster", "a,b", 422, "headings id and name"),
        (
            "POST tokens",
            r#"{"id": "owner", "role": "auditor"}"#,
            409,
            "taken",
        ),
        (
            "GET attendance?from=2025-01-01&to=2026-12-31",
            "",
            400,
            "1 to 366 days",
        ),
        ("GET people?limit=501", "", 400, "1 to 500"),
        ("POST gates", "{}", 400, "needs an"),
        ("PATCH gates/dock", "{}", 404, "no gate"),
        ("PATCH gates/lobby", r#"{"id": "a"}"#, 400, "cannot be"),
        ("PATCH gates/lobby", r#"{"zone": "b"}"#, 422, "no zone"),
        ("PATCH gates/lobby", r#"{"region": {}}"#, 400, "region: "),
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
        assert_eq!(reply.problem()[..3], status.to_string(), "{request}");
        assert!(reply.text().contains(cause), "{request}: {reply:?}");
    }
    assert_eq!(state().await, before);
}
