//! `/v1/nodes` and `/v1/changes`, on a centre.

use axum::extract::State;
use axum::{Extension, Json};
use http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use menshen_access::{CampusId, NodeId};
use menshen_admin::input::{JsonBody, Params};
use menshen_exchange::Problem;
use menshen_exchange::problem::{bad_request, internal, not_found};
use menshen_fleet::Centre;
use menshen_fleet::centre::NodeState;
use menshen_store::fleet::EdgeNode;
use menshen_store::{Db, local_time, name_problem, random};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};

use crate::path_id::Id;
use crate::{AdminState, CallerGrant, write_audit};

const JOIN_TOKEN_TTL: SignedDuration = SignedDuration::from_hours(24);
const MAX_NODES: usize = 10_000;
const MAX_NAMES: usize = 1000;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NodeOrder {
    id: NodeId,
    /// Default: `default`.
    campus: Option<CampusId>,
    /// The names and addresses that it may get certificates for. `*.a.test` covers every name under
    /// `a.test`. Default: those that it asks for on its first day, and later any that no other campus has.
    #[serde(default)]
    names: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Node {
    id: NodeId,
    campus: CampusId,
    names: Vec<String>,
    state: NodeState,
    /// Its latest heartbeat. This and the following fields are null until it has sent one since the
    /// centre started.
    #[schema(format = DateTime)]
    heard_at: Option<String>,
    /// How long ago its data was last known to match the centre's.
    lag_seconds: Option<u64>,
    unarchived_events: Option<i64>,
    has_purged: Option<bool>,
    version: Option<String>,
    /// The sites that a rollout gave it. Null if it uses its own config file's.
    sites: Option<String>,
    /// The hash of its embedder file. Null if it uses the embedder in its config.
    embedder: Option<String>,
    problem: Option<String>,
    /// The join token, returned only when the edge is added. It works once, within a day.
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<String>,
}

fn to_view(centre: &Centre, member: EdgeNode, last_purge: i64) -> Node {
    let seen = centre.last_heartbeat(&member);
    let ping = seen.as_ref().map(|it| &it.ping);
    Node {
        state: NodeState::classify(&member, seen.as_ref()),
        heard_at: seen
            .as_ref()
            .map(|it| local_time(Timestamp::now() - it.received_at.elapsed(), 0)),
        lag_seconds: seen
            .as_ref()
            .and_then(|it| Some(it.synced?.0.elapsed().as_secs())),
        unarchived_events: ping.map(|it| it.unarchived),
        has_purged: ping.map(|it| it.purged >= last_purge),
        version: ping.map(|it| it.version.clone()),
        sites: ping
            .and_then(|it| it.sites)
            .map(crate::rollout::short_digest),
        embedder: ping.and_then(|it| Some(it.embedder.as_ref()?.sha256.clone())),
        problem: ping.and_then(|it| {
            it.refused_sites
                .clone()
                .map(|(_, why)| why)
                .or(it.obstacle.clone())
        }),
        id: member.id,
        campus: member.campus,
        names: member.names,
        token: None,
    }
}

#[derive(Serialize, ToSchema)]
pub struct Nodes {
    nodes: Vec<Node>,
}

/// List a centre's edges
#[utoipa::path(get, path = "/v1/nodes", responses((status = 200, body = Nodes)))]
pub async fn list(State(admin): AdminState) -> Result<Json<Nodes>, Problem> {
    let centre = admin.centre()?;
    let mut members = admin.store.read_bulk(Db::edge_nodes).await?;
    let last_purge = centre.last_purge().await;
    members.sort_by_key(|it| (it.revoked, it.id.clone()));
    let nodes = members
        .into_iter()
        .map(|it| to_view(centre, it, last_purge))
        .collect();
    Ok(Json(Nodes { nodes }))
}

fn parse_names(written: &[String]) -> Result<Vec<String>, Problem> {
    let names = Vec::from_iter(written.iter().map(|name| name.trim().to_ascii_lowercase()));
    let is_name = |name: &String| {
        rustls::pki_types::ServerName::try_from(name.strip_prefix("*.").unwrap_or(name)).is_ok()
    };
    if names.len() > MAX_NAMES || !names.iter().all(is_name) {
        return Err(bad_request(format!(
            "names are at most {MAX_NAMES} host names, wildcards or addresses"
        )));
    }
    Ok(names)
}

fn find_edge(db: &Db, id: &NodeId) -> Result<EdgeNode, Problem> {
    let mut edges = db.edge_nodes()?.into_iter();
    let edge = edges.find(|it| it.id == *id && !it.revoked);
    edge.ok_or_else(|| not_found(format!("there is no edge {id}")))
}

/// Invite an edge; its join token is returned only once
#[utoipa::path(post, path = "/v1/nodes", request_body = NodeOrder, responses((status = 201, body = Node)))]
pub async fn add(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    JsonBody(order): JsonBody<NodeOrder>,
) -> Result<(StatusCode, Json<Node>), Problem> {
    let centre = admin.centre()?;
    let names = parse_names(&order.names)?;
    let added = admin.store.write(move |db| {
        let members = db.edge_nodes()?;
        let id = menshen_store::StoredName::as_stored(&order.id, db)?;
        let (campus, _) = db
            .campus_names()?
            .find_or_add(&order.campus.unwrap_or_default())
            .map_err(name_problem)?;
        let existing = members.iter().find(|it| it.id == id && !it.revoked);
        if existing.is_some_and(|it| it.public_key.is_some()) {
            return Err(Problem::new(
                StatusCode::CONFLICT,
                "node_exists",
                format!("{} has joined; revoke it first", order.id),
            ));
        } else if members.len() >= MAX_NODES {
            return Err(bad_request(format!(
                "a centre has at most {MAX_NODES} edges, with the revoked"
            )));
        }
        // An edge that has not joined gets a new token, which invalidates the old one.
        let member = EdgeNode {
            serial: existing.map_or_else(|| db.unused_serial(), |it| Ok(it.serial))?,
            id,
            campus,
            invitation: (random()?, Timestamp::now() + JOIN_TOKEN_TTL),
            public_key: None,
            revoked: false,
            names,
        };
        db.put_campus(&db.campus_or_new(&member.campus)?)?;
        db.fill_missing_time_zones()?;
        db.put_edge_node(&member)?;
        write_audit(
            db,
            &by,
            "node.add",
            None,
            json!({ "id": member.id, "campus": member.campus, "names": member.names }),
        )?;
        Ok(member)
    });
    let member = added.await?;
    let token = Some(centre.join_token(&member).map_err(internal)?);
    Ok((
        StatusCode::CREATED,
        Json(Node {
            token,
            ..to_view(centre, member, 0)
        }),
    ))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct AllowedNames {
    /// Host names, wildcards or addresses, as the edge's sites list them.
    names: Vec<String>,
}

/// Let an edge get certificates for more names, whoever else has them
#[utoipa::path(post, path = "/v1/nodes/{id}/names", request_body = AllowedNames, responses((status = 204)))]
pub async fn allow(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<NodeId>,
    JsonBody(allowed): JsonBody<AllowedNames>,
) -> Result<StatusCode, Problem> {
    admin.centre()?;
    let names = parse_names(&allowed.names)?;
    let allowed = admin.store.write(move |db| {
        let mut edge = find_edge(db, &id)?;
        for name in &names {
            db.grant_host_name(name, Some(&edge.campus))?;
            if !edge.names.is_empty() && !edge.names.contains(name) {
                edge.names.push(name.clone());
            }
        }
        edge.names = parse_names(&edge.names)?;
        db.put_edge_node(&edge)?;
        let detail = json!({ "id": id, "names": names });
        write_audit(db, &by, "node.allow", None, detail)?;
        Ok(StatusCode::NO_CONTENT)
    });
    allowed.await
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RevokeQuery {
    /// Required for an edge of a pinned campus, which holds the only copy of its faces.
    erase_faces: Option<bool>,
}

/// Revoke an edge, and replace its campus's key
#[utoipa::path(delete, path = "/v1/nodes/{id}", params(RevokeQuery), responses((status = 204)))]
pub async fn revoke(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<NodeId>,
    Params(RevokeQuery { erase_faces }): Params<RevokeQuery>,
) -> Result<StatusCode, Problem> {
    let centre = admin.centre()?.clone();
    let revoked = admin.store.write(move |db| {
        let member = find_edge(db, &id)?;
        let is_pinned = db.campus_or_new(&member.campus)?.faces == menshen_access::Faces::Pinned;
        if is_pinned && member.public_key.is_some() && erase_faces != Some(true) {
            let detail = format!("{id} has the only copy of its faces, and would erase them; to go on, add --erase-faces, or ?erase_faces=true");
            return Err(Problem::new(StatusCode::CONFLICT, "campus_pinned", detail));
        }
        crate::changes::note_revocation(db, &centre, &member)?;
        db.revoke_edge_node(member)?;
        write_audit(db, &by, "node.revoke", None, json!({ "id": id }))?;
        Ok(StatusCode::NO_CONTENT)
    });
    revoked.await
}
