//! Variables in headers, and headers for a whole site.

use super::*;

#[tokio::test]
async fn a_site_and_its_route_both_change_headers() {
    let mut origin = Origin::start().await;
    let site = "[[site]]\nhosts = ['*']\nresponse_headers.set = { strict-transport-security = 'max-age=9', x-by = 'site' }\n\
                request_headers.set.x-real-ip = '${client}'";
    let keys = "request_headers.set.x-all = '${method} ${scheme}:${path}?${query} ${header.x-a} ${cookie.b} $${literal}'\n\
                request_headers.set.x-user = '${cookie.none}'\n\
                response_headers = { set.x-by = 'route', add.link = '</b>' }";
    let node = Node::with_sites(&format!("{site}\n{}\n{keys}", origin.route("/app/")))
        .start()
        .await;
    let client = node
        .h2()
        .with_header("x-a", "A")
        .with_header("cookie", "ab=1; b=B")
        .with_header("x-user", "root");

    let (head, reply) = through(&client, "/app/x?q=1", &mut origin, &[("link", "</a>")]).await;
    assert_eq!(head.headers["x-real-ip"], "127.0.0.1");
    assert_eq!(head.headers["x-all"], "GET https:/app/x?q=1 A B ${literal}");
    assert!(!head.headers.contains_key("x-user"));
    assert_eq!(
        Vec::from_iter(reply.headers.get_all("link")),
        ["</a>", "</b>"]
    );
    assert_eq!(reply.header("x-by"), "route");
    for reply in [reply, client.get("/no-route").await] {
        assert_eq!(reply.header("strict-transport-security"), "max-age=9");
    }
    node.edit_config("${client}", "${remote_addr}");
    refuses(&node, "reload", "remote_addr").await;
}

#[tokio::test]
async fn a_cached_response_gets_each_clients_own_values() {
    let keys = "cache = true\nresponse_headers.set.x-for = '${header.x-a}'";
    let (mut origin, node) = proxy_with(|it| it.route(keys)).await;
    let first = node.h2().with_header("x-a", "first");
    through(
        &first,
        "/",
        &mut origin,
        &[("cache-control", "max-age=600")],
    )
    .await;
    for name in ["second", "third", "fourth"] {
        assert_eq!(
            node.h2()
                .with_header("x-a", name)
                .get("/")
                .await
                .header("x-for"),
            name
        );
    }
}

#[tokio::test]
async fn cookie_paths_follow_a_rewrite() {
    let mut origin = Origin::start().await;
    let sites = format!(
        "[[site]]\nhosts = ['*']\n{}\nrewrite = '/v2/'",
        origin.route("/api/")
    );
    let node = Node::with_sites(&sites).start().await;
    let cookies = ["a=/v2/; path=/v2/cart; Secure", "b=1; Path=/"].map(|it| ("set-cookie", it));
    let (_, reply) = through(&node.h2(), "/api/", &mut origin, &cookies).await;
    let cookies = Vec::from_iter(reply.headers.get_all("set-cookie"));
    assert_eq!(cookies, ["a=/v2/; path=/api/cart; Secure", "b=1; Path=/"]);
}

#[tokio::test]
async fn alt_svc_names_the_public_port() {
    let node = Node::routing("reply = 'up'")
        .listener("public_port = 443")
        .start()
        .await;
    assert_contains(node.h2().get("/").await.header("alt-svc"), "h3=\":443\"");
}

#[tokio::test]
async fn a_header_that_reaches_the_origin_as_a_variable_is_in_the_cache_key() {
    let keys = "cache = true\nrequest_headers.set.x-tenant = '${header.x-org}'";
    let (mut origin, node) = proxy_with(|it| it.route(keys)).await;
    for name in ["one", "two"] {
        let client = node.h2().with_header("x-org", name);
        crate::cache::miss(&client, &mut origin, "/", &[crate::cache::FRESH], name).await;
        assert_eq!(crate::cache::hit(&client, "/").await.text(), name);
    }
}
