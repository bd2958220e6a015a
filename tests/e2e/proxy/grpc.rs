//! gRPC between a real client and a real server, both tonic's.

use std::convert::Infallible;

use bytes::{Buf, BufMut};
use futures_util::{StreamExt, stream};
use http::uri::PathAndQuery;
use http_body_util::BodyExt;
use tokio::sync::mpsc;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::codegen::BoxFuture;
use tonic::{Code, Request, Response, Status, Streaming};

use crate::harness::grpc::Transport;
use crate::harness::*;

/// Messages are plain text, which spares the tests a protobuf compiler.
#[derive(Clone, Copy)]
struct Text;

impl Codec for Text {
    type Encode = String;
    type Decode = String;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Text {
    type Item = String;
    type Error = Status;

    fn encode(&mut self, item: String, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put_slice(item.as_bytes());
        Ok(())
    }
}

impl Decoder for Text {
    type Item = String;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<String>, Status> {
        Ok(Some(
            String::from_utf8(buffer.copy_to_bytes(buffer.remaining()).into()).unwrap(),
        ))
    }
}

type Answers = stream::BoxStream<'static, Result<String, Status>>;

/// On the wire every kind of call is a stream each way, so one service plays all four.
struct Methods(String);

impl tonic::server::StreamingService<String> for Methods {
    type Response = String;
    type ResponseStream = Answers;
    type Future = BoxFuture<Response<Answers>, Status>;

    fn call(&mut self, request: Request<Streaming<String>>) -> Self::Future {
        let (method, mut messages) = (self.0.clone(), request.into_inner());
        Box::pin(async move {
            Ok(Response::new(match &*method {
                "/Echo" => messages.boxed(),
                "/Join" => stream::iter([Ok(messages.map(Result::unwrap).collect().await)]).boxed(),
                "/Spell" => {
                    let letters: Vec<_> = messages
                        .message()
                        .await?
                        .unwrap()
                        .chars()
                        .map(|c| Ok(c.into()))
                        .collect();
                    stream::iter(letters)
                        .chain(stream::iter([Err(Status::data_loss("门 ran out"))]))
                        .boxed()
                }
                _ => return Err(Status::not_found("no such method")),
            }))
        })
    }
}

/// Has tonic answer the origin's next requests.
fn serve(mut origin: Origin) -> tokio_util::task::AbortOnDropHandle<Infallible> {
    tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            let mut visit = origin.wait().await;
            assert_eq!(visit.header("te"), "trailers");
            tokio::spawn(async move {
                let request =
                    http::Request::from_parts(visit.head.clone(), std::mem::take(&mut visit.body));
                let methods = Methods(visit.target().into());
                let (head, body) = tonic::server::Grpc::new(Text)
                    .streaming(methods, request)
                    .await
                    .into_parts();
                let headers: Vec<_> = head
                    .headers
                    .iter()
                    .map(|(name, value)| (name.as_str(), value.to_str().unwrap()))
                    .collect();
                visit.respond(200, &headers, body.map_err(Error::from).boxed_unsync());
            });
        }
    }))
}

fn stub(node: &Node, protocol: Protocol) -> tonic::client::Grpc<Transport> {
    tonic::client::Grpc::new(Transport(node.client(protocol)))
}

fn path(method: &'static str) -> PathAndQuery {
    PathAndQuery::from_static(method)
}

fn text(message: &str) -> Request<String> {
    Request::new(message.into())
}

#[apply(every_multiplexed_protocol)]
async fn all_four_kinds_of_call_pass_with_their_statuses(protocol: Protocol) {
    for speaks in [
        ServerProtocol::H2,
        ServerProtocol::H2Tls,
        ServerProtocol::H3,
    ] {
        let origin = Origin::start_with(speaks).await;
        let node = Node::proxying(&origin).start().await;
        let (_server, mut stub) = (serve(origin), stub(&node, protocol));

        assert_eq!(
            stub.unary(text("hi"), path("/Echo"), Text)
                .await
                .unwrap()
                .into_inner(),
            "hi"
        );

        let parts = Request::new(stream::iter(["a", "b", "c"].map(String::from)));
        assert_eq!(
            stub.client_streaming(parts, path("/Join"), Text)
                .await
                .unwrap()
                .into_inner(),
            "abc"
        );

        let letters = stub
            .server_streaming(text("ok"), path("/Spell"), Text)
            .await
            .unwrap()
            .into_inner();
        let letters = letters.map(|item| {
            item.unwrap_or_else(|status| format!("{:?}: {}", status.code(), status.message()))
        });
        assert_eq!(
            letters.collect::<Vec<_>>().await,
            ["o", "k", "DataLoss: 门 ran out"]
        );

        let (say, mut said) = mpsc::channel(1);
        let lines = Request::new(stream::poll_fn(move |cx| said.poll_recv(cx)));
        let mut heard = stub
            .streaming(lines, path("/Echo"), Text)
            .await
            .unwrap()
            .into_inner();
        for line in ["ping", "pong"] {
            say.send(line.to_owned()).await.unwrap();
            assert_eq!(soon(heard.message()).await.unwrap().unwrap(), line);
        }
        drop(say);
        assert_eq!(soon(heard.message()).await.unwrap(), None);

        let status = stub
            .unary(text(""), path("/Missing"), Text)
            .await
            .unwrap_err();
        assert_eq!(status.code(), Code::NotFound);
        assert_eq!(status.message(), "no such method");
    }
}

