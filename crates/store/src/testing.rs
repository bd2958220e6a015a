//! A store in a temporary folder, and made-up records to put in it.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use menshen_access::{
    ChangeNumber, Changes, Digest, ErasureCause, Fingerprint, Gate, GateKey, InputKind,
    MatchResult, PersonKey, Profile, Purpose, Reason, Right, Score, Template, TokenId, Zone,
};
use tempfile::TempDir;

use super::*;

/// Longer than the default event retention.
pub const YEAR: Duration = Duration::from_secs(401 * 86_400);

pub fn open(follower: impl FnMut(Changes) + Send + 'static) -> (TempDir, Store) {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(StoreSettings::in_folder(folder.path()), follower).unwrap();
    (folder, store)
}

/// A connection with no threads around it.
pub fn connection() -> (TempDir, Db) {
    let folder = tempfile::tempdir().unwrap();
    let db = Db::open(&StoreSettings::in_folder(folder.path())).unwrap();
    db.sql.pragma_update(None, "synchronous", "OFF").unwrap();
    (folder, db)
}

pub fn profile(id: &str) -> Profile {
    Profile {
        consented_at: Some(Timestamp::UNIX_EPOCH),
        ..Profile::new(id.parse().unwrap(), format!("Name of {id}"))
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
    let added = db.add_photo(
        key,
        Digest([1; 32]),
        b"pixels of a face",
        &[template()],
        Timestamp::now(),
    );
    added.map(|_| key).unwrap()
}

pub fn erase(db: &Db, id: &str) -> Receipt {
    let key = db.person_key(&id.parse().unwrap()).unwrap().unwrap();
    db.erase_person(key, ErasureCause::Request, &TokenId::owner())
        .unwrap()
}

/// Creates the zone too.
pub fn add_gate(db: &Db, id: &str, zone: &str) -> Gate {
    let (key, token_hash) = (GateKey(random().unwrap()), Digest::of([id.as_bytes()]));
    let gate = Gate {
        zone: zone.parse().unwrap(),
        rights: BTreeSet::from([Right::Events]),
        ..Gate::new(key, id.parse().unwrap(), token_hash, Timestamp::UNIX_EPOCH)
    };
    db.put_zone(&Zone::new(gate.zone.clone())).unwrap();
    assert!(db.put_gate(&gate).unwrap());
    gate
}

/// A match with `person`, or a stranger, against the store as it is now.
pub fn attempt(db: &Db, gate: &Gate, person: Option<PersonKey>) -> Attempt {
    let changes = db.changes_after(ChangeNumber::default()).unwrap();
    let reason = person.map_or(Reason::Unknown, |_| Reason::Matched);
    Attempt {
        context: AttemptContext {
            gate: gate.clone(),
            purpose: Purpose::Access,
            direction: None,
            input: InputKind::Frames,
            credential: None,
            trace_id: menshen_exchange::TraceContext::from_headers(&Default::default(), 0.0).id,
            captured_at: Timestamp::now(),
        },
        expires_at: Timestamp::now(),
        idempotency: None,
        credential: None,
        match_result: Some(MatchResult {
            person,
            nearest: person,
            score: Some(Score(0.75)),
            threshold: Some(Score(0.5)),
            ..MatchResult::new(reason, changes.unwrap().through, template().model)
        }),
    }
}

pub fn record(db: &Db, attempt: &Attempt, now: Timestamp) -> Event {
    match db.record_attempt(attempt, now).unwrap() {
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
