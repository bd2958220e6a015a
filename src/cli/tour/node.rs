//! The tour's node: this program's own `serve`, as a child process in a temporary folder.

use std::fs;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::task::{spawn_blocking, spawn_local};

pub const READ_TIMEOUT: Duration = Duration::from_secs(1);

/// With two workers, a migrating client must be steered back to its own worker.
fn config(origin: SocketAddr) -> String {
    format!(
        r#"
workers = 2
admin.address = "127.0.0.1:0"

[[listener]]
address = "127.0.0.1:0"

[[site]]
hosts = ["localhost"]

[[site.route]]
path = "/"
origins = ["http://{origin}"]
read_timeout = "{READ_TIMEOUT:?}"
cache = true
compress = true
"#
    )
}

pub struct Node {
    pub address: SocketAddr,
    pub ca: PathBuf,
    admin: SocketAddr,
    // In this order, so that the process has stopped writing before its folder is removed.
    _process: Process,
    _folder: TempDir,
}

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Node {
    pub async fn start(origin: SocketAddr) -> Result<Self> {
        let folder = TempDir::with_prefix("menshen-tour-").context("no temporary folder")?;
        let (file, log) = (
            folder.path().join("menshen.toml"),
            folder.path().join("log"),
        );
        fs::write(&file, config(origin))?;
        let child = Command::new(std::env::current_exe()?)
            .args(["serve", "--json", "--config"])
            .arg(file)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(File::create(&log)?)
            .spawn()?;
        let mut process = Process(child);

        let output = process.0.stdout.take().context("it has no output")?;
        let Some(banner) = spawn_blocking(|| BufReader::new(output).lines().next()).await? else {
            let log = fs::read_to_string(log)?;
            bail!(
                "it ended: {}",
                log.lines().last().unwrap_or("no reason given")
            );
        };
        let banner: Value = serde_json::from_str(&banner?)?;
        let field = |path| {
            let text = banner.pointer(path).and_then(Value::as_str);
            text.with_context(|| format!("it did not print {path}"))
        };
        Ok(Self {
            address: field("/listeners/0/address")?.parse()?,
            ca: field("/ca")?.into(),
            admin: field("/admin")?.parse()?,
            _process: process,
            _folder: folder,
        })
    }

    /// The sum of a counter's series, from the admin API.
    pub async fn metric(&self, name: &str) -> Result<u64> {
        let socket = TokioIo::new(TcpStream::connect(self.admin).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await?;
        spawn_local(connection);
        let request = http::Request::get("/metrics")
            .header("host", self.admin.to_string())
            .body(Empty::<Bytes>::new())?;
        let text = sender
            .send_request(request)
            .await?
            .collect()
            .await?
            .to_bytes();
        let counts = str::from_utf8(&text)?.lines().filter_map(|line| {
            let (series, count) = line.rsplit_once(' ')?;
            (series.split('{').next() == Some(name)).then(|| count.parse::<u64>())
        });
        Ok(counts.sum::<Result<_, _>>()?)
    }
}
