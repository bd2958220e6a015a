//! A test gate device: a folder with its config, and the gate program running in it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use rustix::fs::inotify;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout};

use super::*;

pub struct Device(TempDir);

pub fn url(node: &Node) -> String {
    format!("https://{}", node.address(Protocol::H3))
}

impl Device {
    /// It has no models. `more` is lines for its config.
    pub fn new(nodes: &[String], ca: &Path, token: &str, more: &str) -> Self {
        let device = Self(TempDir::new().unwrap());
        let deadline = if more.contains("deadline_ms") {
            ""
        } else {
            "deadline_ms = 4000"
        };
        let config = format!(
            "\u{feff}nodes = {nodes:?}\r\nca = {ca:?}\ntoken_file = 'token'\nstate_dir = 'state'\n{deadline}\n{more}"
        );
        device.write("gate.toml", config);
        device.write("token", token);
        fs::create_dir(device.path("frames")).unwrap();
        device
    }

    pub fn with_real_models(self) -> Self {
        let config = fs::read_to_string(self.path("gate.toml")).unwrap();
        let models = test_data("models");
        self.write("gate.toml", format!("{config}\nmodels = {models:?}"));
        self
    }

    /// For the new gate "door", with these rights. It has the real models if the node has.
    pub async fn at(node: &Node, rights: &[&str], more: &str) -> Self {
        let token = add_gate(node, json!({ "id": "door", "rights": rights })).await;
        let device = Self::new(&[url(node)], &node.ca(), &token, more);
        match node.models {
            Models::Real => device.with_real_models(),
            _ => device,
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub async fn command(&self, line: &str) -> Output {
        run(menshen(self.0.path())
            .arg("gate")
            .args(line.split(' '))
            .args(["--config", "gate.toml"]))
        .await
    }

    pub async fn sync(&self) -> Value {
        self.command("sync --json").await.json()
    }

    pub async fn attempt(&self, frame: bytes::Bytes) -> Value {
        self.write("frame.jpg", frame);
        self.command("frame.jpg").await.json()
    }

    /// The contents of all of the gate's state files.
    pub fn state(&self) -> Vec<u8> {
        fn under(path: &Path) -> Vec<u8> {
            match fs::read_dir(path) {
                Ok(entries) => entries.flatten().flat_map(|it| under(&it.path())).collect(),
                Err(_) => fs::read(path).unwrap_or_default(),
            }
        }
        under(&self.path("state"))
    }

    pub fn has_copy(&self) -> bool {
        fs::read_dir(self.path("state"))
            .unwrap()
            .flatten()
            .any(|it| it.file_name().to_string_lossy().starts_with("copy-"))
    }

    /// How many of its own decisions it has yet to deliver.
    pub fn undelivered(&self) -> i64 {
        let outbox = rusqlite::Connection::open(self.path("state/outbox.db")).unwrap();
        outbox
            .query_row("SELECT count(*) FROM events", [], |row| row.get(0))
            .unwrap()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap_or_default()
    }

    pub async fn run(&self, flags: &str) -> Running {
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.path("log"))
            .unwrap();
        let starts = self.log().matches("is running").count();
        let listed =
            inotify::init(inotify::CreateFlags::NONBLOCK | inotify::CreateFlags::CLOEXEC).unwrap();
        inotify::add_watch(
            &listed,
            self.path("frames"),
            inotify::WatchFlags::CLOSE_NOWRITE,
        )
        .unwrap();
        let mut command = menshen(self.0.path());
        command
            .args(["gate", "run", "--config", "gate.toml"])
            .args(flags.split(' '));
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(log)
            .spawn()
            .unwrap();
        eventually(async || self.log().matches("is running").count() > starts).await;
        if flags.contains("--frames frames") {
            // The gate ignores files that are already in the folder when it first lists it.
            eventually(async || rustix::io::read(&listed, &mut [0; 512]).is_ok()).await;
        }
        Running {
            lines: BufReader::new(process.stdout.take().unwrap()).lines(),
            process,
        }
    }

    /// Puts the frame in the watched folder.
    pub fn show(&self, frame: &[u8]) {
        self.write(&format!("frames/{:x}.jpg", fastrand::u64(..)), frame);
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        match std::thread::panicking() {
            true => eprintln!("the gate's log:\n{}", self.log()),
            false => assert!(!self.log().contains("panicked"), "{}", self.log()),
        }
    }
}

pub struct Running {
    pub process: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Running {
    pub async fn write(&mut self, bytes: &[u8]) {
        self.process
            .stdin
            .as_mut()
            .unwrap()
            .write_all(bytes)
            .await
            .unwrap();
    }

    pub async fn next(&mut self) -> Value {
        self.within(15_000).await.expect("the gate printed nothing")
    }

    pub async fn within(&mut self, milliseconds: u64) -> Option<Value> {
        let line = tokio::time::timeout(ms(milliseconds), self.lines.next_line()).await;
        Some(serde_json::from_str(&line.ok()?.unwrap()?).unwrap())
    }

    pub async fn swipe(&mut self, card: &str) -> Value {
        self.write(format!("{card}\r\n").as_bytes()).await;
        self.next().await
    }
}

/// As in "allow ann offline".
pub fn told(answer: &Value) -> String {
    gist(answer)
        + if answer["offline"] == true {
            " offline"
        } else {
            ""
        }
}

pub async fn health(node: &Node) -> Value {
    get(node, "gates/door").await["health"].take()
}

/// Ann, by her face if the node has models, and Bob by the card 7.
pub async fn office(setup: NodeBuilder) -> Node {
    let node = Building::with(setup, Protocol::H3).await.node;
    node.pin_ports();
    command(&node, "people add bob --name Robert --cards 7").await;
    node
}
