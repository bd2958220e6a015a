//! Routes the centre's changes to the campuses that need them, and tracks what is unsent.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use menshen_access::replica::{Record, RecordBody, RecordVersion};
use menshen_access::{CampusId, Digest, Faces, GateKey, PersonKey, RecordKind, RecordState};
use rusqlite::types::Value;

use super::FleetCampus;
use super::record_versions::{TAG_BITS, read_record_version};
use crate::error::default_if_damaged;
use crate::{Db, StoreError};

/// Changes in one transaction, for which a gate request at the centre may have to wait.
const ROUTE_BATCH: u32 = 256;
const SEND_BATCH: u32 = 512;

pub struct OutgoingRecord {
    pub record: Record,
    /// It is also sent in the priority lane.
    pub is_urgent: bool,
}

type ChangeRow = (i64, String, Value, bool);

impl Db {
    pub fn is_routed(&self) -> Result<bool, StoreError> {
        let last: i64 = self.query_one("SELECT max(number) FROM changes", [], |row| row.get(0))?;
        Ok(self
            .kv_get::<[i64; 2]>("routed")?
            .is_some_and(|[routed, _]| routed == last))
    }

    pub(super) fn reset_routing(&self, campus: &CampusId) -> Result<(), StoreError> {
        self.execute("UPDATE replicas SET change = 0 WHERE campus = ?", [campus])?;
        self.kv_put("routed", &[0, 0])
    }

    /// Routes the next page of the change log, and the next page of tombstones however far ahead.
    pub fn route_changes(&self) -> Result<(), StoreError> {
        let campuses = BTreeSet::from_iter(self.campuses()?.into_iter().map(|campus| campus.id));
        let mut cursors = self.kv_get::<[i64; 2]>("routed")?.unwrap_or_default();
        let sql = "
            SELECT number, kind, subject, gone FROM changes
            WHERE number > ?1 AND (gone OR NOT ?2) ORDER BY number LIMIT ?3";
        for (cursor, only_gone) in [(1, true), (0, false)] {
            let page: Vec<ChangeRow> =
                self.query_all(sql, (cursors[cursor], only_gone, ROUTE_BATCH), |row| {
                    row.try_into()
                })?;
            cursors[cursor] = match page.last() {
                Some((number, ..)) => *number,
                None => self.query_one("SELECT max(number) FROM changes", [], |row| row.get(0))?,
            };
            for (number, kind, subject, gone) in page {
                let subject = match subject {
                    Value::Blob(key) => key,
                    Value::Text(id) => id.into_bytes(),
                    _ => continue,
                };
                if let Ok(kind) = kind.parse() {
                    self.route((kind, &subject), number, gone, &campuses)?;
                }
            }
        }
        self.kv_put("routed", &cursors)
    }

    fn route(
        &self,
        (kind, subject): (RecordKind, &[u8]),
        number: i64,
        gone: bool,
        campuses: &BTreeSet<CampusId>,
    ) -> Result<(), StoreError> {
        let sql =
            "SELECT campus, change, state, shape FROM replicas WHERE kind = ? AND subject = ?";
        let known = self.query_all(sql, (kind, subject), |row| {
            Ok((
                row.get::<_, CampusId>(0)?,
                (
                    row.get::<_, i64>(1)?,
                    row.get::<_, RecordState>(2)?,
                    row.get::<_, Option<Digest>>(3)?,
                ),
            ))
        })?;
        let known = BTreeMap::from_iter(known);
        let (targets, shape) = if gone {
            Default::default()
        } else {
            self.target_campuses((kind, subject), campuses)?
        };
        for campus in targets
            .iter()
            .chain(known.keys().filter(|it| !targets.contains(it)))
        {
            let state = match kind {
                _ if targets.contains(campus) => RecordState::Live,
                RecordKind::Person | RecordKind::Gate if gone => RecordState::Erased,
                _ => RecordState::Left,
            };
            let before = known.get(campus);
            if before.is_some_and(|(change, old, _)| {
                *old == state && (*change == number || state != RecordState::Live)
            }) {
                continue;
            }
            // A new person or photo revokes nothing, and may be one of thousands.
            let is_urgent = kind != RecordKind::Person
                || before.is_some_and(|(.., old)| *old != shape || state != RecordState::Live);
            self.put_record_version(
                campus,
                &self.next_version(campus, (kind, subject), state, 0)?,
            )?;
            let sql = "
                UPDATE replicas SET change = ?4, shape = ?5, is_first = is_first OR ?6, unsent = max(unsent, 1 + ?6)
                WHERE kind = ?1 AND subject = ?2 AND campus = ?3";
            self.execute(sql, (kind, subject, campus, number, shape, is_urgent))?;
        }
        if kind == RecordKind::Zone && !gone {
            let sql = "
                SELECT key, number FROM gates JOIN changes ON kind = 'gate' AND subject = key
                WHERE zone = CAST(? AS TEXT)";
            for (gate, number) in
                self.query_all::<(GateKey, i64)>(sql, [subject], |row| row.try_into())?
            {
                self.route((RecordKind::Gate, &gate.0), number, false, campuses)?;
            }
        }
        Ok(())
    }

