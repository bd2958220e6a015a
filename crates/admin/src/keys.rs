//! `/v1/keys`: the API keys of routes with `managed_keys`.

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::{Extension, Json};
use http::StatusCode;
use jiff::Timestamp;
use menshen_exchange::Problem;
use menshen_exchange::problem::{bad_request, in_use, internal, not_found};
use menshen_keys::{Budget, BudgetPeriod, KeyError, KeyLimits, KeyStore, KeyTable, StoredKey};
use proxy_config::{Auth, FleetRole};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use crate::input::JsonBody;
use crate::{Actor, AdminState, NodeAdmin};

type Name = Result<Path<String>, PathRejection>;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct KeyReport {
    pub name: String,
    /// Only in the answer that creates it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    pub created_at: Timestamp,
    pub revoked_at: Option<Timestamp>,
    pub models: Vec<String>,
    pub tokens_per_minute: Option<u64>,
    pub budget: Option<Budget>,
    /// In UTC, over the whole fleet.
    pub tokens_today: u64,
    pub tokens_this_month: u64,
}

#[derive(Serialize, ToSchema)]
pub struct Keys {
    keys: Vec<KeyReport>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewKey {
    name: String,
    /// Names, in which `*` matches any text. Without it, every model is allowed.
    models: Option<Vec<String>>,
    tokens_per_minute: Option<u64>,
    budget: Option<Budget>,
}

impl KeyReport {
    fn new(key: &StoredKey, table: &KeyTable) -> Self {
        let spent = |period| {
            table
                .get(&key.sha256)
                .map_or(0, |it| it.allowance.spent(period))
        };
        Self {
            name: key.name.clone(),
            key: None,
            created_at: key.created_at,
            revoked_at: key.revoked_at,
            models: key.limits.models.clone(),
            tokens_per_minute: key.limits.tokens_per_minute,
            budget: key.limits.budget,
            tokens_today: spent(BudgetPeriod::Day),
            tokens_this_month: spent(BudgetPeriod::Month),
        }
    }
}

fn problem(error: KeyError) -> Problem {
    match error {
        KeyError::Invalid(_) => bad_request(error),
        KeyError::Exists(_) => in_use(error.to_string()).about_field(Some("name")),
        KeyError::NotFound(_) => not_found(error.to_string()),
        KeyError::Storage(_) => internal(error),
    }
}

fn find(admin: &NodeAdmin, name: Name) -> Result<StoredKey, Problem> {
    let (Path(name), table) = (name.map_err(bad_request)?, admin.node.keys.table());
    let found = table
        .keys
        .iter()
        .find(|it| it.name == name && it.revoked_at.is_none());
    found
        .cloned()
        .ok_or_else(|| problem(KeyError::NotFound(name)))
}

fn check_not_edge(admin: &NodeAdmin) -> Result<(), Problem> {
    let detail = "an edge takes its keys from the centre; change them there";
    match admin.node.explainer.config().has_role(FleetRole::Edge) {
        true => Err(Problem::new(StatusCode::CONFLICT, "edge", detail)),
        false => Ok(()),
    }
}

async fn apply<T: Send + 'static>(
    admin: &NodeAdmin,
    edit: impl FnOnce(&KeyStore) -> Result<T, KeyError> + Send + 'static,
) -> Result<T, Problem> {
    let node = admin.node.clone();
    let edited = tokio::task::spawn_blocking(move || {
        // A name that has been used before keeps what it has spent. A failure is retried each second.
        edit(&node.keys).inspect(|_| drop(crate::update_spending(&node.keys, &node.telemetry)))
    });
    edited.await.map_err(internal)?.map_err(problem)
}

/// List the managed API keys, with what they have spent
#[utoipa::path(get, path = "/v1/keys", responses((status = 200, body = Keys)))]
pub async fn list(State(admin): AdminState) -> Json<Keys> {
    let table = admin.node.keys.table();
    let keys = table.keys.iter().map(|key| KeyReport::new(key, &table));
    Json(Keys {
        keys: keys.collect(),
    })
}

