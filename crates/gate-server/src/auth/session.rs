//! Browser sign-in: a single-use link, and the session that it opens. The store holds their hashes,
//! so they survive a restart, and they end when their token does.

use jiff::{SignedDuration, Timestamp};
use menshen_access::Digest;
use menshen_runtime::token::Token;
use menshen_store::{Db, StoreError};
use serde::{Deserialize, Serialize};

pub const SESSION_LIFETIME: SignedDuration = SignedDuration::from_hours(7 * 24);
const LINK_LIFETIME: SignedDuration = SignedDuration::from_mins(15);
/// Applies to sessions and to links separately. Past it, the token's oldest is removed.
const MAX_PER_TOKEN: usize = 32;
const SESSIONS: &str = "sessions";
const LINKS: &str = "links";

#[derive(Serialize, Deserialize)]
struct StoredSecret {
    name: String,
    token_hash: Digest,
    until: Timestamp,
}

/// Derived from both the cookie and the CSRF token. The browser also sends the cookie to other
/// ports of this host, including our own origins, so the cookie alone must be useless.
#[derive(Clone)]
pub struct SessionKey(String);

impl SessionKey {
    pub fn new(cookie: &[u8], csrf: &str) -> Self {
        Self(name(SESSIONS, [cookie, csrf.as_bytes()]))
    }

    /// The hash of the token that opened this session.
    pub fn token_hash(&self, db: &Db, now: Timestamp) -> Result<Option<Digest>, StoreError> {
        find(db, &self.0, now)
    }

    pub fn open(self, db: &Db, token_hash: Digest, now: Timestamp) -> Result<(), StoreError> {
        let new = StoredSecret {
            name: self.0,
            token_hash,
            until: now + SESSION_LIFETIME,
        };
        insert(db, SESSIONS, new, now)
    }

    pub fn close(&self, db: &Db) -> Result<(), StoreError> {
        db.kv_remove(&self.0)
    }
}

#[derive(Serialize, utoipa::ToSchema)]
pub struct SignInLink {
    /// A path on the admin address. The secret is in the fragment, so it reaches no log.
    pub path: String,
    expires_at: Timestamp,
}

impl SignInLink {
    pub fn issue(db: &Db, token_hash: Digest, now: Timestamp) -> Result<Self, StoreError> {
        let (code, until) = (Token::generate(), now + LINK_LIFETIME);
        let name = name(LINKS, [code.reveal().as_bytes()]);
        insert(
            db,
            LINKS,
            StoredSecret {
                name,
                token_hash,
                until,
            },
            now,
        )?;
        Ok(Self {
            path: format!("/#sign-in={}", code.reveal()),
            expires_at: until,
        })
    }

    /// Uses up the link, and returns the hash of the token that it was issued for.
    pub fn redeem(db: &Db, code: &str, now: Timestamp) -> Result<Option<Digest>, StoreError> {
        let name = name(LINKS, [code.as_bytes()]);
        let found = find(db, &name, now)?;
        db.kv_remove(&name).map(|()| found)
    }
}

fn name<const N: usize>(folder: &str, secrets: [&[u8]; N]) -> String {
    format!("{folder}/{}", hex::encode(Digest::of(secrets).0))
}

fn find(db: &Db, name: &str, now: Timestamp) -> Result<Option<Digest>, StoreError> {
    Ok(db
        .kv_get::<StoredSecret>(name)?
        .filter(|it| now < it.until)
        .map(|it| it.token_hash))
}

fn insert(db: &Db, folder: &str, new: StoredSecret, now: Timestamp) -> Result<(), StoreError> {
    let mut all = db.kv_list::<StoredSecret>(folder)?;
    all.sort_by_key(|it| it.until);
    let mut own = 1;
    for old in all.iter().rev() {
        let is_own = old.token_hash == new.token_hash;
        own += usize::from(is_own);
        if old.until <= now || is_own && own > MAX_PER_TOKEN {
            db.kv_remove(&old.name)?;
        }
    }
    db.kv_put(&new.name, &new)
}

#[cfg(test)]
mod tests {
    use menshen_store::testing::connection;

    use super::*;

    const ANN: Digest = Digest([1; 32]);

    fn at(minutes: i64) -> Timestamp {
        Timestamp::UNIX_EPOCH + SignedDuration::from_mins(minutes)
    }

    #[test]
    fn a_link_works_once_and_for_a_quarter_of_an_hour() {
        let (_folder, db) = connection();
        let issue = || {
            SignInLink::issue(&db, ANN, at(0))
                .unwrap()
                .path
                .replace("/#sign-in=", "")
        };
        let (early, late) = (issue(), issue());

        assert_eq!(SignInLink::redeem(&db, &early, at(14)).unwrap(), Some(ANN));
        assert_eq!(SignInLink::redeem(&db, &early, at(14)).unwrap(), None);
        assert_eq!(SignInLink::redeem(&db, &late, at(15)).unwrap(), None);
    }

    #[test]
    fn sessions_end_after_a_week_and_one_token_crowds_out_only_its_own() {
        let (_folder, db) = connection();
        let key = |number: u8| SessionKey::new(&[number], "csrf");
        key(0).open(&db, ANN, at(0)).unwrap();
        for number in 1..=33 {
            key(number)
                .open(&db, Digest([2; 32]), at(number.into()))
                .unwrap();
        }

        let is_open = |number, minutes| key(number).token_hash(&db, at(minutes)).unwrap().is_some();
        assert_eq!(
            [0, 1, 2, 33].map(|number| is_open(number, 10_079)),
            [true, false, true, true]
        );
        assert!(!is_open(0, 10_080));
    }
}
