//! The backups that the node keeps in `backup_dir`, and the schedule that makes them.

use std::fs::{self, DirBuilder, File};
use std::io::{BufWriter, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use http::StatusCode;
use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use menshen_access::TokenId;
use menshen_diagnostics::{Finding, HISTORY_FILE};
use menshen_exchange::Problem;
use menshen_exchange::problem::internal;
use menshen_proxy::Explainer;
use menshen_store::{AuditAction, Store, StoreError};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::spawn_blocking;
use utoipa::ToSchema;

use crate::disk_space::check_room;

const NOTE: &str = "backups";
const NAME_FORMAT: &str = "menshen-%Y%m%dT%H%M%SZ.backup";
const PARTIAL_PREFIX: &str = ".menshen-partial-";
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_AFTER_SECONDS: i64 = 3600;

#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BackupSchedule {
    /// A time of day in the node's time zone, such as 03:00.
    #[schema(value_type = String)]
    pub at: Time,
    /// 1 to 31.
    pub every_days: u8,
    /// How many backups to keep, from 1 to 365. Older ones are deleted after each scheduled one.
    pub keep: u16,
}

#[derive(Default, Serialize, Deserialize)]
pub struct BackupState {
    pub schedule: Option<BackupSchedule>,
    pub next_at: Option<Timestamp>,
    /// Why the latest backup failed.
    pub failure: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct BackupFile {
    pub id: String,
    made_at: Timestamp,
    bytes: u64,
}

impl BackupSchedule {
    /// Its first time after `now`, and then `skipped_days` later.
    pub fn next(self, now: Timestamp, skipped_days: u8, zone: &TimeZone) -> Option<Timestamp> {
        let local = zone.to_datetime(now);
        let days = i64::from(local.time() >= self.at) + i64::from(skipped_days);
        zone.to_timestamp(
            local
                .date()
                .checked_add(days.days())
                .ok()?
                .to_datetime(self.at),
        )
        .ok()
    }
}

#[derive(Clone)]
pub struct Backups {
    store: Store,
    config: Explainer,
    permit: Arc<Semaphore>,
}

impl Backups {
    pub fn new(store: Store, config: Explainer) -> Self {
        Self {
            store,
            config,
            permit: Arc::new(Semaphore::new(1)),
        }
    }

    pub(crate) fn permit(&self) -> Result<OwnedSemaphorePermit, Problem> {
        let busy = |_| Problem::new(StatusCode::CONFLICT, "busy", "another backup is being made");
        self.permit.clone().try_acquire_owned().map_err(busy)
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.permit.available_permits() == 0
    }

    pub(crate) fn folder(&self) -> PathBuf {
        let folder = self.config.config().backup_dir.clone();
        folder.unwrap_or_else(|| self.store.folder().join("backups"))
    }

    pub(crate) async fn state(&self) -> Result<BackupState, StoreError> {
        Ok(self
            .store
            .read(|db| db.kv_get(NOTE))
            .await?
            .unwrap_or_default())
    }

    pub(crate) async fn change_state(
        &self,
        change: impl FnOnce(&mut BackupState) + Send + 'static,
    ) -> Result<(), StoreError> {
        let written = self.store.write(|db| {
            let mut state = db.kv_get(NOTE)?.unwrap_or_default();
            change(&mut state);
            db.kv_put(NOTE, &state)
        });
        written.await
    }

    /// The newest first. Blocks.
    pub(crate) fn files(&self) -> Result<Vec<BackupFile>> {
        let entries = match fs::read_dir(self.folder()) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut files = Vec::from_iter(entries.flatten().filter_map(|entry| {
            let id = entry.file_name().into_string().ok()?;
            let made_at = TimeZone::UTC
                .to_timestamp(DateTime::strptime(NAME_FORMAT, &id).ok()?)
                .ok()?;
            Some(BackupFile {
                id,
                made_at,
                bytes: entry.metadata().ok()?.len(),
            })
        }));
        files.sort_by_key(|it| std::cmp::Reverse(it.made_at));
        Ok(files)
    }

