//! Which calls reach the gate API, and what reflection shows.

use futures_util::StreamExt;
use prost_types::FileDescriptorProto;
use serde_json::json;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tonic_reflection::pb::v1::server_reflection_response::MessageResponse;
use tonic_reflection::pb::v1::{
    ExtensionRequest, ServerReflectionRequest, ServerReflectionResponse,
};

use super::super::support::add_gate;
use super::*;
use crate::harness::*;

const V1: &str = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo";
const V1_ALPHA: &str = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo";

/// With a gates route and no models, beside this origin.
async fn beside(origin: &Origin, gates: &str) -> Node {
    let route = format!("[[site.route]]\nservice = \"gates\"\n{gates}");
    Node::proxying(origin)
        .route(&route)
        .recognition("models = \"none\"")
        .start_unready()
        .await
}

/// Who answers an empty call to this path.
async fn answered_by(client: &Client, path: &str) -> &'static str {
    let reply = client
        .with_header("content-type", "application/grpc")
        .post(path, "")
        .await;
    if reply.header("x-target") == path {
        "origin"
    } else {
        "node"
    }
}

async fn reflect(
    client: Client,
    path: &'static str,
    questions: Vec<MessageRequest>,
) -> Vec<MessageResponse> {
    let question = |asked| ServerReflectionRequest {
        host: String::new(),
        message_request: Some(asked),
    };
    let questions = Request::new(stream::iter(questions).map(question));
    let mut stub = Grpc::new(Transport(client));
    let codec = ProstCodec::<_, ServerReflectionResponse>::default();
    let replies = stub
        .streaming(questions, PathAndQuery::from_static(path), codec)
        .await
        .unwrap()
        .into_inner();
    replies
        .map(|reply| reply.unwrap().message_response.unwrap())
        .collect()
        .await
}

#[apply(every_multiplexed_protocol)]
async fn reflection_shows_the_service_and_its_files(protocol: Protocol) {
    use MessageRequest::*;
    let node = beside(&Origin::start().await, "path = \"/v1/\"").await;
    let symbol = |name: &str| FileContainingSymbol(format!("menshen.gate.v1.{name}"));
    let questions = vec![
        ListServices(String::new()),
        symbol("Gate.RecognizeStream"),
        symbol("Decision"),
        FileByFilename("google/protobuf/duration.proto".into()),
        symbol("Gate.Open"),
        FileContainingExtension(ExtensionRequest {
            containing_type: "a".into(),
            extension_number: 1,
        }),
    ];
    let name = |file: &Vec<u8>| {
        FileDescriptorProto::decode(&file[..])
            .unwrap()
            .name()
            .to_owned()
    };
    let gist = |reply: MessageResponse| match reply {
        MessageResponse::ListServicesResponse(list) => list.service[0].name.clone(),
        MessageResponse::FileDescriptorResponse(found) => {
            format!(
                "{} of {}",
                name(&found.file_descriptor_proto[0]),
                found.file_descriptor_proto.len()
            )
        }
        MessageResponse::ErrorResponse(error) => error.error_code.to_string(),
        other => panic!("{other:?}"),
    };

    for path in [V1, V1_ALPHA] {
        let replies = reflect(node.client(protocol), path, questions.clone()).await;
        let ours = "menshen/gate/v1/gate.proto of 3";
        assert_eq!(
            Vec::from_iter(replies.into_iter().map(gist)),
            [
                "menshen.gate.v1.Gate",
                ours,
                ours,
                "google/protobuf/duration.proto of 1",
                "5",
                "5"
            ]
        );
    }
}

#[tokio::test]
async fn a_grpc_origin_keeps_its_reflection_but_for_a_gate() {
    let origin = Origin::start_with(ServerProtocol::H2).await.echoing();
    let node = beside(
        &origin,
        "path = \"/doors/\"\nrate_limit = { per_second = 0.001, burst = 4 }",
    )
    .await;
    let (anyone, token) = (node.h2(), add_gate(&node, json!({ "id": "lobby" })).await);

    for path in [V1, V1_ALPHA, "/shop.v1.Shop/Buy"] {
        assert_eq!(
            answered_by(&anyone.bearer("the-origins-own"), path).await,
            "origin"
        );
    }
    assert_eq!(
        anyone.post(RECOGNIZE, "").await.header("x-target"),
        RECOGNIZE
    );
    assert_eq!(answered_by(&anyone.bearer(&token), V1).await, "node");
    assert_eq!(
        answered_by(&anyone, &format!("/doors{RECOGNIZE}")).await,
        "node"
    );
    assert_eq!(
        decide(&anyone, of("x")).await,
        "Unauthenticated unauthorized"
    );
    assert_eq!(
        decide(&anyone.bearer(&token), of("x")).await,
        "Fallback unavailable"
    );
    assert_eq!(
        call(&anyone, of("x")).await.unwrap_err().code(),
        tonic::Code::ResourceExhausted
    );

    let url = format!("https://localhost{RECOGNIZE}");
    let explained = node
        .run(&[
            "explain",
            &url,
            "-X",
            "POST",
            "-H",
            "content-type: application/grpc",
            "--json",
        ])
        .await;
    assert_eq!(explained.json()["route"], "/doors/");
}

#[tokio::test]
async fn a_route_for_the_feed_alone_or_one_for_the_service_itself_stops_the_detour() {
    let origin = Origin::start_with(ServerProtocol::H2).await.echoing();
    let elsewhere = format!(
        "path = \"/v1/\"\n{}",
        origin.route("/menshen.gate.v1.Gate/")
    );
    for gates in ["path = \"/v1/events\"", &elsewhere] {
        let node = beside(&origin, gates).await;
        assert_eq!(answered_by(&node.h2(), RECOGNIZE).await, "origin");
    }
}
