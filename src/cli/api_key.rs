//! `menshen api-key`: make a key for a route's `api_keys`.

use anyhow::Result;
use aws_lc_rs::digest::{SHA256, digest};
use menshen_runtime::token::Token;
use proxy_config::ApiKey;
use serde_json::json;

use super::output::print_line;

#[derive(clap::Args)]
pub struct Args {
    /// The key's name, as seen in limits, in usage reports and by the origin
    #[arg(value_parser = ApiKey::check_name)]
    name: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(Args { name, json }: Args) -> Result<()> {
    let token = Token::generate();
    let key = token.reveal();
    let hash = format!("sha256:{}", hex::encode(digest(&SHA256, key.as_bytes())));
    print_line(&match json {
        true => json!({ "name": name, "key": key, "hash": hash }).to_string(),
        false => format!(
            "Copy the key now; it is not stored:\n  {key}\n\
             Add this line to the route, and reload:\n  api_keys.{name} = \"{hash}\""
        ),
    })
}
