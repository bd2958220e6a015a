//! `menshen console`.

use http::Method;
use serde_json::json;

use crate::cli::admin_client::{AdminArgs, AdminClient};
use crate::cli::output::cell;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: AdminArgs,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let node = AdminClient::new(&args.target)?;
    let (_, link) = node.call(Method::POST, "session/links", &[])?;
    let url = node.base.to_owned() + &cell(&link["path"]);
    node.print(
        &json!({ "url": url, "expires_at": link["expires_at"] }),
        &url,
    )
}
