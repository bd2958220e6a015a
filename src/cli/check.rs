//! `menshen check`: validate a config, and the certificate files that it names.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use proxy_config::{Config, ConfigError, Diagnostic};
use serde_json::{Value, json};

use super::output::print_line;
use crate::net::tls;
use crate::proxy::Blueprint;

#[derive(clap::Args)]
pub struct Args {
    /// The config file
    file: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let checked = check(&args);
    if args.json {
        let errors = checked.as_ref().err().map(errors).unwrap_or_default();
        let warnings = checked.as_deref().unwrap_or_default();
        print_line(
            &json!({ "valid": checked.is_ok(), "errors": errors, "warnings": warnings })
                .to_string(),
        )?;
        return checked
            .map(drop)
            .map_err(|_| anyhow!("{} is not valid", args.file.display()));
    }
    for warning in checked? {
        print_line(&format!("warning: {warning}"))?;
    }
    print_line(&format!("{} is valid", args.file.display()))
}

/// The warnings of a valid config.
fn check(args: &Args) -> Result<Vec<&'static str>> {
    let config = Arc::new(Config::load(&args.file)?);
    for files in config.sites.iter().filter_map(|site| site.tls.as_ref()) {
        tls::read_identity(files)?;
    }
    Blueprint::new(config.clone())?;
    Ok(config.warnings())
}

fn errors(error: &anyhow::Error) -> Vec<Value> {
    let placed = |Diagnostic {
                      line,
                      column,
                      problem,
                      suggestion,
                  }: &Diagnostic| {
        json!({ "line": line, "column": column, "problem": problem, "suggestion": suggestion })
    };
    match error.downcast_ref() {
        Some(ConfigError::Mistakes { mistakes, .. }) => mistakes.iter().map(placed).collect(),
        _ => vec![json!({ "problem": format!("{error:#}") })],
    }
}
