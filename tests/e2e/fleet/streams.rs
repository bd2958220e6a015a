//! The campuses' NATS streams are replicated on every server, and do not block each other.

use async_nats::jetstream::stream;

use super::*;

#[tokio::test]
async fn streams_that_one_server_kept_are_kept_by_three_once_there_are_three() {
    let net = fastrand::u8(1..);
    let mut servers = Nats::cluster(&[1, 2, 3].map(|host| format!("127.{net}.77.{host}")));
    for server in &mut servers {
        server.start().await;
    }
    let mut centre = servers[0].centre().await;
    centre.edit_config("role = 'centre'", "replicas = 1, role = 'centre'");
    centre.restart().await;
    invite(&centre, "one", "default").await;
    let jetstream = servers[0].jetstream().await;
    let have = async |count: usize| {
        for name in ["MENSHEN_DOWN_default", "MENSHEN_UP"] {
            let replicas = async || {
                Some(
                    jetstream
                        .get_stream(name)
                        .await
                        .ok()?
                        .cached_info()
                        .config
                        .num_replicas,
                )
            };
            within(60, until(async || replicas().await == Some(count))).await;
        }
    };
    have(1).await;

    centre.edit_config("replicas = 1, ", "");
    centre.restart().await;

    have(3).await;
}

#[tokio::test]
async fn a_campus_whose_stream_cannot_be_made_holds_up_no_other() {
    let pair = Pair::new().await;
    let in_the_way = stream::Config {
        name: "OTHER".into(),
        subjects: vec!["menshen.down.annex.>".into()],
        ..Default::default()
    };
    pair.nats
        .jetstream()
        .await
        .create_stream(in_the_way)
        .await
        .unwrap();
    invite(&pair.centre, "two", "annex").await;
    pair.centre
        .wait_for_log("cannot publish the changes of campus \"annex\"")
        .await;

    command(&pair.centre, "people set bob --status blocked").await;

    let gate = pair.gate();
    eventually(async || swipe(&gate, "7").await == "blocked bob").await;
}

#[tokio::test]
async fn a_stream_of_the_first_release_is_made_anew_with_nothing_of_the_old() {
    let pair = Pair::new().await;
    let jetstream = pair.nats.jetstream().await;
    let mut config = jetstream
        .get_stream("MENSHEN_DOWN_default")
        .await
        .unwrap()
        .cached_info()
        .config
        .clone();
    let left_over = b"what was left of someone who was erased";
    let published = jetstream
        .publish("menshen.down.default.all.old", left_over[..].into())
        .await;
    published.unwrap().await.unwrap();
    assert!(pair.nats.holds(left_over));

    config.description = Some("0123".into());
    jetstream.update_stream(config).await.unwrap();

    eventually(async || !pair.nats.holds(left_over)).await;
    command(&pair.centre, "people set bob --status blocked").await;
    let gate = pair.gate();
    eventually(async || swipe(&gate, "7").await == "blocked bob").await;
}

#[tokio::test]
async fn a_restored_centre_learns_of_a_lockdown_from_its_edge() {
    let mut pair = Pair::new().await;
    command(&pair.centre, "backup b.bak").await;
    command(&pair.centre, "gates lockdown lobby").await;
    pair.settle().await;

    restore(&mut pair.centre, "b.bak").await;

    let is_settled = async || get(&pair.centre, "nodes").await["nodes"][0]["state"] == "current";
    within(60, until(async || is_settled().await)).await;
    assert_eq!(get(&pair.centre, "gates/lobby").await["lockdown"], true);
    assert_eq!(swipe(&pair.gate(), "7").await, "lockdown bob");
}
