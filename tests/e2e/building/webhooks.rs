//! Webhooks' filters, retries and positions. `tests/interop` checks their signatures.

use super::*;

pub fn webhook_to(receiver: &Origin, more: &str) -> String {
    let secret = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw";
    format!(
        "webhook = [{{ url = 'http://{}/hook?key=hunter2', secret = '{secret}'{more} }}]",
        receiver.address
    )
}

/// Answers the next call, and returns its event's id and reason.
pub async fn receive(receiver: &mut Origin, status: u16) -> String {
    let mut call = receiver.next().await;
    let body: Value = serde_json::from_slice(&call.read().await.unwrap()).unwrap();
    call.respond(status, &[], empty());
    columns(&Value::from([body["data"].clone()]), &["id", "reason"]).remove(0)
}

#[tokio::test]
async fn a_silent_receiver_delays_no_door_and_then_gets_its_events_in_order_at_its_new_url() {
    let (mut old, mut new) = (Origin::start().await, Origin::start().await);
    let setup = Node::with_models(Models::None).top_level(&webhook_to(
        &old,
        ", decisions = ['deny'], gates = ['door', 'dor']",
    ));
    let node = setup.start_unready().await;
    let (door, other) = (gate(&node, "door").await, gate(&node, "other").await);
    command(&node, "people add ann --name Ann --cards 7").await;

    present(&door, "card=8", "").await;
    let mut unanswered = old.next().await;
    for (gate, query) in [(&door, "card=7"), (&other, "card=8"), (&door, "qr=x")] {
        present(gate, query, "").await;
    }
    unanswered.respond(500, &[], empty());
    assert_eq!(receive(&mut old, 302).await, "1 unknown_card");
    let status = async || columns_of(&node, "deliveries", &["waiting", "failure"]).await;
    eventually(async || status().await == ["4 it answered 302 Found to event 1"]).await;
    node.metric_reaches("menshen_delivery_waiting_events", 4)
        .await;
    prints(&node, "doctor --json", "delivery_filter_unknown").await;

    node.reload(&old.address.to_string(), &new.address.to_string())
        .await;
    assert_eq!(
        [receive(&mut new, 200).await, receive(&mut new, 204).await],
        ["1 unknown_card", "4 bad_code"]
    );
    eventually(async || status().await[0].starts_with("0 ")).await;

    let name = columns_of(&node, "deliveries", &["name"]).await.remove(0);
    refuses(
        &node,
        &format!("deliveries resend {name} --after 5"),
        "0 to 4",
    )
    .await;
    command(&node, &format!("deliveries resend {name} --after 1")).await;
    assert_eq!(receive(&mut new, 200).await, "4 bad_code");
    assert!(!node.log().contains("hunter2"));
}