    /// The campuses that need the record, and for a person a hash of everything but added photos.
    fn target_campuses(
        &self,
        (kind, subject): (RecordKind, &[u8]),
        all: &BTreeSet<CampusId>,
    ) -> Result<(BTreeSet<CampusId>, Option<Digest>), StoreError> {
        let named = RecordVersion {
            kind,
            subject: subject.to_vec().into(),
            version: 0,
            state: RecordState::Live,
            tag: 0,
        };
        let zone = match kind {
            RecordKind::Person => {
                let key = PersonKey(named.key()?);
                let Some(person) = default_if_damaged(self.person(key))? else {
                    return Ok(Default::default());
                };
                // Sealed again whenever the profile changes or a face is erased.
                let sealed: Vec<u8> =
                    self.query_one("SELECT profile FROM people WHERE key = ?", [key], |row| {
                        row.get(0)
                    })?;
                return Ok((
                    &person.profile.campuses & all,
                    Some(Digest::of([&sealed[..]])),
                ));
            }
            RecordKind::Zone => Some(named.id()?),
            RecordKind::Gate => self.gate(GateKey(named.key()?))?.map(|gate| gate.zone),
            _ => return Ok((all.clone(), None)),
        };
        let campus = zone
            .map_or(Ok(None), |id| self.zone(&id))?
            .map(|zone| zone.campus);
        Ok((
            campus.into_iter().filter(|it| all.contains(it)).collect(),
            None,
        ))
    }

    pub(super) fn tag(&self, campus: &CampusId, replica: &RecordVersion) -> i64 {
        let words = [
            campus.as_str(),
            replica.kind.as_str(),
            replica.state.as_str(),
        ]
        .map(str::as_bytes);
        let whole = Digest::of(
            words
                .into_iter()
                .chain([&replica.subject[..], &replica.version.to_be_bytes()]),
        );
        let hash = self.keys.lookup("tag", &whole.0);
        hash.first_chunk()
            .map_or(0, |bytes| i64::from_be_bytes(*bytes) & TAG_BITS)
    }

    /// Versions follow the clock, so that a restored centre's exceed those that it has forgotten.
    fn next_version(
        &self,
        campus: &CampusId,
        (kind, subject): (RecordKind, &[u8]),
        state: RecordState,
        above: i64,
    ) -> Result<RecordVersion, StoreError> {
        let version = Timestamp::now()
            .as_microsecond()
            .max(self.checksum(campus)?.version.max(above) + 1);
        let replica = RecordVersion {
            kind,
            subject: subject.to_vec().into(),
            version,
            state,
            tag: 0,
        };
        Ok(RecordVersion {
            tag: self.tag(campus, &replica),
            ..replica
        })
    }

    /// Issues an urgent version that has no entry in the change log.
    pub(super) fn issue_version(
        &self,
        campus: &CampusId,
        (kind, subject): (RecordKind, &[u8]),
        state: RecordState,
        above: i64,
    ) -> Result<(), StoreError> {
        self.put_record_version(
            campus,
            &self.next_version(campus, (kind, subject), state, above)?,
        )?;
        let sql = "UPDATE replicas SET is_first = 1, unsent = 2 WHERE kind = ? AND subject = ? AND campus = ?";
        self.execute(sql, (kind, subject, campus)).map(drop)
    }

    /// For a new stream or a new campus key.
    pub fn mark_all_unsent(&self, campus: &CampusId) -> Result<(), StoreError> {
        let sql = "UPDATE replicas SET unsent = max(unsent, 1 + (kind != 'person' OR state != 'live')) WHERE campus = ?";
        self.execute(sql, [campus]).map(drop)
    }

    pub fn has_unsent(&self, campus: &CampusId) -> Result<bool, StoreError> {
        self.query_one(
            "SELECT EXISTS (SELECT 1 FROM replicas WHERE unsent > 0 AND campus = ?)",
            [campus],
            |row| row.get(0),
        )
    }

    /// A page, most urgent first. A record whose subject was just deleted waits to be routed again.
    pub fn unsent(&self, campus: &FleetCampus) -> Result<Vec<OutgoingRecord>, StoreError> {
        let sql = "SELECT * FROM replicas WHERE unsent > 0 AND campus = ? ORDER BY unsent DESC, version LIMIT ?";
        let rows = self.query_all(sql, (&campus.id, SEND_BATCH), |row| {
            Ok((read_record_version(row)?, row.get("is_first")?))
        })?;
        let mut page = Vec::new();
        for (replica, is_urgent) in rows {
            let body = match replica.state {
                RecordState::Live => self.record_body(&replica, campus.faces)?,
                _ => None,
            };
            if body.is_some() || replica.state != RecordState::Live {
                page.push(OutgoingRecord {
                    record: Record { replica, body },
                    is_urgent,
                });
            }
        }
        Ok(page)
    }