/// Show one API key
#[utoipa::path(get, path = "/v1/keys/{id}", responses((status = 200, body = KeyReport)))]
pub async fn get(State(admin): AdminState, name: Name) -> Result<Json<KeyReport>, Problem> {
    Ok(Json(KeyReport::new(
        &find(&admin, name)?,
        &admin.node.keys.table(),
    )))
}

/// Create an API key, which is shown only in this answer
#[utoipa::path(post, path = "/v1/keys", request_body = NewKey, responses((status = 201, body = KeyReport)))]
pub async fn create(
    State(admin): AdminState,
    Extension(actor): Extension<Actor>,
    JsonBody(new): JsonBody<NewKey>,
) -> Result<(StatusCode, Json<KeyReport>), Problem> {
    check_not_edge(&admin)?;
    let NewKey {
        name,
        models,
        tokens_per_minute,
        budget,
    } = new;
    let config = admin.node.explainer.config();
    let has_name = |auth: &Auth| matches!(auth, Auth::Keys { listed, .. } if listed.iter().any(|it| it.name == name));
    if config
        .routes()
        .filter_map(|route| route.auth.as_ref())
        .any(has_name)
    {
        return Err(in_use(format!(
            "the config's api_keys have a key called {name}; choose another name"
        )));
    }
    let limits = KeyLimits {
        models: models.unwrap_or_default(),
        tokens_per_minute,
        budget,
    };
    limits.check(&name).map_err(problem)?;
    if find(&admin, Ok(Path(name.clone()))).is_ok() {
        return Err(problem(KeyError::Exists(name)));
    }
    admin
        .hooks
        .audit(
            actor,
            "key.create",
            json!({ "name": name, "limits": limits }),
        )
        .await?;
    let (token, key) = apply(&admin, move |keys| keys.create(&name, limits)).await?;
    let report = KeyReport::new(&key, &admin.node.keys.table());
    let key = Some(token.reveal().to_owned());
    Ok((StatusCode::CREATED, Json(KeyReport { key, ..report })))
}

/// Change some of an API key's limits; null removes one
#[utoipa::path(patch, path = "/v1/keys/{id}", request_body = KeyLimits, responses((status = 200, body = KeyReport)))]
pub async fn change(
    State(admin): AdminState,
    Extension(actor): Extension<Actor>,
    name: Name,
    JsonBody(fields): JsonBody<Map<String, Value>>,
) -> Result<Json<KeyReport>, Problem> {
    check_not_edge(&admin)?;
    let StoredKey { name, limits, .. } = find(&admin, name)?;
    let mut merged: Map<_, _> = serde_json::from_value(json!(limits)).map_err(internal)?;
    merged.extend(fields);
    merged.retain(|field, value| !(field == "models" && value.is_null()));
    let limits: KeyLimits = serde_path_to_error::deserialize(merged).map_err(|error| {
        bad_request(format!(
            "the JSON body is wrong: {:.400}",
            error.to_string()
        ))
    })?;
    limits.check(&name).map_err(problem)?;
    admin
        .hooks
        .audit(
            actor,
            "key.change",
            json!({ "name": name, "limits": limits }),
        )
        .await?;
    let key = apply(&admin, move |keys| keys.set_limits(&name, limits)).await?;
    Ok(Json(KeyReport::new(&key, &admin.node.keys.table())))
}

/// Revoke an API key, and end its streams
#[utoipa::path(delete, path = "/v1/keys/{id}", responses((status = 204)))]
pub async fn revoke(
    State(admin): AdminState,
    Extension(actor): Extension<Actor>,
    name: Name,
) -> Result<StatusCode, Problem> {
    check_not_edge(&admin)?;
    let name = find(&admin, name)?.name;
    admin
        .hooks
        .audit(actor, "key.revoke", json!({ "name": name }))
        .await?;
    apply(&admin, move |keys| keys.revoke(&name)).await?;
    Ok(StatusCode::NO_CONTENT)
}
