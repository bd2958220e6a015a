//! `menshen sign`: make a URL for a route with `signed_urls`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use jiff::{Span, ZonedDateTime};
use menshen_proxy::UrlSigner;

use super::output::print_line;

#[derive(clap::Args)]
pub struct Args {
    /// The whole URL, escaped as a browser sends it
    url: String,
    /// The file that holds the route's secret
    #[arg(long, value_name = "FILE")]
    secret_file: PathBuf,
    /// How long it works, like 10m or 7d
    #[arg(long, value_name = "TIME", default_value = "1h")]
    valid_for: Span,
}

pub fn run(args: Args) -> Result<()> {
    const ADVICE: &str = "write the whole URL, like https://example.com/a%20b.mp4";
    let secret = proxy_config::read_text(&args.secret_file)
        .with_context(|| format!("cannot read {}", args.secret_file.display()))?;
    let is_escaped = args
        .url
        .bytes()
        .all(|it| it.is_ascii_graphic() && it != b'#');
    ensure!(
        is_escaped,
        "escape the URL as a browser sends it, like https://example.com/a%20b.mp4"
    );
    let url: http::Uri = args.url.parse().context(ADVICE)?;
    let (scheme, authority) = url.scheme().zip(url.authority()).context(ADVICE)?;
    let expires = ZonedDateTime::now()
        .checked_add(args.valid_for)?
        .timestamp()
        .as_second();
    let target = UrlSigner::new(&[secret.trim()]).sign(authority.as_str(), &url, expires);
    print_line(&format!("{scheme}://{authority}{target}"))
}
