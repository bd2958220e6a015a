//! A blocking client for a running node's admin API.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow};
use http::Method;
use menshen_runtime::files::read_secret;
use menshen_runtime::token::OWNER_TOKEN_FILE;
use proxy_config::{DEFAULT_ADMIN, DEFAULT_DATA_DIR};
use serde::Serialize;
use serde_json::Value;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use zeroize::Zeroizing;

use super::output::{cell, print_line, printable, table, warn};

type Response = http::Response<ureq::Body>;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The largest frame size that a node can be configured to accept.
const MAX_RESPONSE_BYTES: u64 = 256 << 20;
/// Long enough for a 25 MiB photo on a slow link, queued behind other uploads.
pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(120);

/// The flags of every command that talks to a running node.
#[derive(clap::Args)]
pub struct AdminArgs {
    /// The address of the node's admin API
    #[arg(long, global = true, value_name = "ADDR", default_value_t = DEFAULT_ADMIN, value_parser = address)]
    admin: SocketAddr,
    /// The node's data folder, which holds the owner's token
    #[arg(long, global = true, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
    data_dir: PathBuf,
    /// Use the token in this file (from `menshen tokens add`) instead of the owner's
    #[arg(
        long,
        global = true,
        value_name = "FILE",
        env = "MENSHEN_ADMIN_TOKEN_FILE"
    )]
    admin_token_file: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

fn address(text: &str) -> Result<SocketAddr, String> {
    proxy_config::parse_address(text)
        .map_err(|invalid| format!("{}; {}", invalid.problem, invalid.suggestion))
}

/// A problem document from the node.
#[derive(Debug, thiserror::Error)]
#[error("{} ({})", printable(detail), printable(code))]
pub struct ApiError {
    pub status: u16,
    pub code: String,
    pub detail: String,
}

pub struct AdminClient {
    agent: ureq::Agent,
    pub base: String,
    token: Zeroizing<String>,
    /// What to tell the user after a 401.
    unauthorized_hint: &'static str,
    pub json: bool,
}

