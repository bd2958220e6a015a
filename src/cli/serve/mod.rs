//! `menshen serve`: run a node, from a config file or from flags alone.

mod banner;
#[cfg(feature = "faces")]
mod models;

use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use menshen_runtime::log;
use proxy_config::{Config, Files, Origin, OriginHost, ServeFlags, Service, parse_address};

use super::output::print_line;
use crate::node::{InheritedSockets, Node};

#[derive(clap::Args)]
pub struct Args {
    /// The config file; without one, the gate API is at /v1/ and the rest goes to --origin
    #[arg(long, value_name = "FILE", conflicts_with_all = ["origin", "origin_host", "listen", "files"])]
    config: Option<PathBuf>,
    /// The origin server to proxy to, such as http://127.0.0.1:3000 [default: a welcome page]
    #[arg(long, value_name = "URL")]
    origin: Option<Origin>,
    /// Serve this folder, in place of an origin
    #[arg(long, value_name = "DIR", conflicts_with = "origin")]
    files: Option<PathBuf>,
    /// The file for a path that is none, such as /index.html
    #[arg(long, value_name = "PATH", requires = "files")]
    fallback: Option<String>,
    /// The Host header sent to the origin: client, origin or a name
    /// [default: origin for https://, otherwise client]
    #[arg(long, value_name = "HOST", requires = "origin")]
    origin_host: Option<OriginHost>,
    /// An address to serve HTTP/1.1, HTTP/2 and HTTP/3 on; may be repeated
    /// [default: 127.0.0.1:8443]
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    listen: Vec<SocketAddr>,
    /// The admin API's address [default: 127.0.0.1:9901]
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    admin: Option<SocketAddr>,
    /// The folder for the node's CA, token and store [default: data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Keep the master key in this folder, moving it there from the data folder
    #[arg(long, value_name = "DIR")]
    key_dir: Option<PathBuf>,
    /// Like --key-dir, but only if a volume is mounted there
    #[arg(long, value_name = "DIR", env = "MENSHEN_KEY_VOLUME")]
    key_volume: Option<PathBuf>,
    #[cfg(feature = "faces")]
    #[command(flatten)]
    models: super::doors::models::Flags,
    /// Print the addresses as one line of JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let _log = log::start();
    let handoff = InheritedSockets::receive()?;
    let failure_reporter = handoff
        .as_ref()
        .map(InheritedSockets::failure_reporter)
        .transpose()?;
    let started = start(args, handoff);
    if let Some((failure_reporter, error)) = failure_reporter.zip(started.as_ref().err()) {
        failure_reporter.send(error);
    }
    started?.run()
}

/// A container's unmounted folders are lost when it is removed.
fn is_mounted(folder: &Path) -> bool {
    let device = |path: &Path| std::fs::metadata(path).map(|it| it.dev()).ok();
    device(folder).is_some_and(|own| Some(own) != device(&folder.join("..")))
}

fn start(args: Args, handoff: Option<InheritedSockets>) -> Result<Node> {
    let key_dir = args
        .key_dir
        .clone()
        .or(args.key_volume.clone().filter(|it| is_mounted(it)));
    if let Some(folder) = &args.files {
        anyhow::ensure!(
            folder.is_dir(),
            "there is no folder {} (--files)",
            folder.display()
        );
    }
    let read = move || -> Result<Config> {
        let mut config = match &args.config {
            Some(file) => Config::load(file)?,
            None => Config::from_flags(ServeFlags {
                origin: args.origin.clone(),
                origin_host: args.origin_host.clone(),
                listen: args.listen.clone(),
                files: args.files.clone().map(|root| Files {
                    fallback: args
                        .fallback
                        .as_ref()
                        .map(|it| it.trim_start_matches('/').into()),
                    ..Files::new(root)
                }),
            }),
        };
        if cfg!(not(feature = "faces")) && args.config.is_none() {
            (config.sites.iter_mut())
                .for_each(|site| site.routes.retain(|it| it.service != Service::Gates));
        }
        config.admin = args.admin.unwrap_or(config.admin);
        config.data_dir = args.data_dir.clone().unwrap_or(config.data_dir);
        config.key_dir = args.key_dir.clone().or(args.key_volume.clone());
        Ok(config)
    };
    let had_models = handoff.as_ref().map(InheritedSockets::had_models);
    let mut node = Node::prepare(Arc::new(read), key_dir.as_deref(), handoff)?;
    let config = node.config();
    #[cfg(feature = "faces")]
    let models = models::Loader::new(args.models, &node);
    // Load before serving, so that gates do not notice an upgrade.
    #[cfg(feature = "faces")]
    if had_models == Some(true) {
        models.load_now()?;
    }
    node.open()?;
    if had_models.is_none() {
        print_line(&match args.json {
            true => banner::json(&config, &node),
            false => banner::text(&config, &node),
        })?;
    }
    #[cfg(feature = "faces")]
    models.load_in_background()?;
    Ok(node)
}
