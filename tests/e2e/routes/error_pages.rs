//! The node's errors, as a browser gets them.

use super::*;

#[tokio::test]
async fn a_browser_gets_a_page_which_the_operator_can_replace() {
    let dead = "origins = ['http://127.0.0.1:1']";
    let node = Node::routing(dead)
        .route(&route(
            "/own/",
            &format!("{dead}\nerror_pages.502 = '502.html'"),
        ))
        .file("502.html", "${status} ${title} ${request_id}")
        .start()
        .await;
    let browser = node.h3().with_header("accept", "text/html,*/*;q=0.8");
    let usual = browser.get("/").await;
    assert_contains(usual.header("content-type"), "text/html");
    assert_contains(usual.text(), usual.header("menshen-trace-id"));

    let own = browser.get("/own/").await;
    assert_eq!(own.status, 502);
    assert_eq!(
        own.text(),
        format!("502 Bad Gateway {}", own.header("menshen-trace-id"))
    );
    assert_eq!(
        node.h3().get("/own/").await.json()["code"],
        "origin_unreachable"
    );
}

#[tokio::test]
async fn plain_http_on_the_tls_port_is_told_to_use_https() {
    let node = Node::routing("reply = 'up'").start().await;
    let mut connection = raw::RawConnection::connect(node.address(Protocol::H2)).await;
    connection.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n").await;
    assert_contains(&connection.read_through("https://").await, "HTTP/1.1 400");
}
