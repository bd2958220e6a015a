//! What an earlier release stored opens in this one, and what a later one stored is left alone.

use std::fs;

use menshen_access::{Change, ChangeNumber, Digest, Reason, Right, Zone, ZoneId};
use rusqlite::Connection;

use super::*;

/// A dump of each format, as its release wrote it. These files never change.
const FIXTURES: [&str; migrations::STEPS.len()] = [
    include_str!("../fixtures/format-1.sql"),
    include_str!("../fixtures/format-2.sql"),
];

#[test]
fn a_store_of_every_format_opens_with_all_that_it_held() {
    for dump in FIXTURES {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("master.key"), "42".repeat(32)).unwrap();
        let old = Connection::open(folder.path().join(db::FILE)).unwrap();
        old.execute_batch(dump).unwrap();
        drop(old);

        let db = Db::open(&StoreSettings::in_folder(folder.path())).unwrap();

        let ann = db.person_by_id(&profile("00123").id).unwrap().unwrap();
        assert_eq!((&ann.profile, ann.photos), (&profile("00123"), 1));
        let photo = db.query_one("SELECT key, crop FROM photos", [], |row| row.try_into());
        let (photo, crop): (Vec<u8>, Vec<u8>) = photo.unwrap();
        let secret = db.secret(ann.key).unwrap().unwrap();
        let crop = secret.open("crop", &photo, &crop).unwrap();
        assert_eq!(*crop, b"pixels of a face");

        let log = db.changes_after(ChangeNumber::default()).unwrap().unwrap();
        let [
            Change::Gate(gate),
            Change::Person { templates, .. },
            Change::PersonErased(_),
            Change::Zone(zone),
        ] = &log.list[..]
        else {
            panic!("{log:?}");
        };
        assert_eq!(*zone, Zone::new(ZoneId::default()));
        assert_eq!(gate.token_hash, Digest::of([&b"lobby"[..]]));
        assert!(gate.rights.contains(&Right::Events));
        assert_eq!(*templates, [template()]);

        let [key, request] = ["key", "request"].map(|text| Digest::of([text.as_bytes()]));
        let replay = db
            .replay(gate.key, Some(Idempotency { key, request }))
            .unwrap();
        let Some(Recorded::Event(event)) = replay else {
            panic!("{replay:?}");
        };
        assert_eq!(event.reason, Reason::Matched);
        assert_eq!(event.person.unwrap().name, "Name of 00123");
        assert_eq!(db.receipts(&profile("gone").id).unwrap()[0].photos, 1);
        assert_eq!(db.verify_audit(None).unwrap().unwrap().0, 1);
        assert_eq!(db.event_range().unwrap().last, EventNumber(1));
    }
}

#[test]
fn format_2_tightens_only_the_targets_that_nobody_chose_and_none_on_an_edge() {
    let chosen = "
        INSERT INTO zones VALUES
            ('chosen', '{\"false_accept_target\": 0.002}'), ('lax', '{\"false_accept_target\": 0.01}');
        INSERT INTO audit (at, actor, action, detail, mac) VALUES
            (0, 'owner', 'zone.set', '{\"id\": \"chosen\", \"set\": {\"false_accept_target\": 0.002}}', x''),
            (0, 'owner', 'zone.set', '{\"id\": \"default\", \"set\": {\"false_accept_target\": null}}', x'');";
    for (more, default) in [
        ("", 0.0001),
        ("INSERT INTO notes VALUES ('footing', x'');", 0.002),
    ] {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("master.key"), "42".repeat(32)).unwrap();
        let old = Connection::open(folder.path().join(db::FILE)).unwrap();
        old.execute_batch(&[FIXTURES[0], chosen, more].concat())
            .unwrap();
        drop(old);

        let db = Db::open(&StoreSettings::in_folder(folder.path())).unwrap();

        let targets = db
            .zones()
            .unwrap()
            .into_iter()
            .map(|it| it.false_accept_target.get());
        assert_eq!(Vec::from_iter(targets), [0.002, default, 0.01]);
    }
}

#[test]
fn a_newer_format_is_refused_by_name_and_left_as_it_was() {
    let (folder, db) = connection();
    db.sql.pragma_update(None, "user_version", 99).unwrap();
    drop(db);
    let file = folder.path().join(db::FILE);
    let before = fs::read(&file).unwrap();

    let error = Db::open(&StoreSettings::in_folder(folder.path()))
        .err()
        .unwrap()
        .to_string();

    assert!(error.contains("menshen.db has format 99"), "{error}");
    assert!(fs::read(&file).unwrap() == before);
}

#[test]
fn a_file_that_is_no_database_is_refused_by_name() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(db::FILE), "text ".repeat(100)).unwrap();

    let error = Db::open(&StoreSettings::in_folder(folder.path()))
        .err()
        .unwrap()
        .to_string();

    assert!(
        error.contains("menshen.db: file is not a database"),
        "{error}"
    );
}
