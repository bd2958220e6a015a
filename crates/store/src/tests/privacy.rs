//! What someone who copies the data folder can find in it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use jiff::Timestamp;

use super::*;

fn everything_in(folder: &Path) -> Vec<u8> {
    let files = fs::read_dir(folder).unwrap();
    files
        .flat_map(|file| fs::read(file.unwrap().path()).unwrap())
        .collect()
}

fn holds(haystack: &[u8], needle: &[u8]) -> bool {
    haystack.windows(needle.len()).any(|part| part == needle)
}

#[tokio::test]
async fn no_id_name_crop_or_template_is_on_disk_in_the_clear() {
    let (folder, store) = open(drop);
    write(&store, |db| {
        let (gate, ann) = (add_gate(db, "lobby", "default"), enrol(db, "ann-00123"));
        record(db, &attempt(db, &gate, Some(ann)), Timestamp::now());
    })
    .await;

    let disk = everything_in(folder.path());
    let vector = template().vector;
    let vector: Vec<u8> = vector.iter().flat_map(|v| v.to_le_bytes()).collect();
    assert!(holds(&disk, b"lobby"));
    for secret in [&b"ann-00123"[..], b"Name of", b"pixels of", &vector] {
        assert!(!holds(&disk, secret));
    }
    for file in fs::read_dir(folder.path()).unwrap() {
        let mode = file.unwrap().metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600);
    }
}

#[tokio::test]
async fn erasure_and_withdrawal_leave_no_copy_of_the_persons_key() {
    const PEOPLE: usize = 300;
    let (folder, store) = open(drop);
    let keys: Vec<Vec<u8>> = write(&store, |db| {
        for number in 0..PEOPLE {
            enrol(db, &number.to_string());
        }
        let sql = "SELECT sealed FROM person_keys ORDER BY slot";
        db.query_all(sql, [], |row| row.get(0)).unwrap()
    })
    .await;

    write(&store, |db| {
        for id in (0..PEOPLE).step_by(3).map(|number| number.to_string()) {
            let mut person = profile(&id);
            person.consented_at = None;
            match id.ends_with('0') {
                true => assert_eq!(db.put_person(person).unwrap().photos, 0),
                false => assert_eq!(erase(db, &id).photos, 1),
            }
        }
    })
    .await;

    let disk = everything_in(folder.path());
    let on_disk: std::collections::HashSet<_> = disk.windows(keys[0].len()).collect();
    for (number, key) in keys.iter().enumerate() {
        assert_eq!(on_disk.contains(&key[..]), number % 3 != 0, "{number}");
    }
    let count = "SELECT (SELECT count(*) FROM photos), (SELECT count(*) FROM templates)";
    let left = store.read(|db| db.query_one(count, [], |row| <(u32, u32)>::try_from(row)));
    assert_eq!(left.await.unwrap(), (200, 200));
}

#[test]
fn an_erased_persons_events_stay_but_name_nobody_even_if_the_id_returns() {
    let (_folder, db) = connection();
    let (gate, ann) = (add_gate(&db, "lobby", "default"), enrol(&db, "ann"));
    let first = record(&db, &attempt(&db, &gate, Some(ann)), Timestamp::now());
    assert_eq!(first.person.as_ref().unwrap().name, "Name of ann");

    erase(&db, "ann");
    enrol(&db, "ann");

    let nameless = Event {
        person: None,
        ..first
    };
    assert_eq!(db.event(nameless.number).unwrap(), nameless);
}

#[test]
fn a_missing_or_wrong_master_key_stops_the_start_and_overwrites_nothing() {
    let (folder, db) = connection();
    let ann = enrol(&db, "ann");
    drop(db);
    let file = folder.path().join("master.key");
    let right = fs::read_to_string(&file).unwrap();
    let complaint = || {
        Db::open(&StoreSettings::in_folder(folder.path()))
            .err()
            .unwrap()
            .to_string()
    };

    fs::remove_file(&file).unwrap();
    assert!(complaint().contains("master.key is missing") && !file.exists());
    for (wrong, cause) in [
        ("", "a master key"),
        ("not hex", "a master key"),
        (&"ab".repeat(32), "the key"),
    ] {
        fs::write(&file, wrong).unwrap();
        assert!(complaint().contains(&format!("master.key is not {cause}")));
        assert_eq!(fs::read_to_string(&file).unwrap(), wrong);
    }

    fs::write(&file, format!("\u{feff}{}\r\n", right.trim())).unwrap();
    let db = Db::open(&StoreSettings::in_folder(folder.path())).unwrap();
    assert_eq!(db.templates(ann).unwrap(), [template()]);
}
