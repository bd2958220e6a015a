//! A store in a temporary folder, and made-up records to put in it.

use std::collections::BTreeSet;
use std::time::Duration;

use http::HeaderMap;
use jiff::Timestamp;
use tempfile::TempDir;

use super::*;
use crate::exchange::TraceId;

pub const YEAR: Duration = Duration::from_secs(365 * 86_400);

pub fn open(follower: impl FnMut(Changes) + Send + 'static) -> (TempDir, Store) {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path(), YEAR, follower).unwrap();
    (folder, store)
}

pub fn profile(id: &str) -> Profile {
    Profile {
        id: id.parse().unwrap(),
        name: format!("Name of {id}"),
        consented_at: Some(Timestamp::UNIX_EPOCH),
    }
}

pub fn template() -> Template {
    Template {
        model: Fingerprint("model".to_owned()),
        vector: [0.1, -0.7, 0.7, 0.1].to_vec().into(),
    }
}

pub fn enrol(db: &Db, id: &str) -> PersonKey {
    let key = db.put_person(profile(id)).unwrap().key;
    let added = db.add_photo(key, b"pixels of a face", &template(), Timestamp::now());
    added.map(|()| key).unwrap()
}

/// Creates the zone too.
pub fn add_gate(db: &Db, id: &str, zone: &str) -> Gate {
    let gate = Gate {
        key: GateKey(random().unwrap()),
        id: id.parse().unwrap(),
        zone: zone.parse().unwrap(),
        rights: BTreeSet::from([Right::Events]),
        token_hash: Digest::of([id.as_bytes()]),
        added_at: Timestamp::UNIX_EPOCH,
    };
    db.put_zone(&Zone::new(gate.zone.clone())).unwrap();
    assert!(db.add_gate(&gate).unwrap());
    gate
}

/// A match with `person`, or a stranger, against the store as it is now.
pub fn attempt(db: &Db, gate: &Gate, person: Option<PersonKey>) -> Attempt {
    let changes = db.changes_after(ChangeNumber::default()).unwrap();
    Attempt {
        gate: gate.clone(),
        purpose: Purpose::Access,
        trace_id: TraceId::of(&HeaderMap::new()),
        captured_at: Timestamp::now(),
        expires_at: Timestamp::now(),
        idempotency: None,
        finding: Finding {
            reason: person.map_or(Reason::Unknown, |_| Reason::Matched),
            person,
            as_of: changes.unwrap().through,
            model: template().model,
            liveness: Liveness::Off,
            live_score: None,
            score: Some(Score(0.75)),
            threshold: Some(Score(0.5)),
        },
    }
}

pub fn record(db: &Db, attempt: &Attempt, now: Timestamp) -> Event {
    match db.record(attempt, now).unwrap() {
        Recorded::Event(event) => *event,
        Recorded::KeyReused => panic!("the key was refused"),
    }
}

/// Runs `change` as one write that must succeed.
pub async fn write<T: Send + 'static>(
    store: &Store,
    change: impl FnOnce(&Db) -> T + Send + 'static,
) -> T {
    let written = store.write(|db| Ok::<_, StoreError>(change(db)));
    written.await.unwrap()
}
