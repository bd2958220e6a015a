//! Configs as operators write them.

mod examples;
mod guards;
mod mistakes;
mod peak;
mod quotas;
mod replace;
mod saved_files;

use std::path::Path;

use proxy_config::{Config, Diagnostic, Service, Upstream};

/// Five lines, ending inside a route.
const SITE: &str = "[[site]]\nhosts = [\"*\"]\n[[site.route]]\npath = \"/\"\norigins = [\"http://127.0.0.1:3000\"]\n";

fn parse(text: &str) -> Result<Config, Vec<Diagnostic>> {
    Config::parse(text, Path::new("/etc/menshen"))
}

fn first_upstream(config: &Config) -> &Upstream {
    let upstream = config.routes().find_map(|route| match &route.service {
        Service::Proxy(upstream) => Some(&**upstream),
        _ => None,
    });
    upstream.unwrap()
}
