//! Helpers that run NATS, a centre and edges.

use std::fs;
use std::process::Stdio;

use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::*;
use crate::gate::support::{Device, url};

pub const PASSWORD: &str = "secret";

pub struct Nats {
    folder: TempDir,
    process: Option<Child>,
    host: String,
    /// The hosts of the whole cluster.
    hosts: Vec<String>,
    /// The models for the nodes that it sets up.
    models: Models,
}

impl Nats {
    /// On a loopback address of its own, so that it can have its port again after a restart.
    pub async fn single() -> Self {
        let host = format!(
            "127.{}.{}.{}",
            fastrand::u8(1..),
            fastrand::u8(..),
            fastrand::u8(1..255)
        );
        let mut nats = Self::cluster(&[host]).remove(0);
        nats.start().await;
        nats
    }

    /// Configures the servers without starting them.
    pub fn cluster(hosts: &[String]) -> Vec<Self> {
        let identities = Vec::from_iter(hosts.iter().map(|host| tls::Identity::new(host)));
        let ca = String::from_iter(identities.iter().map(|it| &*it.cert));
        let each = hosts.iter().zip(identities).map(|(host, identity)| {
            let folder = TempDir::new().unwrap();
            for (name, text) in [
                ("nats.pem", &identity.cert),
                ("nats.key", &identity.key),
                ("nats-ca.pem", &ca),
            ] {
                fs::write(folder.path().join(name), text).unwrap();
            }
            Self {
                folder,
                process: None,
                host: host.clone(),
                hosts: hosts.to_vec(),
                models: Models::None,
            }
        });
        each.collect()
    }

    pub fn for_nodes_with(mut self, models: Models) -> Self {
        self.models = models;
        self
    }

    pub async fn start(&mut self) {
        let file = if self.hosts.len() == 1 {
            "nats"
        } else {
            "nats-cluster"
        };
        let routes = Vec::from_iter(
            self.hosts
                .iter()
                .map(|host| format!("\"nats://{host}:6222\"")),
        );
        let mut command = Command::new(tools::nats_server());
        command
            .args([
                "-c",
                &format!("{}/deploy/{file}.conf", env!("CARGO_MANIFEST_DIR")),
            ])
            .args([
                "--addr",
                &self.host,
                "--name",
                &self.host.replace('.', "-"),
                "--log",
                "log",
            ])
            .envs(
                ["CENTRE", "DEFAULT", "NORTH"]
                    .map(|user| (format!("NATS_{user}_PASSWORD"), PASSWORD)),
            )
            .env("NATS_ROUTES", format!("[{}]", routes.join(", ")))
            .current_dir(&self.folder)
            .stdin(Stdio::null())
            .kill_on_drop(true);
        if self.hosts.len() > 1 {
            command.args(["--cluster", &format!("nats://{}:6222", self.host)]);
        }
        self.process = Some(command.spawn().unwrap());
        eventually(async || {
            tokio::net::TcpStream::connect((&*self.host, 4222))
                .await
                .is_ok()
        })
        .await;
    }

    pub async fn kill(&mut self) {
        self.process.take().unwrap().kill().await.unwrap();
    }

    pub fn lose_storage(&self) {
        fs::remove_dir_all(self.folder.path().join("streams")).unwrap();
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
    }

    /// Whether any file of its streams has these bytes.
    pub fn holds(&self, bytes: &[u8]) -> bool {
        !files_with(&self.folder.path().join("streams"), bytes).is_empty()
    }

    /// The centre's view of its streams.
    pub async fn jetstream(&self) -> async_nats::jetstream::Context {
        async_nats::jetstream::new(self.client("centre", "_INBOX").await)
    }

    pub async fn client(&self, user: &str, inbox: &str) -> async_nats::Client {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let options =
            async_nats::ConnectOptions::with_user_and_password(user.into(), PASSWORD.into());
        let options = options.add_root_certificates(self.folder.path().join("nats-ca.pem"));
        options
            .custom_inbox_prefix(inbox)
            .request_timeout(Some(ms(1000)))
            .connect(&self.host)
            .await
            .unwrap()
    }

    pub fn node(&self, role: &str, user: &str) -> NodeBuilder {
        let urls = Vec::from_iter(self.hosts.iter().map(|host| format!("tls://{host}:4222")));
        let ca = self.folder.path().join("nats-ca.pem");
        let login = format!(
            "nats_user = '{user}', nats_password = '{PASSWORD}', join_token_file = 'join.token'"
        );
        Node::with_models(self.models).top_level(&format!(
            "fleet = {{ role = '{role}', nats = {urls:?}, nats_ca = {ca:?}, {login} }}"
        ))
    }

    pub async fn centre(&self) -> Node {
        let centre = self.node("centre", "centre").start().await;
        set_liveness(&centre, "default", "off").await;
        centre
    }

    pub fn edge_with(&self, campus: &str, token: &str) -> NodeBuilder {
        self.node("edge", &format!("edge-{campus}"))
            .file("join.token", format!("\u{feff}{token}\r\n"))
    }

    pub async fn edge(&self, centre: &Node, id: &str, campus: &str) -> Node {
        self.edge_with(campus, &invite(centre, id, campus).await)
            .start()
            .await
    }
}

