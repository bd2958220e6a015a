//! A person's access: checking it, issuing and revoking QR codes, and resetting anti-passback.

use axum::extract::State;
use axum::{Extension, Json};
use http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use menshen_access::{
    Decision, Direction, GateId, Moment, Passage, PersonId, Profile, Reason, ZoneId,
};
use menshen_admin::input::{JsonBody, Params, parse_time_param};
use menshen_exchange::Problem;
use menshen_exchange::problem::{bad_request, internal};
use menshen_people::TokenScope;
use menshen_store::local_time;
use qrcode::QrCode;
use qrcode::render::svg;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};

use crate::gates::find_gate;
use crate::path_id::Id;
use crate::people::check_version;
use crate::versions::IfMatch;
use crate::zones::find_zone;
use crate::{AdminState, CallerGrant, write_audit};

const DEFAULT_CODE_TTL: SignedDuration = SignedDuration::from_hours(24);
const MAX_CODE_DAYS: i64 = 91;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AccessQuery {
    /// Give this or `zone`.
    gate: Option<GateId>,
    zone: Option<ZoneId>,
    /// Such as 2026-12-25T08:41, or 8:41 for today. Default: now, with anti-passback applied.
    at: Option<String>,
    /// Default: the gate's direction.
    direction: Option<Direction>,
}

#[derive(Serialize, ToSchema)]
pub struct Access {
    decision: Decision,
    reason: Reason,
    zone: ZoneId,
    #[schema(format = DateTime)]
    at: String,
    /// Whether the person has a face enrolled. Anyone can be given a QR code.
    has_face: bool,
    has_card: bool,
}

/// Check whether a person would be admitted under the current rules
#[utoipa::path(get, path = "/v1/people/{id}/access", params(AccessQuery), responses((status = 200, body = Access)))]
pub async fn check(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<PersonId>,
    Params(query): Params<AccessQuery>,
) -> Result<Json<Access>, Problem> {
    let checked = admin.store.read_bulk(move |db| {
        let (zone, direction) = match (query.gate, query.zone) {
            (Some(gate), None) => find_gate(db, &by, &gate).map(|it| (it.zone, it.direction))?,
            (None, Some(zone)) => (zone, None),
            _ => return Err(bad_request("give one of gate and zone")),
        };
        let zone = find_zone(db, &by, &zone)?;
        let person = TokenScope::load(db, &by)?.get_for_read(db, &id)?;
        let time_zone = db.time_zone_of(&zone)?;
        let at = query
            .at
            .as_deref()
            .map(|at| parse_time_param(at, &time_zone))
            .transpose()?;
        let passage = Passage {
            at: at
                .unwrap_or_else(Timestamp::now)
                .to_zoned_datetime(time_zone),
            direction: query.direction.or(direction),
            with_face: person.photos > 0,
            with_card: true,
            inside_until: db.inside_until(person.key, &zone)?.filter(|_| at.is_none()),
        };
        let reason = db.evaluate_access(&person, &zone, &passage)?;
        Ok(Json(Access {
            decision: reason.decision(),
            reason,
            zone: zone.id,
            at: format!(
                "{:.0}",
                passage
                    .at
                    .timestamp()
                    .display_with_offset(passage.at.offset())
            ),
            has_face: passage.with_face,
            has_card: !person.profile.cards.is_empty(),
        }))
    });
    checked.await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CodeOrder {
    /// Default: 24 hours from now, or for a visitor the end of the visit.
    valid_until: Option<Moment>,
}

#[derive(Serialize, ToSchema)]
pub struct Code {
    /// The text that the QR code holds.
    code: String,
    #[schema(format = DateTime)]
    expires_at: String,
    /// The QR code as an SVG image.
    svg: String,
}

/// Issue a signed QR code
#[utoipa::path(post, path = "/v1/people/{id}/codes", request_body = CodeOrder, responses((status = 201, body = Code)))]
pub async fn issue_code(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<PersonId>,
    condition: IfMatch,
    JsonBody(order): JsonBody<CodeOrder>,
) -> Result<(StatusCode, Json<Code>), Problem> {
    let issued = admin.store.write(move |db| {
        // Only the centre may issue codes, because edges verify only its signature.
        db.check_writable()?;
        check_version(db, &id, &condition)?;
        let person = TokenScope::load(db, &by)?.get_for_update(db, &id)?;
        let now = Timestamp::now();
        let follows_visit = person.profile.visit.is_some() && order.valid_until.is_none();
        let valid_until = order
            .valid_until
            .or(person.profile.valid_until.filter(|_| follows_visit));
        let until = db.validity_end(&Profile {
            valid_until,
            ..person.profile.clone()
        })?;
        let until = until.unwrap_or(now + DEFAULT_CODE_TTL);
        if until <= now || until.duration_since(now).as_hours() >= 24 * MAX_CODE_DAYS {
            return Err(bad_request(format!(
                "a code's valid_until is in the next {MAX_CODE_DAYS} days"
            )));
        }
        let expires_at = local_time(until, 0);
        write_audit(
            db,
            &by,
            "code.issue",
            Some(person.key),
            json!({ "expires_at": expires_at }),
        )?;
        let signed = if follows_visit { Timestamp::MAX } else { until };
        Ok((db.sign_code(&person, signed), expires_at))
    });
    let (code, expires_at) = issued.await?;
    let picture = QrCode::new(&code).map_err(internal)?;
    let svg = picture.render::<svg::Color<'_>>().build();
    Ok((
        StatusCode::CREATED,
        Json(Code {
            code,
            expires_at,
            svg,
        }),
    ))
}

/// Revoke all of a person's QR codes
#[utoipa::path(delete, path = "/v1/people/{id}/codes", responses((status = 204)))]
pub async fn revoke_codes(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<PersonId>,
) -> Result<StatusCode, Problem> {
    let revoked = admin.store.write(move |db| {
        let person = TokenScope::load(db, &by)?.get_for_update(db, &id)?;
        db.put_person(Profile {
            code_serial: person.profile.code_serial.wrapping_add(1),
            ..person.profile
        })?;
        write_audit(db, &by, "code.revoke", Some(person.key), json!({}))?;
        Ok(StatusCode::NO_CONTENT)
    });
    revoked.await
}

/// Reset anti-passback for a person who left without passing a gate
#[utoipa::path(delete, path = "/v1/people/{id}/passback", responses((status = 204)))]
pub async fn reset_passback(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<PersonId>,
) -> Result<StatusCode, Problem> {
    let reset = admin.store.write(move |db| {
        let person = TokenScope::load(db, &by)?.get_for_read(db, &id)?;
        for zone in db.zones()?.iter().filter(|zone| by.covers_zone(&zone.id)) {
            db.mark_outside(person.key, zone)?;
        }
        write_audit(db, &by, "passback.reset", Some(person.key), json!({}))?;
        Ok(StatusCode::NO_CONTENT)
    });
    reset.await
}
