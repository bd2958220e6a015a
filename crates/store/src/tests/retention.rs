//! Retention, a change of master key, and backups.

use std::fs;

use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};
use menshen_access::{
    Correction, DatedFields, Digest, ErasureCause, Grant, Moment, Period, PersonKey, Profile,
    Status, TokenId, Visit, ZoneId,
};

use super::*;

fn days(count: i64) -> Timestamp {
    Timestamp::now() + SignedDuration::from_hours(24 * count)
}

fn correction() -> Correction {
    Correction {
        throughout: false,
        date: jiff::civil::date(2026, 1, 5),
        first_in: None,
        last_out: None,
        excused: true,
        note: "ill".to_owned(),
        by: TokenId::owner(),
        made_at: Timestamp::now(),
    }
}

#[test]
fn each_kind_of_record_goes_at_its_time() {
    let (_folder, db) = connection();
    let ann = enrol(&db, "ann");
    db.add_correction(ann, &correction()).unwrap();
    let ending = |id, until, status, visit| {
        let valid_until = Some(Moment::Instant(days(until)));
        db.put_person(Profile {
            valid_until,
            status,
            visit,
            ..profile(id)
        })
        .unwrap();
    };
    let zones = [ZoneId::default()].into();
    ending("guest", 1, Status::Active, Some(Visit { host: ann, zones }));
    ending("left", 10, Status::Active, None);
    ending("long gone", -5000, Status::Active, None);
    ending("blocked", 1, Status::Blocked, None);
    let grant = Grant {
        id: "desk".parse().unwrap(),
        expires_at: days(3),
        ..Grant::owner(Digest([1; 32]))
    };
    db.add_grant(&grant).unwrap();
    let left_after = |count| {
        db.expire(days(count)).unwrap();
        let sql = "
            SELECT (SELECT count(*) FROM people), (SELECT count(*) FROM tokens),
                   (SELECT count(*) FROM corrections), (SELECT count(*) FROM receipts)";
        db.query_one(sql, [], |row| <(u8, u8, u8, u8)>::try_from(row))
            .unwrap()
    };

    assert_eq!(left_after(0), (5, 1, 1, 0));
    assert_eq!(left_after(2), (4, 1, 1, 1));
    assert_eq!(left_after(399), (4, 0, 1, 1));
    assert_eq!(left_after(401), (3, 0, 0, 2));
    assert_eq!(left_after(411), (2, 0, 0, 3));
    let cause = |id| db.receipts(&profile(id).id).unwrap()[0].cause;
    assert_eq!(
        [cause("guest"), cause("left")],
        [ErasureCause::VisitEnded, ErasureCause::Retention]
    );
    assert_eq!(left_after(1100), (2, 0, 0, 0));
}

#[test]
fn a_planned_change_of_group_begins_on_its_day() {
    let (_folder, db) = connection();
    let (ann, old) = (enrol(&db, "ann"), profile("ann"));
    let mut new = Profile {
        groups: ["night".parse().unwrap()].into(),
        ..old.clone()
    };
    let fields = DatedFields::differing(&old, &new);
    let from = jiff::tz::TimeZone::UTC.to_datetime(days(5)).date();
    db.record_dated_changes(
        Some(ann),
        (&old, &mut new),
        fields,
        Some(Period::starting(from)),
    )
    .unwrap();
    db.put_person(new).unwrap();
    let groups_after = |count| {
        db.expire(days(count)).unwrap();
        db.person(ann).unwrap().unwrap().profile.groups.len()
    };

    assert_eq!([0, 4, 5].map(groups_after), [0, 0, 1]);
}

#[test]
fn a_doors_code_is_good_for_two_minutes_at_most() {
    let (_folder, db) = connection();
    let (gate, now) = (add_gate(&db, "lobby", "default"), Timestamp::now());
    let is_taken = |seconds| {
        gate.accepts_door_code(
            &gate.door_code(now).0,
            now + SignedDuration::from_secs(seconds),
        )
    };

    assert_eq!(
        [0, 90, 120, 86_400].map(is_taken),
        [true, true, false, false]
    );
}

#[test]
fn corrections_outlast_a_withdrawal_of_consent() {
    let (_folder, db) = connection();
    let (ann, made) = (enrol(&db, "ann"), correction());
    db.add_correction(ann, &made).unwrap();

    db.put_person(Profile {
        consented_at: None,
        ..profile("ann")
    })
    .unwrap();

    assert_eq!(
        db.corrections(ann, &(made.date..=made.date)).unwrap(),
        [made]
    );
}

fn pending(db: &Db) -> Capture {
    let capture = Capture {
        context: attempt(db, &add_gate(db, "lobby", "default"), None).context,
        claim: None,
        frames: db.spool.write(&[Bytes::from_static(b"frame")]).unwrap(),
    };
    db.defer_capture(&capture, None, 1 << 20, Timestamp::now())
        .unwrap()
        .unwrap();
    capture
}

fn holds_all(settings: &StoreSettings, ann: PersonKey) {
    let db = Db::open(settings).unwrap();
    assert_eq!(db.templates(ann).unwrap(), [template()]);
    let waiting = db
        .waiting_captures(CaptureKind::Pending, CaptureNumber(0))
        .unwrap();
    assert_eq!(
        db.spool.read(&waiting[0].1.frames).unwrap(),
        [&b"frame"[..]]
    );
    db.verify_audit(None).unwrap().unwrap();
}

#[test]
fn after_a_rotation_all_opens_under_the_new_key_and_nothing_under_the_old() {
    let (folder, db) = connection();
    let (ann, settings) = (enrol(&db, "ann"), StoreSettings::in_folder(folder.path()));
    pending(&db);
    drop(db);
    let under = |key: &std::path::Path| StoreSettings {
        master_key: key.to_owned(),
        ..settings.clone()
    };

    let rotated = rotate(&settings, None).unwrap();

    holds_all(&settings, ann);
    assert!(matches!(
        Db::open(&under(&rotated.old_key)),
        Err(StoreError::WrongKey { .. })
    ));

    // As a power cut would leave it, between the commit and the renaming.
    fs::rename(
        &settings.master_key,
        keys::next_key_file(&settings.master_key),
    )
    .unwrap();
    fs::copy(&rotated.old_key, &settings.master_key).unwrap();
    holds_all(&settings, ann);

    let outside = tempfile::tempdir().unwrap();
    let rotated = rotate(&settings, Some(&outside.path().join("key"))).unwrap();
    holds_all(&under(&rotated.new_key), ann);
}

#[tokio::test]
async fn a_backup_has_the_frames_of_a_capture_that_is_settled_meanwhile() {
    let (folder, store) = open(drop);
    let (ann, capture) = write(&store, |db| (enrol(db, "ann"), pending(db))).await;
    let elsewhere = tempfile::tempdir().unwrap();
    let file = elsewhere.path().join("backup");

    let backup = store.backup(&[]).unwrap();
    let settle = move |db: &Db| {
        db.resolve_capture(CaptureNumber(1), &capture.context, None, Timestamp::now())
    };
    assert!(store.write(settle).await.unwrap());
    backup.write_to(fs::File::create(&file).unwrap()).unwrap();

    let settings = StoreSettings::in_folder(&elsewhere.path().join("data"));
    let later = NewerStore {
        folder: None,
        accepts_stale: true,
    };
    restore(
        (&file, &folder.path().join("master.key")),
        &settings,
        later,
        &[],
    )
    .unwrap();
    holds_all(&settings, ann);
}
