use serde_json::json;

use crate::harness::*;

async fn cdn(origin: &Origin) -> Node {
    let site = "[[site]]\nhosts = [\"localhost\"]\nstream_limit = { max = 5 }";
    Node::with_sites(site)
        .top_level("rate_limit = { per_second = 50, by = \"client\" }")
        .route(&origin.route("/img/"))
        .route("cache = true\ncompress = true\nread_timeout = \"1500ms\"")
        .route("cache_ignore_query = [\"utm_*\"]\ncache_key_headers = [\"x-tenant\"]")
        .route("bandwidth_limit = { per_second = \"1MB\", by = \"header:x-tenant\" }")
        .start()
        .await
}

#[tokio::test]
async fn a_file_and_its_running_node_explain_what_the_node_then_does() {
    let mut origin = Origin::start().await;
    let node = cdn(&origin).await;
    let path = "/x/../img/a.png?utm_id=1&v=2";
    let url = format!("https://localhost{path}#top");
    let words = [
        "explain",
        &url,
        "-H",
        "X-Tenant: 7",
        "--client",
        "2001:db8::9",
        "--json",
    ];

    let found = node.run(&words).await.json();
    let from_file = node
        .run(&[&words[..], &["--config", "menshen.toml"]].concat())
        .await;

    assert_eq!(from_file.json(), found);
    assert_eq!(found["route"], "/img/");
    assert_eq!(found["cache"], "lookup");
    let key = [
        "localhost/img/a.png?v=2",
        "host:localhost",
        "x-forwarded-proto:https",
        "x-tenant:7",
    ];
    assert_eq!(found["cache_key"], json!(key));
    let timeout = json!({ "name": "read_timeout", "seconds": 1.5 });
    assert!(found["timeouts"].as_array().unwrap().contains(&timeout));
    assert_eq!(found["limits"][0]["counted_for"], "client 2001:db8::/64");
    assert_eq!(
        found["limits"][2]["name"],
        "/img/ bandwidth_limit by header:x-tenant"
    );
    let _asking = node.h2().start_get(path);
    assert_eq!(found["target"], origin.next().await.target());
}

#[tokio::test]
async fn it_shows_a_bypass_a_deadline_and_a_refusal_and_names_a_bad_argument() {
    let node = cdn(&Origin::start().await).await;
    let explain = async |words: &[&str]| node.run(&[&["explain"], words].concat()).await;

    let grpc = [
        "-X",
        "POST",
        "-H",
        "content-type: application/grpc",
        "-H",
        "grpc-timeout: 5S",
    ];
    let call = explain(&[&["https://localhost/img/a"], &grpc[..]].concat())
        .await
        .stdout;
    let lost = explain(&["http://localhost/img/", "-H", "Host: other"])
        .await
        .stdout;

    for line in [
        "Cache      bypass",
        "grpc-timeout 5s",
        "site stream_limit: 5 at once",
    ] {
        assert!(call.contains(line), "{call}");
    }
    assert_eq!(
        lost,
        "Refused    421 unknown_host: no site has this host\n\
         Limits     node rate_limit by client: 50 a second, burst 50, for client 127.0.0.1\n"
    );
    let output = explain(&["localhost/img"]).await;
    output.assert_fails_with("is not a URL");
    let output = explain(&["https://localhost/", "-H", "x"]).await;
    output.assert_fails_with("header 1");
}
