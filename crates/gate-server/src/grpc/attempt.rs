//! Converts between the messages of gate.proto and the dispatcher's types.

use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use menshen_access::{Decision, Direction, Fingerprint, PersonId, Purpose, Region, Template};
use menshen_exchange::headers::names::TRACEPARENT;
use menshen_exchange::{Headers, TraceContext, TraceId};
use menshen_gate_protocol::grpc as proto;
use menshen_runtime::timings::{Stage, Timings};
use prost::Message;
use prost::encoding::{DecodeContext, decode_key, skip_field};

use crate::body_parser::{MAX_PARTS, too_many_frames};
use crate::{Answer, AttemptRequest, Evidence, GateError};

/// Longer stages are ignored.
const MAX_STAGE_DURATION: Duration = Duration::from_secs(60);

fn bad_field(field: &str, cause: impl std::fmt::Display) -> GateError {
    GateError::BadRequest(format!("{field}: {cause}"))
}

/// The frames share the message's bytes. Its fields are counted first, since an empty frame is two
/// bytes on the wire and sixteen times that in memory.
pub fn decode(message: Bytes) -> Result<proto::Attempt, GateError> {
    let malformed = |error| bad_field("the message is not an Attempt", error);
    let mut rest = &message[..];
    for _ in 0..=MAX_PARTS {
        if rest.is_empty() {
            return proto::Attempt::decode(message).map_err(malformed);
        }
        let (tag, kind) = decode_key(&mut rest).map_err(malformed)?;
        skip_field(kind, tag, &mut rest, DecodeContext::default()).map_err(malformed)?;
    }
    Err(too_many_frames())
}

pub fn attempt_request(
    message: proto::Attempt,
    trace_id: TraceId,
) -> Result<AttemptRequest, GateError> {
    let evidence = match (message.vector, message.crop, &message.frames[..]) {
        (None, false, _) => Evidence::Frames(message.frames),
        (None, true, _) => Evidence::Crops(message.frames),
        (
            Some(proto::Vector {
                values,
                model,
                nonce,
                liveness,
            }),
            false,
            [],
        ) => Evidence::Vector {
            template: Template {
                model: Fingerprint(model),
                vector: values.into(),
            },
            nonce,
            liveness,
        },
        (Some(_), ..) => return Err(bad_field("vector", "send frames or a vector, not both")),
    };
    // An unknown purpose is rejected, or it would silently be recorded as the gate's default.
    let purpose = match proto::Purpose::try_from(message.purpose)
        .map_err(|error| bad_field("purpose", error))?
    {
        proto::Purpose::Unspecified => None,
        proto::Purpose::Access => Some(Purpose::Access),
        proto::Purpose::Attendance => Some(Purpose::Attendance),
        proto::Purpose::Visitor => Some(Purpose::Visitor),
    };
    let direction = match proto::Direction::try_from(message.direction)
        .map_err(|error| bad_field("direction", error))?
    {
        proto::Direction::Unspecified => None,
        proto::Direction::In => Some(Direction::In),
        proto::Direction::Out => Some(Direction::Out),
    };
    let non_empty = |text: String| Some(text).filter(|text| !text.is_empty());
    let claim = non_empty(message.claim).map(|id| id.parse::<PersonId>());
    let captured_at = message
        .captured_at
        .map(|time| Timestamp::new(time.seconds, time.nanos));
    let deadline = message
        .deadline
        .map(|left| span(left).ok_or("it is negative or malformed"));
    Ok(AttemptRequest {
        evidence,
        purpose,
        direction,
        claim: claim
            .transpose()
            .map_err(|error| bad_field("claim", error))?,
        card: non_empty(message.card),
        qr: non_empty(message.qr),
        pin: non_empty(message.pin),
        region: message.region.map(
            |proto::Region {
                 x,
                 y,
                 width,
                 height,
             }| Region {
                x,
                y,
                width,
                height,
            },
        ),
        captured_at: captured_at
            .transpose()
            .map_err(|error| bad_field("captured_at", error))?,
        deadline: deadline
            .transpose()
            .map_err(|error| bad_field("deadline", error))?,
        idempotency_key: non_empty(message.idempotency_key).map(Bytes::from),
        trace_id,
    })
}

