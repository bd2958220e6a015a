//! Remembers which routes were guarded by a key or an address list, so that none becomes public
//! unless its config says so.

mod exposed;

use std::path::PathBuf;

use anyhow::{Result, bail};
use menshen_runtime::files::write_atomic;
use proxy_config::{Auth, Config};

use self::exposed::{SiteRecord, exposed};

/// A config's routes. Empty if none is guarded.
#[derive(Debug, Default, PartialEq)]
pub struct GuardedRoutes(Vec<SiteRecord>);

fn file(config: &Config) -> PathBuf {
    config.data_dir.join(menshen_admin::GUARDS_FILE)
}

impl GuardedRoutes {
    pub fn from_config(config: &Config) -> Self {
        let sites = Vec::from_iter(config.sites.iter().map(SiteRecord::from_site));
        match sites.iter().any(SiteRecord::has_guard) {
            true => Self(sites),
            false => Self::default(),
        }
    }

    /// Reads the routes of the last config served from this data folder.
    pub fn read(config: &Config) -> Result<Self> {
        let file = file(config);
        let read = || Ok::<_, anyhow::Error>(Self(serde_json::from_slice(&std::fs::read(&file)?)?));
        match file.exists() {
            true => read().map_err(|error| {
                error.context(format!(
                    "cannot read {file:?}; delete it, if the config has every guard that it should"
                ))
            }),
            false => Ok(Self::default()),
        }
    }

    /// A full disk must not stop a reload, which may be what revokes a key.
    pub fn save(config: &Config) {
        let now = Self::from_config(config);
        if Self::read(config).ok().as_ref() != Some(&now) {
            let text = serde_json::to_string(&now.0).unwrap_or_default();
            if let Err(error) = write_atomic(&file(config), &text, 0o600) {
                tracing::warn!("cannot note which routes are guarded: {error}");
            }
        }
    }

    /// Rejects a reload or upgrade that would expose a route.
    pub fn check(&self, config: &Config) -> Result<()> {
        match exposed(&self.0, config).into_iter().next() {
            Some(exposed) => bail!(exposed.reason),
            None => Ok(()),
        }
    }

    /// For `menshen check`.
    pub fn warnings(&self, config: &Config) -> impl Iterator<Item = String> {
        let exposed = exposed(&self.0, config).into_iter();
        exposed.map(|it| {
            format!(
                "the node in {} would refuse this file: {}",
                config.data_dir.display(),
                it.reason
            )
        })
    }

    /// Closes the exposed routes at startup, when the other routes must still serve.
    pub fn close_exposed(&self, mut config: Config) -> Config {
        for exposed in exposed(&self.0, &config) {
            tracing::error!("{}; until then it admits nobody", exposed.reason);
            let routes = &mut config.sites[exposed.site].routes;
            let mut shut = routes[exposed.route].clone();
            let nobody = Auth::Keys {
                listed: Vec::new(),
                managed: false,
            };
            (shut.path, shut.auth) = (exposed.path, Some(nobody));
            match routes.iter_mut().find(|it| it.name() == shut.name()) {
                Some(own) => *own = shut,
                None => routes.push(shut),
            }
        }
        config
    }
}
