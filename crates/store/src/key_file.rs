//! Finds and moves the master key file. By default it is in the data folder, or at the path in that
//! folder's pointer file.

use std::ffi::OsStr;
use std::fs;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::{Path, PathBuf};

use crate::lock::FolderLock;
use crate::{StoreError, StoreSettings, read_secret, write_secret};

pub(super) const NAME: &str = "master.key";
/// Holds the key's path. A symlink would be followed by tools that copy the folder.
const POINTER: &str = "master.key.path";

pub(super) fn locate(folder: &Path) -> PathBuf {
    let moved = read_secret(&folder.join(POINTER)).ok().flatten();
    let own = folder.join(NAME);
    moved
        .filter(|_| !own.exists())
        .map_or(own, |path| path.as_str().into())
}

/// The path that the folder points to, if the file there holds this key.
pub(super) fn moved_location(folder: &Path, key: &str) -> Option<PathBuf> {
    let file = locate(folder);
    (file != folder.join(NAME) && read_secret(&file).ok()??.as_str() == key).then_some(file)
}

pub(super) fn write_pointer(folder: &Path, key: &Path) -> Result<(), StoreError> {
    write_secret(&folder.join(POINTER), &key.to_string_lossy())?;
    give_to_owner_of(folder, &folder.join(POINTER));
    Ok(())
}

/// So that the node can read what root has written for it. Others may not do this, and need not.
pub(super) fn give_to_owner_of(folder: &Path, file: &Path) {
    let _ = fs::metadata(folder).and_then(|it| chown(file, Some(it.uid()), None));
}

pub(super) fn is_inside(settings: &StoreSettings) -> bool {
    let [key, folder] = [&settings.master_key, &settings.folder].map(fs::canonicalize);
    key.is_ok_and(|key| folder.is_ok_and(|folder| key.starts_with(folder)))
}

/// Moves the data folder's key, and those of earlier rotations, into `to`. A new store will create
/// its key there. Each is synced before its original is removed, so a crash loses none.
pub fn move_key(folder: &Path, to: &Path) -> Result<PathBuf, StoreError> {
    let _lock = FolderLock::shared(folder)?;
    let to = fs::canonicalize(to).map_err(|cause| StoreError::file(to, cause))?;
    let (current, target) = (locate(folder), to.join(NAME));
    let place = current.parent().unwrap_or(folder);
    if fs::canonicalize(place).is_ok_and(|place| place == to) {
        return Ok(target);
    }
    // The pointer is all that says where a key is that cannot be read just now.
    if current != folder.join(NAME) && !target.exists() {
        fs::metadata(&current).map_err(|cause| StoreError::file(&current, cause))?;
    }
    let is_key = |name: &OsStr| {
        let rest = name.to_str().and_then(|name| name.strip_prefix(NAME));
        rest.is_some_and(|rest| ["", ".next"].contains(&rest) || rest.starts_with(".until-"))
    };
    let entries = fs::read_dir(place).into_iter().flatten().flatten();
    let mut names = Vec::from_iter(entries.map(|it| it.file_name()).filter(|it| is_key(it)));
    // The current key goes first, so that nothing is copied if it conflicts.
    names.sort();
    for name in &names {
        let key = read_secret(&place.join(name))?.unwrap_or_default();
        let copy = to.join(name);
        match read_secret(&copy)? {
            Some(other) if other != key => return Err(StoreError::KeyConflict(copy)),
            Some(_) => {}
            None => write_secret(&copy, &key)?,
        }
        give_to_owner_of(folder, &copy);
    }
    write_pointer(folder, &target)?;
    for old in names.iter().map(|name| place.join(name)) {
        let destroy = || {
            let mut file = File::options().write(true).open(&old)?;
            fs::remove_file(&old)?;
            file.write_all(&[0; 65]).and(file.sync_all())
        };
        destroy().map_err(|cause| StoreError::file(&old, cause))?;
    }
    Ok(target)
}

/// Runs at each start of a node that has a key folder. On failure the key is used where it is.
pub fn try_move_key(folder: &Path, to: &Path) {
    if let Err(error) = move_key(folder, to) {
        tracing::warn!("the master key stays where it is: {error}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_is_out_of_reach_is_not_forgotten() {
        let [folder, keys] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let away = Path::new("/not/mounted/master.key");
        write_pointer(folder.path(), away).unwrap();

        move_key(folder.path(), keys.path()).unwrap_err();

        assert_eq!(locate(folder.path()), away);
    }
}