impl AdminClient {
    pub fn new(target: &AdminArgs) -> anyhow::Result<Self> {
        let (file, if_missing, unauthorized_hint) = match &target.admin_token_file {
            Some(file) => (
                file.clone(),
                "make one with `menshen tokens add`",
                "does not take this token: it is wrong, has expired, or was revoked",
            ),
            None => (
                target.data_dir.join(OWNER_TOKEN_FILE),
                "start `menshen serve` first, or name its data folder with --data-dir",
                "has another token; is --data-dir right?",
            ),
        };
        let token = read_secret(&file).with_context(|| format!("cannot use {}", file.display()))?;
        let token =
            token.with_context(|| format!("there is no {}; {if_missing}", file.display()))?;
        // A proxy or a redirect would receive the owner's token.
        let config = ureq::Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_connect(Some(CONNECT_TIMEOUT));
        let (scheme, config) = match target.admin.ip().is_loopback() {
            true => ("http", config),
            false => (
                "https",
                config.tls_config(node_tls_config(&target.data_dir)?),
            ),
        };
        // A wildcard address means this machine, and the node's certificate covers localhost.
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
            unauthorized_hint,
            json: target.json,
        })
    }

    pub fn get(&self, path: &str) -> anyhow::Result<Value> {
        Ok(self.call(Method::GET, path, &[])?.1)
    }

    pub fn send_json(
        &self,
        method: Method,
        path: &str,
        body: &impl Serialize,
    ) -> anyhow::Result<(u16, Value)> {
        self.call(method, path, &serde_json::to_vec(body)?)
    }

    /// Returns the status and JSON body on success, and an [`ApiError`] for a problem document.
    pub fn call(&self, method: Method, path: &str, body: &[u8]) -> anyhow::Result<(u16, Value)> {
        self.parse_response(self.send((method, path), None, body, Some(CALL_TIMEOUT))?)
    }

    pub(super) fn send(
        &self,
        (method, path): (Method, &str),
        version: Option<&str>,
        body: &[u8],
        timeout: Option<Duration>,
    ) -> anyhow::Result<Response> {
        let base = &self.base;
        let mut request = http::Request::builder()
            .method(method)
            .uri(format!("{base}/v1/{path}"))
            .header("authorization", format!("Bearer {}", *self.token));
        if let Some(version) = version {
            request = request.header("if-match", format!("\"{version}\""));
        }
        // Otherwise a broken pipe could hide the error response to a large upload.
        if body.len() > 64 << 10 {
            request = request.header("expect", "100-continue");
        }
        let request = request.body(body);
        let request = request.map_err(|_| anyhow!("the token's file does not hold a token"))?;
        let request = self
            .agent
            .configure_request(request)
            .timeout_global(timeout);
        (self.agent.run(request.build())).map_err(|error| self.connection_error(error))
    }

    fn connection_error(&self, error: ureq::Error) -> anyhow::Error {
        let base = &self.base;
        anyhow!("no answer from the node at {base}: {error}; is it running, and is --admin right?")
    }

    pub(super) fn parse_response(&self, mut response: Response) -> anyhow::Result<(u16, Value)> {
        let (base, status) = (&self.base, response.status());
        let body = response.body_mut().with_config().limit(MAX_RESPONSE_BYTES);
        let body = body
            .read_to_vec()
            .map_err(|error| self.connection_error(error))?;
        let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
        match (reply["code"].as_str(), reply["detail"].as_str()) {
            _ if status == 204 || status.is_success() && reply.is_object() => {
                let notices = reply["notices"].as_array().into_iter().flatten();
                notices.flat_map(Value::as_str).for_each(warn);
                Ok((status.as_u16(), reply))
            }
            (Some("alters_the_past"), Some(detail)) => {
                match self.json {
                    true => self.print(&reply, "")?,
                    false => self.print_table(&reply["days"], &ALTERED_DAY_COLUMNS)?,
                }
                Err(anyhow!("{} (alters_the_past)", printable(detail)))
            }
            (Some(code), Some(detail)) => Err(anyhow!(ApiError {
                status: status.as_u16(),
                code: code.to_owned(),
                detail: match status.as_u16() {
                    401 => format!("the node at {base} {}", self.unauthorized_hint),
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
        let titles: Vec<_> = fields.iter().map(|field| field.to_uppercase()).collect();
        let objects = rows.as_array().into_iter().flatten();
        let cells = objects.map(|row| fields.iter().map(|field| cell(&row[field])).collect());
        let head: Vec<_> = titles.iter().map(String::as_str).collect();
        self.print(rows, &table(&head, cells))
    }
}

fn node_tls_config(data_dir: &Path) -> anyhow::Result<TlsConfig> {
    let file = data_dir.join("ca.pem");
    let unusable = |cause: String| anyhow!("cannot use the node's CA {}: {cause}", file.display());
    let pem = proxy_config::read_bytes(&file).map_err(|error| unusable(error.to_string()))?;
    let ca = Certificate::from_pem(&pem).map_err(|error| unusable(error.to_string()))?;
    let roots = RootCerts::new_with_certs(&[ca]);
    Ok(TlsConfig::builder().root_certs(roots).build())
}

/// Appends the object's non-null fields to the route as a query string.
pub fn query(route: &str, fields: Value) -> String {
    let mut query = form_urlencoded::Serializer::new(String::new());
    for (name, value) in fields.as_object().into_iter().flatten() {
        match value {
            Value::Null => continue,
            Value::String(text) => query.append_pair(name, text),
            other => query.append_pair(name, &other.to_string()),
        };
    }
    format!("{route}?{}", query.finish())
}

/// The columns that preview the past days that a change would alter.
pub const ALTERED_DAY_COLUMNS: [&str; 5] = ["id", "name", "date", "was", "becomes"];
