//! A session stays with the origin that began it.

use super::*;

async fn two_origins(keys: &str) -> ([Origin; 2], Node) {
    let origins = [Origin::start().await, Origin::start().await];
    let urls = origins
        .each_ref()
        .map(|it| format!("http://{}", it.address));
    (
        origins,
        Node::routing(&format!("origins = {urls:?}\n{keys}"))
            .workers(2)
            .start()
            .await,
    )
}

/// Which origin got the request, with its head, and the reply.
async fn visit(
    client: Client,
    [a, b]: &mut [Origin; 2],
    fields: &[(&str, &str)],
) -> (usize, http::HeaderMap, Reply) {
    let response = client.start_get("/");
    let (index, mut visit) = tokio::select! { it = a.next() => (0, it), it = b.next() => (1, it) };
    visit.respond(200, fields, empty());
    (index, visit.head.headers, reply_to(response).await)
}

#[tokio::test]
async fn an_mcp_session_finds_its_origin_even_after_a_restart() {
    let (mut origins, mut node) = two_origins("").await;
    let (client, mut sessions) = (node.h2(), Vec::new());
    for _ in 0..2 {
        let (index, _, reply) =
            visit(client.clone(), &mut origins, &[("mcp-session-id", "s")]).await;
        sessions.push((index, reply.header("mcp-session-id").to_owned()));
    }
    assert_ne!(sessions[0].0, sessions[1].0);
    node.restart().await;
    for (origin, id) in sessions {
        for _ in 0..4 {
            let (index, headers, _) = visit(
                node.h2().with_header("mcp-session-id", &id),
                &mut origins,
                &[],
            )
            .await;
            assert_eq!(
                (index, headers["mcp-session-id"].as_bytes()),
                (origin, &b"s"[..])
            );
        }
    }
}

#[tokio::test]
async fn a_cookies_session_finds_its_origin() {
    let (mut origins, node) = two_origins("affinity = 'cookie:sid'").await;
    let (origin, _, reply) =
        visit(node.h2(), &mut origins, &[("set-cookie", "sid=1; Path=/")]).await;
    let set = reply.headers.get_all("set-cookie").into_iter();
    let cookies = Vec::from_iter(set.map(|it| it.to_str().unwrap().split(';').next().unwrap()));
    assert_eq!(cookies[0], "sid=1");
    let client = node.h2().with_header("cookie", &cookies.join("; "));
    for _ in 0..4 {
        assert_eq!(visit(client.clone(), &mut origins, &[]).await.0, origin);
    }
}
