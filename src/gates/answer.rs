//! A decision as JSON: for the gate that asked, and with more fields for subscribers.

use std::sync::LazyLock;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, StatusCode};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;

use crate::exchange::{Response, TraceId};
use crate::store::{Decision, Event, GateId, Identity, Purpose, Reason, ZoneId};

/// Finding it reads files, so [`super::Feed::new`] does that before any worker needs it.
pub(super) static LOCAL_TIME: LazyLock<TimeZone> = LazyLock::new(TimeZone::system);

#[derive(Serialize)]
pub struct Answer<'a> {
    decision: Decision,
    reason: Reason,
    person: Option<&'a Identity>,
    trace_id: String,
    expires_at: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    hint: Option<String>,
}

#[derive(Serialize)]
pub struct Published<'a> {
    #[serde(flatten)]
    answer: Answer<'a>,
    gate: &'a GateId,
    zone: &'a ZoneId,
    purpose: Purpose,
    captured_at: String,
}

impl<'a> Answer<'a> {
    pub fn of(event: &'a Event) -> Self {
        Self {
            decision: event.reason.decision(),
            reason: event.reason,
            person: event.person.as_ref(),
            trace_id: event.trace_id.clone(),
            expires_at: local(event.expires_at, 0),
            hint: hint(event.reason, &event.zone),
        }
    }

    /// For an attempt that the node could not decide, and so did not record.
    pub fn fallback(reason: Reason, cause: &str, trace_id: TraceId) -> Self {
        Self {
            decision: Decision::Fallback,
            reason,
            person: None,
            trace_id: trace_id.to_string(),
            expires_at: local(Timestamp::now(), 0),
            hint: Some(format!("Use a card or QR code: {cause}.")),
        }
    }

    pub fn into_response(self, status: StatusCode) -> Response {
        let mut response = Response::new(Bytes::from(json(&self)).into());
        *response.status_mut() = status;
        let kind = HeaderValue::from_static("application/json");
        response.headers_mut().insert(CONTENT_TYPE, kind);
        response
    }
}

impl<'a> Published<'a> {
    pub fn of(event: &'a Event) -> Self {
        Self {
            answer: Answer::of(event),
            gate: &event.gate,
            zone: &event.zone,
            purpose: event.purpose,
            captured_at: local(event.captured_at, 3),
        }
    }
}

/// Always one line. These types hold only text, which cannot fail to serialise.
pub fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

/// RFC 3339 in the node's time zone, with this many decimals of a second.
fn local(time: Timestamp, decimals: usize) -> String {
    let time = time.display_with_offset(LOCAL_TIME.to_offset(time));
    format!("{time:.decimals$}")
}

fn hint(reason: Reason, zone: &ZoneId) -> Option<String> {
    let or_switch_off = |advice: &str| {
        let zone = shell_word(zone.as_str());
        format!("{advice} To test with saved photos, run: menshen zones set {zone} --liveness off")
    };
    Some(match reason {
        Reason::NoFace => "Face the camera.".to_owned(),
        Reason::SeveralFaces => "Come to the camera one at a time.".to_owned(),
        Reason::FaceTooSmall => "Step closer to the camera.".to_owned(),
        Reason::NearTie => "Look straight at the camera, or use a card or QR code.".to_owned(),
        Reason::FrameTooTight => or_switch_off("Step back, so that your shoulders are in view."),
        Reason::Spoof => or_switch_off("This looks like a print or a screen."),
        _ => return None,
    })
}

/// The id as one word of a command that is safe to paste.
fn shell_word(id: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "-_.".contains(c);
    match id.chars().all(is_plain) {
        true => id.to_owned(),
        false => format!("'{}'", id.replace('\'', r"'\''")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hints_command_keeps_the_zones_id_as_text() {
        let hint = |zone: &str| hint(Reason::Spoof, &zone.parse().unwrap()).unwrap();

        assert!(hint("default").ends_with("menshen zones set default --liveness off"));
        assert!(hint("it's $HOME").contains(r"set 'it'\''s $HOME' --liveness"));
    }

    #[test]
    fn an_expiry_is_rounded_down_to_the_second() {
        let time: Timestamp = "2026-12-25T00:41:03.999Z".parse().unwrap();

        let shown: Timestamp = local(time, 0).parse().unwrap();

        assert_eq!(shown.to_string(), "2026-12-25T00:41:03Z");
    }
}
