//! `/v1/groups`: groups of people.

use std::collections::BTreeMap;

use axum::extract::State;
use axum::{Extension, Json};
use http::StatusCode;
use menshen_access::{GroupId, ShiftRecord};
use menshen_admin::input::Params;
use menshen_exchange::Problem;
use menshen_exchange::problem::in_use;
use menshen_store::{Db, name_problem};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};

use crate::path_id::Id;
use crate::{AdminState, CallerGrant, created_or_ok, write_audit};

#[derive(Serialize, ToSchema)]
pub struct Groups {
    groups: Vec<Group>,
}

#[derive(Serialize, ToSchema)]
struct Group {
    id: GroupId,
    /// Null with `names_only`.
    #[schema(required = true)]
    people: Option<usize>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct GroupsQuery {
    /// Do not count their people, which reads everyone. A token that is limited to zones then gets
    /// the groups that those zones admit.
    #[serde(default)]
    names_only: bool,
}

/// List the groups
#[utoipa::path(get, path = "/v1/groups", params(GroupsQuery), responses((status = 200, body = Groups)))]
pub async fn list(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Params(GroupsQuery { names_only }): Params<GroupsQuery>,
) -> Result<Json<Groups>, Problem> {
    let known = admin.store.read_bulk(Db::group_names).await?;
    if names_only {
        let mut zones = admin.store.read_bulk(Db::zones).await?;
        zones.retain(|it| by.zones.contains(&it.id));
        let is_seen = |id: &&GroupId| {
            by.zones.is_empty()
                || zones
                    .iter()
                    .any(|it| it.groups.is_empty() || it.groups.contains(id))
        };
        let groups = known.iter().filter(is_seen).map(|id| Group {
            id: id.clone(),
            people: None,
        });
        return Ok(Json(Groups {
            groups: groups.collect(),
        }));
    }
    let mut counts = BTreeMap::from_iter(
        known
            .iter()
            .filter(|_| by.zones.is_empty())
            .map(|id| (id.clone(), 0)),
    );
    for person in admin
        .visible_people(&by, |it| !it.groups.is_empty())
        .await?
    {
        for group in person.profile.groups {
            *counts.entry(group).or_default() += 1;
        }
    }
    let groups = counts.into_iter().map(|(id, people)| Group {
        id,
        people: Some(people),
    });
    Ok(Json(Groups {
        groups: groups.collect(),
    }))
}

/// Add an empty group, even if its name resembles another's
#[utoipa::path(put, path = "/v1/groups/{id}", responses((status = 200), (status = 201)))]
pub async fn add(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<GroupId>,
) -> Result<(StatusCode, Json<serde_json::Value>), Problem> {
    let added = admin.store.write(move |db| {
        db.check_writable()?;
        let is_new = db.group_names()?.find(&id).is_none();
        if is_new {
            db.group_names()?.check_capacity().map_err(name_problem)?;
            db.add_groups([&id].into_iter())?;
            write_audit(db, &by, "group.add", None, json!({ "id": id }))?;
        }
        Ok((created_or_ok(is_new), Json(json!({ "id": id }))))
    });
    added.await
}

/// Delete a group that is empty and not used by any rule
#[utoipa::path(delete, path = "/v1/groups/{id}", responses((status = 204)))]
pub async fn delete(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<GroupId>,
) -> Result<StatusCode, Problem> {
    let wanted = id.clone();
    if let Some(member) = admin
        .visible_people(&by, move |it| it.groups.contains(&wanted))
        .await?
        .first()
    {
        return Err(in_use(format!("{} is in group {id}", member.profile.id)));
    }
    let deleted = admin.store.write(move |db| {
        db.check_writable()?;
        db.group_names()?.require(&id).map_err(name_problem)?;
        let zones = db
            .zones()?
            .into_iter()
            .filter(|it| it.groups.contains(&id) || it.group_schedules.contains_key(&id));
        let records = db.rules::<ShiftRecord>()?;
        let today = crate::attendance::effective_dates::today(db)?;
        let shifts = (records.iter().flat_map(|it| it.versions_since(today)))
            .map(|(_, it)| it)
            .filter(|it| it.groups.contains(&id));
        let mut users = zones
            .map(|it| format!("zone {}", it.id))
            .chain(shifts.map(|it| format!("shift {}", it.id)));
        if let Some(user) = users.next() {
            return Err(in_use(format!("group {id} is named by {user}")));
        }
        db.delete_group(&id)?;
        write_audit(db, &by, "group.delete", None, json!({ "id": id }))?;
        Ok(StatusCode::NO_CONTENT)
    });
    deleted.await
}
