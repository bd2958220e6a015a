//! How fresh an edge's replica is, and which writes an edge may make.

use jiff::{SignedDuration, Timestamp};
use menshen_access::{ChangeNumber, Direction, Faces, PersonKey, WhenStale, Zone};
use serde::{Deserialize, Serialize};

use super::Journal;
use crate::changes::Subject;
use crate::{Db, StoreError};

/// A clock set back further than this counts as stale, or it would extend the zone's limit.
const CLOCK_SLACK: SignedDuration = SignedDuration::from_secs(60);

/// What an edge last heard from its centre.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ReplicaState {
    /// When the replica was last known to match the centre, by the edge's clock.
    pub fresh_at: Option<Timestamp>,
    pub faces: Faces,
    pub code_key: Vec<u8>,
    /// The campus's time zone.
    pub time_zone: Option<String>,
    /// The last row that the centre has acknowledged, indexed by [`Journal`].
    pub archived: [i64; 4],
}

impl Db {
    /// `None` unless this is an edge that has heard from its centre.
    pub fn replica_state(&self) -> Result<Option<ReplicaState>, StoreError> {
        match self.settings.is_edge {
            true => self.kv_get("footing"),
            false => Ok(None),
        }
    }

    /// Whether the store belongs to an edge, whatever settings it was opened with.
    pub(crate) fn has_replica_state(&self) -> Result<bool, StoreError> {
        Ok(self.kv_get::<ReplicaState>("footing")?.is_some())
    }

    pub fn put_replica_state(&self, replica_state: &ReplicaState) -> Result<(), StoreError> {
        self.kv_put("footing", replica_state)
    }

    /// The edge admits nobody until its replica next matches the centre.
    pub fn mark_replica_stale(&self) -> Result<(), StoreError> {
        (self.replica_state()?.into_iter()).try_for_each(|it| {
            self.put_replica_state(&ReplicaState {
                fresh_at: None,
                ..it
            })
        })
    }

    /// Rows after this number are not uploaded yet, and must not expire.
    pub(crate) fn archived_through(&self, journal: Journal) -> Result<i64, StoreError> {
        let unheard = if self.settings.is_edge { 0 } else { i64::MAX };
        Ok(self
            .replica_state()?
            .map_or(unheard, |it| it.archived[journal as usize]))
    }

    pub(crate) fn is_too_stale(
        &self,
        zone: &Zone,
        direction: Option<Direction>,
        now: Timestamp,
    ) -> Result<bool, StoreError> {
        if !self.settings.is_edge {
            return Ok(false);
        }
        // With a partial gallery, a stranger's nearest match could be a look-alike.
        let Some(fresh_at) = self
            .replica_state()?
            .and_then(|replica_state| replica_state.fresh_at)
        else {
            return Ok(true);
        };
        let most = SignedDuration::from_secs(zone.max_stale_seconds.get().into());
        Ok(match zone.when_stale {
            _ if (-CLOCK_SLACK..=most).contains(&now.duration_since(fresh_at)) => false,
            WhenStale::Refuse => true,
            WhenStale::ExitOnly => direction != Some(Direction::Out),
            WhenStale::CarryOn => false,
        })
    }

    /// Runs a change that an edge may make: one from its centre, or from a timed job.
    pub(crate) fn allowing_edge_writes<T>(&self, change: impl FnOnce() -> T) -> T {
        struct Restore<'a>(&'a std::cell::Cell<bool>, bool);
        impl Drop for Restore<'_> {
            fn drop(&mut self) {
                self.0.set(self.1);
            }
        }
        let _restore = Restore(
            &self.is_edge_write_allowed,
            self.is_edge_write_allowed.replace(true),
        );
        change()
    }

    pub fn check_writable(&self) -> Result<(), StoreError> {
        (!self.settings.is_edge || self.is_edge_write_allowed.get())
            .then_some(())
            .ok_or(StoreError::ManagedByCentre)
    }

    /// Whether this node enrols photos itself, and so has their crops.
    pub fn enrols_locally(&self) -> Result<bool, StoreError> {
        Ok(!self.settings.is_edge
            || self
                .replica_state()?
                .is_some_and(|it| it.faces == Faces::Pinned))
    }

    pub(crate) fn log_face_change(&self, person: PersonKey) -> Result<ChangeNumber, StoreError> {
        let log = || self.log_change(Subject::Person(person));
        if self.is_edge_write_allowed.get() || self.enrols_locally()? {
            self.allowing_edge_writes(log)
        } else {
            log()
        }
    }
}
