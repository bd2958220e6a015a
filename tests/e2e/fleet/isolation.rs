//! What one campus's NATS login can do to another, and what NATS itself can do to an edge.

use async_nats::jetstream;
use futures_util::StreamExt;

use super::*;

#[tokio::test]
#[cfg_attr(not(shared_data), ignore = "needs the models and photos in ../shared")]
async fn a_campus_has_only_its_own_people_and_gates() {
    let pair = Pair::new().await;
    command(&pair.centre, "zones set yard --campus north").await;
    command(
        &pair.centre,
        "people add cy --name Cy --cards 8 --campuses default,north",
    )
    .await;
    let yard = add_gate(&pair.centre, json!({ "id": "yard", "zone": "yard" })).await;
    let north = pair.nats.edge(&pair.centre, "n", "north").await;
    pair.settle().await;
    let at_north = pair.gate_at(&north).bearer(&yard);

    assert_eq!(
        columns(&json_of(&north, "people list").await, &["id"]),
        ["cy"]
    );
    assert_eq!(
        [swipe(&at_north, "8").await, swipe(&pair.gate(), "8").await],
        ["matched cy"; 2]
    );
    assert_eq!(swipe(&pair.gate_at(&north), "8").await, "unauthorized");
    assert_eq!(swipe(&pair.gate().bearer(&yard), "8").await, "unauthorized");

    command(&pair.centre, "people set cy --campuses default").await;
    pair.settle().await;
    assert_eq!(json_of(&north, "people list").await, json!([]));
    assert_eq!(swipe(&pair.gate(), "8").await, "matched cy");
}

#[tokio::test]
#[cfg_attr(not(shared_data), ignore = "needs the models and photos in ../shared")]
async fn a_campuss_login_can_neither_read_nor_write_anothers_subjects() {
    let pair = Pair::new().await;
    invite(&pair.centre, "n", "north").await;
    let north = pair.nats.client("edge-north", "_INBOX_north").await;
    let api = async |subject: &str| {
        north
            .request(format!("$JS.API.{subject}"), "".into())
            .await
            .is_ok()
    };
    assert!(api("STREAM.INFO.MENSHEN_DOWN_north").await);

    let mut heard = Vec::new();
    for subject in [
        ">",
        "menshen.>",
        "menshen.down.default.>",
        "_INBOX_default.>",
        "_INBOX.>",
    ] {
        heard.push(north.subscribe(subject).await.unwrap());
    }
    let before = pair.nats.log().matches("Publish Violation").count();
    let forbidden = [
        "menshen.down.default.all.x",
        "menshen.down.north.all.x",
        "menshen.up.default.1",
        "menshen.ask.default.1",
        "_INBOX_default.x",
    ];
    for subject in forbidden {
        north.publish(subject, "x".into()).await.unwrap();
    }
    let calls = [
        "CONSUMER.CREATE.MENSHEN_DOWN_default",
        "STREAM.MSG.GET.MENSHEN_DOWN_default",
        "CONSUMER.MSG.NEXT.MENSHEN_UP.centre",
        "STREAM.PURGE.MENSHEN_DOWN_north",
    ];
    for call in calls {
        assert!(!api(call).await, "{call}");
    }
    swipe(&pair.gate(), "7").await;
    pair.settle().await;

    assert_eq!(
        pair.nats.log().matches("Publish Violation").count() - before,
        forbidden.len() + calls.len()
    );
    assert!(
        tokio::time::timeout(ms(200), futures_util::stream::select_all(heard).next())
            .await
            .is_err()
    );
    // Nor does another campus's token work with it.
    let astray = pair
        .nats
        .edge_with("north", &invite(&pair.centre, "x", "default").await)
        .start_unready()
        .await;
    astray.logs("nats_user is another campus's").await;
}

#[tokio::test]
#[cfg_attr(not(shared_data), ignore = "needs the models and photos in ../shared")]
async fn forged_and_replayed_messages_change_nothing() {
    let pair = Pair::new().await;
    let insider = pair.nats.client("centre", "_INBOX").await;
    let mut tap = insider.subscribe("menshen.>").await.unwrap();
    command(&pair.centre, "people add cy --name Cy --cards 8").await;
    command(&pair.centre, "people set bob --name Bobby").await;
    pair.settle().await;
    swipe(&pair.gate(), "8").await;
    eventually(async || events(&pair.centre).await.len() == 1).await;
    let mut old = Vec::new();
    while let Ok(Some(message)) = tokio::time::timeout(ms(50), tap.next()).await {
        old.extend((!message.subject.contains(".ask.")).then_some(message));
    }
    assert!(
        ["down", "up"]
            .iter()
            .all(|verb| old.iter().any(|it| it.subject.contains(verb)))
    );
    command(&pair.centre, "people erase cy").await;
    command(&pair.centre, "people set bob --status blocked").await;
    pair.settle().await;

    let streams = jetstream::new(insider);
    for message in old {
        let mut forged = message.payload.to_vec();
        *forged.last_mut().unwrap() ^= 1;
        for payload in [forged.into(), message.payload] {
            streams
                .publish(message.subject.clone(), payload)
                .await
                .unwrap()
                .await
                .unwrap();
            pause(50).await;
        }
    }
    pair.settle().await;

    for node in [&pair.edge, &pair.centre] {
        eventually(async || node.metric("menshen_fleet_rejected_total").await > 0).await;
    }
    assert_eq!(events(&pair.centre).await.len(), 1);
    assert_eq!(swipe(&pair.gate(), "8").await, "unknown_card");
    assert!(swipe(&pair.gate(), "7").await.starts_with("blocked"));
    // NATS now has only the old versions, which a new edge must not take for the truth.
    let new = pair.nats.edge(&pair.centre, "two", "default").await;
    assert_eq!(swipe(&pair.gate_at(&new), "8").await, "unknown_card");
    assert!(swipe(&pair.gate_at(&new), "7").await.starts_with("blocked"));
}
