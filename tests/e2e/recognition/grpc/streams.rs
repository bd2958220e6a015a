//! Streams of attempts.

use http::Method;

use super::super::photos::*;
use super::super::support::{Building, delete};
use super::proto::Timing;
use super::*;
use crate::harness::*;

#[apply(every_multiplexed_protocol)]
async fn a_stream_answers_in_order_and_outlives_a_silence_and_a_bad_attempt(protocol: Protocol) {
    let setup = Node::with_models(Models::Synthetic)
        .limit("body_timeout = \"1s\"")
        .limit("idle_timeout = \"1s\"");
    let building = Building::with(setup, protocol).await;
    let mut stream = Stream::open(&building.gate()).await.unwrap();

    for frame in [drawing(ANN, 2), "not an image".into(), drawing(STRANGER, 1)] {
        stream.send(of(frame)).await;
    }
    for outcome in ["Allow ann", "bad_image", "Deny unknown"] {
        assert_eq!(stream.next().await, outcome);
    }
    stay_silent_for(1500).await;
    stream.send(of(drawing(ANN, 3))).await;
    stream.attempts = mpsc::channel(1).0;

    assert_eq!(stream.next().await, "Allow ann");
    assert_eq!(stream.next().await, "Ok");
    building
        .node
        .metric_reaches("menshen_decisions_total", 3)
        .await;
}

#[tokio::test]
async fn each_attempt_on_a_stream_has_its_own_trace_with_the_gates_stages() {
    const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
    let building = Building::synthetic(Protocol::H3).await;
    let mut stream = Stream::open(&building.gate()).await.unwrap();
    let traced = Attempt {
        traceparent: format!("00-{TRACE}-00f067aa0ba902b7-01"),
        gate_timings: vec![Timing {
            stage: "detect".into(),
            duration: ms(4).try_into().ok(),
        }],
        ..of(drawing(ANN, 2))
    };

    let mut ids = Vec::new();
    for attempt in [traced, of(drawing(ANN, 2)), of(drawing(ANN, 2))] {
        stream.send(attempt).await;
        match stream.outcomes.message().await.unwrap().unwrap().outcome {
            Some(Outcome::Answer(answer)) => ids.push(answer.trace_id),
            other => panic!("{other:?}"),
        }
    }

    assert!(ids[0] == TRACE && ids[1] != TRACE && ids[1] != ids[2]);
    let (admin, path) = (building.node.admin(), format!("/v1/traces/{TRACE}"));
    soon(until(async || admin.get(&path).await.status == 200)).await;
    let trace = admin.get(&path).await;
    assert_contains(trace.text(), "gate_detect");
    assert_contains(trace.text(), "embed");
}

#[apply(every_multiplexed_protocol)]
async fn revoking_a_gate_ends_its_busy_and_its_quiet_streams(protocol: Protocol) {
    let building = Building::synthetic(protocol).await;
    let gate = building.gate();
    let mut busy = Stream::open(&gate).await.unwrap();
    let mut quiet = Stream::open(&gate).await.unwrap();
    busy.send(of(drawing(ANN, 2))).await;
    assert_eq!(busy.next().await, "Allow ann");

    delete(&building.node.admin(), "/v1/gates/lobby").await;
    let _ = busy.attempts.send(of(drawing(ANN, 2))).await;

    assert_eq!(
        [busy.next().await, soon(quiet.next()).await],
        ["Unauthenticated"; 2]
    );
    assert_eq!(
        Stream::open(&gate).await.err().unwrap().code(),
        tonic::Code::Unauthenticated
    );
}

#[apply(every_multiplexed_protocol)]
async fn a_drain_answers_the_attempt_in_progress_and_ends_every_stream(protocol: Protocol) {
    let mut building = Building::synthetic(protocol).await;
    let mut quiet = Stream::open(&building.gate()).await.unwrap();
    let message = of(drawing(ANN, 2)).encode_to_vec();
    let (upload, body) = feed();
    let raw = building
        .gate()
        .with_header("content-type", "application/grpc");
    let response = raw.open(Method::POST, STREAM, body).await.unwrap();
    upload
        .send([&[0][..], &(message.len() as u32).to_be_bytes()].concat())
        .await;
    building
        .node
        .metric_reaches("menshen_gate_received_bytes_total", 5)
        .await;

    building.node.terminate().await;
    assert_eq!(soon(quiet.next()).await, "Unavailable");
    upload.send(message).await;

    let reply = Reply::read(response).await.unwrap();
    let outcome = proto::Outcome::decode(&reply.body[5..]).unwrap().outcome;
    assert!(matches!(outcome, Some(Outcome::Answer(answer)) if gist(&answer) == "Allow ann"));
    assert_eq!(reply.trailers["grpc-status"], "14");
    drop((quiet, upload));
    assert!(building.node.exit_status().await.success());
}

#[apply(every_multiplexed_protocol)]
async fn a_deadline_a_stalled_message_or_an_oversized_one_ends_the_call(protocol: Protocol) {
    let building = Building::with(
        Node::with_models(Models::Synthetic).limit("body_timeout = \"1s\""),
        protocol,
    )
    .await;
    let raw = building
        .gate()
        .with_header("content-type", "application/grpc");
    let hurried = raw.with_header("grpc-timeout", "100m");

    for (client, path, sent, status, cause) in [
        (&hurried, STREAM, &b""[..], "4", "deadline"),
        (&hurried, RECOGNIZE, b"", "4", "deadline"),
        (&raw, STREAM, b"\0\0\0\0\x09half", "4", "body_timeout"),
        (&raw, STREAM, b"\0\xff\xff\xff\xff", "8", "too_large"),
    ] {
        let (upload, body) = feed();
        upload.send(sent).await;
        let reply = soon(client.call(Method::POST, path, body)).await;
        let fields = if path == STREAM {
            &reply.trailers
        } else {
            &reply.headers
        };
        assert_eq!(fields["grpc-status"], status);
        assert!(
            fields["grpc-message"].to_str().unwrap().starts_with(cause),
            "{reply:?}"
        );
    }
}
