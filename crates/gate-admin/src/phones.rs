//! `/v1/phones`: tokens that are each bound to one person.

use axum::extract::State;
use axum::{Extension, Json};
use http::StatusCode;
use ipnet::IpNet;
use jiff::Timestamp;
use menshen_access::{
    Digest, Gate, GateId, GateKey, PHONE_PREFIX, PersonId, PersonKey, Phone, Purpose, Right, ZoneId,
};
use menshen_admin::input::{JsonBody, Params};
use menshen_exchange::Problem;
use menshen_exchange::problem::{bad_request, internal, not_found};
use menshen_people::TokenScope;
use menshen_runtime::token::Token;
use menshen_store::{Db, Identity, StoreError, random};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};

use crate::path_id::Id;
use crate::zones::find_zone;
use crate::{AdminState, CallerGrant, write_audit};

const MAX_NETWORKS: usize = 64;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PhoneOrder {
    person: PersonId,
    /// The zone whose rules apply. Default: `default`.
    zone: Option<ZoneId>,
    /// The networks that it may punch from, such as 10.20.0.0/16.
    #[serde(default)]
    #[schema(value_type = Vec<String>)]
    networks: Vec<IpNet>,
    /// Require the code that a door in that zone displays.
    #[serde(default)]
    needs_door_code: bool,
    /// Instead of `networks` or `needs_door_code`: allow punches from anywhere, marked as remote.
    #[serde(default)]
    remote: bool,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Phone)]
pub struct PhoneView {
    /// Its events have this as their `gate`.
    id: GateId,
    person: Option<Identity>,
    zone: ZoneId,
    #[schema(value_type = Vec<String>)]
    networks: Vec<IpNet>,
    needs_door_code: bool,
    remote: bool,
    /// Returned only when the phone is added.
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<String>,
}

pub fn to_view(db: &Db, gate: Gate, phone: Phone) -> Result<PhoneView, StoreError> {
    let person = db.identity(Some(PersonKey(phone.holder)))?;
    Ok(PhoneView {
        id: gate.id,
        zone: gate.zone,
        remote: phone.networks.is_empty() && !phone.needs_door_code,
        networks: phone.networks,
        needs_door_code: phone.needs_door_code,
        person,
        token: None,
    })
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PhonesQuery {
    person: Option<PersonId>,
}

#[derive(Serialize, ToSchema)]
pub struct Phones {
    phones: Vec<PhoneView>,
}

/// List the phones
#[utoipa::path(get, path = "/v1/phones", params(PhonesQuery), responses((status = 200, body = Phones)))]
pub async fn list(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Params(query): Params<PhonesQuery>,
) -> Result<Json<Phones>, Problem> {
    admin.audit_read(&by, "phones.list").await?;
    let listed = admin.store.read_bulk(move |db| {
        let token_scope = TokenScope::load(db, &by)?;
        let holder = query
            .person
            .map(|id| token_scope.get_for_read(db, &id))
            .transpose()?;
        let all = db
            .gates()?
            .into_iter()
            .filter(|it| by.covers_zone(&it.zone))
            .filter_map(|it| Some((it.phone.clone()?, it)));
        let own =
            all.filter(|(phone, _)| holder.as_ref().is_none_or(|it| it.key.0 == phone.holder));
        Ok(Json(Phones {
            phones: own
                .map(|(phone, gate)| to_view(db, gate, phone))
                .collect::<Result<_, _>>()?,
        }))
    });
    listed.await
}

/// Add a person's phone; its token is returned only once
#[utoipa::path(post, path = "/v1/phones", request_body = PhoneOrder, responses((status = 201, body = PhoneView)))]
pub async fn add(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    JsonBody(order): JsonBody<PhoneOrder>,
) -> Result<(StatusCode, Json<PhoneView>), Problem> {
    if order.networks.len() > MAX_NETWORKS {
        return Err(bad_request(format!(
            "a phone has at most {MAX_NETWORKS} networks"
        )));
    }
    // A /0 network would be no restriction.
    let is_restricted = order.needs_door_code || !order.networks.is_empty();
    if is_restricted == order.remote || order.networks.iter().any(|it| it.prefix_len() == 0) {
        return Err(bad_request(
            "restrict a phone to its campus with --networks or --needs-door-code, or else let it punch from anywhere with --remote",
        ));
    }
    let (token, key) = (Token::generate(), GateKey(random()?));
    let id = format!("{PHONE_PREFIX}{}", hex::encode(&key.0[..6]))
        .parse()
        .map_err(internal)?;
    let gate = Gate::new(key, id, Digest::of_token(token.reveal()), Timestamp::now());
    let added = admin.store.write(move |db| {
        let person = TokenScope::load(db, &by)?.get_for_update(db, &order.person)?;
        let zone = find_zone(db, &by, &order.zone.unwrap_or_default())?;
        let phone = Phone {
            holder: person.key.0,
            networks: order.networks,
            needs_door_code: order.needs_door_code,
        };
        let gate = Gate {
            zone: zone.id,
            purpose: Purpose::Attendance,
            rights: [Right::Events].into(),
            phone: Some(phone.clone()),
            ..gate
        };
        if !db.put_gate(&gate)? {
            return Err(internal("its random id is taken; try again"));
        }
        write_audit(
            db,
            &by,
            "phone.add",
            Some(person.key),
            json!({ "zone": gate.zone }),
        )?;
        Ok(to_view(db, gate, phone)?)
    });
    let token = Some(token.reveal().to_owned());
    Ok((
        StatusCode::CREATED,
        Json(PhoneView {
            token,
            ..added.await?
        }),
    ))
}

/// Revoke a phone's token immediately
#[utoipa::path(delete, path = "/v1/phones/{id}", responses((status = 204)))]
pub async fn revoke(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<GateId>,
) -> Result<StatusCode, Problem> {
    let revoked = admin.store.write(move |db| {
        let phone = db
            .gate_by_id(&id)?
            .filter(|it| by.covers_zone(&it.zone))
            .and_then(|it| it.phone);
        let phone = phone.ok_or_else(|| not_found(format!("there is no phone {id}")))?;
        db.revoke_gate(&id)?;
        write_audit(
            db,
            &by,
            "phone.revoke",
            Some(PersonKey(phone.holder)),
            json!({}),
        )?;
        Ok(StatusCode::NO_CONTENT)
    });
    revoked.await
}
