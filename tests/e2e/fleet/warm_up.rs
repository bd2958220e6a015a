//! A node's warm-up before an expected peak.

use jiff::{SignedDuration, Timestamp};

use super::*;

#[tokio::test]
async fn origins_are_dialled_and_the_webhook_hears_of_a_peak_once_and_of_its_end() {
    let (origin, mut hook) = (Origin::start().await, Origin::start().await);
    let clock = |minutes| {
        (Timestamp::now() + SignedDuration::from_mins(minutes))
            .strftime("%H:%M")
            .to_string()
    };
    let (near, far) = (
        format!("{}-{}", clock(20), clock(60)),
        format!("{}-{}", clock(40), clock(60)),
    );
    let settings = format!(
        "warm_up = {{ peaks = ['{far}'], webhook = 'http://{}/peak', webhook_token = 't' }}",
        hook.address
    );
    let mut node = Node::proxying(&origin)
        .top_level(&settings)
        // The webhook's token must not go to a proxy that was set for downloads.
        .env("HTTP_PROXY", "http://127.0.0.1:1")
        .recognition("time_zone = 'UTC'")
        .start()
        .await;
    let mut call = async || {
        let mut visit = hook.next().await;
        assert_eq!(visit.header("authorization"), "Bearer t");
        let body: Value = serde_json::from_slice(&visit.read().await.unwrap()).unwrap();
        visit.respond_ok("");
        body
    };
    // It looks for a peak at its start and at each reload.
    node.reload(&far, &far).await;
    node.h2().round_trip().await;
    assert_eq!(origin.connections(), 0);

    node.reload(&far, &near).await;
    let told = call().await;
    assert_eq!(told["event"], "peak_soon");
    assert_eq!(told["starts_at"].as_str().unwrap()[11..16], near[..5]);
    eventually(async || origin.connections() == 4).await;

    let store = node.store();
    let noted = "SELECT 1 FROM notes WHERE name = 'peak'";
    eventually(async || store.query_row(noted, [], |_| Ok(())).is_ok()).await;
    drop(store);
    node.restart().await;
    node.reload(&near, &far).await;
    assert_eq!(
        call().await,
        json!({ "event": "peak_over", "starts_at": told["starts_at"], "ends_at": told["ends_at"] })
    );
}
