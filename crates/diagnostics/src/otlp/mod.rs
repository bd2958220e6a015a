//! Sends traces to a collector, as OTLP over HTTP with protobuf.

mod spans;

use std::cell::Cell;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail};
use http::HeaderValue;
use http::header::RETRY_AFTER;
use menshen_metrics::{Counter, Record};
use menshen_runtime::log::Throttle;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use prost::Message;
use proxy_config::Otlp;
use ureq::Agent;
use ureq::tls::TlsConfig;

const TIMEOUT: Duration = Duration::from_secs(10);
/// The delays before each retry of a batch.
const BACKOFF: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];

const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);

pub(super) struct Exporter {
    agent: Agent,
    url: String,
    authorization: Option<HeaderValue>,
    host: String,
    not_before: Cell<Instant>,
    rejected: Counter,
    log: Throttle,
}

impl Exporter {
    pub fn new(settings: &Otlp, trust: TlsConfig, rejected: Counter) -> Result<Self> {
        let bearer = |file: &std::path::PathBuf| {
            let read = || -> Result<HeaderValue> {
                let token = proxy_config::read_text(file)?;
                Ok(format!("Bearer {}", token.trim()).try_into()?)
            };
            read().with_context(|| format!("cannot read a token from {}", file.display()))
        };
        let config = Agent::config_builder()
            .tls_config(trust)
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_global(Some(TIMEOUT));
        Ok(Self {
            agent: config.build().new_agent(),
            not_before: Instant::now().into(),
            rejected,
            log: Throttle::default(),
            url: settings.url.clone(),
            authorization: settings.token_file.as_ref().map(bearer).transpose()?,
            host: gethostname::gethostname().to_string_lossy().into_owned(),
        })
    }

    pub fn export(&self, records: &[Record]) -> Result<()> {
        let body = spans::request(records, &self.host).encode_to_vec();
        let mut backoff = BACKOFF.into_iter();
        loop {
            let answer = self.post(&body);
            let worth_retrying = matches!(answer, Err(_) | Ok(429 | 502..=504));
            match (backoff.next().filter(|_| worth_retrying), answer) {
                (Some(wait), _) => self.not_before.update(|at| at.max(Instant::now() + wait)),
                (None, Ok(200..300)) => return Ok(()),
                (None, Ok(status)) => bail!("the collector answered {status} (telemetry.otlp)"),
                (None, Err(error)) => {
                    bail!("no answer from the collector (telemetry.otlp): {error}")
                }
            }
        }
    }

    fn post(&self, body: &[u8]) -> Result<u16, ureq::Error> {
        thread::sleep(
            self.not_before
                .get()
                .saturating_duration_since(Instant::now()),
        );
        let mut request = (self.agent.post(&self.url)).content_type("application/x-protobuf");
        if let Some(authorization) = &self.authorization {
            request = request.header("authorization", authorization);
        }
        let mut response = request.send(body)?;
        if let Some(wait) = response
            .headers()
            .get(RETRY_AFTER)
            .and_then(parse_retry_after)
        {
            self.not_before
                .set(Instant::now() + wait.min(MAX_RETRY_AFTER));
        }
        let reply = response.body_mut().read_to_vec().unwrap_or_default();
        if response.status().is_success()
            && let Ok(ExportTraceServiceResponse {
                partial_success: Some(it),
            }) = ExportTraceServiceResponse::decode(&reply[..])
            && let Ok(count @ 1..) = u64::try_from(it.rejected_spans)
        {
            self.rejected.add(count);
            if self.log.allows() {
                tracing::warn!(
                    "the collector rejected {count} spans (telemetry.otlp): {:.200?}",
                    it.error_message
                );
            }
        }
        Ok(response.status().as_u16())
    }
}

/// RFC 9110 §10.2.3.
fn parse_retry_after(retry_after: &HeaderValue) -> Option<Duration> {
    let text = retry_after.to_str().ok()?;
    let until = || {
        httpdate::parse_http_date(text)
            .ok()?
            .duration_since(SystemTime::now())
            .ok()
    };
    text.parse().ok().map(Duration::from_secs).or_else(until)
}
