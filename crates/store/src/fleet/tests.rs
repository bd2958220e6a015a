//! Replication between a centre and an edge, without a transport.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use menshen_access::replica::Record;
use menshen_access::{CampusId, Card, Digest, Person, PersonKey, Profile, Reason, Status};
use proptest::prelude::*;

use super::*;
use crate::testing::*;
use crate::*;

struct Node {
    db: Db,
    _folder: tempfile::TempDir,
}

fn node(is_edge: bool) -> Node {
    let folder = tempfile::tempdir().unwrap();
    let db = Db::open(&StoreSettings {
        is_edge,
        ..StoreSettings::in_folder(folder.path())
    })
    .unwrap();
    // One transaction, so that nothing waits for the disk.
    db.execute("BEGIN", []).unwrap();
    Node {
        db,
        _folder: folder,
    }
}

fn member(campus: CampusId) -> EdgeNode {
    EdgeNode {
        serial: 1,
        id: "e".parse().unwrap(),
        campus,
        names: Vec::new(),
        invitation: ([0; 32], jiff::Timestamp::MAX),
        public_key: None,
        revoked: false,
    }
}

fn publish(db: &Db) -> Vec<Record> {
    while !db.is_routed().unwrap() {
        db.route_changes().unwrap();
    }
    let campus = db.campus_or_new(&CampusId::default()).unwrap();
    let page = db.unsent(&campus).unwrap();
    page.iter()
        .for_each(|it| db.mark_sent(&campus.id, &it.record.replica).unwrap());
    page.into_iter().map(|it| it.record).collect()
}

fn people(db: &Db) -> Vec<Option<(PersonKey, Profile, usize)>> {
    let one = |number| {
        let person = db
            .person_by_id(&format!("p{number}").parse().unwrap())
            .unwrap()?;
        for card in &person.profile.cards {
            assert_eq!(db.card_holder(card).unwrap(), Some(person.key));
        }
        let templates = db.templates(person.key).unwrap().len();
        person
            .profile
            .campuses
            .contains(&CampusId::default())
            .then_some((person.key, person.profile, templates))
    };
    (0..3).map(one).collect()
}

fn change(db: &Db, kind: u8, number: u8) {
    let id = format!("p{number}");
    let Some(Person {
        key,
        mut profile,
        photos,
        ..
    }) = db.person_by_id(&id.parse().unwrap()).unwrap()
    else {
        enrol(db, &id);
        return;
    };
    match kind {
        0 => return drop(erase(db, &id)),
        1 if photos > 0 => return db.erase_face(key).unwrap(),
        1 => {
            enrol(db, &id);
            return;
        }
        5 => {
            let card: Card = "7".parse().unwrap();
            if let Some(holder) = db.card_holder(&card).unwrap() {
                let old = db.person(holder).unwrap().unwrap().profile;
                db.put_person(Profile {
                    cards: [].into(),
                    ..old
                })
                .unwrap();
            }
            profile.cards = [card].into();
        }
        2 => profile.status = Status::Suspended,
        3 => profile.campuses = ["north".parse().unwrap()].into(),
        _ => (profile.campuses, profile.status) = ([CampusId::default()].into(), Status::Active),
    }
    db.put_person(profile).unwrap();
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, ..menshen_testing::seeded() })]

    #[test]
    fn records_in_any_order_and_number_end_as_the_centres_copy(changes in prop::collection::vec((0..6u8, 0..3u8), 1..30), seed: u64) {
        let ([centre, edge], campus) = ([false, true].map(node), CampusId::default());
        centre.db.put_campus(&centre.db.campus_or_new(&campus).unwrap()).unwrap();
        let mut sent = Vec::new();
        for (kind, number) in changes {
            change(&centre.db, kind, number);
            sent.extend(publish(&centre.db));
        }
        sent.extend(sent.clone());
        fastrand::Rng::with_seed(seed).shuffle(&mut sent);

        sent.into_iter().for_each(|record| edge.db.apply(&campus, record).unwrap());

        prop_assert_eq!(edge.db.checksum(&campus).unwrap(), centre.db.checksum(&campus).unwrap());
        prop_assert_eq!(people(&edge.db), people(&centre.db));
    }
}

#[test]
fn an_edge_cannot_report_another_campuss_doors() {
    let ([centre, forger], north) = ([false; 2].map(node), "north".parse::<CampusId>().unwrap());
    for campus in [&north, &CampusId::default()] {
        centre
            .db
            .put_campus(&centre.db.campus_or_new(campus).unwrap())
            .unwrap();
    }
    add_gate(&centre.db, "lobby", "default");
    publish(&centre.db);
    let gate = add_gate(&forger.db, "lobby", "default");
    let ann = enrol(&forger.db, "ann");
    record(
        &forger.db,
        &attempt(&forger.db, &gate, Some(ann)),
        jiff::Timestamp::now(),
    );
    let archive = |campus| {
        let from = member(campus);
        let (rows, _) = forger.db.rows_after(Journal::Events, 0).unwrap().unwrap();
        (
            centre.db.archive_events(&from, rows).unwrap(),
            centre.db.event_range().unwrap().last.0,
        )
    };

    assert_eq!(archive(north), (1, 0));
    assert_eq!(
        [archive(CampusId::default()), archive(CampusId::default())],
        [(0, 1); 2]
    );
}

/// SQLite VM steps for one gate's burst of events: at the edge, and at the centre.
fn steps_for(events: u32) -> [u64; 2] {
    let [mut edge, mut centre] = [false; 2].map(node);
    let gate = add_gate(&edge.db, "lobby", "default");
    let campus = centre.db.campus_or_new(&CampusId::default()).unwrap();
    centre.db.put_campus(&campus).unwrap();
    add_gate(&centre.db, "lobby", "default");
    publish(&centre.db);
    let steps = [&mut edge, &mut centre].map(|node| {
        let steps = Arc::new(AtomicU64::new(0));
        let count = steps.clone();
        let step = move || count.fetch_add(1, Ordering::Relaxed) == u64::MAX;
        node.db.sql.progress_handler(1, Some(step)).unwrap();
        steps
    });

    for number in 0..events {
        let context = attempt(&edge.db, &gate, None).context;
        let key = Digest::of([&number.to_le_bytes()[..]]);
        let event = OfflineEvent::anonymous(&context, key, Reason::Unknown);
        (edge.db.record_offline(&gate, event, context.captured_at)).unwrap();
    }
    let (from, mut after) = (member(CampusId::default()), 0);
    while let Some((rows, through)) = edge.db.rows_after(Journal::Events, after).unwrap() {
        centre.db.archive_events(&from, rows).unwrap();
        after = through.number;
    }

    assert_eq!(centre.db.event_range().unwrap().last.0, i64::from(events));
    steps.map(|it| it.load(Ordering::Relaxed))
}

#[test]
fn the_work_for_one_gates_events_grows_no_faster_than_their_number() {
    for (few, many) in steps_for(100).into_iter().zip(steps_for(800)) {
        assert!(many < few * 9, "{few} steps, and then {many}");
    }
}
