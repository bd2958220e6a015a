//! `menshen gate`: act as a gate for one attempt.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use http::HeaderValue;

use super::output::{print_line, printable};
use crate::client::{Attempt, Gate, NodeUrl};
use crate::net::tls;
use crate::store::read_secret;

/// Well over what a node takes, so that the node is the one to name its limit.
const MAX_PHOTO: u64 = 64 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// A node to ask, with the path of its gates route if that is not /v1/; repeat it to name stand-ins
    #[arg(long = "node", value_name = "URL", required = true)]
    nodes: Vec<NodeUrl>,
    /// The file with this gate's token, from `menshen gates add`
    #[arg(long, value_name = "FILE")]
    token_file: PathBuf,
    /// The certificate to trust, such as the node's data/ca.pem [default: the system's]
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// What the attempt is for
    #[arg(long, default_value = "access", value_parser = ["access", "attendance", "visitor"])]
    purpose: String,
    /// Print JSON, which this command always does
    #[arg(long)]
    json: bool,
    /// The frames of one attempt
    #[arg(value_name = "PHOTO", required = true)]
    photos: Vec<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let token_file = args.token_file.display();
    let token = read_secret(&args.token_file)?.with_context(|| {
        format!("there is no {token_file}; make one with `menshen gates add ID --token-file FILE`")
    })?;
    let mut authorization = HeaderValue::try_from(format!("Bearer {}", *token))
        .map_err(|_| anyhow!("{token_file} does not hold a token"))?;
    authorization.set_sensitive(true);
    let tls = tls::client(tls::roots(args.ca.as_deref())?, &[tls::HTTP3]);
    let gate = Gate {
        nodes: args.nodes,
        authorization,
        tls,
    };
    let frames = args
        .photos
        .iter()
        .map(|photo| read_photo(photo))
        .collect::<Result<_>>()?;
    let attempt = Attempt::new(&args.purpose, frames);

    let runtime = crate::node::runtime()?;
    let printed = runtime.block_on(async {
        let decision = gate
            .decide(&attempt)
            .await
            .map_err(|error| anyhow!(printable(&error.to_string())));
        let printed = decision.and_then(|decision| print_line(&decision.to_string()));
        // Lets the closing packet leave, so that the node need not time the connection out.
        tokio::time::sleep(Duration::from_millis(1)).await;
        printed
    });
    runtime.shutdown_background();
    printed
}

fn read_photo(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_PHOTO + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        bytes.len() as u64 <= MAX_PHOTO,
        "{} is over {} MiB",
        path.display(),
        MAX_PHOTO >> 20
    );
    Ok(bytes)
}
