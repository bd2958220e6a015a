//! `/v1/changes`: which edges have applied the changes that take rights away.

use axum::Json;
use axum::extract::State;
use jiff::Timestamp;
use menshen_access::replica::RecordVersion;
use menshen_access::{CampusId, NodeId, RecordKind, RecordState};
use menshen_admin::input::{Params, page_size};
use menshen_exchange::Problem;
use menshen_fleet::Centre;
use menshen_store::fleet::EdgeNode;
use menshen_store::{Db, StoreError, local_time};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::AdminState;

/// How far an edge has confirmed the changes. It is stored for an edge when that is revoked.
#[derive(Serialize, Deserialize)]
struct Progress {
    node: NodeId,
    campus: CampusId,
    confirmed: Option<i64>,
    revoked_at: Option<i64>,
}

impl Progress {
    fn of(centre: &Centre, edge: &EdgeNode) -> Self {
        Self {
            node: edge.id.clone(),
            campus: edge.campus.clone(),
            confirmed: centre
                .last_heartbeat(edge)
                .and_then(|it| Some(it.synced?.1)),
            revoked_at: None,
        }
    }

    fn lacks(&self, campus: &CampusId, change: &RecordVersion) -> bool {
        self.campus == *campus
            && self.confirmed < Some(change.version)
            && (self.revoked_at.is_none() || change.kind != RecordKind::Node)
    }
}

/// An edge that is cut off when it is revoked keeps what it had.
pub fn note_revocation(db: &Db, centre: &Centre, edge: &EdgeNode) -> Result<(), StoreError> {
    let progress = Progress {
        revoked_at: Some(Timestamp::now().as_microsecond()),
        ..Progress::of(centre, edge)
    };
    match edge.public_key.is_some() && !centre.last_heartbeat(edge).is_some_and(|it| it.is_live()) {
        true => db.kv_put(&format!("revoked-edges/{}", edge.serial), &progress),
        false => Ok(()),
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ChangesQuery {
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
pub struct Change {
    #[schema(format = DateTime)]
    at: String,
    campus: CampusId,
    kind: RecordKind,
    /// Null for a person or gate that no longer exists.
    id: Option<String>,
    state: RecordState,
    applied: Vec<NodeId>,
    /// The edges that have not confirmed the change yet.
    pending: Vec<NodeId>,
    /// The edges that were revoked while they were cut off, and never confirmed it.
    revoked: Vec<NodeId>,
}

#[derive(Serialize, ToSchema)]
pub struct Changes {
    changes: Vec<Change>,
}

/// List the recent and the unconfirmed changes that may revoke rights, and which edges have applied each
#[utoipa::path(get, path = "/v1/changes", params(ChangesQuery), responses((status = 200, body = Changes)))]
pub async fn list(
    State(admin): AdminState,
    Params(ChangesQuery { limit }): Params<ChangesQuery>,
) -> Result<Json<Changes>, Problem> {
    let (centre, most) = (admin.centre()?.clone(), page_size(limit)?);
    // Route pending changes first, so that the list includes them.
    admin.store.write(Db::route_changes).await?;
    let read = admin.store.read_bulk(move |db| {
        let members = db.edge_nodes()?;
        let joined = members
            .iter()
            .filter(|it| it.public_key.is_some() && !it.revoked);
        let mut edges = Vec::from_iter(joined.map(|it| Progress::of(&centre, it)));
        edges.extend(db.kv_list("revoked-edges")?);
        edges.sort_by_key(|it| it.node.clone());
        let confirmed_through = edges.iter().map(|it| it.confirmed.unwrap_or(0)).min();
        let is_unconfirmed = |campus: &CampusId, change: &RecordVersion| {
            let was_due = |edge: &Progress| {
                edge.revoked_at
                    .is_none_or(|at| change.version < at && change.state == RecordState::Erased)
            };
            edges
                .iter()
                .any(|edge| edge.lacks(campus, change) && was_due(edge))
        };
        let latest = db.latest_restrictions(
            most,
            (confirmed_through.unwrap_or(i64::MAX), is_unconfirmed),
        )?;
        let changes = latest.into_iter().map(|(campus, change, id)| {
            let those = |lacks: bool, is_revoked: bool| {
                let own = edges
                    .iter()
                    .filter(|it| it.campus == campus && it.revoked_at.is_some() == is_revoked);
                own.filter(|it| it.lacks(&campus, &change) == lacks)
                    .map(|it| it.node.clone())
                    .collect()
            };
            Change {
                at: local_time(
                    Timestamp::from_microsecond(change.version).unwrap_or_default(),
                    0,
                ),
                applied: those(false, false),
                pending: those(true, false),
                revoked: those(true, true),
                campus,
                kind: change.kind,
                id,
                state: change.state,
            }
        });
        Ok(Json(Changes {
            changes: changes.collect(),
        }))
    });
    read.await
}
