//! What `serve` prints once it is listening: its addresses, and the next commands to type.

use std::env;
use std::net::SocketAddr;
use std::path::Path;

use proxy_config::{
    CertificateSource, Config, DEFAULT_ADMIN, DEFAULT_DATA_DIR, HostPattern, Listener, QuicStack,
    Service,
};
use serde_json::json;

use crate::cli::output::shell_word;
use crate::node::Node;

pub fn json(config: &Config, node: &Node) -> String {
    let listeners = config.listeners.iter().zip(node.addresses()).map(|(listener, address)| {
        json!({ "address": address, "tls": listener.tls, "http3": listener.quic != QuicStack::Off })
    });
    let listeners: Vec<_> = listeners.collect();
    json!({ "listeners": listeners, "admin": node.admin_address(), "console": console(node), "ca": node.ca_file().to_string_lossy() })
        .to_string()
}

pub fn text(config: &Config, node: &Node) -> String {
    let mut lines = vec![
        format!("Menshen {} is serving", env!("CARGO_PKG_VERSION")),
        String::new(),
    ];
    let listeners = || config.listeners.iter().zip(node.addresses());
    for (listener, address) in listeners() {
        let protocols = if listener.quic == QuicStack::Off {
            ""
        } else {
            "HTTP/3, "
        };
        lines.push(format!(
            "  listen  {}  ({protocols}HTTP/2, HTTP/1.1)",
            url(listener.tls, address)
        ));
    }
    let ca = shell_word(&node.ca_file());
    let token = shell_word(
        &config
            .data_dir
            .join(menshen_runtime::token::OWNER_TOKEN_FILE),
    );
    lines.push(format!("  admin   {}  (token in {token})", admin(node)));
    lines.push(format!("  CA      {ca}"));
    lines.extend(match console(node) {
        Some(link) => Some(format!(
            "\nOpen the console. This link works once, for 15 minutes:\n\n  {link}"
        )),
        None => cfg!(feature = "faces")
            .then(|| "\nFor a link to the console, run: menshen console".to_owned()),
    });

    let gates = config.sites.iter().find_map(|site| {
        Some((
            site,
            site.routes
                .iter()
                .find(|route| route.service == Service::Gates)?,
        ))
    });
    let http3 = listeners().find(|(listener, _): &(&Listener, _)| listener.quic != QuicStack::Off);
    if let Some(((site, route), (_, address))) = gates.zip(http3).filter(|_| config.fleet.is_none())
    {
        let program = shell_word(Path::new(
            &env::args_os().next().unwrap_or("menshen".into()),
        ));
        let mut target = String::new();
        if node.admin_address() != DEFAULT_ADMIN {
            target += &format!(
                " --admin {}",
                shell_word(Path::new(&node.admin_address().to_string()))
            );
        }
        if config.data_dir != Path::new(DEFAULT_DATA_DIR) {
            target += &format!(" --data-dir {}", shell_word(&config.data_dir));
        }
        let path = if route.path == "/v1/" {
            ""
        } else {
            &route.path
        };
        let base = match site
            .hosts
            .iter()
            .find(|host| **host == HostPattern::Any)
            .or(site.hosts.first())
        {
            Some(HostPattern::Exact(name)) if name.contains(':') => {
                format!("https://[{name}]:{}", address.port())
            }
            Some(HostPattern::Exact(name)) => format!("https://{name}:{}", address.port()),
            Some(HostPattern::Wildcard(name)) => format!("https://gates.{name}:{}", address.port()),
            _ => url(true, address),
        };
        let node = shell_word(Path::new(&(base + path)));
        let trust = if site.tls == CertificateSource::NodeCa {
            format!(" --ca {ca}")
        } else {
            String::new()
        };
        lines.extend([
            "\nOr, in another terminal in this folder, with a photo of yourself:\n".to_owned(),
            format!("  {program} people add me --name \"My Name\" --consent me.jpg{target}"),
            format!("  {program} gates add lobby --token-file gate.token{target}"),
            format!("  {program} gate --node {node} --token-file gate.token{trust} me.jpg"),
        ]);
    }
    lines.join("\n") + "\n"
}

fn admin(node: &Node) -> String {
    url(
        !node.admin_address().ip().is_loopback(),
        node.admin_address(),
    )
}

/// `None` under systemd, because users who may not sign in can read the journal.
fn console(node: &Node) -> Option<String> {
    env::var_os("JOURNAL_STREAM")
        .is_none()
        .then(|| Some(admin(node) + &node.console_path()?))?
}

fn url(tls: bool, address: SocketAddr) -> String {
    let scheme = if tls { "https" } else { "http" };
    match address.ip().is_unspecified() {
        true => format!("{scheme}://localhost:{}", address.port()),
        false => format!("{scheme}://{address}"),
    }
}
