//! What a guard can see and do: faces, alarms, lockdowns and visitors.

use serde_json::json;

use super::roles::{holder, status};
use super::*;
use crate::recognition::photos::*;

async fn newest_event(guard: &Client) -> String {
    let page = guard
        .get("/v1/events/search?newest_first=true&limit=1")
        .await
        .json();
    page["events"][0]["id"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn a_face_is_shown_only_for_a_recent_event_of_a_zone_that_allows_it() {
    let building = Building::synthetic(Protocol::H3).await;
    let node = &building.node;
    command(node, "zones set lab").await;
    let guard = holder(node, "gus --role guard").await;
    let elsewhere = holder(node, "lab --role guard --zones lab").await;
    decide(&building.gate(), drawing(STRANGER, 1)).await;
    let nobody = format!("GET events/{}/face", newest_event(&guard).await);
    assert_eq!(decide(&building.gate(), drawing(ANN, 2)).await, "allow ann");
    let ann = format!("GET events/{}/face", newest_event(&guard).await);

    assert_eq!(status(&guard, &ann, "").await, 403);
    command(node, "zones set default --show-faces").await;
    let face = guard.get(&ann.replace("GET ", "/v1/")).await;
    assert_eq!(face.body[..2], [0xff, 0xd8]);
    assert_eq!(status(&guard, &nobody, "").await, 404);
    assert_eq!(status(&elsewhere, &ann, "").await, 404);
    assert!(
        columns_of(node, "audit list", &["by", "action"])
            .await
            .contains(&"gus faces.view".to_owned())
    );

    node.store()
        .execute("UPDATE events SET captured_at = captured_at - 86400000", [])
        .unwrap();
    assert_eq!(status(&guard, &ann, "").await, 404);
}

#[tokio::test]
async fn a_guard_gives_codes_to_visitors_alone_and_learns_no_card_of_the_staff() {
    let node = without_models().await;
    command(&node, "people add ann --name Ann --cards 778899").await;
    let guard = holder(&node, "gus --role guard").await;

    assert_eq!(status(&guard, "POST people/ann/codes", "{}").await, 403);
    assert_eq!(status(&guard, "DELETE people/ann/codes", "").await, 403);
    assert_eq!(guard.get("/v1/people/ann").await.json()["cards"], json!([]));
    assert_eq!(
        guard.get("/v1/people").await.json()["people"][0]["cards"],
        json!([])
    );
    assert_eq!(
        guard.get("/v1/people?search=7788").await.json()["people"],
        json!([])
    );

    let visit = json!({ "id": "vi", "name": "Vi", "host": "ann", "valid_until": ahead(3600) });
    assert_eq!(
        status(&guard, "POST visitors", &visit.to_string()).await,
        201
    );
    let code = guard.post("/v1/people/vi/codes", "{}").await.json();
    let query = format!("qr={}", code["code"].as_str().unwrap());
    assert_eq!(
        present(&gate(&node, "lobby").await, &query, "").await,
        "matched vi"
    );

    let visit =
        json!({ "name": "Al", "host": "ann", "valid_until": ahead(3600), "cards": ["778899"] });
    let refused = guard.post("/v1/visitors", visit.to_string()).await.json();
    assert_eq!(refused["code"], "card_taken");
    assert!(!refused.to_string().contains("ann"), "{refused}");
}

#[tokio::test]
async fn ending_a_visit_stops_its_code_and_frees_its_card_even_before_it_begins() {
    let node = without_models().await;
    command(&node, "people add ann --name Ann").await;
    let (guard, lobby) = (
        holder(&node, "gus --role guard").await,
        gate(&node, "lobby").await,
    );
    assert_eq!(status(&guard, "POST visitors/ann/end", "").await, 404);

    for (id, begins_in) in [("now", -60), ("later", 600)] {
        let visit = json!({ "id": id, "name": id, "host": "ann", "cards": ["55"], "valid_from": ahead(begins_in), "valid_until": ahead(3600) });
        assert_eq!(
            status(&guard, "POST visitors", &visit.to_string()).await,
            201
        );
        let code = guard
            .post(&format!("/v1/people/{id}/codes"), "{}")
            .await
            .json();

        command(&node, &format!("visitors end {id}")).await;

        assert_eq!(present(&lobby, "card=55", "").await, "unknown_card");
        let answer = present(
            &lobby,
            &format!("qr={}", code["code"].as_str().unwrap()),
            "",
        )
        .await;
        // The visitor may have been erased by now.
        assert!(
            [&format!("expired {id}"), "revoked"].contains(&&*answer),
            "{answer}"
        );
    }
    assert_eq!(columns_of(&node, "visitors log", &["name"]).await.len(), 2);
}

#[tokio::test]
async fn an_alarm_stays_until_a_guard_of_its_zone_acknowledges_it() {
    let mut node = without_models().await;
    command(&node, "zones set lab").await;
    command(&node, "people add eve --name Eve --cards 6").await;
    command(&node, "people set eve --status blocked").await;
    for flags in ["lobby", "lab --zone lab"] {
        let gate = gate(&node, flags).await;
        assert_eq!(present(&gate, "card=6", "").await, "blocked eve");
        assert_eq!(present(&gate, "card=5", "").await, "unknown_card");
    }
    let guard = holder(&node, "gus --role guard --zones lab").await;
    let list = async |client: &Client, query: &str| {
        let page = client.get(&format!("/v1/alarms?{query}")).await.json();
        let alarms = page["alarms"].as_array().unwrap().iter();
        json!([
            page["open"],
            Vec::from_iter(alarms.map(|it| [&it["event"]["gate"], &it["acknowledged_by"]]))
        ])
    };
    assert_eq!(list(&guard, "").await, json!([1, [["lab", null]]]));

    assert_eq!(
        status(
            &guard,
            "POST alarms/acknowledge",
            r#"{"events":["1","2","3","4"]}"#
        )
        .await,
        204
    );
    assert_eq!(
        status(
            &node.admin(),
            "POST alarms/acknowledge",
            r#"{"events":["3"]}"#
        )
        .await,
        204
    );
    node.kill().await;
    node.restart_unready().await;

    assert_eq!(list(&node.admin(), "").await, json!([1, [["lobby", null]]]));
    assert_eq!(
        list(&node.admin(), "all=true").await,
        json!([1, [["lab", "gus"], ["lobby", null]]])
    );
}

#[tokio::test]
async fn a_zones_lockdown_ends_a_hold_and_its_release_touches_no_other_door() {
    let node = without_models().await;
    command(&node, "zones set lab").await;
    command(&node, "people add ann --name Ann --cards 7").await;
    let gates = [
        gate(&node, "a").await,
        gate(&node, "b").await,
        gate(&node, "c --zone lab").await,
    ];
    let guard = holder(&node, "gus --role guard").await;
    let answers = async || {
        futures_util::future::join_all(gates.iter().map(|it| present(it, "card=7", ""))).await
    };
    let hold = r#"{"action":"hold","minutes":5}"#;
    assert_eq!(status(&guard, "POST gates/a/door", hold).await, 200);

    assert_eq!(
        status(
            &guard,
            "POST zones/default/lockdown",
            r#"{"lockdown":true}"#
        )
        .await,
        204
    );
    assert_eq!(
        answers().await,
        ["lockdown ann", "lockdown ann", "matched ann"]
    );
    assert!(guard.get("/v1/gates/a").await.json()["held_until"].is_null());

    assert_eq!(status(&guard, "POST gates/c/door", hold).await, 200);
    for zone in ["default", "lab"] {
        assert_eq!(
            status(
                &guard,
                &format!("POST zones/{zone}/lockdown"),
                r#"{"lockdown":false}"#
            )
            .await,
            204
        );
    }
    assert_eq!(answers().await, ["matched ann"; 3]);
    assert!(guard.get("/v1/gates/c").await.json()["held_until"].is_string());
}

#[tokio::test]
async fn events_are_found_by_their_type() {
    let node = without_models().await;
    let gate = gate(&node, "lobby").await;
    for card in ["card=1", "card=2", "card=3"] {
        present(&gate, card, "").await;
    }
    for (number, reason) in [(1, "door_forced"), (2, "overloaded")] {
        let change = "UPDATE events SET reason = ?, decision = 'fallback' WHERE number = ?";
        node.store().execute(change, (reason, number)).unwrap();
    }

    let found = async |it| columns_of(&node, &format!("events --type {it}"), &["id", "type"]).await;
    assert_eq!(found("door_forced").await, ["1 door_forced"]);
    assert_eq!(found("decision").await, ["2 decision", "3 decision"]);
    assert_eq!(
        status(&node.admin(), "GET events/search?type=forced", "").await,
        400
    );
}

#[tokio::test]
async fn events_newest_first_are_the_same_pages_backwards() {
    let node = without_models().await;
    let gate = gate(&node, "lobby").await;
    for card in 1..=7 {
        present(&gate, &format!("card={card}"), "").await;
    }
    node.store()
        .execute(
            "UPDATE events SET captured_at = (SELECT min(captured_at) FROM events) - number % 2",
            [],
        )
        .unwrap();

    let (mut ids, mut after) = (String::new(), String::new());
    loop {
        let page = node
            .admin()
            .get(&format!(
                "/v1/events/search?newest_first=true&limit=2{after}"
            ))
            .await
            .json();
        ids.extend(
            page["events"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["id"].as_str().unwrap()),
        );
        let Some(next) = page["next"].as_str() else {
            break;
        };
        after = format!("&after={next}");
    }
    assert_eq!(ids, "6427531");
}

#[tokio::test]
async fn a_part_of_the_muster_has_the_whole_count() {
    let node = without_models().await;
    let gate = gate(&node, "lobby").await;
    for card in 1..=3 {
        command(
            &node,
            &format!("people add p{card} --name P --cards {card}"),
        )
        .await;
        present(&gate, &format!("card={card}"), "").await;
    }

    let part = node.admin().get("/v1/muster?limit=2").await.json();
    assert_eq!([&part["inside"], &part["zones"][0]["inside"]], [3, 3]);
    assert_eq!(part["people"].as_array().unwrap().len(), 2);
}
