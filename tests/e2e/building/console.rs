//! The node's support for the web console. tests/interop/test_console.py tests it in a browser.

use serde_json::json;

use super::*;
use crate::recognition::photos::*;

async fn sign_in(anyone: &Client, proof: Value) -> Reply {
    anyone.post("/v1/session", proof.to_string()).await
}

/// The cookie, and the CSRF token.
fn halves(signed_in: &Reply) -> (String, String) {
    let cookie = signed_in
        .header("set-cookie")
        .split(';')
        .next()
        .unwrap()
        .to_owned();
    (
        cookie,
        signed_in.json()["csrf_token"].as_str().unwrap().to_owned(),
    )
}

fn browser(node: &Node, (cookie, csrf): &(String, String)) -> Client {
    (node
        .anonymous_admin()
        .with_header("cookie", &format!("other=1; {cookie}")))
    .with_header("x-csrf-token", csrf)
}

#[tokio::test]
async fn a_session_needs_both_its_halves_and_the_consoles_own_page() {
    let node = admin_only().await;
    let anyone = node.anonymous_admin();
    let link = json_of(&node, "console").await;
    let code = json!({ "code": link["url"].as_str().unwrap().split_once("/#sign-in=").unwrap().1 });
    let elsewhere = anyone.with_header("origin", "http://127.0.0.1:1");
    assert_eq!(sign_in(&elsewhere, code.clone()).await.status, 403);

    let signed_in = sign_in(&anyone, code.clone()).await;
    assert!(
        signed_in
            .header("set-cookie")
            .ends_with("; HttpOnly; SameSite=Strict")
    );
    assert_eq!(sign_in(&anyone, code).await.status, 401);
    let session = halves(&signed_in);
    let own = browser(&node, &session);
    for (client, status) in [
        (own.with_header("sec-fetch-site", "same-origin"), 200),
        (anyone.with_header("cookie", &session.0), 401),
        (anyone.with_header("x-csrf-token", &session.1), 401),
        (browser(&node, &(session.0.clone(), "guess".into())), 401),
        (anyone.bearer(&session.1), 401),
        (own.with_header("sec-fetch-site", "same-site"), 403),
        (own.with_header("origin", "http://127.0.0.1:1"), 403),
        (own.with_header("origin", "null"), 403),
    ] {
        assert_eq!(client.get("/v1/people").await.status, status);
    }
    assert_eq!(own.post("/v1/session/links", "").await.status, 403);

    assert_eq!(delete(&own, "/v1/session").await.status, 204);
    assert_eq!(own.get("/v1/people").await.status, 401);
}

#[tokio::test]
async fn a_session_has_its_tokens_role_and_ends_with_it() {
    let node = admin_only().await;
    let anyone = node.anonymous_admin();
    let token = json_of(&node, "tokens add desk --role enroller").await["token"].clone();
    let gate = add_gate(&node, json!({ "id": "g" })).await;
    assert_eq!(sign_in(&anyone, json!({ "token": gate })).await.status, 403);
    assert_eq!(
        sign_in(&anyone, json!({ "token": "guess" })).await.status,
        401
    );

    let desk = browser(
        &node,
        &halves(&sign_in(&anyone, json!({ "token": token })).await),
    );
    assert_eq!(desk.get("/v1/session").await.json()["role"], "enroller");
    assert_eq!(desk.get("/v1/gates").await.status, 403);
    for (name, status) in [("Ann", 201), ("Eve", 409)] {
        assert_eq!(
            put(&desk, "/v1/people/a?only_new=true", json!({ "name": name }))
                .await
                .status,
            status
        );
    }
    command(&node, "tokens revoke desk").await;
    assert_eq!(desk.get("/v1/session").await.status, 401);
}

#[tokio::test]
async fn the_page_is_served_to_loopback_names_alone_under_a_strict_policy() {
    let node = admin_only().await;
    let anyone = node.anonymous_admin();

    let page = anyone.get("/").await;
    assert!(
        page.header("content-security-policy")
            .starts_with("default-src 'none'; script-src 'self' 'sha256-")
    );
    assert_eq!(
        anyone
            .with_header("if-none-match", page.header("etag"))
            .get("/")
            .await
            .status,
        304
    );
    assert_eq!(anyone.get("/console/libraries/preact.js").await.status, 200);
    assert_eq!(anyone.get("/console/../Cargo.toml").await.status, 404);
    let rebound = anyone.with_header("host", "rebound.test");
    assert_eq!(rebound.get("/").await.status, 403);
    assert_eq!(
        sign_in(&rebound, json!({ "token": "any" })).await.status,
        403
    );
}

#[tokio::test]
async fn attempts_on_the_admin_address_are_timed_with_every_other_gates() {
    let building = Building::synthetic(Protocol::H3).await;
    let (node, admin) = (&building.node, building.node.admin());
    let tab = node
        .anonymous_admin()
        .bearer(&add_gate(node, json!({ "id": "tab" })).await);
    assert_eq!(
        admin.post("/v1/recognize", drawing(ANN, 2)).await.status,
        403
    );

    assert_eq!(decide(&tab, drawing(ANN, 2)).await, "allow ann");
    assert_eq!(
        decide(&building.gate(), drawing(STRANGER, 1)).await,
        "deny unknown"
    );

    let steps = async |query: &str| {
        admin.get(&format!("/v1/timeline{query}")).await.json()["steps"].clone()
    };
    let requests = async |query| {
        let counts = steps(query).await.as_array().unwrap().clone().into_iter();
        counts
            .map(|step| step["latency"]["count"].as_u64().unwrap())
            .sum::<u64>()
    };
    eventually(async || requests("").await == 2).await;
    assert_eq!(requests("?gate=tab").await, 1);
    assert!(steps("").await[0]["stages"]["embed"].as_f64().unwrap() > 0.0);
    let metrics = admin.get("/metrics").await.text().to_owned();
    assert!(
        metrics.contains(r#"protocol_requests_total{site="*",protocol="h3"} 1"#),
        "{metrics}"
    );
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn a_photo_is_given_advice_before_it_is_enrolled() {
    let node = Building::new(Protocol::H3).await.node;
    let check = async |photo| node.admin().post("/v1/photos/check", photo).await.json();
    let frame = test_data("faces/staff/00061/2.jpg");
    let limits = models::ImageLimits {
        max_bytes: 1 << 20,
        max_pixels: 1 << 24,
    };
    let image = models::Image::decode(&std::fs::read(frame).unwrap(), limits).unwrap();
    let shrunk = |side| bytes::Bytes::from(image.shrink_to(side).encode_jpeg(90).unwrap());

    assert_eq!(check(photo(ANN, 2)).await, json!({ "flaw": null }));
    assert_eq!(check(shrunk(4)).await["flaw"], "no_face");
    assert!(
        ["face_too_small", "blurred"].contains(&check(shrunk(72)).await["flaw"].as_str().unwrap())
    );
    assert_eq!(check("text".into()).await["code"], "bad_image");
}
