//! What `serve` prints once it is listening: its addresses, and the next commands to type.

use std::env;
use std::net::SocketAddr;
use std::path::Path;

use proxy_config::{Config, DEFAULT_ADMIN, DEFAULT_DATA_DIR, Listener, QuicStack, Service};
use serde_json::json;

use crate::node::Node;

pub fn json(config: &Config, node: &Node) -> String {
    let listeners = config.listeners.iter().zip(&node.addresses).map(|(listener, address)| {
        json!({ "address": address, "tls": listener.tls, "http3": listener.quic != QuicStack::Off })
    });
    let listeners: Vec<_> = listeners.collect();
    json!({ "listeners": listeners, "admin": node.admin, "ca": node.ca_file().to_string_lossy() })
        .to_string()
}

pub fn text(config: &Config, node: &Node) -> String {
    let mut lines = vec![
        format!("Menshen {} is serving", env!("CARGO_PKG_VERSION")),
        String::new(),
    ];
    let listeners = || config.listeners.iter().zip(&node.addresses);
    for (listener, address) in listeners() {
        let protocols = if listener.quic == QuicStack::Off {
            ""
        } else {
            "HTTP/3, "
        };
        lines.push(format!(
            "  listen  {}  ({protocols}HTTP/2, HTTP/1.1)",
            url(listener.tls, *address)
        ));
    }
    let (ca, token) = (
        word(&node.ca_file()),
        word(&config.data_dir.join(crate::auth::OWNER_TOKEN_FILE)),
    );
    lines.push(format!(
        "  admin   {}  (token in {token})",
        url(!node.admin.ip().is_loopback(), node.admin)
    ));
    lines.push(format!("  CA      {ca}"));

    let gates = config
        .routes()
        .find(|route| route.service == Service::Gates);
    let http3 = listeners().find(|(listener, _): &(&Listener, _)| listener.quic != QuicStack::Off);
    if let Some((route, (_, address))) = gates.zip(http3) {
        let program = word(Path::new(
            &env::args_os().next().unwrap_or("menshen".into()),
        ));
        let mut target = String::new();
        if node.admin != DEFAULT_ADMIN {
            target += &format!(" --admin {}", word(Path::new(&node.admin.to_string())));
        }
        if config.data_dir != Path::new(DEFAULT_DATA_DIR) {
            target += &format!(" --data-dir {}", word(&config.data_dir));
        }
        let path = if route.path == "/v1/" {
            ""
        } else {
            &route.path
        };
        let node = word(Path::new(&(url(true, *address) + path)));
        lines.extend([
            "\nNext, in another terminal in this folder, with a photo of yourself:\n".to_owned(),
            format!("  {program} people add me --name \"My Name\" --consent me.jpg{target}"),
            format!("  {program} gates add lobby --token-file gate.token{target}"),
            format!("  {program} gate --node {node} --token-file gate.token --ca {ca} me.jpg"),
        ]);
    }
    lines.join("\n") + "\n"
}

fn url(tls: bool, address: SocketAddr) -> String {
    let scheme = if tls { "https" } else { "http" };
    match address.ip().is_unspecified() {
        true => format!("{scheme}://localhost:{}", address.port()),
        false => format!("{scheme}://{address}"),
    }
}

/// As one word of a shell command.
fn word(text: &Path) -> String {
    let text = text.to_string_lossy();
    match text
        .chars()
        .all(|c| c.is_alphanumeric() || "/._-:".contains(c))
    {
        true => text.into_owned(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}
