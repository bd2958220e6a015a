//! `/v1/clock` and `/v1/retention`: changes that the store applies only after an operator confirms
//! them. Also the store's findings for `menshen doctor`.

use axum::extract::State;
use axum::{Extension, Json};
use jiff::Timestamp;
use menshen_diagnostics::Finding;
use menshen_exchange::Problem;
use menshen_store::{Db, Shortening, Store, StoreError, describe_clock_jump, local_time};
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use crate::{Admin, AdminState, CallerGrant, write_audit};

#[derive(Serialize, ToSchema)]
pub struct Clock {
    #[schema(format = DateTime)]
    now: String,
    /// The store's own time, while the clock is in doubt.
    #[schema(format = DateTime)]
    store_time: Option<String>,
    doubt: Option<String>,
}

fn clock_status(store: &Store) -> Json<Clock> {
    let (now, step) = (Timestamp::now(), store.clock_jump());
    Json(Clock {
        now: local_time(now, 0),
        store_time: step
            .and_then(|it| now.checked_sub(it).ok())
            .map(|it| local_time(it, 0)),
        doubt: step.map(describe_clock_jump),
    })
}

/// Show whether the node's clock is in doubt
#[utoipa::path(get, path = "/v1/clock", responses((status = 200, body = Clock)))]
pub async fn clock(State(admin): AdminState) -> Json<Clock> {
    clock_status(&admin.store)
}

/// Confirm that the node's clock is right, and make it the store's time
#[utoipa::path(post, path = "/v1/clock", responses((status = 200, body = Clock)))]
pub async fn confirm_clock(
    State(admin): AdminState,
    Extension(by): CallerGrant,
) -> Result<Json<Clock>, Problem> {
    let detail = json!({ "step_seconds": admin.store.clock_jump().map(|it| it.as_secs()) });
    let confirm = move |db: &Db| {
        write_audit(db, &by, "clock.confirm", None, detail).and_then(|()| db.trust_clock())
    };
    admin.store.write(confirm).await?;
    Ok(clock_status(&admin.store))
}

#[derive(Serialize, ToSchema)]
pub struct Retention {
    shortenings: Vec<Shortening>,
}

/// List the retention periods that the config shortens, and what each would delete
#[utoipa::path(get, path = "/v1/retention", responses((status = 200, body = Retention)))]
pub async fn retention(State(admin): AdminState) -> Result<Json<Retention>, Problem> {
    let shortenings = admin.store.read_bulk(Db::unconfirmed_shortenings).await?;
    Ok(Json(Retention { shortenings }))
}

/// Apply the config's shorter retention periods
#[utoipa::path(post, path = "/v1/retention", responses((status = 200, body = Retention)))]
pub async fn confirm_retention(
    State(admin): AdminState,
    Extension(by): CallerGrant,
) -> Result<Json<Retention>, Problem> {
    let confirmed = admin.store.write(move |db| {
        let shortenings = db.unconfirmed_shortenings()?;
        db.confirm_retentions()?;
        write_audit(
            db,
            &by,
            "retention.confirm",
            None,
            json!({ "shortenings": shortenings }),
        )?;
        Ok(Json(Retention { shortenings }))
    });
    confirmed.await
}

fn finding(rule: &str, subject: impl Into<String>, detail: String, advice: &str) -> Finding {
    Finding {
        rule: rule.into(),
        subject: subject.into(),
        advice: advice.into(),
        detail,
    }
}

impl Admin {
    pub(super) async fn store_findings(&self) -> Result<Vec<Finding>, StoreError> {
        let store = self.store.clone();
        let found = self.store.read_bulk(move |db| {
            let mut all = Vec::from_iter(store.clock_jump().map(|step| {
                let advice = "Set the clock, or if it is right, run `menshen clock --confirm`.";
                finding("clock_in_doubt", "store", describe_clock_jump(step), advice)
            }));
            all.extend(db.unconfirmed_shortenings()?.iter().map(|it| {
                let advice = "Run `menshen retention --confirm`, or put the config back.";
                finding("retention_unconfirmed", "store", it.to_string(), advice)
            }));
            all.extend(db.collisions()?.into_iter().map(|(kind, names)| {
                let detail = format!("{names:?} look the same, and are kept apart");
                finding("names_look_alike", kind, detail, "Delete the one that is not wanted, by its exact spelling.")
            }));
            all.extend(ineffective_rules(db)?);
            if store.has_key_inside() && db.people_count()? > 0 {
                let detail = "it lies in the data folder, so whoever copies that can read people and faces";
                let advice = "Run `menshen move-key DIR`, with a folder that lasts and is not copied with the data.";
                all.push(finding("key_beside_store", "master key", detail.to_owned(), advice));
            }
            Ok(all)
        });
        found.await
    }
}

/// Only store format 1 allowed such rules to be saved.
fn ineffective_rules(db: &Db) -> Result<Vec<Finding>, StoreError> {
    let (groups, gates, mut found) = (db.group_names()?, db.gates()?, Vec::new());
    for zone in db.zones()? {
        let named = zone.groups.iter().chain(zone.group_schedules.keys());
        let unknown = named.filter_map(|group| Some(groups.require(group).err()?.to_string()));
        let undirected = gates
            .iter()
            .filter_map(|gate| crate::zones::missing_direction_error(&zone, gate));
        found.extend(unknown.chain(undirected).map(|detail| {
            finding(
                "rule_has_no_effect",
                format!("zone {}", zone.id.as_str()),
                detail,
                "Correct the zone, or the gate.",
            )
        }));
    }
    Ok(found)
}
