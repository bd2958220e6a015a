//! Watches a folder into which a camera writes its frames.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, anyhow};
use notify::{RecursiveMode, Watcher};

use crate::photo_file;

const POLL_INTERVAL: Duration = Duration::from_millis(40);
/// An older file shows someone who has left. It is from a camera's backlog, or a network share that
/// has reconnected.
const MAX_AGE: Duration = Duration::from_secs(10);
/// Files that another machine writes to a share raise no notification, so the folder is also
/// listed. The interval is this many times a listing's duration, which costs 1% of a core.
const LISTING_INTERVAL_FACTOR: u32 = 100;
/// Past this, a notification is dropped, and the next listing finds the file.
const MAX_NOTIFICATIONS: usize = 1024;

/// When a file was last changed, and its size.
type Stamp = (SystemTime, u64);

fn stamp(path: &Path) -> Option<Stamp> {
    let name = path.file_name()?.to_string_lossy().to_lowercase();
    let is_draft =
        name.starts_with('.') || [".tmp", ".part", "~"].iter().any(|end| name.ends_with(end));
    let metadata = fs::metadata(path)
        .ok()
        .filter(|it| it.is_file() && it.len() > 0 && !is_draft)?;
    Some((metadata.modified().ok()?, metadata.len()))
}

fn list(folder: &Path) -> Result<HashMap<PathBuf, Stamp>> {
    let paths = fs::read_dir(folder)?.flatten().map(|entry| entry.path());
    Ok(paths
        .filter_map(|path| stamp(&path).map(|it| (path, it)))
        .collect())
}

/// Only pictures are deleted, whatever else the folder has.
fn delete(path: &Path) -> Result<()> {
    let ending = path.extension().unwrap_or_default().to_ascii_lowercase();
    if ["jpg", "jpeg", "png", "webp", "bmp", "heic"]
        .iter()
        .any(|it| ending == *it)
    {
        fs::remove_file(path).map_err(|cause| anyhow!("cannot delete a frame: {cause}"))?;
    }
    Ok(())
}

/// Passes each new or rewritten file to `on_frame` once it has stopped growing, or else why it was
/// skipped. Files present at the start are ignored.
pub fn watch(
    folder: &Path,
    deletes: bool,
    mut on_frame: impl FnMut(Result<Vec<u8>>) -> bool,
) -> Result<()> {
    let folder = folder.canonicalize()?;
    let (sender, notifications) = mpsc::sync_channel(MAX_NOTIFICATIONS);
    let mut watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
        let changed = event
            .into_iter()
            .filter(|it| it.kind.is_create() || it.kind.is_modify());
        changed
            .flat_map(|it| it.paths)
            .for_each(|path| drop(sender.try_send(path)));
    })?;
    watcher.watch(&folder, RecursiveMode::NonRecursive)?;
    let (mut delivered, mut growing) = (list(&folder)?, HashMap::<PathBuf, Stamp>::new());
    if deletes {
        delivered.retain(|path, _| delete(path).is_err());
    }
    let mut list_at = Instant::now();
    loop {
        std::thread::sleep(POLL_INTERVAL);
        let mut changed =
            BTreeSet::from_iter(notifications.try_iter().chain(growing.keys().cloned()));
        if Instant::now() >= list_at {
            let began = Instant::now();
            let all = list(&folder)?;
            delivered.retain(|path, _| all.contains_key(path));
            changed.extend(
                all.into_iter()
                    .filter(|(path, it)| delivered.get(path) != Some(it))
                    .map(|(path, _)| path),
            );
            list_at = began + began.elapsed() * LISTING_INTERVAL_FACTOR;
        }
        let stamped = changed
            .into_iter()
            .filter_map(|path| Some((stamp(&path)?, path)));
        let new = stamped.filter(|(it, path)| delivered.get(path) != Some(it));
        let (mut ready, rest): (Vec<_>, Vec<_>) =
            new.partition(|(it, path)| growing.get(path) == Some(it));
        growing = rest.into_iter().map(|(it, path)| (path, it)).collect();
        ready.sort();
        for (it, path) in ready {
            let frame = match it.0.elapsed().ok().filter(|age| *age > MAX_AGE) {
                Some(_) => Err(anyhow!(
                    "a frame was skipped, as its file is over 10 s old; if the camera has just written it, its clock is wrong"
                )),
                None => photo_file::read(&path),
            };
            let deleted = if deletes { delete(&path) } else { Ok(()) };
            delivered.insert(path, it);
            if !on_frame(frame) || deleted.is_err_and(|error| !on_frame(Err(error))) {
                return Ok(());
            }
        }
    }
}
