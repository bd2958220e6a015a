//! Restores a data folder from a backup. Nothing is written until the whole backup is verified.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

use jiff::Timestamp;
use menshen_access::{DoorCommands, Gate, GateId, PersonId, TokenId};
use serde_json::json;

use super::encryption::decrypt;
use super::{NewerStore, SCRATCH_PREFIX};
use crate::keys::Key;
use crate::lock::FolderLock;
use crate::{
    AuditAction, Db, EventNumber, StoreError, StoreSettings, db, key_file, read_secret,
    write_secret,
};

/// Event numbers skip one for each millisecond since the backup, plus this many.
const MIN_EVENT_NUMBER_GAP: i64 = 1_000_000;

#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    #[error("it is not a Menshen backup")]
    NotABackup,
    #[error("it was made under another master key, or its first bytes are damaged")]
    WrongKey,
    #[error("there is no {}; name the backup's master key with --key", .0.display())]
    NoKey(PathBuf),
    #[error("{} is in the way; restore into a new folder, or move the old one aside", .0.display())]
    AlreadyExists(PathBuf),
    #[error(
        "it would undo every erasure, revocation, block, lockdown and change of rule since the \
         backup, and those cannot be known: {0}. Name the old data folder with --later DIR, or if \
         that is lost, agree to this with --accept-stale"
    )]
    Stale(String),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Debug)]
pub struct Restored {
    /// Revocations made since the backup may be undone.
    pub is_stale: bool,
    pub has_newer_store: bool,
    /// A restore grants nothing, so these people's newer cards and faces are left behind.
    pub incomplete_people: Vec<PersonId>,
    pub missing_gates: Vec<GateId>,
}

/// `key` is the backup's master key. It is copied to where the settings expect it, unless the newer
/// store kept its key outside the data folder. `carried_over` are files to take from the newer data
/// folder.
pub fn restore(
    (backup, key): (&Path, &Path),
    settings: &StoreSettings,
    newer: NewerStore<'_>,
    carried_over: &[&str],
) -> Result<Restored, RestoreError> {
    let master = Key::read(key)?.ok_or_else(|| RestoreError::NoKey(key.to_owned()))?;
    let open = || decrypt(File::open(backup)?, &master);
    io::copy(&mut open()?, &mut io::sink())?;
    let (folder, text) = (&settings.folder, read_secret(key)?.unwrap_or_default());
    let placed = read_secret(&settings.master_key)?;
    if placed.as_ref().is_some_and(|placed| *placed != text) {
        return Err(RestoreError::AlreadyExists(settings.master_key.clone()));
    }

    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    let _lock = FolderLock::exclusive(folder)?;
    // A write-ahead log left by another database would be replayed into this one.
    refuse_existing(folder, [db::FILE.to_owned(), format!("{}-wal", db::FILE)])?;
    let scratch = tempfile::Builder::new()
        .prefix(SCRATCH_PREFIX)
        .tempdir_in(folder)?;
    tar::Archive::new(open()?).unpack(scratch.path())?;
    let unpacked = StoreSettings {
        folder: scratch.path().to_owned(),
        master_key: key.to_owned(),
        ..settings.clone()
    };
    let restored = bring_up_to_date(&unpacked, newer, folder)?;
    for name in carried_over.iter().filter(|_| !restored.is_stale) {
        let last = newer
            .folder
            .map_or(Ok(None), |it| read_secret(&it.join(name)))?;
        last.map_or(Ok(()), |it| write_secret(&scratch.path().join(name), &it))?;
    }
    for entry in walkdir::WalkDir::new(scratch.path()) {
        let file = File::open(entry.map_err(io::Error::from)?.path())?;
        let mode = if file.metadata()?.is_dir() {
            0o700
        } else {
            0o600
        };
        file.set_permissions(fs::Permissions::from_mode(mode))?;
        file.sync_all()?;
    }

    let names = fs::read_dir(scratch.path())?.map(|entry| Ok(entry?.file_name()));
    let mut names = names.collect::<io::Result<Vec<_>>>()?;
    refuse_existing(folder, &names)?;
    let moved = newer
        .folder
        .and_then(|it| key_file::moved_location(it, &text));
    match moved.filter(|_| settings.master_key == folder.join(key_file::NAME)) {
        _ if placed.is_some() => {}
        Some(moved) => key_file::write_pointer(folder, &moved)?,
        None => write_secret(&settings.master_key, &text)?,
    }
    // The database moves last, so a folder that has one is complete.
    names.sort_by_key(|name| name == db::FILE);
    for name in names {
        fs::rename(scratch.path().join(&name), folder.join(&name))?;
    }
    File::open(folder)?.sync_all()?;
    Ok(restored)
}

