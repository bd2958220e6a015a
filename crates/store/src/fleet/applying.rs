//! Applies the records that an edge receives from its centre.

use jiff::Timestamp;
use menshen_access::replica::{Record, RecordBody, RecordVersion};
use menshen_access::{
    CampusId, Gate, GateKey, PersonKey, PhotoKey, Profile, RecordKind, RecordState, RuleId,
    Template, Zone,
};

use crate::changes::Subject;
use crate::error::default_if_damaged;
use crate::sql_types::Millis;
use crate::{Db, StoreError};

/// People removed in one transaction, when an edge wipes its replica.
const WIPE_BATCH: u32 = 512;

/// Records under one savepoint, whose cost grows with the square of what it covers.
const RECORDS_PER_JOB: usize = 64;
/// SQLite's page cache in KiB: as usual, and while many records are applied. Keys are random, so
/// a smaller one would write the same index pages again and again.
const PAGE_CACHE_KIB: [i64; 2] = [2000, 128 << 10];

impl crate::Store {
    /// Batches records into shared transactions. A record that fails does not block the others.
    pub async fn apply(&self, campus: &CampusId, records: Vec<Record>) -> Result<(), StoreError> {
        let is_bulk = records.len() > 4 * RECORDS_PER_JOB;
        let records = std::sync::Arc::new(records);
        let job = |range: std::ops::Range<usize>| {
            let (campus, records) = (campus.clone(), records.clone());
            self.write(move |db| {
                records[range]
                    .iter()
                    .try_for_each(|it| db.apply(&campus, it.clone()))
            })
        };
        let cache = async |kib: i64| match is_bulk {
            true => {
                self.write(move |db| Ok(db.sql.pragma_update(None, "cache_size", -kib)?))
                    .await
            }
            false => Ok::<_, StoreError>(()),
        };
        cache(PAGE_CACHE_KIB[1]).await?;
        let ranges = (0..records.len())
            .step_by(RECORDS_PER_JOB)
            .map(|start| start..records.len().min(start + RECORDS_PER_JOB));
        let outcomes = futures_util::future::join_all(ranges.clone().map(job)).await;
        cache(PAGE_CACHE_KIB[0]).await?;
        for index in ranges
            .zip(outcomes)
            .filter(|(_, outcome)| outcome.is_err())
            .flat_map(|(range, _)| range)
        {
            match job(index..index + 1).await {
                Err(error @ StoreError::Damaged(_)) => {
                    tracing::error!("cannot apply a {}: {error}", records[index].replica.kind)
                }
                other => other?,
            }
        }
        Ok(())
    }
}

impl Db {
    /// Prepares an empty store for use by an edge. False if it has people, gates or events.
    pub fn become_edge(&self, serial: u32) -> Result<bool, StoreError> {
        let sql = "SELECT EXISTS (SELECT 1 FROM people) OR EXISTS (SELECT 1 FROM gates) OR EXISTS (SELECT 1 FROM events)";
        if self.query_one(sql, [], |row| row.get(0))? {
            return Ok(false);
        }
        self.execute("DELETE FROM sqlite_sequence WHERE name = 'events'", [])?;
        self.execute(
            "INSERT INTO sqlite_sequence VALUES ('events', ?)",
            [i64::from(serial) << 36],
        )?;
        Ok(true)
    }

    /// Nothing happens if this version or a later one has been applied, or its subject was erased.
    pub fn apply(
        &self,
        campus: &CampusId,
        Record { replica, body }: Record,
    ) -> Result<(), StoreError> {
        let known = self.record_version(campus, (replica.kind, &replica.subject))?;
        let is_reviving = known
            .as_ref()
            .is_some_and(|it| it.state == RecordState::Erased && replica.state != it.state);
        if is_reviving || known.is_some_and(|known| known.version >= replica.version) {
            return Ok(());
        }
        // If a later record holds this id or card, leave it there: a version of this record that
        // gives it up will follow.
        let is_later = |holder: Option<[u8; 16]>| {
            let known = holder.map(|key| self.record_version(campus, (replica.kind, &key)));
            Ok::<_, StoreError>(
                known
                    .transpose()?
                    .flatten()
                    .is_some_and(|it| it.version > replica.version),
            )
        };
        self.allowing_edge_writes(|| match body {
            Some(RecordBody::Person { profile, .. })
                if is_later(self.person_key(&profile.id)?.map(|it| it.0))? =>
            {
                Ok(())
            }
            Some(RecordBody::Gate(gate))
                if is_later(self.gate_by_id(&gate.id)?.map(|it| it.key.0))? =>
            {
                Ok(())
            }
            Some(RecordBody::Person {
                mut profile,
                photos,
            }) => {
                for card in &profile.cards | &profile.lost_cards {
                    if is_later(self.card_holder(&card)?.map(|it| it.0))? {
                        profile.cards.remove(&card);
                        profile.lost_cards.remove(&card);
                    }
                }
                self.apply_person(PersonKey(replica.key()?), *profile, photos)
            }
            Some(RecordBody::Zone(zone)) => self.put_zone(&zone),
            Some(RecordBody::Gate(gate)) => self.apply_gate(gate),
            Some(RecordBody::Token(grant)) => self
                .revoke_grant(&grant.id)
                .and_then(|_| self.add_grant(&grant))
                .map(drop),
            Some(RecordBody::Rule(json)) => {
                let sql = "INSERT OR REPLACE INTO rules VALUES (?, ?, ?)";
                let id = replica.id()?;
                self.execute(sql, (replica.kind, &id, json))?;
                self.log_change(Subject::Rule(replica.kind.as_str(), &id))
                    .map(drop)
            }
            None => self.apply_removal(&replica),
        })?;
        self.put_record_version(campus, &replica)
    }

