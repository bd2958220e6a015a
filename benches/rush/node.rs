//! The real binary, as a node with one worker and one engine thread.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use benches::{read, test_data};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::pulse::{ENROLLED, GATES, People};

pub const PORT: u16 = 8443;
const ADMIN: &str = "127.0.0.1:9901";
/// The timeout for any call, including the wait for stored captures.
const PATIENCE: Duration = Duration::from_secs(300);

/// The node's optimisations. Liveness is strict, and the peak profile may lower it to balanced.
#[derive(Clone, Copy)]
pub struct Tuning {
    pub priorities: bool,
    pub batching: bool,
    pub quality: bool,
    pub caches: bool,
    pub peak: bool,
    pub cascade: bool,
}

impl Tuning {
    fn config(&self) -> String {
        let lines = [
            (!self.priorities, "order = \"arrival\""),
            (!self.batching, "batch_size = 1"),
            (!self.quality, "min_quality = 0"),
            (!self.caches, "repeat_cache = \"0s\"\nhot_set = 0"),
            (
                self.peak,
                "[recognition.peak]\nschedule = [\"00:00-24:00\"]",
            ),
        ];
        let lines = lines.map(|(applies, line)| if applies { line } else { "" });
        let models = json!(test_data("models"));
        let common = include_str!("node.toml");
        format!("{common}models = {models}\n{}\n", lines.join("\n"))
    }

    /// The liveness models often reject web photos as spoofs, so the lowest threshold is used.
    fn zone(&self) -> Value {
        json!({
            "liveness": "strict", "peak_liveness": "balanced", "liveness_cut": 0.05,
            "second_look": if self.cascade { "doubtful" } else { "always" },
        })
    }
}

/// A data folder with the staff enrolled and the gates added. Each run starts from a copy.
pub struct Site {
    binary: PathBuf,
    folder: TempDir,
    pub tokens: Vec<String>,
}

impl Site {
    pub fn new(binary: PathBuf, people: &People, tuning: Tuning) -> Result<Self> {
        let mut site = Self {
            binary,
            folder: TempDir::new()?,
            tokens: Vec::new(),
        };
        let mut node = site.start(tuning)?;
        for (id, folder) in &people.staff {
            let person = json!({ "name": id, "consent": true }).to_string();
            node.call("PUT", &format!("/v1/people/{id}"), person.as_bytes())?;
            for photo in ENROLLED {
                // A refused photo lowers the accuracy of every run alike.
                let path = format!("/v1/people/{id}/photos");
                node.send("POST", &path, &read(&folder.join(photo))?)?;
            }
        }
        for gate in 0..GATES {
            let gate = json!({ "id": format!("gate-{gate}") }).to_string();
            let added: Value =
                serde_json::from_str(&node.call("POST", "/v1/gates", gate.as_bytes())?)?;
            site.tokens
                .push(added["token"].as_str().context("no token")?.into());
        }
        node.process.kill()?;
        node.process.wait()?;
        copy(&node.folder.path().join("data"), site.folder.path())?;
        Ok(site)
    }

    pub fn ca(&self) -> PathBuf {
        self.folder.path().join("ca.pem")
    }

    pub fn start(&self, tuning: Tuning) -> Result<Node> {
        let folder = TempDir::new()?;
        let [data, config, log] = ["data", "node.toml", "log"].map(|name| folder.path().join(name));
        copy(self.folder.path(), &data)?;
        fs::write(&config, tuning.config())?;
        let mut command = Command::new(&self.binary);
        command.args(["serve", "--config"]).arg(config);
        command.stdout(Stdio::null()).stderr(File::create(&log)?);
        let agent = ureq::Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false);
        let mut node = Node {
            process: command
                .spawn()
                .with_context(|| format!("cannot run {:?}", self.binary))?,
            agent: agent.timeout_global(Some(PATIENCE)).build().new_agent(),
            token: String::new(),
            folder,
        };
        let began = Instant::now();
        while node.call("GET", "/readyz", &[]).is_err() {
            if node.process.try_wait()?.is_some() || began.elapsed().as_secs() > 30 {
                bail!("the node did not start: {}", fs::read_to_string(log)?);
            }
            thread::sleep(Duration::from_millis(20));
        }
        node.token = fs::read_to_string(data.join("admin.token"))?.trim().into();
        node.call(
            "PUT",
            "/v1/zones/default",
            tuning.zone().to_string().as_bytes(),
        )?;
        Ok(node)
    }
}

