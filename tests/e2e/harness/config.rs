//! Builds a node's config and the files beside it.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use super::{Node, Origin, synthetic, test_data};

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
        self.file(&format!("env/{name}"), value)
    }

    pub fn link(self, name: &str, to: &Path) -> Self {
        std::os::unix::fs::symlink(to, self.folder.path().join(name)).unwrap();
        self
    }

    pub fn file(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        let path = self.folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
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
}

/// A running node with one route, and the origin behind it.
pub async fn proxy() -> (Origin, Node) {
    proxy_with(|setup| setup).await
}

/// The same, with more config.
pub async fn proxy_with(configure: impl FnOnce(NodeBuilder) -> NodeBuilder) -> (Origin, Node) {
    let origin = Origin::start().await;
    let node = configure(Node::proxying(&origin)).start().await;
    (origin, node)
}

pub const ANY_PORTS: [&str; 6] = [
    "--listen",
    "127.0.0.1:0",
    "--listen",
    "127.0.0.1:0",
    "--admin",
    "127.0.0.1:0",
];

/// `menshen serve` without a config.
pub async fn serve(flags: &[&str]) -> Node {
    Node::serve(TempDir::new().unwrap(), &[&ANY_PORTS, flags].concat()).await
}
