//! Stores and applies the sites that a rollout sends an edge, which replace those in its config.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use menshen_net::tls::FLEET_FOLDER;
use menshen_runtime::files::write_atomic;
use proxy_config::{Config, ConfigError, FleetRole};
use tokio::sync::oneshot;

/// The new sites, or `None` to restore the edge's own, and a channel for the result.
pub type SitesUpdate = (Option<String>, oneshot::Sender<Result<()>>);

fn file(data_dir: &Path) -> PathBuf {
    data_dir.join(FLEET_FOLDER).join("sites.toml")
}

pub fn load(data_dir: &Path) -> Result<Option<String>> {
    match std::fs::read_to_string(file(data_dir)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read
            .map(Some)
            .with_context(|| format!("cannot read {}", file(data_dir).display())),
    }
}

pub fn save(data_dir: &Path, text: Option<&str>) -> Result<()> {
    let load = match text {
        Some(text) => write_atomic(&file(data_dir), text, 0o600),
        None if file(data_dir).exists() => std::fs::remove_file(file(data_dir)),
        None => Ok(()),
    };
    load.with_context(|| format!("cannot write {}", file(data_dir).display()))
}

pub fn replace(config: Config, text: Option<&str>) -> Result<Config> {
    let file = file(&config.data_dir);
    let Some(text) = text else { return Ok(config) };
    let had_gates = config.serves_gates();
    let config =
        (config.with_sites(text)).map_err(|mistakes| ConfigError::Mistakes { file, mistakes })?;
    // The error rate would not show this mistake, since another route would answer the gates.
    ensure!(
        config.serves_gates() || !had_gates,
        "this edge serves gates, and these sites have no route with service = \"gates\""
    );
    Ok(config)
}

/// The config with an edge's managed sites applied, if it has any.
pub fn effective_config(config: Config) -> Result<Config> {
    let text = config
        .has_role(FleetRole::Edge)
        .then(|| load(&config.data_dir))
        .transpose()?;
    replace(config, text.flatten().as_deref())
}
