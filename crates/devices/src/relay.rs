//! Runs the program or calls the URL that operates the lock. No shell is involved, and no person's
//! text appears in an argument.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use menshen_net::tls::system_trust;

use crate::api::{Answer, Settings};

/// A relay with this placeholder is called for every action. Any other is called only to open.
const ACTION_PLACEHOLDER: &str = "{action}";
const TIMEOUT: Duration = Duration::from_secs(10);
/// A call that could not even begin by then would open the door for someone else.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

pub enum Relay {
    None,
    Program(Vec<String>),
    Url(String, ureq::Agent),
}

impl Relay {
    pub fn from_settings(settings: &Settings) -> Result<Self> {
        Ok(match (&settings.relay[..], &settings.relay_url) {
            ([], None) => Self::None,
            ([], Some(url)) => {
                ensure!(
                    url.starts_with("http://") || url.starts_with("https://"),
                    "relay_url is an http or https URL"
                );
                let config = ureq::Agent::config_builder()
                    .proxy(None)
                    .max_redirects(0)
                    .max_idle_connections(0)
                    .tls_config(system_trust());
                Self::Url(
                    url.clone(),
                    config
                        .timeout_resolve(Some(CONNECT_TIMEOUT))
                        .timeout_connect(Some(CONNECT_TIMEOUT))
                        .timeout_global(Some(TIMEOUT))
                        .build()
                        .new_agent(),
                )
            }
            (argv, None) => Self::Program(argv.to_vec()),
            _ => bail!("give one of relay and relay_url"),
        })
    }

    /// Checks that the program exists, which is all that can be tested without opening the door.
    pub fn check(&self) -> Result<()> {
        let Self::Program(argv) = self else {
            return Ok(());
        };
        // The default search path when PATH is unset.
        let folders = std::env::var_os("PATH").unwrap_or("/bin:/usr/bin".into());
        let is_there = match &argv[0] {
            path if path.contains('/') => Path::new(path).is_file(),
            name => std::env::split_paths(&folders).any(|folder| folder.join(name).is_file()),
        };
        ensure!(
            is_there,
            "there is no program {:?} to work the relay",
            argv[0]
        );
        Ok(())
    }

    pub fn supports_actions(&self) -> bool {
        match self {
            Self::None => false,
            Self::Program(argv) => argv.iter().any(|word| word.contains(ACTION_PLACEHOLDER)),
            Self::Url(url, _) => url.contains(ACTION_PLACEHOLDER),
        }
    }

    pub fn admit(&self, answer: &Answer) -> Result<()> {
        if answer.opens_door() {
            self.call("open", &answer.to_string())?;
        } else if answer.decision() == "allow" && !matches!(self, Self::None) {
            tracing::warn!("an allow had expired, so the door stays shut");
        }
        Ok(())
    }

    /// `json` is its standard input, or its body.
    pub fn call(&self, action: &str, json: &str) -> Result<()> {
        let called = match self {
            _ if action != "open" && !self.supports_actions() => Ok(()),
            Self::None => Ok(()),
            Self::Program(argv) => run(
                &Vec::from_iter(argv.iter().map(|it| it.replace(ACTION_PLACEHOLDER, action))),
                json,
            ),
            Self::Url(url, agent) => agent
                .post(url.replace(ACTION_PLACEHOLDER, action))
                .content_type("application/json")
                .send(json)
                .map_err(anyhow::Error::from)
                .and_then(|reply| {
                    // Catches, for example, a redirect to a sign-in page.
                    ensure!(
                        reply.status().is_success(),
                        "it answered {}",
                        reply.status()
                    );
                    Ok(())
                }),
        };
        called.with_context(|| format!("the relay did not {action}"))
    }
}

fn run(argv: &[String], input: &str) -> Result<()> {
    let (program, began) = (&argv[0], Instant::now());
    let started = Command::new(program)
        .args(&argv[1..])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn();
    let mut child = started.with_context(|| format!("cannot run {program:?}"))?;
    let _ = child.stdin.take().map(|mut pipe| writeln!(pipe, "{input}"));
    while began.elapsed() < TIMEOUT {
        if let Some(status) = child.try_wait()? {
            ensure!(status.success(), "{program:?} ended with {status}");
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    let _ = (child.kill(), child.wait());
    bail!("{program:?} was still running after {TIMEOUT:?}")
}
