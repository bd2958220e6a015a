//! Sends traces to a collector, as OTLP over HTTP with protobuf.

mod spans;

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use http::HeaderValue;
use prost::Message;
use proxy_config::Otlp;
use ureq::Agent;
use ureq::tls::TlsConfig;

use super::Record;

const TIMEOUT: Duration = Duration::from_secs(10);
/// The waits before a batch is sent again.
const BACKOFF: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];

pub(super) struct Exporter {
    agent: Agent,
    url: String,
    authorization: Option<HeaderValue>,
    host: String,
}

impl Exporter {
    pub fn new(settings: &Otlp, trust: TlsConfig) -> Result<Self> {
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
                (Some(wait), _) => thread::sleep(wait),
                (None, Ok(200..300)) => return Ok(()),
                (None, Ok(status)) => bail!("the collector answered {status} (telemetry.otlp)"),
                (None, Err(error)) => {
                    bail!("no answer from the collector (telemetry.otlp): {error}")
                }
            }
        }
    }

    fn post(&self, body: &[u8]) -> Result<u16, ureq::Error> {
        let mut request = (self.agent.post(&self.url)).content_type("application/x-protobuf");
        if let Some(authorization) = &self.authorization {
            request = request.header("authorization", authorization);
        }
        let mut response = request.send(body)?;
        // Read so that the connection can be used again.
        let _ = response.body_mut().read_to_vec();
        Ok(response.status().as_u16())
    }
}
