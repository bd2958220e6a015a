//! Runs the real binary on ephemeral ports, in a temporary folder.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::Mutex;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::{Client, Origin, Protocol, eventually, soon, synthetic, test_data, until, within};

const EDGE_HAS_SYNCED: &str = "this edge has its campus's people and rules";

/// The binary, with a cleared environment so that it cannot contact other machines.
pub fn menshen(folder: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_menshen"));
    command
        .env_clear()
        .env("HOME", folder)
        .env("MENSHEN_MIRROR", "http://127.0.0.1:1");
    command
        .current_dir(folder)
        .stdin(Stdio::null())
        .kill_on_drop(true);
    command
}

#[derive(Debug)]
pub struct Output {
    pub success: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    /// Asserts that the command failed, and returns its stderr.
    #[track_caller]
    pub fn expect_failure(&self) -> &str {
        assert!(!self.success, "{self:?}");
        &self.stderr
    }
}

pub async fn run(command: &mut Command) -> Output {
    let output = within(120, command.output()).await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Output {
        success: output.status.success(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

/// What a node that serves gates recognises faces with.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Models {
    /// The default ones, from the test data.
    #[default]
    Real,
    /// Those of [`synthetic`], for drawings. Liveness must be off.
    Synthetic,
    /// It decides by cards and codes alone.
    None,
}

/// Builds a node's config. Every node has three listeners: quinn, s2n-quic, and one without TLS.
pub struct NodeBuilder {
    folder: TempDir,
    top_level: String,
    host: &'static str,
    listener: String,
    sites: String,
    tables: String,
    models: Models,
}

impl NodeBuilder {
    /// A line for the top level.
    pub fn top_level(mut self, line: &str) -> Self {
        self.top_level += &format!("{line}\n");
        self
    }

    pub fn workers(self, count: usize) -> Self {
        Self {
            top_level: self
                .top_level
                .replace("workers = 1", &format!("workers = {count}")),
            ..self
        }
    }

    /// A line for `[limits]`.
    pub fn limit(self, line: &str) -> Self {
        self.top_level(&format!("limits.{line}"))
    }

    /// The IP address that the listeners bind.
    pub fn bind(self, host: &'static str) -> Self {
        Self { host, ..self }
    }

    /// A line for each listener.
    pub fn listener(self, line: &str) -> Self {
        Self {
            listener: line.into(),
            ..self
        }
    }

    /// Text after the last route: more of its keys, or more routes and sites.
    pub fn route(mut self, text: &str) -> Self {
        self.sites += &format!("{text}\n");
        self
    }

    /// A line for `[recognition]`.
    pub fn recognition(mut self, line: &str) -> Self {
        self.tables += &format!("{line}\n");
        self
    }

    /// A variable for the node's environment.
    pub fn env(self, name: &str, value: &str) -> Self {
        fs::create_dir_all(self.folder.path().join("env")).unwrap();
        self.file(&format!("env/{name}"), value)
    }

    pub fn link(self, name: &str, to: &Path) -> Self {
        std::os::unix::fs::symlink(to, self.folder.path().join(name)).unwrap();
        self
    }

    pub fn file(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        fs::write(self.folder.path().join(name), contents).unwrap();
        self
    }

    pub async fn start(self) -> Node {
        let node = self.start_unready().await;
        node.ready().await;
        node
    }

    /// Returns once it listens, whether or not it has its models.
    pub async fn start_unready(self) -> Node {
        let Self {
            folder,
            top_level: top,
            host,
            listener,
            sites,
            tables,
            models,
        } = self;
        let listeners = ["quic = \"quinn\"", "quic = \"s2n-quic\"", "tls = false"]
            .map(|kind| format!("[[listener]]\naddress = \"{host}:0\"\n{kind}\n{listener}\n"))
            .concat()
            .replace("tls = false\nclient_certificates = true", "tls = false");
        // A loaded machine must not turn a decision into a `fallback`.
        let deadlines = ["access_deadline", "visitor_deadline"]
            .map(|key| {
                if tables.contains(key) {
                    String::new()
                } else {
                    format!("{key} = \"60s\"\n")
                }
            })
            .concat();
        let config = format!(
            "{top}admin.address = \"127.0.0.1:0\"\n{listeners}{sites}[recognition]\n{deadlines}{tables}"
        );
        fs::write(folder.path().join("menshen.toml"), config).unwrap();
        let mut node = Node::serve(folder, &["--config", "menshen.toml"]).await;
        node.models = models;
        node
    }
}

pub struct Node {
    process: Child,
    folder: TempDir,
    arguments: Vec<String>,
    banner: Value,
    pub models: Models,
    /// How many bytes of the log are from before the last restart.
    log_offset: usize,
    /// The processes that upgrades have started, oldest first.
    upgraded_pids: Mutex<Vec<u32>>,
}

impl Node {
    /// `sites` is the config's `[[site]]` tables.
    pub fn with_sites(sites: &str) -> NodeBuilder {
        let (folder, top) = (TempDir::new().unwrap(), "workers = 1\n".into());
        let (listener, tables) = Default::default();
        NodeBuilder {
            folder,
            top_level: top,
            host: "127.0.0.1",
            listener,
            sites: format!("{sites}\n"),
            tables,
            models: Models::default(),
        }
    }

    /// One route for everything, with these keys.
    pub fn routing(keys: &str) -> NodeBuilder {
        Self::with_sites(&format!(
            "[[site]]\nhosts = [\"*\"]\n[[site.route]]\npath = \"/\"\n{keys}"
        ))
    }

    pub fn proxying(origin: &Origin) -> NodeBuilder {
        Self::with_sites(&format!("[[site]]\nhosts = [\"*\"]\n{}", origin.route("/")))
    }

    /// The gate API on `/v1/`, with the real models.
    pub fn with_gates() -> NodeBuilder {
        Self::with_models(Models::Real)
    }

    /// The gate API on `/v1/`.
    pub fn with_models(models: Models) -> NodeBuilder {
        let site =
            "[[site]]\nhosts = [\"*\"]\n[[site.route]]\npath = \"/v1/\"\nservice = \"gates\"";
        let setup = NodeBuilder {
            models,
            ..Self::with_sites(site)
        };
        match models {
            Models::Real => setup.recognition(&format!("models = {:?}", test_data("models"))),
            Models::Synthetic => setup
                .file("detector.onnx", synthetic::detector())
                .file("embedder.onnx", synthetic::embedder(1))
                .recognition("detector = 'detector.onnx'\nembedder.file = 'embedder.onnx'")
                .recognition("models = 'nowhere'")
                .env("MENSHEN_TEST_WITHOUT_LIVENESS", "1"),
            Models::None => setup.recognition("models = 'nowhere'"),
        }
    }

    /// `menshen serve` with these arguments, which must leave the ports to the system.
    pub async fn serve(folder: TempDir, arguments: &[&str]) -> Self {
        let arguments: Vec<_> = arguments.iter().map(ToString::to_string).collect();
        let (process, banner) = launch(folder.path(), &arguments).await;
        Self {
            process,
            folder,
            arguments,
            banner,
            models: Models::default(),
            log_offset: 0,
            upgraded_pids: Mutex::default(),
        }
    }

    pub async fn ready(&self) {
        within(60, until(async || self.is_ready().await)).await;
    }

    /// Without models `/readyz` always fails, so its other conditions are checked here.
    async fn is_ready(&self) -> bool {
        if self.models != Models::None {
            return self.anonymous_admin().get("/readyz").await.status == 200;
        }
        let log = self.log();

        let is_edge = self.path("join.token").exists();
        log[self.log_offset..].contains("This node still proxies")
            && (!is_edge || log.contains(EDGE_HAS_SYNCED) && self.has_certificate().await)
    }

    /// For an edge that was restarted without a valid copy of its campus.
    pub async fn wait_for_resync(&self) {
        eventually(async || self.log()[self.log_offset..].contains(EDGE_HAS_SYNCED)).await;
        self.ready().await;
    }

    async fn has_certificate(&self) -> bool {
        self.client(Protocol::H2).connect_tcp().await.is_ok()
    }

    /// A file in the node's folder, which holds `menshen.toml` and `data/`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap()
    }

    pub async fn wait_for_log(&self, text: &str) {
        eventually(async || self.log().contains(text)).await;
    }

    fn listener(&self, index: usize) -> SocketAddr {
        let mut address: SocketAddr = self.banner["listeners"][index]["address"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap();
        if address.ip().is_unspecified() {
            address.set_ip([127, 0, 0, 1].into());
        }
        address
    }

    pub fn address(&self, protocol: Protocol) -> SocketAddr {
        self.listener(usize::from(protocol == Protocol::H3S2n))
    }

    pub fn plain_address(&self) -> SocketAddr {
        self.listener(2)
    }

    pub fn admin_address(&self) -> SocketAddr {
        self.banner["admin"].as_str().unwrap().parse().unwrap()
    }

    pub fn client(&self, protocol: Protocol) -> Client {
        Client::new(
            protocol,
            self.address(protocol),
            Some(self.path(self.banner["ca"].as_str().unwrap())),
        )
    }

    pub fn anonymous_admin(&self) -> Client {
        Client::new(Protocol::H1, self.admin_address(), None)
    }

    /// A client of the admin API, with the owner's token.
    pub fn admin(&self) -> Client {
        self.anonymous_admin().bearer(
            fs::read_to_string(self.path("data/admin.token"))
                .unwrap()
                .trim(),
        )
    }

    /// The sum of the series whose name and labels start with this.
    pub async fn metric(&self, series: &str) -> u64 {
        self.samples(series)
            .await
            .iter()
            .map(|it| it.parse::<u64>().unwrap())
            .sum()
    }

    /// The same for series that are not whole numbers.
    pub async fn gauge(&self, series: &str) -> f64 {
        self.samples(series)
            .await
            .iter()
            .map(|it| it.parse::<f64>().unwrap())
            .sum()
    }

    async fn samples(&self, series: &str) -> Vec<String> {
        let metrics = self.anonymous_admin().get("/metrics").await;
        let lines = metrics
            .text()
            .lines()
            .filter(|line| line.starts_with(series));
        lines
            .map(|line| line.rsplit(' ').next().unwrap().to_owned())
            .collect()
    }

    pub async fn metric_reaches(&self, series: &str, value: u64) {
        within(20, until(async || self.metric(series).await == value)).await
    }

    /// For the next start or reload.
    pub fn edit_config(&self, from: &str, to: &str) {
        let config = fs::read_to_string(self.path("menshen.toml")).unwrap();
        assert!(config.contains(from));
        fs::write(self.path("menshen.toml"), config.replace(from, to)).unwrap();
    }

    /// Runs a command of the admin API against this node, in the node's folder.
    pub async fn run(&self, arguments: &[&str]) -> Output {
        run(menshen(self.folder.path())
            .args(arguments)
            .args(["--admin", &self.admin_address().to_string()]))
        .await
    }

    pub fn resident_kib(&self) -> usize {
        let status =
            fs::read_to_string(format!("/proc/{}/status", self.process.id().unwrap())).unwrap();
        let line = status
            .lines()
            .find_map(|line| line.strip_prefix("RssAnon:"));
        line.unwrap().trim_end_matches("kB").trim().parse().unwrap()
    }

    /// The process that is serving now, after any upgrades.
    pub fn pid(&self) -> u32 {
        let latest = self.upgraded_pids.lock().unwrap().last().copied();
        latest.unwrap_or_else(|| self.process.id().unwrap())
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid() as i32).unwrap(), signal).unwrap();
    }

    /// Returns once every thread has stopped. `Signal::CONT` undoes it.
    pub async fn suspend(&self) {
        self.signal(Signal::STOP);
        let is_stopped = |thread: fs::DirEntry| {
            fs::read_to_string(thread.path().join("stat")).map_or(true, |it| it.contains(") T "))
        };
        let threads = || fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap();
        soon(until(async || threads().flatten().all(is_stopped))).await;
    }

    pub async fn terminate(&self) {
        self.signal(Signal::TERM);
    }

    /// Edits the config and reloads it. Returns what the command printed.
    pub async fn reload(&self, from: &str, to: &str) -> String {
        self.edit_config(from, to);
        let output = self.run(&["reload"]).await;
        assert!(output.success, "{output:?}");
        output.stdout
    }

    pub async fn upgrade(&self) {
        self.track_upgraded_process(
            self.run(&["upgrade", "--json"]).await.json()["pid"]
                .as_u64()
                .unwrap() as u32,
        );
    }

    pub fn track_upgraded_process(&self, pid: u32) {
        self.upgraded_pids.lock().unwrap().push(pid);
    }

    /// Waits for the original process, not an upgraded one.
    pub async fn exit_status(&mut self) -> ExitStatus {
        within(20, self.process.wait()).await.unwrap()
    }

    /// Writes the listeners' current ports into the config, so that a restart binds them again.
    pub fn pin_ports(&self) {
        let config = fs::read_to_string(self.path("menshen.toml")).unwrap();
        let pin = |config: String, index| {
            config.replacen(
                "\naddress = \"127.0.0.1:0\"",
                &format!("\naddress = \"{}\"", self.listener(index)),
                1,
            )
        };
        fs::write(self.path("menshen.toml"), (0..2).fold(config, pin)).unwrap();
    }

    /// Sends SIGKILL, and starts it again in the same folder. Its ports change.
    pub async fn restart(&mut self) {
        self.restart_unready().await;
        self.ready().await;
    }

    pub async fn restart_unready(&mut self) {
        self.kill().await;
        self.log_offset = self.log().len();
        (self.process, self.banner) = launch(self.folder.path(), &self.arguments).await;
    }

    pub async fn kill(&mut self) {
        let _ = self.process.kill().await;
    }
}

