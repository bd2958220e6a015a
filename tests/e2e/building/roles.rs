//! Every route against every role, token expiry and revocation, tickets, and the audit log.

use std::collections::BTreeSet;

use http::Method;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::*;

const ROLES: [(&str, char); 6] = [
    ("guard", 'g'),
    ("operator", 'p'),
    ("enroller", 'e'),
    ("auditor", 'a'),
    ("subscriber", 's'),
    ("owner", 'o'),
];

/// Who may call each, by the letters above; `*` where a token that is limited to zones may not.
const ROUTES: &str = "
    opea  GET groups
    opea  GET schedules, GET schedules/{id}, GET calendars, GET calendars/{id}, GET shifts, GET shifts/{id}
    ope   PUT people/{id}, POST roster
    ope   POST people/{id}/photos, PUT people/{id}/photos, DELETE people/{id}/photos
    opa   GET roster, GET attempts, GET attempts/{id}
    opa   GET attendance, GET people/{id}/corrections
    opa*  GET people/{id}/receipts, GET usage, GET stages, GET traces, GET traces/{id}, GET tail, GET doctor
    op    DELETE people/{id}, POST people/{id}/corrections, PUT zones/{id}
    op    POST gates, PATCH gates/{id}, DELETE gates/{id}, GET attempts/{id}/image, DELETE attempts/{id}
    op*   DELETE zones/{id}, PUT schedules/{id}, DELETE schedules/{id}, PUT calendars/{id}
    op*   DELETE calendars/{id}, PUT shifts/{id}, DELETE shifts/{id}, POST purge, POST explain, POST reload
    op*   GET log-level, PUT log-level, GET keys, POST keys, GET keys/{id}, PATCH keys/{id}, DELETE keys/{id}
    op    POST gates/{id}/certificate, DELETE gates/{id}/certificate
    opa*  GET nodes, GET changes, GET clock, GET retention, GET rollout, GET embedder, GET recognition
    o     POST nodes, DELETE nodes/{id}, POST nodes/{id}/names, PUT campuses/{id}, POST rollout, DELETE rollout
    o     PUT embedder, POST embedder/files, POST embedder/rollback
    op    GET gates/{id}/code
    ope   POST phones, DELETE phones/{id}
    opa   GET phones
    opegas GET session, DELETE session, POST session/links
    ope   POST photos/check, DELETE people/{id}/learned
    opa*  GET timeline
    opega GET campuses, GET people, GET people/{id}, GET people/{id}/access, GET zones, GET zones/{id}
    ope   POST people/{id}/discard
    op    GET people/{id}/archive
    op*   PUT groups/{id}, DELETE groups/{id}, POST clock
    o     POST retention
    opea  GET people/{id}/history, GET shifts/{id}/history
    opa   GET leave, GET rota, GET months
    op    POST people/{id}/leave, DELETE people/{id}/leave, POST people/{id}/rota, POST people/{id}/swap
    op    POST leave, POST rota, GET people/{id}/erasure, POST people/{id}/erasure
    op*   POST calendars/{id}/import, POST months/{id}/close, POST months/{id}/reopen
    opa   GET events/export
    opa*  GET deliveries
    op*   PUT deliveries/{id}
    opeg  POST visitors, POST visitors/{id}/end, POST people/{id}/codes, DELETE people/{id}/codes
    opga  GET gates, GET gates/{id}, GET events/search, GET muster, GET visits, GET alarms
    opg   DELETE people/{id}/passback, POST gates/{id}/door, POST zones/{id}/lockdown, POST alarms/acknowledge
    opg   GET events/{id}/face
    ope   POST roster/headings, GET imports, POST imports, GET imports/{id}, DELETE imports/{id}
    ope   POST imports/{id}/preview, PUT imports/{id}/photos, POST imports/{id}/start
    opa*  GET traffic, GET engine
    op*   GET config
    o     GET backups, POST backups, GET backups/{id}, DELETE backups/{id}, PUT backup/schedule, DELETE backup/schedule
    opgas GET events, POST tickets
    oa*   GET audit, GET audit/verify
    o     GET tokens, POST tokens, DELETE tokens/{id}, POST backup, POST upgrade";

