//! `menshen keys`: create, list, change and revoke managed API keys.

use anyhow::{Result, ensure};
use http::Method;
use menshen_admin::KeyReport;
use menshen_keys::{Budget, BudgetPeriod};
use proxy_config::ApiKey;
use serde::Deserialize;
use serde_json::{Value, json};

use super::admin_client::{AdminArgs, AdminClient};
use super::output::{printable, table};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    target: AdminArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Create a key and show it once
    #[command(alias = "add")]
    Create(Key),
    /// List the keys, with their limits and what they have spent
    List,
    /// Change the limits that are given; "none" removes a rate or budget
    Set(Key),
    /// Revoke a key immediately and end its streams
    Revoke {
        /// The key's name
        #[arg(value_parser = ApiKey::check_name)]
        name: String,
    },
}

#[derive(clap::Args)]
struct Key {
    /// The key's name, as seen in limits, in usage reports and by the origin
    #[arg(value_parser = ApiKey::check_name)]
    name: String,
    /// The models that it may use, like 'gpt-4o,claude-*', or all [default: all]
    #[arg(long, value_name = "MODEL,…", value_parser = parse_models)]
    models: Option<Value>,
    /// Input and output tokens a minute, like 200k
    #[arg(long, value_name = "TOKENS", value_parser = parse_rate)]
    tokens_per_minute: Option<Value>,
    /// Tokens for each day or month in UTC, like 5M/day or 100M/month
    #[arg(long, value_name = "TOKENS/PERIOD", value_parser = parse_budget)]
    budget: Option<Value>,
}

impl Key {
    fn limits(self) -> Value {
        let all = [
            ("models", self.models),
            ("tokens_per_minute", self.tokens_per_minute),
            ("budget", self.budget),
        ];
        (all.into_iter())
            .filter_map(|(name, value)| Some((name, value?)))
            .collect()
    }
}

fn or_none(text: &str, parse: impl FnOnce(&str) -> Result<Value, String>) -> Result<Value, String> {
    match text.trim().eq_ignore_ascii_case("none") {
        true => Ok(Value::Null),
        false => parse(text.trim()),
    }
}

fn parse_models(text: &str) -> Result<Value, String> {
    match &*text.trim().to_lowercase() {
        "all" | "*" => Ok(Value::Null),
        "none" => Err("to allow every model, write all; to allow none, revoke the key".into()),
        _ => Ok(text.split(',').map(str::trim).collect()),
    }
}

fn parse_rate(text: &str) -> Result<Value, String> {
    or_none(text, |text| parse_tokens(text).map(Value::from))
}

fn parse_budget(text: &str) -> Result<Value, String> {
    or_none(text, |text| {
        let (tokens, per) = text.split_once('/').unwrap_or((text, ""));
        let per = <BudgetPeriod as clap::ValueEnum>::from_str(per.trim(), true);
        let per = per.map_err(|_| "end it with /day or /month, like 5M/day")?;
        Ok(json!(Budget {
            tokens: parse_tokens(tokens)?,
            per
        }))
    })
}

fn parse_tokens(text: &str) -> Result<u64, String> {
    let text = text.replace(['_', ' '], "").to_ascii_lowercase();
    let units = [('k', 1e3), ('m', 1e6), ('b', 1e9), ('g', 1e9)];
    let scaled = units
        .iter()
        .find_map(|(unit, scale)| Some((text.strip_suffix(*unit)?, scale)));
    let tokens = match scaled {
        Some((number, scale)) => number
            .parse::<f64>()
            .ok()
            .map(|it| (it * scale).round() as u64),
        None => text.parse().ok(),
    };
    (tokens.filter(|it| *it > 0))
        .ok_or("write a number of tokens over 0, like 50000, 50k or 1.5M".into())
}

/// Its models, its rate and its budget.
fn limits(key: &KeyReport) -> [String; 3] {
    let models = Some(printable(&key.models.join(","))).filter(|it| !it.is_empty());
    let budget = key
        .budget
        .map(|it| format!("{}/{}", it.tokens, it.per.name()));
    [
        models.unwrap_or("all".into()),
        key.tokens_per_minute
            .map_or("none".into(), |it| it.to_string()),
        budget.unwrap_or("none".into()),
    ]
}

fn describe(reply: &Value) -> Result<String> {
    let key = KeyReport::deserialize(reply)?;
    let [models, rate, budget] = limits(&key);
    let secret = key
        .key
        .map(|it| format!("\nCopy the key now; it is not stored:\n  {it}"));
    let (name, secret) = (key.name, secret.unwrap_or_default());
    Ok(format!(
        "{name}: models {models}, tokens-per-minute {rate}, budget {budget}.{secret}"
    ))
}

fn list(keys: &[KeyReport]) -> String {
    if keys.is_empty() {
        return "There are no keys. `menshen keys create NAME` makes one.".into();
    }
    let rows = keys.iter().map(|key| {
        let mut row = vec![
            printable(&key.name),
            key.created_at.strftime("%F").to_string(),
        ];
        match key.revoked_at {
            Some(at) => row.extend(
                [format!("(revoked {})", at.strftime("%F"))]
                    .into_iter()
                    .chain(vec![String::new(); 4]),
            ),
            None => row.extend(
                limits(key)
                    .into_iter()
                    .chain([key.tokens_today, key.tokens_this_month].map(|it| it.to_string())),
            ),
        }
        row
    });
    table(
        &[
            "NAME",
            "CREATED",
            "MODELS",
            "TOKENS/MINUTE",
            "BUDGET",
            "TODAY",
            "THIS MONTH",
        ],
        rows,
    )
}

pub fn run(args: Args) -> Result<()> {
    let node = AdminClient::new(&args.target)?;
    match args.command {
        Command::Create(key) => {
            let (name, mut fields) = (key.name.clone(), key.limits());
            fields["name"] = name.into();
            let (_, reply) = node.send_json(Method::POST, "keys", &fields)?;
            node.print(&reply, &format!("Created {}", describe(&reply)?))
        }
        Command::Set(key) => {
            let (path, changes) = (format!("keys/{}", key.name), key.limits());
            ensure!(
                changes != json!({}),
                "give --models, --tokens-per-minute or --budget"
            );
            let (_, reply) = node.send_json(Method::PATCH, &path, &changes)?;
            node.print(&reply, &describe(&reply)?)
        }
        Command::List => {
            let reply = node.get("keys")?;
            node.print(&reply, &list(&Vec::deserialize(&reply["keys"])?))
        }
        Command::Revoke { name } => {
            node.call(Method::DELETE, &format!("keys/{name}"), &[])?;
            node.print(&json!({ "name": name }), &format!("Revoked key {name}."))
        }
    }
}
