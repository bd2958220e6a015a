//! Interim replies, `Expect`, and origins that answer before the upload has ended.

use http::Method;
use http_body_util::BodyExt;

use crate::harness::raw::RawOrigin;
use crate::harness::*;

async fn interim_statuses(client: &Client, count: usize) -> Vec<u16> {
    soon(until(async || client.interim().len() >= count)).await;
    client.interim().iter().map(|(status, _)| *status).collect()
}

#[apply(every_protocol)]
async fn early_hints_reach_the_client_before_the_response_exists(protocol: Protocol) {
    let origin = RawOrigin::start().await;
    let node = origin.node().start().await;
    let client = node.client(protocol);
    let response = client.start_get("/");
    let (mut wire, _) = origin.next().await;

    wire.send("HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\n")
        .await;
    assert_eq!(interim_statuses(&client, 1).await, [103]);
    assert_eq!(client.interim()[0].1["link"], "</a.css>");

    wire.send("HTTP/1.1 102 Processing\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
        .await;
    assert_eq!(reply_to(response).await.text(), "ok");
    assert_eq!(interim_statuses(&client, 2).await, [103, 102]);
}

#[apply(every_protocol)]
async fn a_client_that_expects_100_gets_it_from_the_origin_or_after_its_silence(
    protocol: Protocol,
) {
    for origin_says in ["HTTP/1.1 100 Continue\r\n\r\n", ""] {
        let origin = RawOrigin::start().await;
        let node = origin.node().start().await;
        let client = node
            .client(protocol)
            .with_header("expect", "100-continue")
            .with_header("content-length", "4");
        let (upload, body) = feed();
        let response = client.start(Method::POST, "/", body);
        let (mut wire, head) = origin.next().await;
        assert!(head.contains("Expect: 100-continue"));

        wire.send(origin_says).await;
        assert_eq!(interim_statuses(&client, 1).await, [100]);
        upload.send("body").await;
        drop(upload);
        wire.read_through("body").await;
        wire.send("HTTP/1.1 204 No Content\r\n\r\n").await;
        assert_eq!(response.await.unwrap().status(), 204);
        assert_eq!(client.interim().len(), 1);
    }
}

#[apply(every_protocol)]
async fn an_origin_that_refuses_on_the_head_spares_the_client_its_upload(protocol: Protocol) {
    for speaks in ServerProtocol::EACH_VERSION {
        let mut origin = Origin::start_with(speaks).await;
        let node = Node::proxying(&origin).start().await;
        let client = node.client(protocol).with_header("expect", "100-continue");
        let (_upload, body) = feed();
        let response = client.start(Method::POST, "/", body);
        origin.respond(401, &[], full("who?")).await;

        let reply = soon(reply_to(response)).await;
        assert_eq!(reply.status, 401);
        assert_eq!(reply.text(), "who?");
        assert_eq!(client.interim().len(), 0);
    }
}

#[apply(every_protocol)]
async fn a_refusal_in_the_middle_of_an_upload_reaches_the_client(protocol: Protocol) {
    for speaks in ServerProtocol::EACH_VERSION {
        let mut origin = Origin::start_with(speaks).await;
        let node = Node::proxying(&origin).start().await;
        let response = node
            .client(protocol)
            .start(Method::POST, "/", full(noise(24 << 20)));
        let mut visit = origin.next().await;
        let mut received = 0;
        while received < 1 << 20 {
            let frame = soon(visit.body.frame()).await.unwrap().unwrap();
            received += frame.data_ref().unwrap().len();
        }
        visit.respond(413, &[], full("too much"));
        // Over HTTP/1.1 this closes the connection on unread bytes, which resets it.
        drop(visit);

        let reply = soon(reply_to(response)).await;
        assert_eq!(reply.status, 413, "{speaks:?}");
        assert_eq!(reply.text(), "too much", "{speaks:?}");
    }
}

#[apply(every_protocol)]
async fn an_origin_that_accepts_early_still_gets_the_whole_upload(protocol: Protocol) {
    for speaks in ServerProtocol::EACH_VERSION {
        let mut origin = Origin::start_with(speaks).await;
        let node = Node::proxying(&origin).start().await;
        let (client, (upload, body)) = (node.client(protocol), feed());
        let response = client.start(Method::POST, "/", body);
        let mut visit = origin.next().await;
        visit.respond(202, &[], full("go on"));
        assert_eq!(reply_to(response).await.text(), "go on");

        upload.send("the rest").await;
        drop(upload);
        assert_eq!(soon(visit.read()).await.unwrap(), "the rest", "{speaks:?}");
    }
}

#[apply(every_protocol)]
async fn a_switch_of_protocols_from_an_http2_origin_goes_no_further(protocol: Protocol) {
    let origin = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = origin.local_addr().unwrap();
    let keys = format!("origins = ['http://{address}']\norigin_protocol = 'h2'");
    let node = Node::routing(&keys).start().await;
    let client = node.client(protocol);
    let response = client.start_get("/");
    let socket = soon(origin.accept()).await.unwrap().0;
    let mut connection = soon(h2::server::handshake(socket)).await.unwrap();
    let (_, mut answer) = soon(connection.accept()).await.unwrap().unwrap();

    let head = |status: u16| http::Response::builder().status(status).body(()).unwrap();
    answer.send_informational(head(101)).unwrap();
    answer.send_informational(head(103)).unwrap();
    answer.send_response(head(204), true).unwrap();
    tokio::spawn(async move { while connection.accept().await.is_some() {} });

    assert_eq!(soon(response).await.unwrap().status(), 204);
    assert_eq!(interim_statuses(&client, 1).await, [103]);
}
