//! Where logs and traces go, and how long usage is kept.

use std::path::PathBuf;
use std::time::Duration;

use crate::InvalidValue;
use crate::section::Section;
use crate::value::{Choice, Value, choice};

pub const ACCESS_LOG_FIELDS: [&str; 31] = [
    "started_at",
    "trace_id",
    "span_id",
    "site",
    "route",
    "origin",
    "key",
    "gate",
    "client",
    "protocol",
    "method",
    "host",
    "path",
    "query",
    "status",
    "grpc_status",
    "outcome",
    "error",
    "origin_failures",
    "cache",
    "decision",
    "reason",
    "bytes_in",
    "bytes_out",
    "latency_ms",
    "duration_ms",
    "round_trip_ms",
    "generation",
    "stages",
    "user_agent",
    "referer",
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum LogFormat {
    Json,
    /// Apache's and nginx's.
    Combined,
}

impl Choice for LogFormat {
    const EXAMPLE: &str = "\"combined\"";
    const WORDS: &[(&str, Self)] = &[("json", Self::Json), ("combined", Self::Combined)];
}

#[derive(Clone)]
struct LogField(&'static str);

impl Value for LogField {
    const EXAMPLE: &str = "\"status\"";

    fn read(value: &toml::de::DeValue<'_>) -> Result<Self, InvalidValue> {
        choice(value, &ACCESS_LOG_FIELDS.map(|name| (name, Self(name))))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Telemetry {
    pub access_log: Option<PathBuf>,
    pub access_log_format: LogFormat,
    /// Empty for all.
    pub access_log_fields: Vec<&'static str>,
    pub access_log_query: bool,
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
            access_log_format: LogFormat::Json,
            access_log_fields: Vec::new(),
            access_log_query: false,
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
        const PAGE: &str = "telemetry.md#the-access-log";
        let format = section
            .key("access_log_format", "Or `\"combined\"`.")
            .doc_link(PAGE)
            .get_or(default.access_log_format);
        let fields = section
            .key("access_log_fields", "The JSON's fields, in order.")
            .describe_default("All")
            .doc_link(PAGE)
            .list();
        if format == LogFormat::Combined && !fields.is_empty() {
            section.reject(
                "access_log_fields",
                "the combined format has fixed fields",
                "remove one of the two lines",
            );
        }
        let fields = Vec::from_iter(fields.into_iter().map(|LogField(name)| name));
        Self {
            access_log_query: section
                .key("access_log_query", "Logs queries, which may hold secrets.")
                .doc_link(PAGE)
                .get_or(fields.contains(&"query")),
            access_log_format: format,
            access_log_fields: fields,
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
