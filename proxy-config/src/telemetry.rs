//! Where logs and traces go, and how long usage is kept.

use std::path::PathBuf;
use std::time::Duration;

use crate::section::Section;

#[derive(Debug, Clone, PartialEq)]
pub struct Telemetry {
    pub access_log: Option<PathBuf>,
    /// A request that takes this long has its trace kept.
    pub slow: Duration,
    pub usage_retention: Duration,
    pub otlp: Option<Otlp>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Otlp {
    /// With its path.
    pub url: String,
    /// The share of ordinary requests that are exported.
    pub sample: f64,
    pub token_file: Option<PathBuf>,
}

impl Default for Telemetry {
    fn default() -> Self {
        Self {
            access_log: None,
            // A door's deadline.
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
            access_log: section.path("access_log"),
            slow: section.get("slow").unwrap_or(default.slow),
            usage_retention: section
                .retention("usage_retention")
                .unwrap_or(default.usage_retention),
            otlp: section.table("telemetry.otlp", Otlp::read).flatten(),
        }
    }
}

impl Otlp {
    fn read(section: &mut Section<'_>) -> Option<Self> {
        const EXAMPLE: &str = "url = \"http://127.0.0.1:4318\"";
        section.require("url", EXAMPLE);
        let sample = section.get("sample").unwrap_or(0.01);
        if !(0.0..=1.0).contains(&sample) {
            section.reject("sample", format!("{sample} is out of range"), "use 0 to 1");
        }
        let token_file = section.file("token_file");
        let url = traces_url(&section.get::<String>("url")?);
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

/// One without a path gets the standard one.
fn traces_url(text: &str) -> Option<String> {
    let url: http::Uri = text.parse().ok()?;
    matches!(url.scheme_str()?, "http" | "https").then(|| match url.path_and_query() {
        Some(path) if path != "/" => text.to_owned(),
        _ => format!("{}/v1/traces", text.trim_end_matches('/')),
    })
}