/// Must not be called while a node is writing to `from`.
fn copy(from: &Path, to: &Path) -> Result<()> {
    let status = Command::new("cp").arg("-aT").args([from, to]).status()?;
    ensure!(status.success(), "cannot copy {from:?}");
    Ok(())
}

pub struct Node {
    process: Child,
    agent: ureq::Agent,
    token: String,
    folder: TempDir,
}

#[derive(Clone, Copy)]
pub struct Reading {
    pub at: Instant,
    /// The engine's total busy time, in seconds.
    pub busy: f64,
    /// The part of it in which the engine's threads had a core.
    pub engine_cpu: f64,
    pub stored_captures: f64,
    pub resident_mib: f64,
}

impl Node {
    fn send(&self, method: &str, path: &str, body: &[u8]) -> Result<http::Response<ureq::Body>> {
        let request = http::Request::builder()
            .method(method)
            .uri(format!("http://{ADMIN}{path}"))
            .header("authorization", format!("Bearer {}", self.token))
            .header("last-event-id", "0");
        Ok(self.agent.run(request.body(body)?)?)
    }

    fn call(&self, method: &str, path: &str, body: &[u8]) -> Result<String> {
        let mut reply = self.send(method, path, body)?;
        let text = reply.body_mut().read_to_string()?;
        ensure!(reply.status().is_success(), "{method} {path}: {text}");
        Ok(text)
    }

    pub fn reading(&self) -> Result<Reading> {
        let number = |text: &str, name: &str| -> Result<f64> {
            let rest = text.lines().find_map(|line| line.strip_prefix(name));
            let word = rest.and_then(|rest| rest.split_whitespace().next());
            Ok(word
                .with_context(|| format!("the node reports no {name}"))?
                .parse()?)
        };
        let metrics = self.call("GET", "/metrics", &[])?;
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        Ok(Reading {
            at: Instant::now(),
            busy: number(&metrics, "menshen_engine_busy_seconds_total ")?,
            engine_cpu: self.engine_cpu()?,
            stored_captures: number(&metrics, "menshen_pending_captures ")?,
            resident_mib: number(&status, "VmRSS:")? / 1024.0,
        })
    }

    /// Reads the scheduler's CPU time, which is in nanoseconds; `stat` has only ticks.
    fn engine_cpu(&self) -> Result<f64> {
        let mut seconds = None;
        for thread in fs::read_dir(format!("/proc/{}/task", self.process.id()))? {
            let thread = thread?.path();
            // Other threads may end meanwhile.
            if fs::read_to_string(thread.join("comm")).is_ok_and(|name| name == "engine\n") {
                let times = fs::read_to_string(thread.join("schedstat"))?;
                let running: f64 = times.split(' ').next().unwrap_or_default().parse()?;
                *seconds.get_or_insert(0.0) += running / 1e9;
            }
        }
        seconds.context("the node has no thread named engine")
    }

    /// Reads the journal from its start, until the feed goes idle.
    pub fn events(&self) -> Result<impl Iterator<Item = Value> + use<>> {
        let feed = self
            .send("GET", "/v1/events", &[])?
            .into_body()
            .into_reader();
        let lines = BufReader::new(feed).lines().map_while(Result::ok);
        let until_comment = lines.skip_while(|line| !line.starts_with("id:"));
        let until_comment = until_comment.take_while(|line| !line.starts_with(':'));
        Ok(
            until_comment
                .filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok()),
        )
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
