//! A decision as JSON: for the gate that asked, and with more fields for subscribers.

use bytes::Bytes;
use http::StatusCode;
use jiff::Timestamp;
use menshen_access::{
    Card, CredentialKind, Decision, Direction, Gate, GateId, Purpose, Ran, Reason, Right, ZoneId,
};
use menshen_exchange::headers::names::{CONTENT_TYPE, RETRY_AFTER};
use menshen_exchange::{Response, TraceId};
use menshen_gate_protocol::hint;
use menshen_store::{Event, Identity, local_time};
use serde::Serialize;
use utoipa::ToSchema;

/// The decision that is returned to a gate.
#[derive(Debug)]
pub struct Answer {
    pub reason: Reason,
    pub person: Option<Identity>,
    /// The original attempt's, if this one is a retry.
    pub trace_id: String,
    pub expires_at: Timestamp,
    pub hint: Option<String>,
    pub card: Option<Card>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Answer)]
pub struct DecisionResponse {
    decision: Decision,
    reason: Reason,
    person: Option<Identity>,
    trace_id: String,
    /// The door must not open after this time.
    #[schema(format = DateTime)]
    expires_at: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    hint: Option<String>,
    /// With an `allow`, for a gate with the right `cards`: the person's first card.
    #[serde(skip_serializing_if = "Option::is_none")]
    card: Option<Card>,
}

impl From<Answer> for DecisionResponse {
    fn from(answer: Answer) -> Self {
        Self {
            decision: answer.decision(),
            reason: answer.reason,
            person: answer.person,
            trace_id: answer.trace_id,
            expires_at: local_time(answer.expires_at, 0),
            hint: answer.hint,
            card: answer.card,
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Event)]
pub struct PublishedEvent {
    #[serde(flatten)]
    answer: DecisionResponse,
    gate: GateId,
    zone: ZoneId,
    purpose: Purpose,
    direction: Option<Direction>,
    credential: Option<CredentialKind>,
    #[schema(format = DateTime)]
    captured_at: String,
    attendance: bool,
    late: bool,
    /// The gate decided by itself, and reported it to the node afterwards.
    offline: bool,
    /// The attempt came from a phone that may be used anywhere.
    remote: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    ran: Option<Ran>,
    /// On a centre, the edge that decided.
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<menshen_access::NodeId>,
}

impl Answer {
    pub(super) fn from_event(event: &Event) -> Self {
        Self {
            reason: event.reason,
            person: event.person.clone(),
            trace_id: event.trace_id.clone(),
            expires_at: event.expires_at,
            hint: hint(event.reason)
                .filter(|_| !event.late)
                .map(str::to_owned),
            card: None,
        }
    }

    pub(super) fn for_gate(event: &Event, gate: &Gate) -> Self {
        let is_told = gate.rights.contains(&Right::Cards) && event.reason == Reason::Matched;
        Self {
            card: (event.person.as_ref().filter(|_| is_told)).and_then(|it| it.card.clone()),
            ..Self::from_event(event)
        }
    }

    /// For an attempt that the node could not decide, and so did not record.
    pub(super) fn fallback(reason: Reason, hint: String, trace_id: TraceId) -> Self {
        Self {
            reason,
            person: None,
            trace_id: trace_id.to_string(),
            expires_at: Timestamp::now(),
            hint: Some(hint),
            card: None,
        }
    }

    pub fn decision(&self) -> Decision {
        self.reason.decision()
    }

    pub fn into_response(self) -> Response {
        let (reason, mut response) = (self.reason, json_response(&DecisionResponse::from(self)));
        match reason {
            Reason::Queued => *response.status_mut() = StatusCode::ACCEPTED,
            Reason::Overloaded | Reason::Deadline | Reason::Unavailable => {
                *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
                response.headers_mut().insert(RETRY_AFTER, 1);
            }
            _ => {}
        }
        response
    }
}

impl PublishedEvent {
    /// The details include the threshold, which neither gates nor subscribers may see.
    pub fn from_event(event: &Event, with_details: bool) -> Self {
        Self {
            answer: Answer::from_event(event).into(),
            gate: event.gate.clone(),
            zone: event.zone.clone(),
            purpose: event.purpose,
            direction: event.direction,
            credential: event.credential,
            captured_at: local_time(event.captured_at, 3),
            attendance: event.attendance,
            late: event.late,
            offline: event.offline,
            remote: event.remote,
            ran: event.ran.clone().filter(|_| with_details),
            node: event.node.clone(),
        }
    }
}

pub fn json_response(value: &impl Serialize) -> Response {
    let mut response = Response::new(Bytes::from(json(value)).into());
    response
        .headers_mut()
        .insert(CONTENT_TYPE, "application/json");
    response
}

/// Always one line. These types hold only text, which cannot fail to serialise.
pub fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expiry_is_rounded_down_to_the_second() {
        let time: Timestamp = "2026-12-25T00:41:03.999Z".parse().unwrap();

        let shown: Timestamp = local_time(time, 0).parse().unwrap();

        assert_eq!(shown.to_string(), "2026-12-25T00:41:03Z");
    }
}
