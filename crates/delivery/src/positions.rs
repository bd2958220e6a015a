//! Each destination's position in the journal, as it is stored.

use std::collections::BTreeMap;

use menshen_store::{Db, EventNumber, StoreError};
use proxy_config::Mqtt;
use serde::{Deserialize, Serialize};

const KV_KEY: &str = "deliveries";

#[derive(Default, Serialize, Deserialize)]
struct Positions {
    /// A removed destination stays, so that putting it back loses nothing.
    all: BTreeMap<String, i64>,
    /// Those of the last config.
    active: Vec<String>,
}

/// Returns their positions. A new destination starts with the next event, but a webhook that takes
/// another's place has most likely changed its URL, and gets what that one was still owed.
pub fn activate(db: &Db, names: Vec<String>) -> Result<Vec<EventNumber>, StoreError> {
    let mut stored: Positions = db.kv_get(KV_KEY)?.unwrap_or_default();
    let removed = (stored.active.iter()).filter(|it| !names.contains(it) && *it != Mqtt::NAME);
    let owed = removed.filter_map(|it| stored.all.get(it)).min().copied();
    let last = db.event_range()?.last.0;
    let positions = names.iter().map(|name| {
        let start = owed.filter(|_| name != Mqtt::NAME).unwrap_or(last);
        EventNumber(last.min(*stored.all.entry(name.clone()).or_insert(start)))
    });
    let positions = positions.collect();
    if stored.active != names {
        stored.active = names;
        db.kv_put(KV_KEY, &stored)?;
    }
    Ok(positions)
}

pub fn save(db: &Db, name: String, position: EventNumber) -> Result<(), StoreError> {
    let mut stored: Positions = db.kv_get(KV_KEY)?.unwrap_or_default();
    stored.all.insert(name, position.0);
    db.kv_put(KV_KEY, &stored)
}
