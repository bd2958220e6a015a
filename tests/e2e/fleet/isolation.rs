//! Campuses are isolated from each other's NATS logins, and edges from a misbehaving NATS server.

use async_nats::jetstream;
use futures_util::{FutureExt, Stream, StreamExt};

use super::*;

/// What a subscription has had by the time that NATS answers a later request.
async fn received(
    client: &async_nats::Client,
    campus: &str,
    subscription: &mut (impl Stream<Item = async_nats::Message> + Unpin),
) -> Vec<async_nats::Message> {
    let later = format!("$JS.API.STREAM.INFO.MENSHEN_DOWN_{campus}");
    client.request(later, "".into()).await.unwrap();
    std::iter::from_fn(|| tokio::task::unconstrained(subscription.next()).now_or_never()?).collect()
}

/// Waits until the stream's consumers have been sent every message.
async fn delivered(streams: &jetstream::Context, name: &str) {
    let stream = streams.get_stream(name).await.unwrap();
    eventually(async || {
        stream
            .consumers()
            .all(async |it| it.unwrap().num_pending == 0)
            .await
    })
    .await;
}

#[tokio::test]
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

    assert_eq!(columns_of(&north, "people list", &["id"]).await, ["cy"]);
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
    let mut heard = futures_util::stream::select_all(heard);
    assert!(received(&north, "north", &mut heard).await.is_empty());
    // Nor does another campus's token work with it.
    let astray = pair
        .nats
        .edge_with("north", &invite(&pair.centre, "x", "default").await)
        .start_unready()
        .await;
    astray.wait_for_log("nats_user is another campus's").await;
}

#[tokio::test]
async fn forged_and_replayed_messages_change_nothing() {
    let pair = Pair::new().await;
    let insider = pair.nats.client("centre", "_INBOX").await;
    let mut tap = insider.subscribe("menshen.>").await.unwrap();
    command(&pair.centre, "people add cy --name Cy --cards 8").await;
    command(&pair.centre, "people set bob --name Bobby").await;
    pair.settle().await;
    swipe(&pair.gate(), "8").await;
    eventually(async || events(&pair.centre).await.len() == 1).await;
    let mut old = received(&insider, "default", &mut tap).await;
    old.retain(|message| !message.subject.contains(".ask."));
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
            let stored = streams
                .publish(message.subject.clone(), payload)
                .await
                .unwrap()
                .await
                .unwrap();
            delivered(&streams, &stored.stream).await;
        }
    }
    pair.settle().await;

    for node in [&pair.edge, &pair.centre] {
        eventually(async || node.metric("menshen_fleet_rejected_total").await > 0).await;
    }
    assert_eq!(events(&pair.centre).await.len(), 1);
    assert_eq!(swipe(&pair.gate(), "8").await, "unknown_card");
    assert!(swipe(&pair.gate(), "7").await.starts_with("blocked"));
    // NATS now has only the old versions, which a new edge must not accept as current.
    let new = pair.nats.edge(&pair.centre, "two", "default").await;
    assert_eq!(swipe(&pair.gate_at(&new), "8").await, "unknown_card");
    assert!(swipe(&pair.gate_at(&new), "7").await.starts_with("blocked"));
}
