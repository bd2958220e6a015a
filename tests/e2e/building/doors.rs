//! Rules, cards, codes and visitors, at a gate.

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use super::*;
use crate::recognition::photos::*;

#[tokio::test]
async fn a_face_a_card_and_a_code_meet_the_same_rules_and_the_check_foretells_them() {
    let setup =
        Node::with_models(Models::Synthetic).recognition("time_zone = 'Pacific/Kiritimati'");
    let building = Building::with(setup, Protocol::H3).await;
    let (node, gate) = (&building.node, building.gate());
    command(node, "people set ann --cards 00AB12 --groups lab").await;
    let ways = [
        ("", drawing(ANN, 2)),
        ("card=ab12", "".into()),
        (&code_of(node, "ann").await, "".into()),
    ];
    let clock = TimeZone::get("Pacific/Kiritimati")
        .unwrap()
        .to_datetime(Timestamp::now());
    let hours = |from: i8| {
        format!(
            "--hours {}:00-{}:00",
            (clock.hour() + from) % 24,
            (clock.hour() + from + 4) % 24
        )
    };
    command(node, &format!("schedules set now {}", hours(23))).await;
    command(node, &format!("schedules set later {}", hours(6))).await;
    let [yesterday, soon] = [-1, 2].map(|days| clock.date() + jiff::Span::new().days(days));

    for (change, reason) in [
        ("zones set default --schedule now", "matched"),
        ("zones set default --schedule later", "outside_schedule"),
        ("zones set default --group-schedules lab=now", "matched"),
        (
            &format!("calendars set default --holidays {yesterday}..{soon}"),
            "holiday",
        ),
        ("schedules set now --calendar none", "matched"),
        (
            &format!("people set ann --valid-until {yesterday}"),
            "expired",
        ),
        (
            &format!("people set ann --valid-until none --valid-from {soon}"),
            "not_yet_valid",
        ),
        (
            "people set ann --valid-from none --status suspended",
            "suspended",
        ),
        ("people set ann --status blocked", "blocked"),
        ("people set ann --status active", "matched"),
        ("people groups --add guards", "matched"),
        (
            "zones set default --groups guards --group-schedules=",
            "not_in_group",
        ),
    ] {
        command(node, change).await;
        assert_eq!(
            json_of(node, "people check ann --gate lobby").await["reason"],
            reason
        );
        for (query, body) in &ways {
            assert_eq!(
                present(&gate, query, body.clone()).await,
                format!("{reason} ann"),
                "{change} {query}"
            );
        }
    }
    let events = json_of(node, "events --person ann --decision allow").await;
    assert_eq!(
        columns(&events, &["credential"])[..3],
        ["null", "card", "qr"]
    );
}

#[tokio::test]
async fn a_zone_can_ask_for_a_card_and_the_face_of_its_holder() {
    let building = Building::synthetic(Protocol::H2).await;
    let (node, gate) = (&building.node, building.gate());
    enrol(node, "bob", drawing(BOB, 1)).await;
    command(node, "people set ann --cards 1").await;
    command(node, "zones set default --card-and-face").await;

    for (query, body, answer) in [
        ("", drawing(ANN, 2), "card_required ann"),
        ("claim=ann", drawing(ANN, 2), "card_required ann"),
        ("card=1", "".into(), "face_required ann"),
        ("card=1", drawing(BOB, 2), "unknown"),
        ("card=2", drawing(ANN, 2), "unknown_card"),
        ("card=1", drawing(ANN, 2), "matched ann"),
        (&code_of(node, "bob").await, drawing(BOB, 3), "matched bob"),
        ("card=1&claim=bob", drawing(BOB, 2), "bad_request"),
    ] {
        assert_eq!(present(&gate, query, body).await, answer, "{query}");
    }
}

