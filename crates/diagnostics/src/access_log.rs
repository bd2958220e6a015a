//! The access log: one line of JSON per request.

use std::fs::{File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use menshen_metrics::Record;

use crate::Trace;

pub(super) struct AccessLog {
    path: PathBuf,
    file: File,
    /// The last write may have stopped inside a line.
    partial_line: bool,
}

fn append_to(path: &Path) -> Result<File> {
    let mut options = OpenOptions::new();
    let opened = options.append(true).create(true).mode(0o640).open(path);
    opened.with_context(|| format!("cannot open {} (telemetry.access_log)", path.display()))
}

impl AccessLog {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self {
            path: path.to_owned(),
            file: append_to(path)?,
            partial_line: false,
        })
    }

    pub fn write(&mut self, records: &[Record]) -> Result<()> {
        if self.was_rotated() {
            self.file = append_to(&self.path)?;
        }
        let mut lines = Vec::from_iter(self.partial_line.then_some(b'\n'));
        for record in records {
            serde_json::to_writer(&mut lines, &Trace::from(record))?;
            lines.push(b'\n');
        }
        let written = self.file.write_all(&lines);
        self.partial_line = written.is_err();
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// Detects log rotation, so logrotate need not send a signal.
    fn was_rotated(&self) -> bool {
        let identity = |of: io::Result<fs::Metadata>| of.map(|of| (of.dev(), of.ino())).ok();
        identity(fs::metadata(&self.path)) != identity(self.file.metadata())
    }
}
