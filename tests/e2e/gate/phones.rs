//! Tokens that are bound to one person.

use super::*;

async fn phone(node: &Node, flags: &str) -> Client {
    let added = json_of(node, &format!("phones add {flags}")).await;
    node.h2().bearer(added["token"].as_str().unwrap())
}

#[tokio::test]
async fn a_phone_tells_only_whether_a_face_is_its_holders() {
    let building = Building::synthetic(Protocol::H3).await;
    let node = &building.node;
    enrol(node, "bob", drawing(BOB, 1)).await;
    let anns = phone(node, "ann --remote").await;
    let mut own = Subscription::open(&anns, "", "0").await;
    let mut all = Subscription::open(&node.admin(), "", "0").await;

    assert_eq!(decide(&building.gate(), drawing(BOB, 1)).await, "allow bob");
    assert_eq!(decide(&anns, drawing(BOB, 1)).await, "deny unknown");
    while all.next().await.data["reason"] != "claim_mismatch" {}
    assert_eq!(decide(&anns, drawing(ANN, 2)).await, "allow ann");
    for query in [
        "claim=bob",
        "card=7",
        "crop=true",
        "purpose=access",
        "captured_at=2026-12-25T00:00:00Z",
    ] {
        assert_eq!(
            present(&anns, query, drawing(BOB, 1)).await,
            "forbidden",
            "{query}"
        );
    }
    for path in ["watch", "hello", "outbox"] {
        assert_eq!(anns.post(&format!("/v1/{path}"), "null").await.status, 403);
    }
    for feed in [
        &mut own,
        &mut Subscription::open(&anns, "?gate=lobby", "0").await,
    ] {
        assert_eq!(gist(&feed.next().await.data), "deny unknown");
        assert_eq!(gist(&feed.next().await.data), "allow ann");
    }

    assert_eq!(columns_of(node, "gates list", &["id"]).await, ["lobby"]);
    let id = json_of(node, "phones list --person ann").await[0]["id"]
        .as_str()
        .unwrap()
        .to_owned();
    command(node, "people erase ann").await;
    assert_eq!(present(&anns, "", drawing(ANN, 2)).await, "unauthorized");
    assert!(!command(node, "events --json").await.stdout.contains(&id));
}

#[tokio::test]
async fn a_phone_may_be_held_to_a_network_or_a_door_and_can_be_revoked() {
    let node = Building::synthetic(Protocol::H3).await.node;
    command(&node, "zones set far").await;
    add_gate(&node, json!({ "id": "far", "zone": "far" })).await;
    let code = async |gate| {
        format!(
            "door={}",
            command(&node, &format!("gates code {gate}"))
                .await
                .stdout
                .trim()
        )
    };
    let inside = phone(&node, "ann --networks 10.0.0.0/8,127.0.0.0/8").await;
    let outside = phone(&node, "ann --networks 10.0.0.0/8").await;
    let scanning = phone(&node, "ann --needs-door-code").await;

    for (phone, query, expected) in [
        (&inside, String::new(), "matched ann"),
        (
            &outside.with_header("x-forwarded-for", "10.0.0.1"),
            String::new(),
            "forbidden",
        ),
        (&scanning, String::new(), "forbidden"),
        (&scanning, code("far").await, "forbidden"),
        (&scanning, code("lobby").await, "matched ann"),
    ] {
        assert_eq!(
            present(phone, &query, drawing(ANN, 2)).await,
            expected,
            "{query}"
        );
    }
    refuses(&node, "phones add ann", "--remote").await;
    assert_eq!(
        present(&phone(&node, "ann --remote").await, "", drawing(ANN, 2)).await,
        "matched ann"
    );
    assert_eq!(
        columns_of(&node, "events", &["remote"]).await,
        ["false", "false", "true"]
    );
    for id in columns_of(&node, "phones list", &["id"]).await {
        command(&node, &format!("phones revoke {id}")).await;
    }
    assert_eq!(present(&inside, "", drawing(ANN, 2)).await, "unauthorized");
}

#[tokio::test]
async fn clocking_out_by_phone_does_not_clear_anti_passback() {
    let building = Building::synthetic(Protocol::H3).await;
    let (node, door) = (&building.node, building.gate());
    command(node, "people set ann --cards 9").await;
    command(node, "gates set lobby --direction in").await;
    command(node, "zones set default --anti-passback-minutes 720").await;
    let anns = phone(node, "ann --remote").await;
    assert_eq!(
        present(&door, "card=9&direction=in", "").await,
        "matched ann"
    );

    assert_eq!(
        present(&anns, "direction=out", drawing(ANN, 2)).await,
        "matched ann"
    );

    assert_eq!(
        present(&door, "card=9&direction=in", "").await,
        "passback ann"
    );
}
