//! Cards, codes and rules, in the transaction that records an attempt; and finding its event.

use jiff::{SignedDuration, Timestamp};
use menshen_access::{
    Credential, CredentialKind, Decision, Digest, Gate, InputKind, Moment, Person, Profile,
    Purpose, Reason, Status, Zone, ZoneId,
};

use super::*;

fn with_card(db: &Db, id: &str, card: &str) -> Person {
    let cards = [card.parse().unwrap()].into();
    db.put_person(Profile {
        cards,
        ..profile(id)
    })
    .unwrap()
}

fn showing(attempt: Attempt, kind: CredentialKind, text: &str) -> Attempt {
    let text = text.to_owned();
    Attempt {
        context: AttemptContext {
            credential: Some(kind),
            ..attempt.context
        },
        credential: Some(Credential {
            kind,
            text,
            pin: None,
        }),
        ..attempt
    }
}

fn alone(db: &Db, gate: &Gate, kind: CredentialKind, text: &str) -> Attempt {
    let mut attempt = showing(attempt(db, gate, None), kind, text);
    (attempt.context.input, attempt.match_result) = (InputKind::Credential, None);
    attempt
}

#[test]
fn a_code_opens_only_whole_in_time_and_until_it_is_revoked() {
    let (_folder, db) = connection();
    let (gate, now) = (add_gate(&db, "lobby", "default"), Timestamp::now());
    let ann = db.put_person(profile("ann")).unwrap();
    let end = now + SignedDuration::from_secs(60);
    let code = db.sign_code(&ann, end);
    let scan =
        |code: &str, at| record(&db, &alone(&db, &gate, CredentialKind::Qr, code), at).reason;

    assert_eq!(scan(&format!("{code}\r\n"), now), Reason::Matched);
    assert_eq!(scan(&code, end), Reason::CodeExpired);
    for at in 0..code.len() {
        let other = if &code[at..=at] == "A" { "B" } else { "A" };
        assert_eq!(
            scan(&[&code[..at], other, &code[at + 1..]].concat(), now),
            Reason::BadCode
        );
        assert_eq!(scan(&code[..at], now), Reason::BadCode);
    }
    assert_eq!(
        scan(&connection().1.sign_code(&ann, end), now),
        Reason::BadCode
    );
    db.put_person(Profile {
        code_serial: 1,
        ..ann.profile
    })
    .unwrap();
    assert_eq!(scan(&code, now), Reason::Revoked);
}

#[test]
fn a_card_that_changes_hands_or_a_new_rule_stops_an_attempt_in_flight_and_its_replay() {
    type Alteration = fn(&Db);
    let changes: [(Alteration, Reason); 4] = [
        (|db| drop(with_card(db, "ann", "8")), Reason::UnknownCard),
        (
            |db| drop([with_card(db, "ann", "8"), with_card(db, "bob", "7")]),
            Reason::Revoked,
        ),
        (
            |db| {
                let ann = db
                    .person_by_id(&profile("ann").id)
                    .unwrap()
                    .unwrap()
                    .profile;
                db.put_person(Profile {
                    status: Status::Suspended,
                    ..ann
                })
                .unwrap();
            },
            Reason::Suspended,
        ),
        (
            |db| {
                db.put_zone(&Zone {
                    groups: ["lab".parse().unwrap()].into(),
                    ..Zone::default()
                })
                .unwrap()
            },
            Reason::NotInGroup,
        ),
    ];
    for (change, reason) in changes {
        let (_folder, db) = connection();
        let (gate, ann) = (add_gate(&db, "lobby", "default"), enrol(&db, "ann"));
        with_card(&db, "ann", "007");
        let in_flight = showing(attempt(&db, &gate, Some(ann)), CredentialKind::Card, "7");
        let idempotency = Some(Idempotency {
            key: Digest([1; 32]),
            request: Digest([2; 32]),
        });
        let answered = Attempt {
            idempotency,
            ..in_flight.clone()
        };
        let decide = |attempt| record(&db, attempt, Timestamp::now()).reason;
        assert_eq!([decide(&answered), decide(&answered)], [Reason::Matched; 2]);

        change(&db);

        assert_eq!(
            [decide(&in_flight), decide(&answered)],
            [reason, Reason::Revoked]
        );
    }
}

#[test]
fn a_door_goes_by_the_nodes_clock_and_attendance_by_the_capture() {
    let (_folder, db) = connection();
    let (gate, now) = (add_gate(&db, "lobby", "default"), Timestamp::now());
    let valid_until = Some(Moment::Instant(now - SignedDuration::from_hours(1)));
    db.put_person(Profile {
        valid_until,
        ..with_card(&db, "ann", "7").profile
    })
    .unwrap();

    for (purpose, hours_ago, counts) in [
        (Purpose::Access, 2, false),
        (Purpose::Attendance, 2, true),
        (Purpose::Attendance, 0, false),
    ] {
        let mut sent = alone(&db, &gate, CredentialKind::Card, "7");
        sent.context.purpose = purpose;
        sent.context.captured_at = now - SignedDuration::from_hours(hours_ago);
        let event = record(&db, &sent, now);
        assert_eq!((event.reason, event.attendance), (Reason::Expired, counts));
    }
}

#[test]
fn pages_of_a_search_give_each_event_once_in_the_order_of_capture() {
    let (_folder, db) = connection();
    let gates = [add_gate(&db, "a", "default"), add_gate(&db, "b", "yard")];
    let (people, mut rng) = ([None, Some(enrol(&db, "ann"))], fastrand::Rng::with_seed(1));
    let at = |second| Timestamp::from_second(second).unwrap();
    let mut all: Vec<_> = (0..200)
        .map(|_| {
            let mut sent = attempt(&db, &gates[rng.usize(..2)], people[rng.usize(..2)]);
            sent.context.captured_at = at(rng.i64(0..20));
            record(&db, &sent, Timestamp::now())
        })
        .collect();
    all.sort_by_key(|event| event.captured_at);

    for _ in 0..50 {
        let query = EventQuery {
            newest_first: false,
            time: at(rng.i64(0..10))..at(rng.i64(10..20)),
            person: people[rng.usize(..2)],
            gate: rng.bool().then(|| gates[0].id.clone()),
            zones: Vec::from_iter(rng.bool().then(ZoneId::default)),
            decision: rng.bool().then_some(Decision::Allow),
            event_type: None,
            limit: rng.usize(1..9),
        };
        let (mut found, mut next) = db.find_events(&query, None).unwrap();
        while next.is_some() {
            let page = db.find_events(&query, next).unwrap();
            next = page.1;
            found.extend(page.0);
        }
        let wanted = all.iter().filter(|it| {
            query.time.contains(&it.captured_at)
                && (it.person.is_some() || (query.person.is_none() && query.decision.is_none()))
                && (it.gate == gates[0].id || (query.gate.is_none() && query.zones.is_empty()))
        });
        assert!(found.iter().eq(wanted));
    }
}