/// Returns the trace id of a streamed attempt, and adds the gate's stages back to back, ending at
/// its arrival. Malformed values are ignored: they must not keep a door shut.
pub fn trace(message: Option<&proto::Attempt>, timings: &mut Timings) -> TraceId {
    let mut began = timings.started();
    for timing in message
        .iter()
        .flat_map(|message| &message.gate_timings)
        .rev()
    {
        if let Some(stage) = Stage::ALL
            .iter()
            .find(|stage| gate_stage_name(**stage) == Some(timing.stage.as_str()))
            && let Some(spent) = timing.duration.and_then(span)
            && let Some(earlier) = began
                .checked_sub(spent)
                .filter(|_| spent <= MAX_STAGE_DURATION)
        {
            began = earlier;
            timings.add(*stage, began, spent);
        }
    }
    let field = message.map(|message| (TRACEPARENT, &message.traceparent));
    TraceContext::from_headers(&Headers::from_iter(field), 0.0).id
}

/// prost's own conversion overflows on the most negative duration.
fn span(span: prost_types::Duration) -> Option<Duration> {
    let nanos = u32::try_from(span.nanos)
        .ok()
        .filter(|nanos| *nanos < 1_000_000_000)?;
    Some(Duration::new(span.seconds.try_into().ok()?, nanos))
}

fn gate_stage_name(stage: Stage) -> Option<&'static str> {
    stage.name().strip_prefix("gate_")
}

pub fn answer(answer: Answer, timings: &Timings) -> proto::Answer {
    let decision = match answer.decision() {
        Decision::Allow => proto::Decision::Allow,
        Decision::Deny => proto::Decision::Deny,
        Decision::Retry => proto::Decision::Retry,
        Decision::Fallback => proto::Decision::Fallback,
        Decision::Pending => proto::Decision::Pending,
    };
    let spans = timings.clone().take_spans().into_iter();
    let stages = (spans.filter(|span| !span.stage.is_at_gate()))
        .map(|span| (span.stage.name(), span.spent))
        .chain([("total", timings.started().elapsed())]);
    let timing = |(stage, spent): (&str, Duration)| proto::Timing {
        stage: stage.to_owned(),
        duration: spent.try_into().ok(),
    };
    proto::Answer {
        decision: decision.into(),
        reason: answer.reason.as_str().to_owned(),
        person: answer.person.map(|person| proto::Person {
            id: person.id.as_str().to_owned(),
            name: person.name,
        }),
        trace_id: answer.trace_id,
        // Rounded down, as over HTTP.
        expires_at: Some(prost_types::Timestamp {
            seconds: answer.expires_at.as_second(),
            nanos: 0,
        }),
        hint: answer.hint.unwrap_or_default(),
        timings: stages.map(timing).collect(),
    }
}

pub fn region(
    Region {
        x,
        y,
        width,
        height,
    }: Region,
) -> proto::Region {
    proto::Region {
        x,
        y,
        width,
        height,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_message_of_countless_frames_is_refused_before_it_is_decoded() {
        let frames =
            |count| decode(b"\x0a\x00".repeat(count).into()).map(|message| message.frames.len());

        assert_eq!(frames(MAX_PARTS).unwrap(), MAX_PARTS);
        assert!(matches!(frames(MAX_PARTS + 1), Err(GateError::Problem(_))));
    }

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn only_a_time_that_can_be_is_taken(seconds in prop_oneof![any::<i64>(), -9..9i64, Just(i64::MIN)], nanos in prop_oneof![any::<i32>(), 0..9i32]) {
            let span = Some(prost_types::Duration { seconds, nanos });
            let message = proto::Attempt {
                captured_at: Some(prost_types::Timestamp { seconds, nanos }),
                deadline: span,
                gate_timings: vec![proto::Timing { stage: "detect".to_owned(), duration: span }],
                ..Default::default()
            };
            let mut timings = Timings::start();

            let trace_id = trace(Some(&message), &mut timings);

            prop_assert!(timings.take_spans().iter().all(|span| span.spent <= MAX_STAGE_DURATION));
            let is_plain = (0..9).contains(&seconds) && (0..1_000_000_000).contains(&nanos);
            match attempt_request(message, trace_id) {
                Ok(attempt_request) => prop_assert!(!is_plain || attempt_request.deadline == Some(Duration::new(seconds as u64, nanos as u32))),
                Err(_) => prop_assert!(!is_plain),
            }
        }
    }
}
