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
use tokio::process::Child;

use super::raw::RawConnection;
use super::{Client, Models, Output, Protocol, eventually, menshen, run, soon, until, within};

const EDGE_HAS_SYNCED: &str = "this edge has its campus's people and rules";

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

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// The file with its CA's certificate.
    pub fn ca(&self) -> PathBuf {
        self.path("data/ca.pem")
    }

    /// Its database, for a test to read or change behind its back.
    pub fn store(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.path("data/menshen.db")).unwrap()
    }

    pub fn log(&self) -> String {
        self.read("log")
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

    pub fn h2(&self) -> Client {
        self.client(Protocol::H2)
    }

    pub fn h3(&self) -> Client {
        self.client(Protocol::H3)
    }

    /// A client that trusts this node's CA, of a relay, another listener or an edge.
    pub fn client_at(&self, protocol: Protocol, address: SocketAddr) -> Client {
        Client::new(protocol, address, Some(self.ca()))
    }

    /// A connection to the listener without TLS.
    pub async fn connect_raw(&self) -> RawConnection {
        RawConnection::connect(self.plain_address()).await
    }

    pub fn anonymous_admin(&self) -> Client {
        Client::new(Protocol::H1, self.admin_address(), None)
    }

    /// A client of the admin API, with the owner's token.
    pub fn admin(&self) -> Client {
        let token = self.read("data/admin.token");
        self.anonymous_admin().bearer(token.trim())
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
        let config = self.read("menshen.toml");
        assert!(config.contains(from));
        self.write("menshen.toml", config.replace(from, to));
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

    /// Returns once it has drained, and exited with success.
    pub async fn stop(&mut self) {
        self.terminate().await;
        assert!(self.exit_status().await.success());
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
        let config = self.read("menshen.toml");
        let pin = |config: String, index| {
            config.replacen(
                "\naddress = \"127.0.0.1:0\"",
                &format!("\naddress = \"{}\"", self.listener(index)),
                1,
            )
        };
        self.write("menshen.toml", (0..2).fold(config, pin));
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