#[apply(every_protocol)]
async fn cards_and_codes_work_with_no_face_enrolled_and_no_engine(protocol: Protocol) {
    let node = without_models().await;
    command(&node, "people add ann --name Ann --cards 0042").await;
    let gate = new_gate(&node, protocol, serde_json::json!({ "id": "g" })).await;
    let code = code_of(&node, "ann").await;

    assert_eq!(present(&gate, "", "pixels").await, "unavailable");
    assert_eq!(present(&gate, "card=42", "").await, "matched ann");
    assert_eq!(present(&gate, &code, "").await, "matched ann");
    assert_eq!(
        present(&gate, "qr=https://example.test", "").await,
        "bad_code"
    );

    command(&node, "people qr ann --revoke").await;
    command(&node, "people set ann --cards=").await;
    assert_eq!(present(&gate, &code, "").await, "revoked ann");
    assert_eq!(present(&gate, "card=42", "").await, "unknown_card");
}

#[tokio::test]
async fn anti_passback_lets_one_entry_through_until_they_leave_or_are_forgiven() {
    let mut node = without_models().await;
    command(&node, "people add ann --name Ann --cards 1").await;
    command(&node, "zones set default --anti-passback-minutes 600").await;
    let entrance = gate(&node, "a --direction in").await;
    command(&node, "gates add b --direction in --token-file b.token").await;
    let pass = async |node: &Node, way| {
        let url = format!("https://localhost:{}", node.address(Protocol::H3).port());
        let flags = format!(
            "gate --node {url} --token-file b.token --ca data/ca.pem --card 1 --direction {way}"
        );
        run(menshen(&node.path("")).args(flags.split(' ')))
            .await
            .json()["reason"]
            .clone()
    };

    let at_once =
        futures_util::future::join_all((0..8).map(|_| present(&entrance, "card=1", ""))).await;
    assert_eq!(at_once.iter().filter(|it| *it == "matched ann").count(), 1);
    node.restart_unready().await;
    for (way, reason) in [
        ("in", "passback"),
        ("out", "matched"),
        ("out", "matched"),
        ("in", "matched"),
        ("in", "passback"),
    ] {
        assert_eq!(pass(&node, way).await, reason);
    }
    let hour_ago = Timestamp::now() - SignedDuration::from_hours(1);
    let old_exit = format!("card=1&purpose=attendance&direction=out&captured_at={hour_ago}");
    assert_eq!(
        present(&gate(&node, "c --direction in").await, &old_exit, "").await,
        "matched ann"
    );
    assert_eq!(pass(&node, "in").await, "passback");
    command(&node, "people reset-passback ann").await;
    assert_eq!(pass(&node, "in").await, "matched");
}

#[tokio::test]
async fn a_visitor_goes_where_their_host_may_take_them_and_is_erased_at_the_end() {
    let node = without_models().await;
    command(&node, "people add ann --name Ann --groups lab").await;
    command(&node, "zones set lab --groups lab").await;
    command(&node, "people groups --add guards").await;
    command(&node, "zones set vault --groups guards").await;
    let lobby = gate(&node, "lobby").await;
    let lab = gate(&node, "lab --zone lab").await;

    let invite = |zones, seconds| {
        format!(
            "visitors add --id v --name Vi --host ann --zones {zones} --valid-until {}",
            ahead(seconds)
        )
    };
    for (line, cause) in [
        (invite("vault", 60), "not_in_group"),
        (invite("lab", -1), "next 90 days"),
        (invite("lab", 9_000_000), "next 90 days"),
    ] {
        refuses(&node, &line, cause).await;
    }

    command(&node, &invite("lab", 600)).await;
    let code = code_of(&node, "v").await;
    assert_eq!(
        columns_of(&node, "visitors list", &["visit"]).await,
        [r#"{"host":"ann","zones":["lab"]}"#]
    );
    assert_eq!(present(&lab, &code, "").await, "matched v");
    assert_eq!(present(&lobby, &code, "").await, "not_invited v");

    command(&node, &format!("people set v --valid-until {}", ahead(1))).await;
    soon(until(async || {
        node.admin().get("/v1/people/v").await.status == 404
    }))
    .await;
    assert_eq!(present(&lab, &code, "").await, "revoked");
    assert_eq!(
        json_of(&node, "people receipts v").await[0]["cause"],
        "visit_ended"
    );
}