    fn apply_removal(&self, replica: &RecordVersion) -> Result<(), StoreError> {
        match replica.kind {
            RecordKind::Person => {
                let key = PersonKey(replica.key()?);
                // Someone who has only changed campus keeps their events, which may await upload.
                if replica.state == RecordState::Erased {
                    self.unlink_attempts(key)?;
                    self.execute("UPDATE events SET person = NULL WHERE person = ?", [key])?;
                }
                self.drop_person(key)
            }
            RecordKind::Gate => match self.gate(GateKey(replica.key()?))? {
                Some(gate) => self.revoke_gate(&gate.id).map(drop),
                None => Ok(()),
            },
            RecordKind::Zone if self.delete_zone(&replica.id()?)? => Ok(()),
            // It still has captures, or gates whose removal is yet to arrive.
            RecordKind::Zone => match self.zone(&replica.id()?)? {
                Some(zone) => self.put_zone(&admitting_nobody(zone)?),
                None => Ok(()),
            },
            RecordKind::Token => self.revoke_grant(&replica.id()?).map(drop),
            RecordKind::Node => Ok(()),
            rule => {
                let id: RuleId = replica.id()?;
                self.execute("DELETE FROM rules WHERE kind = ? AND id = ?", (rule, &id))?;
                self.log_tombstone(Subject::Rule(rule.as_str(), &id))
                    .map(drop)
            }
        }
    }

    fn drop_person(&self, key: PersonKey) -> Result<(), StoreError> {
        if self.query_one(
            "SELECT EXISTS (SELECT 1 FROM people WHERE key = ?)",
            [key],
            |row| row.get(0),
        )? {
            self.destroy_secret(key)?;
            self.execute("DELETE FROM people WHERE key = ?", [key])?;
            self.log_tombstone(Subject::Person(key))?;
        }
        Ok(())
    }

    fn apply_person(
        &self,
        key: PersonKey,
        profile: Profile,
        photos: Option<Vec<(PhotoKey, Vec<Template>)>>,
    ) -> Result<(), StoreError> {
        if let Some(namesake) = self.person_key(&profile.id)?.filter(|other| *other != key) {
            self.drop_person(namesake)?;
        }
        let old = default_if_damaged(self.person(key))?;
        if old.is_none() {
            self.drop_person(key)?;
        }
        let held = self.photo_keys(key)?;
        let has_lost_one = match &photos {
            Some(photos) => held
                .iter()
                .any(|held| photos.iter().all(|(photo, _)| photo != held)),
            // Consent may have been withdrawn and given again since the last version that came.
            None => old
                .is_some_and(|it| it.photos > 0 && it.profile.consented_at != profile.consented_at),
        };
        if has_lost_one {
            self.erase_face(key)?;
        }
        self.put_person_as(key, profile)?;
        let secret = self.secret(key)?.ok_or(StoreError::Damaged("person key"))?;
        let change = self.last_change()?;
        for (photo, templates) in photos.into_iter().flatten() {
            let sql = "INSERT OR IGNORE INTO photos VALUES (?, ?, ?, ?, x'', x'')";
            self.execute(sql, (photo, key, change, Millis(Timestamp::now())))?;
            (templates.iter())
                .try_for_each(|template| self.insert_template(&secret, &photo, template))?;
        }
        Ok(())
    }

    fn apply_gate(&self, gate: Gate) -> Result<(), StoreError> {
        if self.zone(&gate.zone)?.is_none() {
            self.put_zone(&admitting_nobody(Zone::new(gate.zone.clone()))?)?;
        }
        if self
            .gate_by_id(&gate.id)?
            .is_some_and(|namesake| namesake.key != gate.key)
        {
            self.revoke_gate(&gate.id)?;
        }
        self.put_gate(&gate).map(drop)
    }

    /// Wipes part of a revoked edge's replica, except events. Returns whether more may remain.
    pub fn wipe_batch(&self) -> Result<bool, StoreError> {
        self.allowing_edge_writes(|| {
            (self.gates()?.iter()).try_for_each(|gate| self.revoke_gate(&gate.id).map(drop))?;
            (self.grants()?.iter()).try_for_each(|grant| self.revoke_grant(&grant.id).map(drop))?;
            let people = self.query_all("SELECT key FROM people LIMIT ?", [WIPE_BATCH], |row| {
                row.get(0)
            })?;
            people.iter().try_for_each(|key| self.drop_person(*key))?;
            // So that it syncs from scratch if it rejoins.
            self.execute("DELETE FROM replicas", [])?;
            self.execute("DELETE FROM tallies", [])?;
            self.kv_prune("lane", &[])?;
            self.mark_replica_stale()?;
            Ok(!people.is_empty())
        })
    }
}

/// Moves the zone to a campus that has no people.
fn admitting_nobody(zone: Zone) -> Result<Zone, StoreError> {
    let campus = "(no campus)"
        .parse()
        .map_err(|_| StoreError::Damaged("zone"))?;
    Ok(Zone { campus, ..zone })
}
