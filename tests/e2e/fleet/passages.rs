//! Anti-passback and the muster across a campus's edges, and one webhook for the fleet.

use super::*;
use crate::building::webhooks::{receive, webhook_to};

async fn inside(node: &Node) -> Vec<String> {
    columns(&json_of(node, "muster").await["people"], &["id"])
}

#[tokio::test]
async fn edges_share_who_is_inside_and_one_that_is_cut_off_still_knows() {
    let mut pair = Pair::new().await;
    command(&pair.centre, "gates set lobby --direction in").await;
    command(&pair.centre, "zones set default --anti-passback-minutes 60").await;
    command(&pair.centre, "people add ann --name Ann --cards 71").await;
    command(&pair.centre, "people add cy --name Cy --cards 72").await;
    let mut two = pair.nats.edge(&pair.centre, "two", "default").await;
    pair.settle().await;
    let pass =
        async |pair: &Pair, node: &Node, query| present(&pair.gate_at(node), query, "").await;

    assert_eq!(
        pass(&pair, &pair.edge, "card=71&direction=in").await,
        "matched ann"
    );
    eventually(async || inside(&two).await == ["ann"]).await;
    assert_eq!(
        pass(&pair, &two, "card=71&direction=in").await,
        "passback ann"
    );
    assert_eq!(
        pass(&pair, &two, "card=71&direction=out").await,
        "matched ann"
    );
    eventually(async || inside(&pair.edge).await.is_empty()).await;
    assert_eq!(
        pass(&pair, &pair.edge, "card=71&direction=in").await,
        "matched ann"
    );
    eventually(async || inside(&two).await == ["ann"]).await;

    pair.nats.kill().await;
    two.restart().await;
    assert_eq!(
        pass(&pair, &two, "card=72&direction=in").await,
        "matched cy"
    );
    assert_eq!(inside(&two).await, ["ann", "cy"]);
    eventually(async || {
        json_of(&two, "muster").await["notices"][0]
            .as_str()
            .is_some_and(|it| it.contains("cut off"))
    })
    .await;

    pair.nats.start().await;
    eventually(async || inside(&pair.edge).await == ["ann", "cy"]).await;
    command(&pair.centre, "people reset-passback ann").await;
    eventually(async || inside(&two).await == ["cy"]).await;
    assert_eq!(
        pass(&pair, &two, "card=71&direction=in").await,
        "matched ann"
    );
}

#[tokio::test]
async fn the_centre_alone_sends_an_edges_events() {
    let (pair, mut receiver) = (Pair::new().await, Origin::start().await);
    let with_webhook = |node: &Node| {
        format!(
            "{}\n{}",
            webhook_to(&receiver, ""),
            std::fs::read_to_string(node.path("menshen.toml")).unwrap()
        )
    };
    for node in [&pair.centre, &pair.edge] {
        node.write("menshen.toml", with_webhook(node));
    }
    refuses(&pair.edge, "reload", "sent once, by its centre").await;
    command(&pair.centre, "reload").await;

    for (query, expected) in [("card=404", "1 unknown_card"), ("qr=x", "2 bad_code")] {
        present(&pair.gate(), query, "").await;
        assert_eq!(receive(&mut receiver, 200).await, expected);
    }
}