    /// Whether any person's data may have been erased since then.
    pub fn has_restricted_since(
        &self,
        campus: &CampusId,
        time: Timestamp,
    ) -> Result<bool, StoreError> {
        let sql = "SELECT EXISTS (SELECT 1 FROM replicas WHERE is_first AND version > ? AND campus = ? AND kind = 'person')";
        self.query_one(sql, (time.as_microsecond(), campus), |row| row.get(0))
    }

    pub fn mark_sent(&self, campus: &CampusId, sent: &RecordVersion) -> Result<(), StoreError> {
        let sql = "UPDATE replicas SET unsent = 0 WHERE kind = ? AND subject = ? AND campus = ? AND version = ?";
        self.execute(sql, (sent.kind, &sent.subject[..], campus, sent.version))
            .map(drop)
    }

    pub(super) fn record_body(
        &self,
        replica: &RecordVersion,
        faces: Faces,
    ) -> Result<Option<RecordBody>, StoreError> {
        Ok(match replica.kind {
            RecordKind::Person => {
                let key = PersonKey(replica.key()?);
                let sql = "SELECT key FROM photos WHERE person = ? ORDER BY change";
                let mut templates = match faces {
                    Faces::Everywhere => default_if_damaged(self.templates_by_photo(key))?,
                    Faces::Pinned | Faces::Centre => Vec::new(),
                };
                let photos = self
                    .query_all(sql, [key], |row| row.get(0))?
                    .into_iter()
                    .map(|photo| {
                        let own = templates.extract_if(.., |(of, _)| *of == photo);
                        (photo, own.map(|(_, template)| template).collect())
                    });
                let photos = (faces != Faces::Pinned).then(|| photos.collect());
                default_if_damaged(self.person(key))?.map(|it| RecordBody::Person {
                    profile: it.profile.into(),
                    photos,
                })
            }
            RecordKind::Zone => self.zone(&replica.id()?)?.map(RecordBody::Zone),
            RecordKind::Gate => self.gate(GateKey(replica.key()?))?.map(RecordBody::Gate),
            RecordKind::Token => self.grant(&replica.id()?)?.map(RecordBody::Token),
            RecordKind::Node => None,
            rule => {
                let sql = "SELECT settings FROM rules WHERE kind = ? AND id = ?";
                self.query_optional(sql, (rule, replica.id::<String>()?), |row| row.get(0))?
                    .map(RecordBody::Rule)
            }
        })
    }

    /// The latest changes that may have revoked rights, newest first, each with its subject's id.
    /// They are followed by as many older ones as `is_unconfirmed` takes, up to a limit.
    pub fn latest_restrictions(
        &self,
        most: usize,
        (confirmed_through, is_unconfirmed): (i64, impl Fn(&CampusId, &RecordVersion) -> bool),
    ) -> Result<Vec<(CampusId, RecordVersion, Option<String>)>, StoreError> {
        const MAX_UNCONFIRMED: usize = 500;
        let sql = "SELECT * FROM replicas WHERE is_first ORDER BY version DESC";
        let with_id = |(campus, replica): (CampusId, RecordVersion)| {
            let id = match replica.kind {
                RecordKind::Person => default_if_damaged(self.person(PersonKey(replica.key()?)))?
                    .map(|it| it.profile.id.as_str().to_owned()),
                RecordKind::Gate => self
                    .gate(GateKey(replica.key()?))?
                    .map(|it| it.id.as_str().to_owned()),
                RecordKind::Node => self
                    .edge_node_of_record(&replica)?
                    .map(|it| it.id.as_str().to_owned()),
                _ => replica.id().ok(),
            };
            Ok((campus, replica, id))
        };
        let (mut statement, mut latest) = (self.sql.prepare_cached(sql)?, Vec::new());
        for row in statement.query_map([], |row| {
            Ok((row.get("campus")?, read_record_version(row)?))
        })? {
            let (campus, replica) = row?;
            if latest.len() >= most && replica.version <= confirmed_through {
                break;
            } else if latest.len() < most || is_unconfirmed(&campus, &replica) {
                latest.push((campus, replica));
            }
        }
        // An erasure that has not arrived matters most.
        let mut older = latest.split_off(most.min(latest.len()));
        older.sort_by_key(|(_, it)| it.state != RecordState::Erased);
        older.truncate(MAX_UNCONFIRMED);
        latest.into_iter().chain(older).map(with_id).collect()
    }
}
