//! The gate API over gRPC, with tonic as the gate.

mod attempts;
mod paths;
mod streams;

use bytes::Bytes;
use futures_util::stream;
use http::uri::PathAndQuery;
use menshen_gate_protocol::grpc::outcome::Outcome;
use menshen_gate_protocol::grpc::{self as proto, Answer, Attempt};
use prost::Message;
use tokio::sync::mpsc;
use tonic::client::Grpc;
use tonic::{Request, Status, Streaming};
use tonic_prost::ProstCodec;

use crate::harness::Client;
use crate::harness::grpc::Transport;

const RECOGNIZE: &str = "/menshen.gate.v1.Gate/Recognize";
const STREAM: &str = "/menshen.gate.v1.Gate/RecognizeStream";

fn of(frame: impl Into<Bytes>) -> Attempt {
    Attempt {
        frames: vec![frame.into()],
        ..Default::default()
    }
}

async fn call(gate: &Client, attempt: Attempt) -> Result<Answer, Status> {
    let mut stub = Grpc::new(Transport(gate.clone()));
    let path = PathAndQuery::from_static(RECOGNIZE);
    Ok(stub
        .unary(Request::new(attempt), path, ProstCodec::default())
        .await?
        .into_inner())
}

/// As in "Allow ann" or "Retry no_face".
fn gist(answer: &Answer) -> String {
    let detail = answer
        .person
        .as_ref()
        .map_or(&answer.reason, |person| &person.id);
    format!("{:?} {detail}", answer.decision())
}

/// The problem in a status's details.
fn problem(status: &Status) -> proto::Problem {
    #[derive(Message)]
    struct Details {
        #[prost(message, repeated, tag = "3")]
        details: Vec<prost_types::Any>,
    }
    let any = Details::decode(status.details()).unwrap().details.remove(0);
    assert!(any.type_url.ends_with("/menshen.gate.v1.Problem"));
    proto::Problem::decode(&any.value[..]).unwrap()
}

/// The gist of the answer, or as in "InvalidArgument bad_image".
async fn decide(gate: &Client, attempt: Attempt) -> String {
    match call(gate, attempt).await {
        Ok(answer) => gist(&answer),
        Err(status) => format!("{:?} {}", status.code(), problem(&status).code),
    }
}

struct Stream {
    attempts: mpsc::Sender<Attempt>,
    outcomes: Streaming<proto::Outcome>,
}

impl Stream {
    async fn open(gate: &Client) -> Result<Self, Status> {
        let (attempts, mut sent) = mpsc::channel(8);
        let request = Request::new(stream::poll_fn(move |cx| sent.poll_recv(cx)));
        let mut stub = Grpc::new(Transport(gate.clone()));
        let path = PathAndQuery::from_static(STREAM);
        let outcomes = stub
            .streaming(request, path, ProstCodec::default())
            .await?
            .into_inner();
        Ok(Self { attempts, outcomes })
    }

    async fn send(&self, attempt: Attempt) {
        self.attempts.send(attempt).await.unwrap();
    }

    /// The next outcome's gist or problem, or the status that ends the stream.
    async fn next(&mut self) -> String {
        match self
            .outcomes
            .message()
            .await
            .map(|next| next.and_then(|next| next.outcome))
        {
            Ok(Some(Outcome::Answer(answer))) => gist(&answer),
            Ok(Some(Outcome::Problem(problem))) => problem.code,
            Ok(None) => "Ok".to_owned(),
            Err(status) => format!("{:?}", status.code()),
        }
    }
}
