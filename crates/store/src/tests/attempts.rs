//! An attempt is recorded once, and an `allow` only while it is still valid.

use jiff::{SignedDuration, Timestamp};
use menshen_access::{Digest, Profile, Reason};

use super::*;

fn keyed(attempt: Attempt, key: &str, request: &str) -> Attempt {
    let idempotency = Some(Idempotency {
        key: Digest::of([key.as_bytes()]),
        request: Digest::of([request.as_bytes()]),
    });
    Attempt {
        idempotency,
        ..attempt
    }
}

fn withdraw(db: &Db) {
    let withdrawn = Profile {
        consented_at: None,
        ..profile("ann")
    };
    db.put_person(withdrawn).unwrap();
}

const REVOCATIONS: [fn(&Db); 5] = [
    |db| drop(erase(db, "ann")),
    withdraw,
    |db| {
        erase(db, "ann");
        enrol(db, "ann");
    },
    |db| {
        withdraw(db);
        enrol(db, "ann");
    },
    |db| {
        assert!(db.revoke_gate(&"lobby".parse().unwrap()).unwrap());
        add_gate(db, "lobby", "default");
    },
];

#[test]
fn a_revocation_after_the_match_turns_the_allow_and_its_replay_into_a_deny() {
    for revoke in REVOCATIONS {
        let (_folder, db) = connection();
        let (gate, ann) = (add_gate(&db, "lobby", "default"), enrol(&db, "ann"));
        let in_flight = attempt(&db, &gate, Some(ann));
        let answered = keyed(in_flight.clone(), "key", "frames");
        let first = record(&db, &answered, Timestamp::now());
        assert_eq!(first.reason, Reason::Matched);

        revoke(&db);

        for attempt in [in_flight, answered] {
            let event = record(&db, &attempt, Timestamp::now());
            assert_eq!((event.reason, event.person), (Reason::Revoked, None));
        }
        assert_eq!(db.event(first.number).unwrap().reason, Reason::Matched);
        assert_eq!(db.event_range().unwrap().last, EventNumber(2));
    }
}

#[test]
fn a_new_name_or_another_photo_revokes_nothing() {
    let (_folder, db) = connection();
    let (gate, ann) = (add_gate(&db, "lobby", "default"), enrol(&db, "ann"));
    let in_flight = attempt(&db, &gate, Some(ann));

    enrol(&db, "ann");
    let name = "Ann Married".to_owned();
    let renamed = Profile {
        name: name.clone(),
        ..profile("ann")
    };
    db.put_person(renamed).unwrap();

    let event = record(&db, &in_flight, Timestamp::now());
    assert_eq!(event.reason, Reason::Matched);
    assert_eq!(event.person.unwrap().name, name);
}

#[test]
fn a_key_belongs_to_one_request_of_one_gate() {
    let (_folder, db) = connection();
    let gates = ["lobby", "dock"].map(|id| add_gate(&db, id, "default"));
    let send = |gate: usize, request| keyed(attempt(&db, &gates[gate], None), "key", request);
    let now = Timestamp::now();

    let first = record(&db, &send(0, "frames"), now);

    assert_eq!(record(&db, &send(0, "frames"), now), first);
    let reused = db.record_attempt(&send(0, "others"), now).unwrap();
    assert_eq!(reused, Recorded::KeyReused);
    assert_eq!(record(&db, &send(1, "others"), now).number, EventNumber(2));
}

#[test]
fn a_key_is_kept_for_a_day() {
    let (_folder, db) = connection();
    let gate = add_gate(&db, "lobby", "default");
    let (sent, start) = (keyed(attempt(&db, &gate, None), "k", "r"), Timestamp::now());

    let numbers = [0, 23, 25].map(|hours| {
        let now = start + SignedDuration::from_hours(hours);
        db.expire_events(now, YEAR).unwrap();
        record(&db, &sent, now).number.0
    });

    assert_eq!(numbers, [1, 1, 2]);
}

#[test]
fn expiry_takes_only_the_oldest_events_and_never_frees_a_number() {
    let (_folder, db) = connection();
    let stranger = attempt(&db, &add_gate(&db, "lobby", "default"), None);
    let at = |second| Timestamp::from_second(second).unwrap();
    let kept_at = |second| {
        let retention = Duration::from_secs(100);
        db.expire_events(at(second), retention).unwrap();
        let EventRange { expired, last } = db.event_range().unwrap();
        (expired.0, last.0)
    };
    assert_eq!(kept_at(0), (0, 0));
    // The clock was set back before the third.
    for second in [10, 50, 20, 60] {
        record(&db, &stranger, at(second));
    }

    assert_eq!(kept_at(110), (0, 4));
    assert_eq!(kept_at(130), (1, 4));
    assert_eq!(kept_at(200), (4, 4));
    assert_eq!(record(&db, &stranger, at(200)).number, EventNumber(5));
}
