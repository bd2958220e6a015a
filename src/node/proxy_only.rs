//! The plugin of a build without the `faces` feature.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use axum::Router;
use menshen_admin::{NodeHandles, OverTls};
use menshen_exchange::Problem;
use menshen_net::tls::Authority;
use menshen_runtime::token::Token;
use proxy_config::Config;

use super::plugin::Plugin;

#[derive(Clone)]
pub struct ProxyOnly {
    admin_routes: Router,
    token: Arc<Token>,
}

impl Plugin for ProxyOnly {
    fn check(config: &Config) -> Result<()> {
        let lacking = match config {
            _ if config.serves_gates() => "service = \"gates\"",
            Config { fleet: Some(_), .. } => "[fleet]",
            Config {
                warm_up: Some(_), ..
            } => "[warm_up]",
            _ if config.delivery != Default::default() => "[[webhook]] or [mqtt]",
            _ if config.oidc.is_some() => "[oidc]",
            _ if config.backup_dir.is_some() => "backup_dir",
            _ => return Ok(()),
        };
        bail!("this is a proxy-only build, and {lacking} needs one with the default features")
    }

    async fn start(
        config: &Config,
        _: Option<&Path>,
        node: NodeHandles,
        _: Arc<Authority>,
    ) -> Result<Self> {
        let token = Arc::new(Token::load_or_create_owner(&config.data_dir)?);
        Ok(Self {
            admin_routes: menshen_admin::owner_only(node, token.clone()),
            token,
        })
    }

    fn admin_routes(&self) -> Router {
        self.admin_routes.clone()
    }

    /// Metrics name API keys and origins, so off loopback they need the token.
    fn may_scrape(&self, request: &axum::extract::Request) -> Result<(), Problem> {
        match request.extensions().get::<OverTls>() {
            Some(_) => menshen_admin::check_owner(&self.token, request.headers()),
            None => Ok(()),
        }
    }
}