#[tokio::test]
async fn a_trailers_only_reply_stays_one_frame() {
    for speaks in [ServerProtocol::H2, ServerProtocol::H3] {
        let origin = Origin::start_with(speaks).await;
        let node = Node::proxying(&origin).start().await;
        let _server = serve(origin);
        let request = http::Request::post("https://localhost/Missing")
            .header("content-type", "application/grpc")
            .header("te", "trailers");
        let mut sender = node.h2().h2_sender().await.unwrap();

        let response = sender
            .send_request(request.body(()).unwrap(), true)
            .unwrap()
            .0
            .await
            .unwrap();
        assert!(response.headers()["grpc-status"] == "5", "{speaks:?}");
        assert!(response.body().is_end_stream(), "{speaks:?}");
    }
}

#[apply(every_multiplexed_protocol)]
async fn a_calls_deadline_replaces_the_response_timeout(protocol: Protocol) {
    let mut origin = Origin::start_with(ServerProtocol::H2).await;
    let node = Node::proxying(&origin)
        .route("response_timeout = \"100ms\"")
        .start()
        .await;
    let (mut stub, mut request) = (stub(&node, protocol), text("hi"));
    request.set_timeout(ms(900));

    let (outcome, ()) = tokio::join!(stub.unary(request, path("/Echo"), Text), async {
        soon(origin.next().await.cancelled()).await
    });
    let status = outcome.unwrap_err();
    assert_eq!(status.code(), Code::DeadlineExceeded);
    assert_eq!(
        status.message(),
        "the origin did not finish within 900ms (the request's grpc-timeout)"
    );
}

#[apply(every_multiplexed_protocol)]
async fn our_own_failures_come_as_a_status_before_and_after_the_head(protocol: Protocol) {
    let mut origin = Origin::start_with(ServerProtocol::H2).await;
    let node = Node::proxying(&origin)
        .route("stream_idle_timeout = \"300ms\"")
        .start()
        .await;
    let mut stub = stub(&node, protocol);

    let (outcome, ()) = tokio::join!(stub.unary(text("hi"), path("/Echo"), Text), async {
        drop(origin.next().await)
    });
    assert_eq!(outcome.unwrap_err().code(), Code::Unavailable);

    let (outcome, _quiet) = tokio::join!(
        stub.server_streaming(text("hi"), path("/Echo"), Text),
        async {
            let mut visit = origin.next().await;
            (visit.stream("application/grpc"), visit)
        }
    );
    let status = soon(outcome.unwrap().into_inner().message())
        .await
        .unwrap_err();
    assert_eq!(status.code(), Code::Unavailable);
    assert_eq!(
        status.message(),
        "the stream was silent for 300ms (stream_idle_timeout)"
    );
}

#[apply(every_multiplexed_protocol)]
async fn a_deadline_also_ends_a_call_that_has_begun_to_answer(protocol: Protocol) {
    let mut origin = Origin::start_with(ServerProtocol::H2).await;
    let node = Node::proxying(&origin).start().await;
    let (mut stub, mut request) = (stub(&node, protocol), text("hi"));
    request.set_timeout(ms(1500));

    let (outcome, quiet) =
        tokio::join!(stub.server_streaming(request, path("/Echo"), Text), async {
            origin.next().await.stream("application/grpc")
        });
    let status = soon(outcome.unwrap().into_inner().message())
        .await
        .unwrap_err();
    assert_eq!(status.code(), Code::DeadlineExceeded);
    soon(quiet.cancelled()).await;
}

#[tokio::test]
async fn a_call_without_messages_ends_with_a_data_frame() {
    let origin = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let node = Node::routing(&format!(
        "origins = ['http://{}']",
        origin.local_addr().unwrap()
    ))
    .start()
    .await;
    let client = node.h2().with_header("content-type", "application/grpc");
    let _call = client.start(http::Method::POST, "/a.B/C", empty());

    let mut connection = h2::server::handshake(soon(origin.accept()).await.unwrap().0)
        .await
        .unwrap();
    let (request, _respond) = soon(connection.accept()).await.unwrap().unwrap();
    assert!(!request.body().is_end_stream());
}
