//! A hundred reloads and three upgrades under load.

use std::cell::Cell;

use futures_util::future::join_all;

use super::*;
use crate::recognition::photos::*;
use crate::recognition::support::*;

/// Reuses its connection for as long as the node allows. Like a browser, it reconnects on GOAWAY.
/// Any other error, or any error on a new connection, fails the test.
async fn ask(client: &mut Client, method: Method, path: &str, body: &bytes::Bytes) -> Reply {
    match client
        .try_call(method.clone(), path, full(body.clone()))
        .await
    {
        Ok(reply) => reply,
        Err(error) => {
            let is_told_to_go = match error.downcast_ref::<h2::Error>() {
                Some(error) => error.is_go_away() && error.reason() == Some(h2::Reason::NO_ERROR),
                None => matches!(
                    error.downcast_ref(),
                    Some(h3::error::StreamError::RemoteClosing)
                ),
            };
            assert!(is_told_to_go, "{error:?}");
            *client = client.with_new_connection();
            client.call(method, path, full(body.clone())).await
        }
    }
}

#[tokio::test]
async fn no_request_fails_and_no_stream_breaks() {
    let page = NamedOrigin::start("page").await;
    let mut sse = Origin::start().await;
    let grpc = Origin::start_with(ServerProtocol::H2).await.echoing();
    let setup = Node::with_models(Models::Synthetic)
        .workers(2)
        .route(&sse.route("/events"))
        .route(&grpc.route("/echo.Echo/"));
    let setup = setup.route(&format!(
        "[[site.route]]\npath = \"/\"\norigins = [{}]\nresponse_headers.set.x-edition = \"e0\"",
        page.url()
    ));
    let building = Building::with(setup, Protocol::H3).await;
    let (node, done, count) = (&building.node, Cell::new(false), Cell::new(0));
    let protocols = [Protocol::H1, Protocol::H2, Protocol::H3, Protocol::H3S2n];

    let mut streams = Vec::new();
    for protocol in protocols {
        streams.push(Open::stream(&node.client(protocol), &mut sse).await);
        if protocol != Protocol::H1 {
            let (messages, body) = feed();
            let call = node
                .client(protocol)
                .with_header("content-type", "application/grpc")
                .with_header("te", "trailers");
            streams.push(Open(
                messages,
                call.open(Method::POST, "/echo.Echo/Chat", body)
                    .await
                    .unwrap()
                    .into_body(),
            ));
        }
    }
    let flowing = streams.into_iter().map(async |mut stream| {
        while !done.get() {
            stream.flows().await;
            pace(50).await;
        }
        stream.ends_whole().await;
    });
    let posting = protocols.repeat(2).into_iter().map(async |protocol| {
        let mut client = node.client(protocol);
        while !done.get() {
            assert_eq!(
                ask(&mut client, Method::POST, "/", &"".into()).await.text(),
                "page"
            );
            count.update(|count| count + 1);
            pace(10).await;
        }
    });
    let kept_alive = async {
        while !done.get() {
            let mut wire = node.connect_raw().await;
            let post = "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 0\r\n\r\n";
            let mut goes_on = true;
            while goes_on && !done.get() {
                goes_on = !wire
                    .send(post)
                    .await
                    .read_through("page")
                    .await
                    .contains("connection: close");
                count.update(|count| count + 1);
            }
        }
    };
    let mut events = Subscription::to(node).await;
    let recognising = async {
        let (mut gate, face) = (building.gate(), drawing(ANN, 2));
        while !done.get() {
            let answer = ask(&mut gate, Method::POST, "/v1/recognize", &face)
                .await
                .json();
            assert_eq!(gist(&answer), "allow ann");
            assert_eq!(events.next().await.data["trace_id"], answer["trace_id"]);
        }
    };
    let changing = async {
        for edition in 1..=100 {
            node.reload(&format!("\"e{}\"", edition - 1), &format!("\"e{edition}\""))
                .await;
            if edition % 30 == 0 {
                node.upgrade().await;
            }
        }
        done.set(true);
    };
    within(300, async {
        tokio::join!(
            join_all(flowing),
            join_all(posting),
            kept_alive,
            recognising,
            changing
        )
    })
    .await;

    assert_eq!(page.requests(), count.get());
    assert_eq!(node.h3().get("/").await.header("x-edition"), "e100");
}
