//! `menshen explain`: show what a request would get, from a config file or from a running node.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use http::Method;
use menshen_proxy::{Explainer, ProxyBuilder, Question};
use proxy_config::Config;
use serde_json::Value;

use super::admin_client::{AdminArgs, AdminClient};
use super::output::{cell, print_line};

#[derive(clap::Args)]
pub struct Args {
    /// The request's URL, such as https://example.com/images/logo.png?v=2
    url: String,
    /// The request's method [default: GET]
    #[arg(long, short = 'X')]
    method: Option<String>,
    /// A request header, as "Name: value"; may be repeated
    #[arg(long, short = 'H', value_name = "HEADER")]
    header: Vec<String>,
    /// The client's IP address [default: 127.0.0.1]
    #[arg(long, value_name = "IP")]
    client: Option<IpAddr>,
    /// Read this config file instead of asking the running node
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    target: AdminArgs,
}

pub fn run(args: Args) -> Result<()> {
    let question = Question {
        url: args.url,
        method: args.method,
        headers: args.header,
        client: args.client,
    };
    let found = match &args.config {
        Some(file) => {
            let explainer =
                Explainer::new(ProxyBuilder::for_dry_run(Arc::new(Config::load(file)?))?.into());
            // Only a node knows its gates' tokens.
            serde_json::to_value(explainer.explain(&question, |_| None)?)?
        }
        None => {
            let node = AdminClient::new(&args.target)?;
            node.call(Method::POST, "explain", &serde_json::to_vec(&question)?)?
                .1
        }
    };
    print_line(&match args.target.json {
        true => found.to_string(),
        false => text(&found),
    })
}

fn text(found: &Value) -> String {
    let each = |field: &str, show: fn(&Value) -> String| match &found[field] {
        Value::Null => Vec::new(),
        Value::Array(items) => items.iter().map(show).collect(),
        one => vec![show(one)],
    };
    let limits = Some(each("limits", limit)).filter(|limits| !limits.is_empty());
    let rows = [
        ("Site", each("site", cell)),
        ("Route", each("route", cell)),
        ("API key", each("key", cell)),
        ("Requires", each("requires", cell)),
        ("Refused", each("refusal", refusal)),
        ("Service", each("service", cell)),
        ("Target", each("target", cell)),
        ("Origins", each("origins", cell)),
        ("Cache", each("cache", cell)),
        ("Cache key", each("cache_key", cell)),
        ("Timeouts", each("timeouts", timeout)),
        ("Limits", limits.unwrap_or(vec!["none".to_owned()])),
    ];
    let lines = rows.into_iter().flat_map(|(title, lines)| {
        let titles = [title].into_iter().chain(std::iter::repeat(""));
        titles
            .zip(lines)
            .map(|(title, line)| format!("{title:<11}{line}"))
    });
    lines.collect::<Vec<_>>().join("\n")
}

fn refusal(problem: &Value) -> String {
    let [status, code, detail] = ["status", "code", "detail"].map(|field| cell(&problem[field]));
    format!("{status} {code}: {detail}")
}

fn timeout(timeout: &Value) -> String {
    let seconds = timeout["seconds"].as_f64().unwrap_or_default();
    let length = Duration::try_from_secs_f64(seconds).unwrap_or_default();
    format!("{} {length:?}", cell(&timeout["name"]))
}

fn limit(limit: &Value) -> String {
    let unit = if limit["setting"] == "bandwidth_limit" {
        " bytes"
    } else {
        ""
    };
    let amount = match limit["per_second"].as_f64() {
        Some(rate) => format!("{rate}{unit} a second, burst {}", limit["burst"]),
        None => format!("{} at once", limit["max"]),
    };
    let whose = match &limit["counted_for"] {
        Value::Null => String::new(),
        who => format!(", for {}", cell(who)),
    };
    format!("{}: {amount}{whose}", cell(&limit["name"]))
}
