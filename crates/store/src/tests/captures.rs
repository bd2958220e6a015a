//! A stored capture is decided once, is bounded, and leaves nothing behind.

use std::fs;
use std::fs::File;
use std::time::SystemTime;

use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};
use menshen_access::{Digest, Gate, KeepDays, Purpose, Reason, Zone};

use super::*;

const ROOMY: usize = 1 << 20;
const FRAMES: [Bytes; 2] = [Bytes::from_static(b"pixels of a face"), Bytes::new()];

fn capture(db: &Db, attempt: &Attempt) -> Capture {
    Capture {
        context: attempt.context.clone(),
        claim: None,
        frames: db.spool.write(&FRAMES).unwrap(),
    }
}

fn files(db: &Db, folder: &TempDir) -> Vec<std::path::PathBuf> {
    db.remove_unused_files().unwrap();
    let files = fs::read_dir(folder.path().join("captures")).unwrap();
    files.map(|file| file.unwrap().path()).collect()
}

fn retaining_gate(db: &Db) -> Gate {
    let gate = add_gate(db, "lobby", "default");
    let keep_attempts_days = KeepDays::try_from(2).unwrap();
    db.put_zone(&Zone {
        keep_attempts_days,
        ..Zone::default()
    })
    .unwrap();
    gate
}

#[test]
fn a_pending_capture_is_sealed_settled_once_and_destroyed() {
    let (folder, db) = connection();
    let (gate, ann) = (add_gate(&db, "lobby", "default"), enrol(&db, "ann"));
    let (mut sent, now) = (attempt(&db, &gate, Some(ann)), Timestamp::now());
    sent.context.purpose = Purpose::Attendance;
    let key = Some(Idempotency {
        key: Digest::of([]),
        request: Digest::of([]),
    });
    let answers = [(); 2].map(|()| {
        db.defer_capture(&capture(&db, &sent), key, ROOMY, now)
            .unwrap()
    });
    assert_eq!(answers[0], answers[1]);
    let [file] = &files(&db, &folder)[..] else {
        panic!("not one file")
    };
    assert!(!String::from_utf8_lossy(&fs::read(file).unwrap()).contains("pixels"));

    let (number, stored) = db
        .waiting_captures(CaptureKind::Pending, CaptureNumber(0))
        .unwrap()
        .remove(0);
    assert_eq!(db.spool.read(&stored.frames).unwrap(), FRAMES);
    db.revoke_gate(&gate.id).unwrap();
    let settle = || {
        db.resolve_capture(number, &stored.context, sent.match_result.as_ref(), now)
            .unwrap()
    };
    assert!(settle() && !settle());

    let [pending, last] = [1, 2].map(|number| db.event(EventNumber(number)).unwrap());
    assert_eq!(pending.reason, Reason::Queued);
    assert!(!pending.late);
    assert!(!pending.attendance);
    assert_eq!(last.reason, Reason::Matched);
    assert!(last.late);
    assert!(last.attendance);
    assert_eq!(last.trace_id, pending.trace_id);
    assert_eq!(last.expires_at, pending.captured_at);
    assert_eq!(files(&db, &folder).len(), 0);
    assert_eq!(db.capture_totals(CaptureKind::Pending).unwrap(), (0, 0));
}

#[test]
fn full_storage_refuses_attendance_and_drops_the_oldest_kept_attempt() {
    let (folder, db) = connection();
    let (sent, storage) = (attempt(&db, &retaining_gate(&db), None), 8 * 4096);

    for _ in 0..3 {
        db.retain_attempt(
            &capture(&db, &sent),
            sent.match_result.as_ref().unwrap(),
            storage,
        )
        .unwrap();
    }
    let defer = |_: &u8| {
        db.defer_capture(&capture(&db, &sent), None, storage, Timestamp::now())
            .unwrap()
            .is_some()
    };
    let deferred = (0..10).filter(defer).count();

    let (kept, _) = db.retained_attempts(CaptureNumber(0)).unwrap();
    assert_eq!(
        kept.iter().map(|kept| kept.number.0).collect::<Vec<_>>(),
        [2, 3]
    );
    assert_eq!((deferred, files(&db, &folder).len()), (6, 8));
}

#[test]
fn a_kept_attempt_goes_with_its_time_or_its_person() {
    let (folder, db) = connection();
    let (gate, ann) = (retaining_gate(&db), enrol(&db, "ann"));
    let (of_ann, stranger) = (attempt(&db, &gate, Some(ann)), attempt(&db, &gate, None));
    let keep = |sent: &Attempt| {
        db.retain_attempt(
            &capture(&db, sent),
            sent.match_result.as_ref().unwrap(),
            ROOMY,
        )
        .unwrap()
    };
    [&of_ann, &stranger, &stranger, &stranger]
        .into_iter()
        .for_each(keep);
    db.record_review(CaptureNumber(2), of_ann.match_result.as_ref())
        .unwrap();

    erase(&db, "ann");
    assert_eq!(files(&db, &folder).len(), 2);
    // These two were with the engine during the erasure.
    keep(&of_ann);
    db.record_review(CaptureNumber(3), of_ann.match_result.as_ref())
        .unwrap();

    let left = [47, 49].map(|hours| {
        db.expire_retained(Timestamp::now() + SignedDuration::from_hours(hours))
            .unwrap();
        files(&db, &folder).len()
    });
    assert_eq!(left, [1, 0]);
}

#[test]
fn only_an_old_file_with_no_row_is_an_orphan() {
    let (folder, db) = connection();
    let sent = attempt(&db, &add_gate(&db, "lobby", "default"), None);
    let [used, orphan] = [(); 2].map(|()| capture(&db, &sent));
    db.defer_capture(&used, None, ROOMY, Timestamp::now())
        .unwrap();
    for file in files(&db, &folder) {
        File::open(file)
            .unwrap()
            .set_modified(SystemTime::UNIX_EPOCH)
            .unwrap();
    }
    let young = capture(&db, &sent);

    db.remove_orphan_files().unwrap();

    let readable = [used, orphan, young].map(|capture| db.spool.read(&capture.frames).is_ok());
    assert_eq!(readable, [true, false, true]);
}