pub fn files_with(path: &std::path::Path, bytes: &[u8]) -> Vec<std::path::PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .flatten()
            .flat_map(|it| files_with(&it.path(), bytes))
            .collect(),
        Err(_) => Vec::from_iter(
            memchr::memmem::find(&fs::read(path).unwrap_or_default(), bytes)
                .map(|_| path.to_owned()),
        ),
    }
}

impl Drop for Nats {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("NATS's log:\n{}", self.log());
        }
    }
}

pub async fn invite(centre: &Node, id: &str, campus: &str) -> String {
    let added = json_of(centre, &format!("nodes add {id} --campus {campus}")).await;
    added["token"].as_str().unwrap().to_owned()
}

/// A centre with the gate "lobby" and "bob", whose card is 7, and an edge that has them.
pub struct Pair {
    pub centre: Node,
    pub edge: Node,
    pub token: String,
    pub nats: Nats,
}

impl Pair {
    /// Neither node has models.
    pub async fn new() -> Self {
        Self::with(Models::None).await
    }

    pub async fn with(models: Models) -> Self {
        Self::keeping_faces(models, "everywhere").await
    }

    pub async fn keeping_faces(models: Models, faces: &str) -> Self {
        let nats = Nats::single().await.for_nodes_with(models);
        let centre = nats.centre().await;
        command(&centre, &format!("campuses set default --faces {faces}")).await;
        command(&centre, "people add bob --name Robert --cards 7").await;
        let token = add_gate(&centre, json!({ "id": "lobby" })).await;
        Self {
            edge: nats.edge(&centre, "one", "default").await,
            centre,
            token,
            nats,
        }
    }

    pub fn gate(&self) -> Client {
        self.gate_at(&self.edge)
    }

    /// It trusts the centre's authority alone.
    pub fn gate_at(&self, node: &Node) -> Client {
        let ca = Some(self.centre.ca());
        Client::new(Protocol::H3, node.address(Protocol::H3), ca).bearer(&self.token)
    }

    /// A gate's folder, for this edge and this token. `more` is lines for its config.
    pub fn device_at(&self, edge: &Node, token: &str, more: &str) -> Device {
        Device::new(&[url(edge)], &self.centre.ca(), token, more)
    }

    /// Waits until every running edge has caught up with the centre.
    pub async fn settle(&self) {
        settle(&self.centre).await;
    }
}

pub async fn settle(centre: &Node) {
    // Makes a change first, so that an edge with a stale copy cannot appear up to date.
    put(
        &centre.admin(),
        "/v1/calendars/marker",
        json!({ "holidays": [format!("20{}-01-01", fastrand::u8(30..99))] }),
    )
    .await;
    let is_applied = |change: &Value| change["pending"] == json!([]);
    eventually(async || {
        get(centre, "changes").await["changes"]
            .as_array()
            .unwrap()
            .iter()
            .all(is_applied)
    })
    .await;
}

pub async fn swipe(gate: &Client, card: &str) -> String {
    present(gate, &format!("card={card}"), "").await
}

/// The trace id of each event, sorted.
pub async fn events(node: &Node) -> Vec<String> {
    let mut ids = columns_of(node, "events --since 2h", &["trace_id"]).await;
    ids.sort();
    ids
}

/// The centre's events, once it has all that these edges have recorded. An edge sends its events in
/// order, so one more attempt at each marks the end. `gate` is a gate's token.
pub async fn archived_events(centre: &Node, edges: &[&Node], gate: &str) -> Vec<String> {
    let mut markers = Vec::new();
    for edge in edges {
        let answer = ask(&edge.h3().bearer(gate), "card=404", "").await.json();
        markers.push(answer["trace_id"].as_str().unwrap().to_owned());
    }
    let look =
        async || Some(events(centre).await).filter(|all| markers.iter().all(|it| all.contains(it)));
    let mut all = within(30, poll(look)).await;
    for edge in edges {
        edge.metric_reaches("menshen_fleet_unarchived_events", 0)
            .await;
    }
    all.retain(|it| !markers.contains(it));
    all
}

pub async fn restore(node: &mut Node, backup: &str) {
    node.kill().await;
    fs::rename(node.path("data/master.key"), node.path("key")).unwrap();
    fs::remove_dir_all(node.path("data")).unwrap();
    let restored = run(menshen(&node.path("")).args([
        "restore",
        backup,
        "--key",
        "key",
        "--data-dir",
        "data",
        "--accept-stale",
    ]))
    .await;
    assert!(restored.success, "{restored:?}");
    node.restart_unready().await;
}

/// Its file `offset` then moves its clock.
pub fn with_settable_clock(setup: NodeBuilder) -> NodeBuilder {
    let library = tools::libfaketime();
    (setup
        .file("offset", "+0")
        .env("LD_PRELOAD", library.to_str().unwrap()))
    .env("FAKETIME_TIMESTAMP_FILE", "offset")
    .env("FAKETIME_NO_CACHE", "1")
    .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
    .env("FAKETIME_FORCE_MONOTONIC_FIX", "0")
}
