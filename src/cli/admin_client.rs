//! Calls a running node's admin API, and prints what it answers.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow};
use http::Method;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proxy_config::{DEFAULT_ADMIN, DEFAULT_DATA_DIR};
use serde_json::Value;
use unicode_width::UnicodeWidthStr;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use zeroize::Zeroizing;

use super::output::{print_line, printable};
use crate::auth::OWNER_TOKEN_FILE;
use crate::store::read_secret;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Room for a 25 MiB photo on a slow link, behind other uploads.
const CALL_TIMEOUT: Duration = Duration::from_secs(120);

/// The flags of every command that talks to a running node.
#[derive(clap::Args)]
pub struct Target {
    /// The node's admin address
    #[arg(long, global = true, value_name = "ADDR", default_value_t = DEFAULT_ADMIN, value_parser = address)]
    admin: SocketAddr,
    /// The node's data folder, which holds its token
    #[arg(long, global = true, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    data_dir: PathBuf,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

fn address(text: &str) -> Result<SocketAddr, String> {
    proxy_config::parse_address(text)
        .map_err(|invalid| format!("{}; {}", invalid.problem, invalid.suggestion))
}

/// A problem document from the node.
#[derive(Debug, thiserror::Error)]
#[error("{} ({})", printable(detail), printable(code))]
pub struct Refused {
    pub status: u16,
    pub code: String,
    pub detail: String,
}

pub struct AdminClient {
    agent: ureq::Agent,
    base: String,
    token: Zeroizing<String>,
    json: bool,
}

impl AdminClient {
    pub fn new(target: &Target) -> anyhow::Result<Self> {
        let file = target.data_dir.join(OWNER_TOKEN_FILE);
        let token = read_secret(&file)?.with_context(|| {
            format!(
                "there is no {}; start `menshen serve` first, or name its data folder with --data-dir",
                file.display()
            )
        })?;
        // A proxy or a redirect would be handed the owner's token.
        let config = ureq::Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_global(Some(CALL_TIMEOUT));
        let (scheme, config) = match target.admin.ip().is_loopback() {
            true => ("http", config),
            false => ("https", config.tls_config(trust(&target.data_dir)?)),
        };
        // A node that listens on every address is on this machine, and its certificate says so.
        let mut address = target.admin;
        match address {
            _ if !address.ip().is_unspecified() => {}
            SocketAddr::V4(_) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
            SocketAddr::V6(_) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        }
        Ok(Self {
            agent: config.build().new_agent(),
            base: format!("{scheme}://{address}"),
            token,
            json: target.json,
        })
    }

    pub fn get(&self, path: &str) -> anyhow::Result<Value> {
        Ok(self.call(Method::GET, path, &[])?.1)
    }

    /// The status and JSON of a success. A refusal is a [`Refused`].
    pub fn call(&self, method: Method, path: &str, body: &[u8]) -> anyhow::Result<(u16, Value)> {
        let base = &self.base;
        let mut request = http::Request::builder()
            .method(method)
            .uri(format!("{base}/v1/{path}"))
            .header("authorization", format!("Bearer {}", *self.token));
        // So that a refusal of a large photo is read, and not lost to a broken pipe.
        if body.len() > 64 << 10 {
            request = request.header("expect", "100-continue");
        }
        let request = request.body(body);
        let request = request.map_err(|_| anyhow!("{OWNER_TOKEN_FILE} does not hold a token"))?;
        let unreachable = |error| {
            anyhow!(
                "no answer from the node at {base}: {error}; is it running, and is --admin right?"
            )
        };
        let mut response = self.agent.run(request).map_err(unreachable)?;
        let status = response.status();
        let body = response.body_mut().read_to_vec().map_err(unreachable)?;

        let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
        match (reply["code"].as_str(), reply["detail"].as_str()) {
            _ if status == 204 || status.is_success() && reply.is_object() => {
                Ok((status.as_u16(), reply))
            }
            (Some(code), Some(detail)) => Err(anyhow!(Refused {
                status: status.as_u16(),
                code: code.to_owned(),
                detail: match status.as_u16() {
                    401 => format!("the node at {base} has another token; is --data-dir right?"),
                    _ => detail.to_owned(),
                },
            })),
            _ => Err(anyhow!(
                "{base} answered {status}, and not as a Menshen admin API does"
            )),
        }
    }

    /// Prints `value` under `--json`, and otherwise `text`.
    pub fn print(&self, value: &Value, text: &str) -> anyhow::Result<()> {
        match self.json {
            true => print_line(&value.to_string()),
            false => print_line(text),
        }
    }

    /// Prints a list of objects, with a column for each of these fields.
    pub fn print_table(&self, rows: &Value, fields: &[&str]) -> anyhow::Result<()> {
        let mut lines: Vec<Vec<String>> = vec![fields.iter().map(|f| f.to_uppercase()).collect()];
        let objects = rows.as_array().into_iter().flatten();
        lines.extend(objects.map(|row| fields.iter().map(|field| cell(&row[field])).collect()));
        let width = |column: usize| {
            let widths = lines.iter().map(|line| line[column].width());
            widths.max().unwrap_or(0)
        };
        let widths: Vec<usize> = (0..fields.len()).map(width).collect();
        let pad = |(cell, width): (&String, &usize)| {
            format!("{cell}{}", " ".repeat(width + 2 - cell.width()))
        };
        let lines = lines.iter().map(|line| {
            let line: String = line.iter().zip(&widths).map(pad).collect();
            line.trim_end().to_owned()
        });
        self.print(rows, &lines.collect::<Vec<_>>().join("\n"))
    }
}

fn trust(data_dir: &Path) -> anyhow::Result<TlsConfig> {
    let file = data_dir.join("ca.pem");
    let unusable = |cause: String| anyhow!("cannot use the node's CA {}: {cause}", file.display());
    let pem = proxy_config::read_text(&file).map_err(|error| unusable(error.to_string()))?;
    let ca = Certificate::from_pem(pem.as_bytes()).map_err(|error| unusable(error.to_string()))?;
    let roots = RootCerts::new_with_certs(&[ca]);
    Ok(TlsConfig::builder().root_certs(roots).build())
}

/// An id as one segment of a path.
pub fn segment(id: &str) -> String {
    utf8_percent_encode(id, NON_ALPHANUMERIC).to_string()
}

pub fn cell(value: &Value) -> String {
    match value {
        Value::String(text) => printable(text),
        Value::Bool(yes) => if *yes { "yes" } else { "no" }.to_owned(),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}
