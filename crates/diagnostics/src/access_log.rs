//! The access log: one line per request, as JSON or in the combined format.

use std::fs::{File, OpenOptions};
use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use menshen_metrics::{LogFields, Record};
use proxy_config::{LogFormat, Telemetry};
use serde::{Serialize, Serializer};

use crate::Trace;

pub(super) struct AccessLog {
    path: PathBuf,
    file: File,
    format: LogFormat,
    /// Empty for all.
    fields: Vec<&'static str>,
    /// The last write may have stopped inside a line.
    partial_line: bool,
}

#[derive(Serialize)]
struct Line {
    #[serde(flatten)]
    trace: Trace,
    #[serde(flatten)]
    extra: LogFields,
}

/// As nginx escapes it, so that no text can end its field or its line.
fn escaped(text: Option<&str>, is_quoted: bool) -> String {
    let bytes = text.filter(|it| !it.is_empty()).unwrap_or("-").bytes();
    bytes.fold(String::new(), |text, byte| match byte {
        b' ' if is_quoted => text + " ",
        ..=b' ' | b'"' | b'\\' | 0x7f.. => text + &format!("\\x{byte:02X}"),
        _ => text + char::from(byte).encode_utf8(&mut [0; 4]),
    })
}

impl Line {
    fn write_combined(&self, out: &mut Vec<u8>) -> io::Result<()> {
        /// nginx's status for a client that left before the response.
        const CLIENT_LEFT: u16 = 499;
        let Self { trace, extra } = self;
        let query = extra
            .query
            .as_ref()
            .map(|it| format!("?{it}"))
            .unwrap_or_default();
        let version = match &*trace.protocol {
            "HTTP/2" => "HTTP/2.0",
            "HTTP/3" => "HTTP/3.0",
            other => other,
        };
        write!(
            out,
            "{} - {} [{}] \"{} {} {version}\" {} {} \"{}\" \"{}\"",
            trace.client,
            escaped(trace.key.as_deref(), false),
            trace.started_at.strftime("%d/%b/%Y:%H:%M:%S +0000"),
            trace.method,
            escaped(Some(&format!("{}{query}", trace.path)), false),
            trace.status.unwrap_or(CLIENT_LEFT),
            trace.bytes_out,
            escaped(extra.referer.as_deref(), true),
            escaped(extra.user_agent.as_deref(), true),
        )
    }
}

fn append_to(path: &Path) -> Result<File> {
    // Under systemd it is a socket, which cannot be opened by name.
    if path == Path::new("/dev/stdout") {
        return Ok(io::stdout().as_fd().try_clone_to_owned()?.into());
    }
    let mut options = OpenOptions::new();
    let opened = options.append(true).create(true).mode(0o640).open(path);
    opened.with_context(|| format!("cannot open {} (telemetry.access_log)", path.display()))
}

impl AccessLog {
    pub fn open(path: &Path, settings: &Telemetry) -> Result<Self> {
        Ok(Self {
            path: path.to_owned(),
            file: append_to(path)?,
            format: settings.access_log_format,
            fields: settings.access_log_fields.clone(),
            partial_line: false,
        })
    }

    pub fn write(&mut self, records: &[Record]) -> Result<()> {
        if self.was_rotated() {
            self.file = append_to(&self.path)?;
        }
        let mut lines = Vec::from_iter(self.partial_line.then_some(b'\n'));
        for record in records {
            let extra = record
                .details
                .as_ref()
                .map(|it| it.log_fields.clone())
                .unwrap_or_default();
            let line = Line {
                trace: Trace::from(record),
                extra,
            };
            match self.format {
                LogFormat::Combined => line.write_combined(&mut lines)?,
                LogFormat::Json if self.fields.is_empty() => {
                    serde_json::to_writer(&mut lines, &line)?
                }
                LogFormat::Json => {
                    let all = serde_json::to_value(line)?;
                    let chosen = self.fields.iter().map(|name| (name, &all[name]));
                    serde_json::Serializer::new(&mut lines).collect_map(chosen)?;
                }
            }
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
