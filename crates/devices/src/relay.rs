//! Operates the lock: by a GPIO line, a program or a URL. No shell is involved, and no person's text
//! appears in an argument.

use std::io::Write;
use std::net::{TcpStream, ToSocketAddrs};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use crate::device_url::DeviceUrl;
use crate::gpio::Line;
use crate::http_device::HttpDevice;
use crate::lock;
use crate::relay_timer::RelayTimer;

/// A program or URL with this placeholder is called for every action. Any other only to open.
const ACTION_PLACEHOLDER: &str = "{action}";
const TIMEOUT: Duration = Duration::from_secs(10);
/// A call that could not even begin by then would open the door for someone else.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Relay(Kind);

#[derive(Default)]
enum Kind {
    #[default]
    None,
    Program(Vec<String>),
    Url(Box<HttpDevice>),
    /// The line is claimed when it is first used.
    Gpio(Line, Duration, Mutex<Option<RelayTimer>>),
}

impl Relay {
    pub fn program(argv: Vec<String>) -> Self {
        Self(if argv.is_empty() {
            Kind::None
        } else {
            Kind::Program(argv)
        })
    }

    pub fn url(url: &str) -> Result<Self> {
        let url = DeviceUrl::parse(url, &["http", "https"]).context("cannot use relay_url")?;
        let config = ureq::Agent::config_builder()
            .max_redirects(0)
            .timeout_resolve(Some(CONNECT_TIMEOUT))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_global(Some(TIMEOUT));
        Ok(Self(Kind::Url(HttpDevice::new(url, config).into())))
    }

    pub fn gpio(line: Line, pulse: Duration) -> Self {
        Self(Kind::Gpio(line, pulse, Mutex::default()))
    }

    pub fn exists(&self) -> bool {
        !matches!(self.0, Kind::None)
    }

    /// Checks that the program exists, or claims the line, without opening the door.
    pub fn check(&self) -> Result<()> {
        let argv = match &self.0 {
            Kind::Program(argv) => argv,
            Kind::Gpio(..) => return self.call("test", ""),
            _ => return Ok(()),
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

    /// For a URL: connects, and sends nothing. Returns whether it is one.
    pub fn connect(&self) -> Result<bool> {
        let Kind::Url(device) = &self.0 else {
            return Ok(false);
        };
        let url: http::Uri = device.url.bare.parse()?;
        let port = url
            .port_u16()
            .unwrap_or(if url.scheme_str() == Some("https") {
                443
            } else {
                80
            });
        let address = format!("{}:{port}", url.host().unwrap_or_default())
            .to_socket_addrs()?
            .next();
        TcpStream::connect_timeout(&address.context("its name does not resolve")?, TIMEOUT / 2)?;
        Ok(true)
    }

    pub fn supports_actions(&self) -> bool {
        match &self.0 {
            Kind::None => false,
            Kind::Program(argv) => argv.iter().any(|word| word.contains(ACTION_PLACEHOLDER)),
            Kind::Url(device) => device.url.bare.contains(ACTION_PLACEHOLDER),
            Kind::Gpio(..) => true,
        }
    }

    /// `json` is its standard input, or its body.
    pub fn call(&self, action: &str, json: &str) -> Result<()> {
        let fill = |text: &String| text.replace(ACTION_PLACEHOLDER, action);
        let called = || match &self.0 {
            _ if action != "open" && !self.supports_actions() => Ok(()),
            Kind::None => Ok(()),
            Kind::Program(argv) => run(&Vec::from_iter(argv.iter().map(fill)), json),
            Kind::Url(device) => device.call(&fill(&device.url.bare), Some(json)).map(drop),
            Kind::Gpio(line, pulse, timer) => match &mut *lock(timer) {
                Some(timer) => timer.apply(action),
                unclaimed => unclaimed
                    .insert(RelayTimer::start(line.output()?, *pulse))
                    .apply(action),
            },
        };
        called().with_context(|| format!("the relay did not {action}"))
    }

    /// Call it before the process ends.
    pub fn finish(&self) {
        if let Kind::Gpio(.., timer) = &self.0 {
            lock(timer).iter().for_each(RelayTimer::finish);
        }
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
