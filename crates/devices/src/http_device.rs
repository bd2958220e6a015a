//! Calls a camera or a relay over HTTP, with Basic or Digest authentication.

use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use http::header::{AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE};
use http::{Method, Request, Response, StatusCode, Uri};
use http_auth::{PasswordClient, PasswordParams};
use menshen_net::tls::system_trust;
use ureq::config::ConfigBuilder;
use ureq::typestate::AgentScope;
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, DefaultConnector, NextTimeout, Transport,
};

use crate::device_url::{DeviceUrl, WrongLogin};
use crate::lock;

/// A device that sends nothing for this long has failed.
pub const READ_TIMEOUT: Duration = Duration::from_secs(10);

pub struct HttpDevice {
    pub url: DeviceUrl,
    agent: ureq::Agent,
    /// The last challenge, which saves later calls a round trip.
    challenge: Mutex<Option<PasswordClient>>,
}

impl HttpDevice {
    pub fn new(url: DeviceUrl, config: ConfigBuilder<AgentScope>) -> Self {
        let config = config
            .proxy(None)
            .tls_config(system_trust())
            .http_status_as_error(false)
            .max_idle_connections(0);
        let connector = DefaultConnector::new().chain(WithReadTimeout(()));
        Self {
            url,
            agent: ureq::Agent::with_parts(config.build(), connector, DefaultResolver::default()),
            challenge: Mutex::default(),
        }
    }

    /// `url` is the device's own, or that with its placeholders filled. With JSON it is a `POST`.
    pub fn call(&self, url: &str, json: Option<&str>) -> Result<Response<ureq::Body>> {
        let mut response = self
            .send(url, json)
            .map_err(|error| self.url.redact(&error))?;
        // The password waits for a challenge, since Basic would show it to a device that has Digest.
        if self.url.login.is_some()
            && [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&response.status())
        {
            let lines = response.headers().get_all(WWW_AUTHENTICATE).iter();
            let mut offered =
                Vec::from_iter(lines.map(|it| String::from_utf8_lossy(it.as_bytes())));
            if offered.is_empty() {
                let has_digest = matches!(*lock(&self.challenge), Some(PasswordClient::Digest(_)));
                ensure!(!has_digest, "it answered {}", response.status());
                offered.push("Basic realm=\"\"".into());
            }
            let client = offered
                .iter()
                .fold(PasswordClient::builder(), |it, line| it.challenges(line));
            *lock(&self.challenge) = Some(client.build().map_err(|why| {
                anyhow!("it asks for a login that is neither Basic nor Digest: {why}")
            })?);
            response = self
                .send(url, json)
                .map_err(|error| self.url.redact(&error))?;
        }
        match response.status() {
            status if status.is_success() => Ok(response),
            StatusCode::UNAUTHORIZED => Err(login_refusal(&self.url)),
            // Such as a redirect to a sign-in page.
            status => bail!("it answered {status}"),
        }
    }

    fn send(&self, url: &str, json: Option<&str>) -> Result<Response<ureq::Body>> {
        let (method, uri) = (
            json.map_or(Method::GET, |_| Method::POST),
            url.parse::<Uri>()?,
        );
        let mut request = Request::builder().method(&method).uri(&uri);
        if let Some((client, (username, password))) =
            lock(&self.challenge).as_mut().zip(self.url.login.as_ref())
        {
            let (uri, body) = (
                uri.path_and_query().map_or("/", |it| it.as_str()),
                Some(json.unwrap_or_default().as_bytes()),
            );
            let answer = client.respond(&PasswordParams {
                username,
                password,
                uri,
                method: method.as_str(),
                body,
            });
            request = request.header(AUTHORIZATION, answer.map_err(|why| anyhow!(why))?);
        }
        Ok(match json {
            Some(json) => self.agent.run(
                request
                    .header(CONTENT_TYPE, "application/json")
                    .body(json)?,
            )?,
            None => self.agent.run(request.body(())?)?,
        })
    }
}

pub fn login_refusal(url: &DeviceUrl) -> anyhow::Error {
    match url.login {
        Some(_) => WrongLogin.into(),
        None => anyhow!("it answered 401; put user:password@ before the URL's host"),
    }
}

/// ureq times the whole body, but a camera's stream never ends, so this times each read.
#[derive(Debug)]
struct WithReadTimeout<T>(T);

impl<T: Transport> Connector<T> for WithReadTimeout<()> {
    type Out = WithReadTimeout<T>;

    fn connect(
        &self,
        _: &ConnectionDetails<'_>,
        made: Option<T>,
    ) -> Result<Option<Self::Out>, ureq::Error> {
        Ok(made.map(WithReadTimeout))
    }
}

impl<T: Transport> Transport for WithReadTimeout<T> {
    fn buffers(&mut self) -> &mut dyn Buffers {
        self.0.buffers()
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), ureq::Error> {
        self.0.transmit_output(amount, timeout)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, ureq::Error> {
        self.0.await_input(NextTimeout {
            after: READ_TIMEOUT.into(),
            ..timeout
        })
    }

    fn is_open(&mut self) -> bool {
        self.0.is_open()
    }

    fn is_tls(&self) -> bool {
        self.0.is_tls()
    }
}
