//! A gate that shows a certificate in place of its token.

use serde_json::json;

use super::photos::*;
use super::support::*;
use crate::harness::*;

#[apply(every_protocol)]
async fn a_certificate_stands_for_its_gate_until_it_is_replaced_or_revoked(protocol: Protocol) {
    let building = Building::with(
        Node::with_models(Models::Synthetic).listener("client_certificates = true"),
        protocol,
    )
    .await;
    let node = &building.node;
    let certify = async |file| {
        assert!(
            node.run(&["gates", "certify", "lobby", "--file", file])
                .await
                .success
        );
        node.client(protocol).with_client_cert(node.path(file))
    };
    let refusal = async |gate: &Client| recognize(gate, drawing(ANN, 2)).await.problem();
    let unauthorized = "401 unauthorized";

    let first = certify("first.pem").await;
    assert_eq!(decide(&first, drawing(ANN, 2)).await, "allow ann");
    assert_eq!(
        node.metric("menshen_gate_requests_total{gate=\"lobby\"}")
            .await,
        1
    );
    assert_eq!(refusal(&node.client(protocol)).await, unauthorized);
    let forged = tls::Identity::new("lobby");
    node.write("forged.pem", forged.cert + &forged.key);
    assert_eq!(
        refusal(
            &node
                .client(protocol)
                .with_client_cert(node.path("forged.pem"))
        )
        .await,
        unauthorized
    );

    // On the connection that it has open.
    let second = certify("second.pem").await;
    assert_eq!(refusal(&first).await, unauthorized);
    let rights = full(json!({ "rights": ["events"] }).to_string());
    node.admin()
        .call(http::Method::PATCH, "/v1/gates/lobby", rights)
        .await;
    let mut events = Subscription::open(&second, "", "").await;
    command(node, "gates decertify lobby").await;
    assert_eq!(refusal(&second).await, unauthorized);
    assert!(events.next_or_end().await.is_none());
    assert_eq!(decide(&building.gate(), drawing(ANN, 2)).await, "allow ann");

    let third = certify("third.pem").await;
    let url = format!("https://localhost:{}", node.address(protocol).port());
    let words = [
        "gate",
        "--node",
        &url,
        "--cert",
        "third.pem",
        "--ca",
        "data/ca.pem",
        "--card",
        "1",
    ];
    assert_eq!(
        run(menshen(&node.path("")).args(words)).await.json()["decision"],
        "deny"
    );
    delete(&node.admin(), "/v1/gates/lobby").await;
    add_gate(node, json!({ "id": "lobby" })).await;
    assert_eq!(refusal(&third).await, unauthorized);
}