    /// A file has its name only once it is whole. Blocks.
    fn write(&self, keep: Option<u16>) -> Result<()> {
        let (folder, data) = (self.folder(), self.store.folder());
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder)?;
        for entry in fs::read_dir(&folder)?.flatten() {
            if entry
                .file_name()
                .as_encoded_bytes()
                .starts_with(PARTIAL_PREFIX.as_bytes())
            {
                fs::remove_file(entry.path())?;
            }
        }
        let size = ["menshen.db", HISTORY_FILE]
            .iter()
            .flat_map(|it| fs::metadata(data.join(it)))
            .map(|it| it.len())
            .sum();
        check_room(data, size)?;
        let backup = super::snapshot(&self.store)?;
        check_room(&folder, size)?;
        let file = tempfile::Builder::new()
            .prefix(PARTIAL_PREFIX)
            .tempfile_in(&folder)?;
        backup.write_to(BufWriter::new(file.as_file()))?;
        file.as_file().sync_all()?;
        let name = Timestamp::now().strftime(NAME_FORMAT).to_string();
        file.persist(folder.join(&name))?;
        File::open(&folder)?.sync_all()?;
        let older = self.files()?.into_iter().filter(|it| it.id != name);
        for old in older.skip(keep.map_or(usize::MAX, |it| usize::from(it) - 1)) {
            fs::remove_file(folder.join(old.id))?;
        }
        Ok(())
    }

    /// It goes on if its caller leaves, and its outcome is stored.
    pub(crate) async fn make(&self, by: TokenId) -> Result<(), Problem> {
        let (permit, own) = (self.permit()?, self.clone());
        let making = tokio::spawn(async move {
            let action = AuditAction {
                action: "backup",
                person: None,
                detail: json!({ "kept": true }),
            };
            let is_scheduled = by == TokenId::node();
            own.store.write(move |db| db.audit(&by, action)).await?;
            let schedule = own.state().await?.schedule.filter(|_| is_scheduled);
            let (keep, writer) = (schedule.map(|it| it.keep), own.clone());
            let write = move || {
                writer
                    .write(keep)
                    .with_context(|| format!("no backup was made in {:?}", writer.folder()))
            };
            let failure = spawn_blocking(write)
                .await
                .map_err(internal)?
                .err()
                .map(|error| format!("{error:#}"));
            let outcome = failure.clone().map_or(Ok(()), |why| {
                Err(Problem::new(StatusCode::CONFLICT, "backup_failed", why))
            });
            own.change_state(|it| it.failure = failure).await?;
            drop(permit);
            outcome
        });
        making.await.map_err(internal)?
    }

    /// A time that passed while the node was stopped is made up for at its start.
    pub async fn run(self) {
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            let Ok(BackupState {
                schedule: Some(_),
                next_at: Some(due),
                ..
            }) = self.state().await
            else {
                continue;
            };
            if Timestamp::now() < due || self.is_busy() {
                continue;
            }
            let made = self
                .make(TokenId::node())
                .await
                .inspect_err(|it| tracing::error!("{}", it.detail()))
                .is_ok();
            let (now, zone) = (Timestamp::now(), self.store.time_zone().clone());
            let planned = self.change_state(move |state| {
                state.next_at = state.schedule.and_then(|it| match made {
                    true => it.next(now, it.every_days - 1, &zone),
                    false => now.checked_add(RETRY_AFTER_SECONDS.seconds()).ok(),
                });
            });
            if planned.await.is_err() {
                tokio::time::sleep(Duration::from_secs(RETRY_AFTER_SECONDS as u64)).await;
            }
        }
    }

    pub(crate) async fn finding(&self) -> Result<Option<Finding>, StoreError> {
        Ok(self.state().await?.failure.map(|detail| Finding {
            rule: "backup_failed".into(),
            subject: "store".into(),
            detail,
            advice: "Free some space, or set backup_dir to another disk. A scheduled backup is tried again each hour.".into(),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_backup_keeps_its_time_of_day_when_the_clocks_change() {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let schedule = BackupSchedule {
            at: Time::constant(4, 0, 0, 0),
            every_days: 1,
            keep: 1,
        };
        let next = |now: &str, skipped| {
            schedule
                .next(now.parse().unwrap(), skipped, &zone)
                .unwrap()
                .to_string()
        };

        assert_eq!(next("2027-03-27T02:59:59Z", 0), "2027-03-27T03:00:00Z");
        assert_eq!(next("2027-03-27T03:00:00Z", 0), "2027-03-28T02:00:00Z");
        assert_eq!(next("2027-03-27T03:00:09Z", 6), "2027-04-03T02:00:00Z");
    }
}