async fn launch(folder: &Path, arguments: &[String]) -> (Child, Value) {
    let log = File::options()
        .create(true)
        .append(true)
        .open(folder.join("log"))
        .unwrap();

    let mut command = menshen(folder);
    // An upgrade executes whatever this link points to by then.
    let _ = std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_menshen"), folder.join("menshen"));
    for variable in fs::read_dir(folder.join("env"))
        .into_iter()
        .flatten()
        .flatten()
    {
        command.env(
            variable.file_name(),
            fs::read_to_string(variable.path()).unwrap(),
        );
    }
    command
        .arg0("./menshen")
        .args(["serve", "--json"])
        .args(arguments)
        .stdout(Stdio::piped())
        .stderr(log);
    let start = async || {
        let log = || fs::read_to_string(folder.join("log")).unwrap();
        let (offset, mut process) = (log().len(), command.spawn().unwrap());
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        match lines.next_line().await.unwrap() {
            Some(banner) => Some((process, serde_json::from_str(&banner).unwrap())),
            // Another test's socket can get a pinned port while the node is down.
            None if log()[offset..].contains("Address already in use") => None,
            None => panic!("the node did not start: {}", log()),
        }
    };
    within(120, super::poll(start)).await
}

impl Drop for Node {
    fn drop(&mut self) {
        for pid in self.upgraded_pids.get_mut().unwrap().drain(..) {
            // If the process has exited, an unrelated one may have reused its pid.
            if fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|cwd| cwd == self.folder.path())
            {
                let _ = kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL);
            }
        }
        if std::thread::panicking() {
            eprintln!("the node's log:\n{}", self.log());
        } else {
            // Ignore the panics that tests trigger on purpose.
            let log = self
                .log()
                .replace("panicked at crates/runtime/src/panic_guard.rs", "");
            assert!(!log.contains("panicked"), "{log}");
        }
    }
}
