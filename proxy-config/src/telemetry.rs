//! Where logs and traces go, and how long usage is kept.

use std::path::PathBuf;
use std::time::Duration;

use crate::section::Section;

#[derive(Debug, Clone, PartialEq)]
pub struct Telemetry {
    pub access_log: Option<PathBuf>,
    pub slow: Duration,
    pub usage_retention: Duration,
    pub otlp: Option<Otlp>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Otlp {
    /// Includes the path.
    pub url: String,
    pub sample: f64,
    pub token_file: Option<PathBuf>,
}

impl Default for Telemetry {
    fn default() -> Self {
        Self {
            access_log: None,
            // The default `access_deadline`.
            slow: Duration::from_millis(800),
            // A year, and a month in which to bill it.
            usage_retention: Duration::from_secs(400 * 86_400),
            otlp: None,
        }
    }
}

impl Telemetry {
    pub(crate) fn read(section: &mut Section<'_>) -> Self {
        let default = Self::default();
        Self {
            access_log: section
                .key("access_log", "A file, or `\"/dev/stdout\"`.")
                .path(),
            slow: section
                .key("slow", "The node keeps traces of slower requests.")
                .get_or(default.slow),
            usage_retention: section
                .key("usage_retention", "How long usage is kept.")
                .doc_link("telemetry.md#usage")
                .retention_or(default.usage_retention),
            otlp: section
                .key("telemetry.otlp", "Exports traces.")
                .doc_link("telemetry.md")
                .table(Otlp::read)
                .flatten(),
        }
    }
}

impl Otlp {
    fn read(section: &mut Section<'_>) -> Option<Self> {
        const EXAMPLE: &str = "url = \"http://127.0.0.1:4318\"";
        section.require("url", EXAMPLE);
        let url = section
            .key("url", "The collector's OTLP/HTTP address.")
            .get::<String>();
        let sample = section
            .key("sample", "The share of ordinary requests exported.")
            .get_or(0.01);
        if !(0.0..=1.0).contains(&sample) {
            section.reject("sample", format!("{sample} is out of range"), "use 0 to 1");
        }
        let token_file = section.key("token_file", "Holds a bearer token.").file();
        let url = traces_url(&url?);
        if url.is_none() {
            let suggestion = format!("name the collector's OTLP/HTTP port, as in {EXAMPLE}");
            section.reject("url", "this is not an http or https URL", suggestion);
        }
        Some(Self {
            url: url?,
            sample,
            token_file,
        })
    }
}

/// Adds the standard path to a URL that has none.
fn traces_url(text: &str) -> Option<String> {
    let url: http::Uri = text.parse().ok()?;
    matches!(url.scheme_str()?, "http" | "https").then(|| match url.path_and_query() {
        Some(path) if path != "/" => text.to_owned(),
        _ => format!("{}/v1/traces", text.trim_end_matches('/')),
    })
}
