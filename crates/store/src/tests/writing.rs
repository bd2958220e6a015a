//! The writer, the change log, and two processes on one store.

use std::sync::mpsc;

use futures_util::future::{join_all, join3};
use jiff::Timestamp;
use menshen_access::{Change, ChangeNumber, Changes, Digest, Profile, Reason, Zone, ZoneId};

use super::*;

fn following() -> (impl FnMut(Changes) + Send, mpsc::Receiver<Change>) {
    let (send, seen) = mpsc::channel();
    let follower = move |changes: Changes| {
        for change in changes.list {
            let _ = send.send(change);
        }
    };
    (follower, seen)
}

async fn ids(store: &Store) -> Vec<String> {
    let everyone = store.read(|db| db.people(PeopleCursor::default(), 500, |_| true));
    let people = everyone.await.unwrap().0.into_iter();
    people.map(|p| p.profile.id.as_str().to_owned()).collect()
}

#[tokio::test]
async fn commits_are_synced_to_a_write_ahead_log() {
    let (_folder, store) = open(drop);
    let sql = "SELECT * FROM pragma_journal_mode, pragma_synchronous";

    let modes: (String, u8) = write(&store, |db| {
        db.query_one(sql, [], |r| r.try_into()).unwrap()
    })
    .await;

    assert_eq!(modes, ("wal".to_owned(), 2));
}

#[tokio::test]
async fn a_write_that_fails_or_panics_is_undone_and_spares_its_group() {
    let (_folder, store) = open(drop);
    let failing = store.write(|db| Err::<(), _>((enrol(db, "failed"), StoreError::Crypto).1));
    let panicking = store.write::<(), StoreError>(|db| panic!("{:?}", enrol(db, "panicked")));

    let (failed, panicked, _) =
        join3(failing, panicking, write(&store, |db| enrol(db, "ann"))).await;

    assert!(matches!(failed, Err(StoreError::Crypto)));
    assert!(matches!(panicked, Err(StoreError::NotCommitted)));
    assert_eq!(ids(&store).await, ["ann"]);
}

#[tokio::test]
async fn on_a_full_disk_a_write_is_kept_exactly_when_it_says_so() {
    let (_folder, store) = open(drop);
    let room = |pages: u32| {
        write(&store, move |db| {
            let limit = format!("PRAGMA max_page_count = {pages}");
            db.query_one(&limit, [], |row| row.get::<_, u32>(0))
                .unwrap()
        })
    };
    let add = |id: String, crop: usize| {
        store.write(move |db| {
            let key = db.put_person(profile(&id))?.key;
            db.add_photo(
                key,
                Digest([1; 32]),
                &vec![0; crop],
                &[template()],
                Timestamp::now(),
            )?;
            Ok::<_, StoreError>(id)
        })
    };
    room(1).await;

    let results = join_all((0..9).map(|n| add(n.to_string(), 1 << (n % 3 * 10)))).await;

    let written: Vec<String> = results.into_iter().flatten().collect();
    assert!(written.len() <= 6);
    assert_eq!(ids(&store).await, written);
    room(100_000).await;
    add("after".to_owned(), 1 << 20).await.unwrap();
}

#[tokio::test]
async fn the_follower_has_a_change_before_its_writer_hears_of_it() {
    let (follower, seen) = following();
    let (_folder, store) = open(follower);
    let news = || seen.try_iter().collect::<Vec<_>>();
    assert_eq!(
        news(),
        [Change::Zone(Zone {
            time_zone: Some("UTC".to_owned()),
            ..Zone::new(ZoneId::default())
        })]
    );

    let key = write(&store, |db| enrol(db, "ann")).await;
    let enrolled = Change::Person {
        is_barred: false,
        key,
        templates: vec![template()],
        campuses: Profile::default_campuses(),
        groups: Default::default(),
    };
    assert_eq!(news(), [enrolled]);

    write(&store, |db| erase(db, "ann")).await;
    assert_eq!(news(), [Change::PersonErased(key)]);
}

#[tokio::test]
async fn two_stores_on_one_file_share_event_numbers_and_see_each_others_changes() {
    let (folder, old) = open(drop);
    let (follower, seen) = following();
    let new = Store::open(StoreSettings::in_folder(folder.path()), follower).unwrap();
    let mut news = new.subscribe();
    news.mark_unchanged();

    let gate = write(&old, |db| add_gate(db, "lobby", "default")).await;
    news.changed().await.unwrap();
    assert_eq!(seen.try_iter().last(), Some(Change::Gate(gate.clone())));

    let events = [&old, &new].repeat(20).into_iter().map(|store| {
        let gate = gate.clone();
        write(store, move |db| {
            record(db, &attempt(db, &gate, None), Timestamp::now())
                .number
                .0
        })
    });
    let mut numbers = join_all(events).await;
    numbers.sort();
    assert_eq!(numbers, (1..=40).collect::<Vec<_>>());
}

#[tokio::test]
async fn closing_commits_what_is_queued_and_refuses_the_rest() {
    let (_folder, store) = open(drop);
    futures_util::FutureExt::now_or_never(write(&store, |db| enrol(db, "ann")));

    store.close();

    let late = store.write(|db| db.put_person(profile("late"))).await;
    assert!(matches!(late, Err(StoreError::NotCommitted)));
    assert_eq!(ids(&store).await, ["ann"]);
}

#[test]
fn the_list_of_people_and_the_log_go_on_past_a_page() {
    let (_folder, db) = connection();
    db.sql.execute_batch("BEGIN").unwrap();
    for number in 0..1100 {
        db.put_person(profile(&number.to_string())).unwrap();
    }

    let (mut pages, mut cursor) = (Vec::new(), Some(PeopleCursor::default()));
    while let Some((people, next)) = cursor.map(|after| db.people(after, 500, |_| true).unwrap()) {
        pages.push(people.len());
        cursor = next;
    }
    let (mut changes, mut after) = (0, ChangeNumber::default());
    while let Some(page) = db.changes_after(after).unwrap() {
        (changes, after) = (changes + page.list.len(), page.through);
    }

    assert_eq!((pages, changes), (vec![500, 500, 100], 1101));
}

#[test]
fn a_damaged_person_is_not_admitted_stops_nobody_else_and_can_be_erased() {
    let (_folder, db) = connection();
    let gate = add_gate(&db, "lobby", "default");
    let [ann, bob] = ["ann", "bob"].map(|id| enrol(&db, id));
    let damage = "UPDATE person_keys SET sealed = randomblob(61) WHERE slot = 1";
    db.execute(damage, []).unwrap();

    let reason = |key| record(&db, &attempt(&db, &gate, Some(key)), Timestamp::now()).reason;

    assert_eq!([ann, bob].map(reason), [Reason::Revoked, Reason::Matched]);
    assert_eq!(
        db.people(PeopleCursor::default(), 500, |_| true)
            .unwrap()
            .0
            .len(),
        1
    );
    assert_eq!(erase(&db, "ann").photos, 1);
}
