//! `menshen check`: validate a config, and the files that it names.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use jiff::{SignedDuration, Timestamp};
use menshen_net::tls;
use menshen_proxy::ProxyBuilder;
use proxy_config::{
    CertificateFiles, CertificateSource, Config, ConfigError, Diagnostic, HostPattern, Route,
};
use rustls::client::verify_server_name;
use rustls::pki_types::ServerName;
use rustls::server::ParsedCertificate;
use serde_json::{Value, json};

use super::output::print_line;
use crate::node::{Doors, GuardedRoutes, Plugin};

const EXPIRY_WARNING: SignedDuration = SignedDuration::from_hours(14 * 24);

#[derive(clap::Args)]
pub struct Args {
    /// The config file to validate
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

/// Returns the warnings if the config is valid.
fn check(args: &Args) -> Result<Vec<String>> {
    let config = Arc::new(Config::load(&args.file)?);
    let mut warnings = crate::node::warnings(&config);
    // The user who runs the check may lack access to the data folder.
    warnings.extend(
        GuardedRoutes::read(&config)
            .unwrap_or_default()
            .warnings(&config),
    );
    let origins = config.routes().flat_map(Route::upstreams);
    for files in origins.filter_map(|upstream| upstream.client_certificate.as_ref()) {
        warnings.extend(check_certificate(files, &[])?);
    }
    for site in &config.sites {
        if let CertificateSource::Files(files) = &site.tls {
            warnings.extend(check_certificate(files, &site.hosts)?);
        }
    }
    // The data folder is created at startup.
    if let Some(folder) = config
        .telemetry
        .access_log
        .as_deref()
        .and_then(Path::parent)
        && !(folder.as_os_str().is_empty() || folder == config.data_dir || folder.is_dir())
    {
        bail!(
            "there is no folder {} (telemetry.access_log)",
            folder.display()
        );
    }
    Doors::check(&config)?;
    ProxyBuilder::for_dry_run(config)?;
    Ok(warnings)
}

/// Returns the warnings if the certificate is usable.
fn check_certificate(files: &CertificateFiles, hosts: &[HostPattern]) -> Result<Vec<String>> {
    let (key, file) = (tls::read_identity(files)?, files.cert.display());
    let validity = tls::Validity::from_chain(&key);
    validity.check(files)?;
    let own = ParsedCertificate::try_from(key.end_entity_cert()?)?;
    let is_missing = |host: &&HostPattern| {
        let name = ServerName::try_from(host.to_string().replace("*.", "any."));
        name.is_ok_and(|name| verify_server_name(&own, &name).is_err())
    };
    let missing = hosts.iter().filter(is_missing);
    let mut warnings =
        Vec::from_iter(missing.map(|host| format!("the certificate in {file} is not for {host}")));
    if validity.until.duration_since(Timestamp::now()) < EXPIRY_WARNING {
        warnings.push(format!(
            "the certificate in {file} expires at {}",
            validity.until
        ));
    }
    Ok(warnings)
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
