//! `menshen serve`: run a node, from a config file or from flags alone.

mod banner;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use anyhow::Result;
use proxy_config::{Config, Flags, Origin, parse_address};

use super::models;
use super::output::print_line;
use crate::node::{Node, Services};
use crate::telemetry::log;

#[derive(clap::Args)]
pub struct Args {
    /// The config file. Without one, the gate API is on /v1/ and all else goes to the origin
    #[arg(long, value_name = "FILE", conflicts_with_all = ["origin", "listen"])]
    config: Option<PathBuf>,
    /// The server to proxy, such as http://127.0.0.1:3000 [default: a welcome page]
    #[arg(long, value_name = "URL")]
    origin: Option<Origin>,
    /// An address for HTTP/1.1, HTTP/2 and HTTP/3; may be repeated [default: 127.0.0.1:8443]
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    listen: Vec<SocketAddr>,
    /// The admin API's address [default: 127.0.0.1:9901]
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    admin: Option<SocketAddr>,
    /// The folder for the node's CA, token and store [default: data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    #[command(flatten)]
    models: models::Flags,
    /// Print the addresses as one line of JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let mut config = match &args.config {
        Some(file) => Config::load(file)?,
        None => Config::from_flags(Flags {
            origin: args.origin,
            listen: args.listen,
        }),
    };
    config.admin = args.admin.unwrap_or(config.admin);
    config.data_dir = args.data_dir.unwrap_or(config.data_dir);
    let config = Arc::new(config);

    let _log = log::start();
    for warning in config.warnings() {
        tracing::warn!("{warning}");
    }
    let node = Node::start(config.clone())?;
    print_line(&if args.json {
        banner::json(&config, &node)
    } else {
        banner::text(&config, &node)
    })?;
    if config.serves_gates() {
        let (source, services) = (
            models::Source::new(args.models, &config.recognition),
            node.services.clone(),
        );
        thread::Builder::new()
            .name("models".into())
            .spawn(move || load_models(&source, &services))?;
    }
    node.run()
}

/// The node is serving meanwhile, and goes on proxying if this fails.
fn load_models(source: &models::Source, services: &Services) {
    let obtained = source
        .obtain()
        .inspect_err(|_| services.models_unavailable("they could not be downloaded".into()));
    match obtained.and_then(|dir| services.load_models(&dir).map(|()| dir)) {
        Ok(dir) => tracing::info!("recognition is ready, with the models in {}", dir.display()),
        Err(error) => tracing::error!(
            "{error:#}\nThis node still proxies, but answers gates with `fallback`. Fill a folder with \
             `menshen models pull --models DIR`, which takes `--mirror URL`, or by hand, and start again \
             with `--models DIR`. `serve` downloads nothing into a folder that you name."
        ),
    }
}
