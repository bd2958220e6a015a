//! Signed URLs.

use super::*;

#[tokio::test]
async fn a_signed_url_opens_one_object_for_a_time_and_all_share_its_copy() {
    let keys = "cache = true\nsigned_urls.secret = { file = 'secret' }";
    let (mut origin, node) = proxy_with(|it| it.route(keys).file("secret", "s".repeat(32))).await;
    let sign = async |time| {
        let line =
            format!("sign https://localhost/a%20b?size=2 --secret-file secret --valid-for={time}");
        offline(&node, &line)
            .await
            .stdout
            .trim()
            .replace("https://localhost", "")
    };
    let (client, url) = (node.h2().with_server_name("localhost"), sign("1h").await);
    let (head, _) = through(
        &client,
        &url,
        &mut origin,
        &[("cache-control", "max-age=600")],
    )
    .await;
    assert_eq!(head.uri, "/a%20b?size=2");
    assert_contains(
        client.get(&sign("2h").await).await.header("cache-status"),
        "hit",
    );

    for url in [
        "/a%20b?size=2".into(),
        url.replace("size=2", "size=3"),
        url.replace("a%20b", "c"),
        url.replace("expires=", "expires=9"),
        format!("{url}&size=3"),
        sign("-1m").await,
    ] {
        assert_eq!(client.get(&url).await.status, 403, "{url}");
    }
    assert_eq!(
        node.h2()
            .with_server_name("127.0.0.1")
            .get(&url)
            .await
            .status,
        403
    );
    assert!(client.post(&url, "").await.status.is_client_error());
    assert!(!origin.has_pending_request());
}
