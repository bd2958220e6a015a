//! Exact and regular-expression routes.

use super::*;

fn pattern(regex: &str, keys: &str) -> String {
    format!("[[site.route]]\nregex = '{regex}'\n{keys}")
}

#[tokio::test]
async fn an_exact_path_comes_first_then_patterns_in_order_then_prefixes() {
    let node = Node::routing("reply = 'prefix'")
        .route(&pattern(r"\.png$", "reply = 'first'"))
        .route(&pattern("^/a/", "reply = 'second'"))
        .route(&route("/a/b.png", "exact = true\nreply = 'exact'"))
        .start()
        .await;
    for (path, expected) in [
        ("/a/b.png?x", "exact"),
        ("/a/b.png/c", "second"),
        ("/a/c.%70ng", "first"),
        ("/b?a.png", "prefix"),
        ("/b.PNG", "prefix"),
    ] {
        assert_eq!(node.h2().get(path).await.text(), expected, "{path}");
    }
}

#[tokio::test]
async fn captures_go_into_rewrites_and_redirects_still_escaped() {
    let origin = Origin::start().await.echoing();
    let to_origin = format!(
        "origins = ['http://{}']\nrewrite = '/user.php?id=${{id}}'",
        origin.address
    );
    let node = Node::routing("reply = 'other'")
        .route(&pattern("^/users/(?<id>[^/]+)$", &to_origin))
        .route(&pattern("^/old/(.*)$", "redirect = '/${1}'"))
        .start()
        .await;
    let client = node.h2();
    for (path, target) in [
        ("/users/7?tab=a", "/user.php?id=7&tab=a"),
        ("/users/7&admin=1", "/user.php?id=7%26admin%3D1"),
    ] {
        assert_eq!(client.get(path).await.header("x-target"), target);
    }
    for (path, location) in [("/old/a%20b", "/a%20b"), ("/old//evil.test", "/evil.test")] {
        assert_eq!(client.get(path).await.header("location"), location);
    }
    node.edit_config("${id}", "${name}");
    refuses(&node, "reload", "name").await;
}

#[tokio::test]
async fn a_pattern_opens_no_guarded_prefix_and_its_own_guard_holds_for_other_spellings() {
    let origin = Origin::start().await.echoing();
    let origins = format!("origins = ['http://{}']", origin.address);
    let guarded = format!("{origins}\napi_keys = {{}}");
    let node = Node::proxying(&origin)
        .route(&route("/admin/", &guarded))
        .route(&route("/metrics", &format!("exact = true\n{guarded}")))
        .route(&pattern(r"\.png$", &origins))
        .route(&pattern("^/users/[0-9]+/pay$", &guarded))
        .start()
        .await;
    for path in [
        "/admin/a.png",
        "/ADMIN/a.png",
        "/metrics/",
        "/Metrics",
        "/users/1/pay",
        "/users/1/PAY",
        "/users/1/pay/",
        "/users//1/%70ay",
        "/users/1/pay;x",
    ] {
        let status = node.h2().get(path).await.status.as_u16();
        assert!([400, 401].contains(&status), "{path}: {status}");
    }
    for path in ["/a.png", "/metrics2", "/users/1"] {
        assert_eq!(node.h2().get(path).await.status, 200, "{path}");
    }
}

#[tokio::test]
async fn a_rewrite_reaches_a_guarded_path_only_if_it_names_it_or_is_public() {
    let origin = Origin::start().await.echoing();
    let to = |keys: &str| format!("origins = ['http://{}']\n{keys}", origin.address);
    let node = Node::proxying(&origin)
        .route(&route("/admin/", &to("api_keys = {}")))
        .route(&pattern("^/en/(.*)$", &to("rewrite = '/${1}'")))
        .route(&route("/v1/", &to("rewrite = '/'")))
        .route(&route("/help/", &to("rewrite = '/admin/help/'")))
        .route(&route("/open/", &to("rewrite = '/'\npublic = true")))
        .start()
        .await;
    for (path, status) in [
        ("/en/admin/x", 403),
        ("/en/%41dmin", 403),
        ("/v1/admin/x?a", 403),
        ("/en/shop/admin/", 200),
        ("/v1/administer", 200),
        ("/help/x", 200),
        ("/open/admin/x", 200),
    ] {
        assert_eq!(node.h2().get(path).await.status, status, "{path}");
    }
}
