//! The cache never serves one user's response to another.

use http::Method;

use super::*;

type Fields = &'static [(&'static str, &'static str)];

fn with(client: &Client, fields: Fields) -> Client {
    fields.iter().fold(client.clone(), |client, (name, value)| {
        client.with_header(name, value)
    })
}

/// What the first client sends, and what the origin answers it with.
const PERSONAL: [(Fields, Fields); 20] = [
    (&[], &[("cache-control", "max-age=600, private")]),
    (&[], &[("cache-control", "max-age=600, private=\"x-user\"")]),
    (&[], &[("cache-control", "max-age=600, no-store")]),
    (&[], &[FRESH, ("cdn-cache-control", "private")]),
    (
        &[],
        &[
            ("cache-control", "max-age=600, public"),
            ("set-cookie", "session=alice"),
        ],
    ),
    (&[], &[FRESH, ("vary", "accept, *")]),
    (&[], &[FRESH, ("vary", "not a name")]),
    (&[], &[FRESH, ("vary", "X-Forwarded-For")]),
    (&[], &[FRESH, ("vary", "forwarded")]),
    (&[("authorization", "Bearer alice")], &[FRESH]),
    (&[("cookie", "session=alice")], &[FRESH, ("vary", "cookie")]),
    (
        &[("cookie", "session=alice")],
        &[("last-modified", "Sun, 09 Sep 2001 01:46:40 GMT")],
    ),
    (&[("cookie", "session=alice")], &[]),
    (&[("host", "alice.test")], &[FRESH]),
    (&[("host", "localhost:1")], &[FRESH]),
    (&[("x-api-key", "alice")], &[FRESH]),
    (&[("private_token", "alice")], &[FRESH]),
    (&[("cookie", "session=alice")], &[FRESH]),
    (&[("x-http-method-override", "DELETE")], &[FRESH]),
    (&[("x-forwarded-host", "alice.test")], &[FRESH]),
];

fn lenient(origin: &Origin) -> NodeBuilder {
    caching(origin)
        .route("cache_ttl = \"1h\"")
        .top_level("trusted_proxies = [\"127.0.0.1\"]")
}

#[apply(every_protocol)]
async fn a_personal_response_is_not_stored_for_the_next_client(protocol: Protocol) {
    let mut origin = Origin::start().await;
    let node = lenient(&origin).start().await;
    let client = node.client(protocol);
    for (index, (request, response)) in PERSONAL.into_iter().enumerate() {
        let path = format!("/{index}");
        let asker = with(&client, request);
        miss(&asker, &mut origin, &path, response, "alice's").await;

        let bobs = miss(&client, &mut origin, &path, &[], "bob's").await;
        assert_eq!(bobs.text(), "bob's", "{request:?} {response:?}");
        assert_eq!(bobs.header("set-cookie"), "", "{request:?} {response:?}");
    }
}

#[tokio::test]
async fn a_personal_response_is_not_shared_with_a_client_that_was_waiting_for_it() {
    let mut origin = Origin::start().await;
    let node = lenient(&origin).start().await;
    let client = node.h2();
    for (index, (request, response)) in PERSONAL.into_iter().enumerate() {
        let path = format!("/{index}");
        let _alices = with(&client, request).start_get(&path);
        let mut first = origin.next().await;
        let bobs = client.start_get(&path);
        node.metric_reaches("menshen_requests_total", 2 * (index as u64 + 1))
            .await;

        first.respond(200, response, full("alice's"));
        origin.next().await.respond_ok("bob's");
        assert_eq!(
            reply_to(bobs).await.text(),
            "bob's",
            "{request:?} {response:?}"
        );
    }
}

#[tokio::test]
async fn a_client_with_credentials_gets_a_stored_response_only_if_that_is_public() {
    let (mut origin, node) = caching_proxy().await;
    let (anyone, alice) = (node.h2(), node.h2().bearer("alice"));
    miss(&anyone, &mut origin, "/page", &[FRESH], "please sign in").await;
    let fields = [("cache-control", "public, max-age=600")];
    miss(&alice, &mut origin, "/logo", &fields, "logo").await;

    miss(&alice, &mut origin, "/page", &[FRESH], "alice's").await;
    assert_eq!(hit(&anyone, "/page").await.text(), "please sign in");
    assert_eq!(hit(&anyone, "/logo").await.text(), "logo");
}

#[tokio::test]
async fn a_cookie_set_by_a_304_reaches_its_client_and_no_other() {
    let (mut origin, node) = caching_proxy().await;
    let client = node.h2();
    let fields = [("cache-control", "no-cache"), ("etag", "\"1\"")];
    miss(&client, &mut origin, "/", &fields, "page").await;

    let response = client.start_get("/");
    origin
        .respond(304, &[FRESH, ("set-cookie", "session=alice")], empty())
        .await;
    let alices = reply_to(response).await;
    assert_eq!(alices.text(), "page");
    assert_eq!(alices.header("set-cookie"), "session=alice");
    assert_eq!(
        miss(&client, &mut origin, "/", &[], "bob's")
            .await
            .header("set-cookie"),
        ""
    );
}

#[tokio::test]
async fn neither_a_gets_body_nor_the_other_scheme_chooses_what_is_stored() {
    let (mut origin, node) = caching_proxy().await;
    let secure = node.h2();
    let plain = Client::new(Protocol::H2, node.plain_address(), None);

    let response = secure.start(Method::GET, "/", full("page=admin"));
    origin
        .respond(200, &[FRESH], full("chosen by the body"))
        .await;
    reply_to(response).await;
    miss(&plain, &mut origin, "/", &[FRESH], "go to https").await;

    miss(&secure, &mut origin, "/", &[FRESH], "page").await;
}

#[apply(every_protocol)]
async fn the_gate_api_is_never_cached(protocol: Protocol) {
    let origin = Origin::start().await;
    let node = lenient(&origin)
        .route("[[site.route]]\npath = \"/v1/\"\nservice = \"gates\"")
        .start_unready()
        .await;
    let token = node.read("data/admin.token");

    let feed = node
        .client(protocol)
        .bearer(token.trim())
        .open(Method::GET, "/v1/events", empty())
        .await
        .unwrap();
    assert!(feed.status() == 200 && feed.headers()["cache-control"] == "no-store");
    assert!(!feed.headers().contains_key("cache-status"));
    assert_eq!(node.client(protocol).get("/v1/events").await.status, 401);
}

#[tokio::test]
async fn a_key_may_hold_the_clients_address() {
    let mut origin = Origin::start().await;
    let keyed = "cache_key_headers = ['x-forwarded-for']";
    let node = caching(&origin).route(keyed).start().await;
    let [here, there] = [Protocol::H3; 2].map(|protocol| node.client(protocol));
    there
        .connect_from(std::net::UdpSocket::bind("127.0.0.2:0").unwrap())
        .await;
    let fields = [FRESH, ("vary", "x-forwarded-for")];

    miss(&here, &mut origin, "/", &fields, "here").await;
    miss(&there, &mut origin, "/", &fields, "there").await;
    assert_eq!(hit(&here, "/").await.text(), "here");
}

#[tokio::test]
async fn must_revalidate_does_not_share_an_answer_to_a_credential() {
    let (mut origin, node) = caching_proxy().await;
    let client = node.h2();
    let strict = [("cache-control", "max-age=600, must-revalidate")];

    for name in ["authorization", "x-sid"] {
        let path = format!("/{name}");
        let asker = client.with_header(name, "alice");
        miss(&asker, &mut origin, &path, &strict, "hers").await;
        miss(&client, &mut origin, &path, &strict, "anyone's").await;
    }
}
