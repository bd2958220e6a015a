//! The messages of gRPC's health-checking protocol (`grpc.health.v1`).

use bytes::Bytes;
use http::{Method, Version};
use menshen_exchange::headers::names::{CONTENT_TYPE, GRPC_STATUS, TE};
use menshen_exchange::{Head, Request};
use prost::Message;

/// A flag for compression, and the length.
const PREFIX: usize = 5;
const SERVING: i32 = 1;

#[derive(Message)]
struct Question {
    #[prost(string, tag = "1")]
    service: String,
}

#[derive(Message)]
struct Answer {
    #[prost(int32, tag = "1")]
    status: i32,
}

pub fn ask(request: &mut Request, service: &str) {
    let message = Question {
        service: service.to_owned(),
    }
    .encode_to_vec();
    (request.head.method, request.head.version) = (Method::POST, Version::HTTP_2);
    request
        .headers_mut()
        .extend([(CONTENT_TYPE, "application/grpc"), (TE, "trailers")]);
    request.body =
        Bytes::from([&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat()).into();
}

pub fn verdict(head: &Head, body: &[u8]) -> Result<(), String> {
    let answer = body
        .get(PREFIX..)
        .filter(|_| head.status.is_success())
        .and_then(|it| Answer::decode(it).ok());
    match (
        answer,
        head.headers.get(GRPC_STATUS).and_then(|it| it.to_str()),
    ) {
        (Some(Answer { status: SERVING }), _) => Ok(()),
        (Some(_), _) => Err("it says that it is not serving".into()),
        (_, Some("12")) => Err("it has no grpc.health.v1.Health service".into()),
        (_, Some("5")) => Err("it does not know this service".into()),
        (_, Some(status)) => Err(format!("it answered with grpc-status {status}")),
        (_, None) => Err(format!(
            "it answered {}, without a health status",
            head.status
        )),
    }
}
