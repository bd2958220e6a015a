//! Files that commands create. They hold secrets or personal data, so only their owner can read
//! them, and they never overwrite an existing file.

use std::io;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::cli::output::cell;

/// A temporary file that gets its name when persisted, and is removed if dropped first.
pub struct PendingFile {
    draft: NamedTempFile,
    file: PathBuf,
}

impl PendingFile {
    pub fn create(file: &Path) -> Result<Self> {
        ensure!(!file.exists(), "{file:?} exists; remove it or name another");
        let folder = file.parent().filter(|it| !it.as_os_str().is_empty());
        ensure!(
            folder.is_none_or(Path::is_dir),
            "cannot write {file:?}: there is no such folder"
        );
        let draft = std::path::absolute(file)
            .and_then(|file| NamedTempFile::new_in(file.with_file_name("")));
        Ok(Self {
            draft: draft.map_err(|cause| anyhow!("cannot write {file:?}: {}", cause.kind()))?,
            file: file.to_owned(),
        })
    }

    pub fn persist(self) -> Result<()> {
        let Self { draft, file } = self;
        let kept = (draft.as_file().sync_all()).and_then(|()| Ok(draft.persist_noclobber(&file)?));
        kept.map(drop)
            .map_err(|cause| anyhow!("cannot write {file:?}: {cause}"))
    }
}

impl Write for PendingFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.draft.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.draft.flush()
    }
}

/// Returns the record that `add` creates, and a sentence about its token. The file is opened first,
/// because the node returns the token only once.
pub fn add_with_token(
    file: Option<&Path>,
    add: impl FnOnce() -> Result<Value>,
) -> Result<(Value, String)> {
    let (draft, mut record) = (file.map(PendingFile::create).transpose()?, add()?);
    let (Some(mut draft), token) = (draft, cell(&record["token"])) else {
        let sentence = format!(
            "Its token is shown only this once:\n{}",
            cell(&record["token"])
        );
        return Ok((record, sentence));
    };
    let sentence = format!("Its token is in {:?}.", draft.file);
    record.as_object_mut().map(|record| record.remove("token"));
    (writeln!(draft, "{token}")
        .map_err(anyhow::Error::from)
        .and_then(|()| draft.persist()))
    .map_err(|cause| anyhow!("{cause}; revoke it and add it again"))?;
    Ok((record, sentence))
}

/// `csv` or `xlsx`, from the file's extension.
pub fn sheet_format(file: &Path) -> Result<&'static str> {
    match file.extension().map(|it| it.to_ascii_lowercase()) {
        Some(ending) if ending == "csv" => Ok("csv"),
        Some(ending) if ending == "xlsx" => Ok("xlsx"),
        _ => bail!("{file:?} must end in .csv or .xlsx"),
    }
}
