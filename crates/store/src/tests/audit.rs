//! Any change to the audit log without the key is detected.

use jiff::{SignedDuration, Timestamp};
use menshen_access::TokenId;
use serde_json::json;

use super::*;

fn add_entries(db: &Db, count: usize) {
    for number in 0..count {
        let action = AuditAction {
            action: "zone.set",
            person: None,
            detail: json!({ "id": number }),
        };
        db.audit(&TokenId::owner(), action).unwrap();
    }
}

#[test]
fn an_entry_that_is_changed_dropped_or_added_is_found_and_stays_found() {
    for (sql, found) in [
        (
            "UPDATE audit SET actor = 'other' WHERE number = 3",
            Tampering::At(3),
        ),
        ("UPDATE audit SET at = 0 WHERE number = 1", Tampering::At(1)),
        (
            "UPDATE audit SET detail = '{}' WHERE number = 5",
            Tampering::At(5),
        ),
        (
            "UPDATE audit SET person = x'01' WHERE number = 2",
            Tampering::At(2),
        ),
        ("DELETE FROM audit WHERE number = 1", Tampering::At(1)),
        ("DELETE FROM audit WHERE number = 5", Tampering::At(5)),
        ("DELETE FROM audit", Tampering::At(1)),
        ("DELETE FROM audit; DELETE FROM audit_ends", Tampering::Ends),
        (
            "INSERT INTO audit SELECT 6, at, actor, action, person, detail, mac, NULL FROM audit LIMIT 1",
            Tampering::At(6),
        ),
        (
            "DELETE FROM audit WHERE number = 5;
             UPDATE audit_ends SET last = 4, last_mac = (SELECT mac FROM audit WHERE number = 4)",
            Tampering::Ends,
        ),
    ] {
        let (_folder, db) = connection();
        add_entries(&db, 5);
        assert_eq!(db.verify_audit(None).unwrap().unwrap().0, 5);

        db.sql.execute_batch(sql).unwrap();
        assert_eq!(
            db.verify_audit(None).unwrap().as_ref(),
            Err(&found),
            "{sql}"
        );

        add_entries(&db, 2);
        db.expire(Timestamp::now()).unwrap();
        assert_eq!(db.verify_audit(None).unwrap(), Err(found), "{sql}");
    }
}

#[test]
fn a_noted_head_shows_an_older_copy() {
    let (_folder, db) = connection();
    add_entries(&db, 2);
    let (_, early) = db.verify_audit(None).unwrap().unwrap();
    db.sql.execute_batch("BEGIN").unwrap();
    add_entries(&db, 2);
    let (_, late) = db.verify_audit(Some(early)).unwrap().unwrap();

    db.sql.execute_batch("ROLLBACK").unwrap();

    assert_eq!(
        db.verify_audit(Some(late)).unwrap(),
        Err(Tampering::RolledBack)
    );
}

#[test]
fn expiry_leaves_it_whole() {
    let (_folder, db) = connection();
    add_entries(&db, 3);

    db.expire(Timestamp::now() + SignedDuration::from_hours(4 * 365 * 24))
        .unwrap();
    add_entries(&db, 1);

    let (entries, head) = db.verify_audit(None).unwrap().unwrap();
    assert_eq!((entries, head.number), (1, 4));
}
