//! The threads and files that only some routes need. A node whose config has none starts none.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use menshen_net::tls::ClientAuthorities;
use menshen_runtime::thread_pool::Pool;
use proxy_config::{Auth, Config, KeySource, Service};

use crate::auth::{basic, key_set};
use crate::files::Disk;

#[derive(Default)]
pub struct RouteResources {
    pub disk: Option<Arc<Disk>>,
    /// What no route with `files` may serve, with links resolved.
    pub private_paths: Arc<[PathBuf]>,
    pub password_thread: Option<Arc<Pool>>,
    /// For each site.
    pub client_authorities: Vec<Option<ClientAuthorities>>,
}

impl RouteResources {
    pub fn new(config: &Config, previous: &Self) -> Result<Self> {
        let (mut disk, mut password_thread) =
            (previous.disk.clone(), previous.password_thread.clone());
        for route in config.routes() {
            if matches!(route.service, Service::Files(_)) && disk.is_none() {
                disk = Some(Disk::start()?);
            }
            match &route.auth {
                Some(Auth::Basic(_)) if password_thread.is_none() => {
                    password_thread = Some(basic::start_thread()?)
                }
                Some(Auth::Jwt(jwt)) if let KeySource::Text(json) = &jwt.keys => {
                    let name = format!("jwt.jwks of route {}", route.name());
                    let keys = key_set::parse(json.as_bytes()).context(name.clone())?;
                    anyhow::ensure!(
                        !keys.is_empty(),
                        "{name} holds no public RSA, EC or Ed25519 key"
                    );
                }
                _ => {}
            }
        }
        let authorities = config.sites.iter().map(|site| {
            let read = |ca: &PathBuf| ClientAuthorities::read(ca, site.client_crl.as_deref());
            site.client_ca.as_ref().map(read).transpose()
        });
        // One may not exist yet.
        let resolve = |path: PathBuf| {
            let beside = || {
                Some(
                    std::path::absolute(&path)
                        .ok()?
                        .parent()?
                        .canonicalize()
                        .ok()?
                        .join(path.file_name()?),
                )
            };
            path.canonicalize().ok().or_else(beside)
        };
        Ok(Self {
            private_paths: config
                .private_paths()
                .into_iter()
                .filter(|_| disk.is_some())
                .filter_map(resolve)
                .collect(),
            disk,
            password_thread,
            client_authorities: authorities.collect::<Result<_>>()?,
        })
    }
}