pub async fn holder(node: &Node, flags: &str) -> Client {
    let token = json_of(node, &format!("tokens add {flags}")).await;
    node.anonymous_admin()
        .bearer(token["token"].as_str().unwrap())
}

pub async fn status(client: &Client, request: &str, body: &str) -> u16 {
    let (method, path) = request.split_once(' ').unwrap();
    let (method, path) = (method.parse::<Method>().unwrap(), format!("/v1/{path}"));
    client
        .open(method, &path, full(body.to_owned()))
        .await
        .unwrap()
        .status()
        .as_u16()
}

#[tokio::test]
async fn every_route_takes_its_roles_and_no_other() {
    let node = admin_only().await;
    // So that the owner's upgrade is refused, and starts nothing.
    std::fs::remove_file(node.path("menshen")).unwrap();
    let anyone = node.anonymous_admin();
    let gate = anyone.bearer(&add_gate(&node, json!({ "id": "g", "rights": ["events"] })).await);
    let mut callers = Vec::new();
    for (role, letter) in ROLES {
        callers.push((
            holder(&node, &format!("all-{role} --role {role}")).await,
            letter,
            false,
        ));
        if role != "owner" {
            callers.push((
                holder(&node, &format!("some-{role} --role {role} --zones default")).await,
                letter,
                true,
            ));
        }
    }
    let mut tested = BTreeSet::from(
        [
            "POST recognize",
            "POST session",
            "GET session/methods",
            "POST session/oidc",
        ]
        .map(String::from),
    );
    for line in ROUTES.trim().lines() {
        let (allowed, routes) = line.trim().split_once(' ').unwrap();
        for route in routes.trim().split(", ") {
            tested.insert(route.to_owned());
            let request = route
                .replace("{id}", "default")
                .replace("{name}", "default");
            for (client, expected) in [(&anyone, 401), (&anyone.bearer("guess"), 401), (&gate, 403)]
            {
                assert_eq!(status(client, &request, "").await, expected, "{route}");
            }
            for (client, letter, is_limited) in &callers {
                let may = allowed.contains(*letter) && !(*is_limited && allowed.contains('*'));
                let status = status(client, &request, "").await;
                let lacks_models = route == "POST photos/check" && status == 503;
                assert!(status != 401, "{route} {letter}: {status}");
                assert!((status < 500 || lacks_models), "{route} {letter}: {status}");
                assert_eq!(status != 403, may, "{route} {letter} {is_limited}");
            }
        }
    }

    let document = anyone.get("/v1/openapi.json").await.json();
    let described = document["paths"]
        .as_object()
        .unwrap()
        .iter()
        .flat_map(|(path, item)| {
            let methods = item.as_object().unwrap().keys();
            methods.map(move |method| format!("{} {}", method.to_uppercase(), &path[4..]))
        });
    assert_eq!(BTreeSet::from_iter(described), tested);
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/openapi.json");
    if std::env::var_os("MENSHEN_PIN").is_some() {
        let mut text = Vec::new();
        let format = serde_json::ser::PrettyFormatter::with_indent(b" ");
        let mut writer = serde_json::Serializer::with_formatter(&mut text, format);
        serde::Serialize::serialize(&document, &mut writer).unwrap();
        std::fs::write(file, text).unwrap();
    }
    let published: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    assert!(
        document == published,
        "docs/openapi.json is out of date; set MENSHEN_PIN=1"
    );
}

