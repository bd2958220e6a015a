//! `menshen purge`: drop objects from a running node's cache.

use http::Method;
use serde_json::json;

use super::admin_client::{AdminArgs, AdminClient};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true))]
pub struct Args {
    /// Purge every variant of this URL
    #[arg(group = "what")]
    url: Option<String>,
    /// Purge every URL that starts with this, such as https://example.com/images/
    #[arg(long, group = "what", value_name = "URL")]
    prefix: Option<String>,
    /// Purge every object with this tag in its Cache-Tag or Surrogate-Key header
    #[arg(long, group = "what")]
    tag: Option<String>,
    /// Mark the objects stale instead of removing them, so they can be revalidated or served stale
    #[arg(long)]
    soft: bool,
    #[command(flatten)]
    target: AdminArgs,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let node = AdminClient::new(&args.target)?;
    let order =
        json!({ "url": args.url, "prefix": args.prefix, "tag": args.tag, "soft": args.soft });
    let (_, reply) = node.call(Method::POST, "purge", order.to_string().as_bytes())?;
    let count = &reply["purged"];
    let done = if args.soft { "Made stale" } else { "Purged" };
    let starred = [&args.url, &args.prefix]
        .into_iter()
        .flatten()
        .any(|url| url.ends_with('*'));
    let end = match count.as_u64() {
        Some(0) if starred => "s. A * is not a wildcard; give --prefix the part before it.",
        Some(1) => ".",
        _ => "s.",
    };
    node.print(&reply, &format!("{done}: {count} object{end}"))
}