fn refuse_existing(
    folder: &Path,
    names: impl IntoIterator<Item = impl AsRef<Path>>,
) -> Result<(), RestoreError> {
    let mut files = names.into_iter().map(|name| folder.join(name));
    (files.find(|file| file.exists())).map_or(Ok(()), |file| Err(RestoreError::AlreadyExists(file)))
}

/// Opening the store also checks its format and its key.
fn bring_up_to_date(
    settings: &StoreSettings,
    newer: NewerStore<'_>,
    beside: &Path,
) -> Result<Restored, RestoreError> {
    let db = Db::open(settings)?;
    let scratch = tempfile::Builder::new()
        .prefix(SCRATCH_PREFIX)
        .tempdir_in(beside)?;
    let last = newer
        .folder
        .ok_or_else(|| "no later data folder is at hand".to_owned());
    let last = match last
        .and_then(|it| db.open_newer_store(it, &[&settings.master_key], scratch.path()))
    {
        Ok(last) => Some(last),
        // An edge admits nobody until it has caught up with its centre.
        Err(_) if newer.accepts_stale || db.has_replica_state()? => None,
        Err(why) => return Err(RestoreError::Stale(why)),
    };
    let is_stale = last.is_none() && !db.has_replica_state()?;
    finish_restore(&db, last.as_ref(), is_stale)?;
    let mut restored = Restored {
        is_stale,
        has_newer_store: last.is_some(),
        incomplete_people: Vec::new(),
        missing_gates: Vec::new(),
    };
    // An edge is sent them by its centre.
    if let Some(last) = last
        && !db.has_replica_state()?
    {
        restored.incomplete_people = db.incomplete_people(&last)?;
        for gate in last.gates()? {
            if db.gate(gate.key)?.is_none() {
                restored.missing_gates.push(gate.id);
            }
        }
    }
    Ok(restored)
}

fn finish_restore(db: &Db, last: Option<&Db>, is_stale: bool) -> Result<(), StoreError> {
    let since = Timestamp::now()
        .duration_since(db.latest_time()?)
        .as_millis();
    let transaction = db.sql.unchecked_transaction()?;
    if !db.has_replica_state()? {
        if let Some(last) = last {
            db.copy_history(last)?;
            db.reapply_revocations(last)?;
        }
        for gate in db
            .gates()?
            .into_iter()
            .filter(|it| it.door.held_until.is_some())
        {
            let door = DoorCommands {
                held_until: None,
                ..gate.door
            };
            db.put_gate(&Gate { door, ..gate })?;
        }
    }
    // Console sessions that have ended since the backup must not come back.
    for folder in ["sessions", "links"] {
        db.kv_prune(folder, &[])?;
    }
    let given = last
        .unwrap_or(db)
        .event_range()?
        .last
        .max(db.event_range()?.last);
    db.skip_events(EventNumber(
        given.0 + MIN_EVENT_NUMBER_GAP + since.clamp(0, 1 << 35) as i64,
    ))?;
    let action = AuditAction {
        action: "restore",
        person: None,
        detail: json!({ "stale": is_stale }),
    };
    db.audit(&TokenId::node(), action)?;
    transaction.commit()?;
    db.scrub()
}
