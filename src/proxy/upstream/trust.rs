//! The certificates that routes trust their origins by, read once for all workers.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use proxy_config::{Config, Service, Upstream};
use rustls::RootCertStore;

use crate::net::tls;

/// By `origin_ca`; `None` is the system's roots.
pub struct Trust(HashMap<Option<PathBuf>, Arc<RootCertStore>>);

impl Trust {
    pub fn load(config: &Config) -> Result<Self> {
        let mut roots = HashMap::new();
        for route in config.routes() {
            if let Service::Proxy(upstream) = &route.service
                && upstream.origins.iter().any(|origin| origin.tls)
                && !roots.contains_key(&upstream.ca)
            {
                roots.insert(upstream.ca.clone(), tls::roots(upstream.ca.as_deref())?);
            }
        }
        Ok(Self(roots))
    }

    pub(super) fn roots(&self, upstream: &Upstream) -> Arc<RootCertStore> {
        self.0
            .get(&upstream.ca)
            .cloned()
            .unwrap_or_else(|| Arc::new(RootCertStore::empty()))
    }
}