#[tokio::test]
async fn a_token_that_is_limited_to_a_zone_sees_and_gives_nothing_of_another() {
    let node = without_models().await;
    for zone in ["lab", "vault"] {
        command(&node, &format!("people groups --add {zone}")).await;
        command(&node, &format!("zones set {zone} --groups {zone}")).await;
        command(
            &node,
            &format!("people add {zone} --name N --groups {zone} --cards {zone}"),
        )
        .await;
        present(
            &gate(&node, &format!("{zone} --zone {zone}")).await,
            &format!("card={zone}"),
            "",
        )
        .await;
    }
    command(&node, "people add both --name N --groups lab,vault").await;
    let lab = holder(&node, "lab --role operator --zones lab").await;

    for (list, field, own) in [
        ("people", "people", 2),
        ("attendance", "people", 2),
        ("zones", "zones", 1),
        ("gates", "gates", 1),
        ("events/search", "events", 1),
    ] {
        let reply = lab.get(&format!("/v1/{list}")).await.json();
        assert_eq!(reply[field].as_array().unwrap().len(), own, "{list}");
    }
    assert_eq!(lab.get("/v1/roster").await.text().lines().count(), 3);
    let rows = lab
        .post(
            "/v1/roster",
            "id,name,group,card\nvault,N,lab,\nx,N,lab,vault",
        )
        .await
        .json();
    assert_eq!(columns(&rows["rows"], &["outcome"]), ["rejected"; 2]);
    for (request, body, expected) in [
        ("PUT people/new", r#"{"name": "N", "groups": ["lab"]}"#, 201),
        ("PUT people/new", r#"{"groups": ["lab", "vault"]}"#, 403),
        ("PUT people/vault", r#"{"groups": ["lab"]}"#, 403),
        ("PUT people/both", r#"{"cards": ["1"]}"#, 403),
        ("POST people/both/codes", "{}", 403),
        ("POST people/both/photos", "x", 403),
        ("DELETE people/both", "", 403),
        ("DELETE people/vault", "", 404),
        ("GET people/vault", "", 404),
        ("GET attendance?person=vault", "", 404),
        ("PUT zones/vault", "{}", 403),
        ("PUT zones/lab", r#"{"campus": "north"}"#, 403),
        ("PATCH gates/lab", r#"{"zone": "vault"}"#, 403),
        ("POST gates", r#"{"id": "new"}"#, 403),
        ("DELETE gates/vault", "", 404),
        ("GET events?zone=vault", "", 403),
        ("GET events/search?zone=vault", "", 403),
    ] {
        assert_eq!(
            status(&lab, request, body).await,
            expected,
            "{request} {body}"
        );
    }
    let tomorrow = Timestamp::now() + SignedDuration::from_hours(24);
    let visit = |zones| {
        json!({ "name": "V", "host": "both", "zones": zones, "valid_until": tomorrow }).to_string()
    };
    assert_eq!(
        status(&lab, "POST visitors", &visit(["lab", "vault"])).await,
        403
    );
    assert_eq!(
        status(&lab, "POST visitors", &visit(["lab", "lab"])).await,
        201
    );
    let enroller = holder(&node, "desk --role enroller").await;
    assert_eq!(
        status(&enroller, "PUT people/lab", r#"{"status": "blocked"}"#).await,
        403
    );
}

#[tokio::test]
async fn a_stream_ends_with_its_token_whether_it_was_opened_by_that_or_by_a_ticket() {
    let node = without_models().await;
    command(&node, "zones set yard").await;
    let lobby = gate(&node, "lobby").await;
    let yard = gate(&node, "yard --zone yard").await;
    present(&yard, "card=1", "").await;
    present(&lobby, "card=1", "").await;
    let token = json_of(&node, "tokens add screen --role subscriber --zones default").await;
    let (browser, token) = (node.h2(), token["token"].as_str().unwrap());
    let ticket = browser.bearer(token).post("/v1/tickets", "").await.json();
    let query = format!(
        "?last_event_id=0&ticket={}",
        ticket["ticket"].as_str().unwrap()
    );

    let head = browser
        .open(Method::GET, &format!("/v1/events{query}"), empty())
        .await
        .unwrap();
    assert_eq!(head.headers()["access-control-allow-origin"], "*");
    assert_eq!(
        status(&node.anonymous_admin(), &format!("GET people{query}"), "").await,
        401
    );
    assert_eq!(status(&browser, "GET events?ticket=guess", "").await, 401);
    let mut streams = [
        Subscription::open(&browser, &query, "").await,
        Subscription::open(&node.anonymous_admin(), &query, "").await,
        Subscription::open(&browser.bearer(token), "", "0").await,
    ];
    for stream in &mut streams {
        assert_eq!(stream.next().await.data["gate"], "lobby");
    }
    command(&node, "tokens revoke screen").await;
    for stream in &mut streams {
        assert!(stream.next_or_end().await.is_none());
    }
    assert_eq!(
        status(&browser, &format!("GET events{query}"), "").await,
        401
    );

    let brief = json!({ "id": "brief", "role": "auditor", "valid_until": Timestamp::now() + SignedDuration::from_secs(3) });
    let brief = node
        .admin()
        .post("/v1/tokens", brief.to_string())
        .await
        .json();
    let brief = browser.bearer(brief["token"].as_str().unwrap());
    assert!(
        Subscription::open(&brief, "", "")
            .await
            .next_or_end()
            .await
            .is_none()
    );
    assert_eq!(status(&brief, "GET events", "").await, 401);
}

#[tokio::test]
async fn each_change_and_export_is_in_the_audit_log_under_its_token() {
    let node = admin_only().await;
    command(&node, "tokens add mei --role owner --token-file mei.token").await;
    let deeds = [
        ("people add ann --name Ann", "person.add"),
        ("people set ann --consent", "person.change"),
        ("people photos ann --none", "photos.erase"),
        ("people qr ann --out ann.svg", "code.issue"),
        ("people qr ann --revoke", "code.revoke"),
        ("people reset-passback ann", "passback.reset"),
        (
            "attendance correct ann 2026-01-05 --excused --note ill",
            "attendance.correct",
        ),
        ("attendance", "attendance.report"),
        ("people list", "people.list"),
        ("events", "events.search"),
        ("people archive ann", "person.archive"),
        ("attendance --out a.csv", "attendance.export"),
        ("people export p.xlsx", "people.export"),
        ("people erase ann", "person.erase"),
        ("calendars set c", "calendar.set"),
        ("schedules set s --hours 9:00-10:00", "schedule.set"),
        ("shifts set s --hours 9:00-10:00", "shift.set"),
        ("zones set z", "zone.set"),
        ("gates add g", "gate.add"),
        ("gates set g --direction in", "gate.change"),
        ("gates revoke g", "gate.revoke"),
        ("zones delete z", "zone.delete"),
        ("shifts delete s", "shift.delete"),
        ("schedules delete s", "schedule.delete"),
        ("calendars delete c", "calendar.delete"),
        ("purge --tag t", "cache.purge"),
        ("backup b", "backup"),
        ("tokens revoke mei", "token.revoke"),
    ];
    for (line, _) in deeds {
        command(&node, &format!("{line} --admin-token-file mei.token")).await;
    }
    refuses(
        &node,
        "zones set z --admin-token-file mei.token",
        "was revoked",
    )
    .await;

    let log = columns_of(&node, "audit list", &["by", "action"]).await;
    assert_eq!(log[0], "owner token.add");
    assert_eq!(log[1..], deeds.map(|(_, action)| format!("mei {action}")));
    let head = json_of(&node, "audit verify").await;
    command(
        &node,
        &format!("audit verify --head {}", head["head"].as_str().unwrap()),
    )
    .await;

    let store = node.store();
    store
        .execute("UPDATE audit SET actor = 'owner' WHERE number = 11", [])
        .unwrap();
    refuses(&node, "audit verify", "entry 11 is changed").await;
}
