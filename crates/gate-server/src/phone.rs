//! The restrictions on attempts from a person's own phone.

use std::net::IpAddr;

use menshen_access::{Gate, Purpose};
use menshen_recognition::LiveSnapshot;

use crate::{AttemptRequest, Evidence, GateError};

/// Runs before the upload is read. `code` is the door code that the phone scanned.
pub fn authorize(
    gate: &Gate,
    from: IpAddr,
    code: Option<&str>,
    snapshot: &LiveSnapshot,
) -> Result<(), GateError> {
    let Some(phone) = &gate.phone else {
        return code.map_or(Ok(()), |_| {
            Err(GateError::BadRequest(
                "only a phone sends `door`".to_owned(),
            ))
        });
    };
    let now = jiff::Timestamp::now();
    let is_door = |door: &Gate| {
        door.phone.is_none()
            && door.zone == gate.zone
            && code.is_some_and(|code| door.accepts_door_code(code, now))
    };
    if !(phone.networks.is_empty()
        || phone
            .networks
            .iter()
            .any(|it| it.contains(&from.to_canonical())))
    {
        Err(GateError::Forbidden(
            "this phone works only on the campus's own network",
        ))
    } else if (phone.needs_door_code || code.is_some())
        && !snapshot.read(|now| now.gates().any(is_door))
    {
        Err(GateError::Forbidden(
            "scan the code that a door of this zone shows now",
        ))
    } else {
        Ok(())
    }
}

/// A phone may only send live frames for attendance, which are compared with its holder's face.
pub fn check(attempt_request: &AttemptRequest) -> Result<(), GateError> {
    if attempt_request
        .purpose
        .is_some_and(|it| it != Purpose::Attendance)
    {
        return Err(GateError::Forbidden("a phone takes only attendance"));
    }
    let names_someone = attempt_request.claim.is_some()
        || attempt_request.card.is_some()
        || attempt_request.qr.is_some();
    match names_someone
        || attempt_request.captured_at.is_some()
        || !matches!(attempt_request.evidence, Evidence::Frames(_))
    {
        true => Err(GateError::Forbidden(
            "a phone sends its holder's frames, with no claim, card, qr, crop, vector or captured_at",
        )),
        false => Ok(()),
    }
}
