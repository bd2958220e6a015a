//! Runs the program or calls the URL that operates the lock. No shell is involved, and no person's
//! text appears in an argument.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use crate::api::{Answer, Settings};
use menshen_net::tls::system_trust;

/// A relay with this placeholder is called for every action. Any other is called only to open.
const ACTION: &str = "{action}";
const TIMEOUT: Duration = Duration::from_secs(10);
/// A call that could not even begin by then would open the door for someone else.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

pub enum Relay {
    None,
    Program(Vec<String>),
    Url(String, ureq::Agent),
}

impl Relay {
    pub fn of(settings: &Settings) -> Result<Self> {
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
            (words, None) => Self::Program(words.to_vec()),
            _ => bail!("give one of relay and relay_url"),
        })
    }

    /// Checks that the program exists, which is all that can be tested without opening the door.
    pub fn check(&self) -> Result<()> {
        let Self::Program(words) = self else {
            return Ok(());
        };
        // The default search path when PATH is unset.
        let folders = std::env::var_os("PATH").unwrap_or("/bin:/usr/bin".into());
        let is_there = match &words[0] {
            path if path.contains('/') => Path::new(path).is_file(),
            name => std::env::split_paths(&folders).any(|folder| folder.join(name).is_file()),
        };
        ensure!(
            is_there,
            "there is no program {:?} to work the relay",
            words[0]
        );
        Ok(())
    }

    pub fn knows_actions(&self) -> bool {
        match self {
            Self::None => false,
            Self::Program(words) => words.iter().any(|word| word.contains(ACTION)),
            Self::Url(url, _) => url.contains(ACTION),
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
            _ if action != "open" && !self.knows_actions() => Ok(()),
            Self::None => Ok(()),
            Self::Program(words) => run(
                &Vec::from_iter(words.iter().map(|it| it.replace(ACTION, action))),
                json,
            ),
            Self::Url(url, agent) => agent
                .post(url.replace(ACTION, action))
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

fn run(words: &[String], input: &str) -> Result<()> {
    let (program, began) = (&words[0], Instant::now());
    let started = Command::new(program)
        .args(&words[1..])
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
