//! A gate's settings, from its file or from a program.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::HeaderValue;
use menshen_access::CredentialKind;
use menshen_devices::camera::Camera;
use menshen_devices::contact::Contact;
use menshen_devices::relay::Relay;
use menshen_devices::{gpio, osdp};
use menshen_net::tls;
use menshen_runtime::files::read_secret;
use proxy_config::{CertificateFiles, Uplink};
use serde::Deserialize;

use crate::error::Error;
use crate::{Format, LinkSettings, NodeUrl};

/// Start from [`Settings::default`] or [`Settings::load`], and set what you need.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// Node URLs, such as `https://pop-1.example.com:8443`. One is enough if it lists the others.
    pub nodes: Vec<String>,
    /// From `menshen gates add`.
    pub token_file: Option<PathBuf>,
    /// From `menshen gates certify`, in place of a token.
    pub cert: Option<PathBuf>,
    /// The CA certificates to trust in place of the system's roots.
    pub ca: Option<PathBuf>,
    /// The folder of model files. Without it, whole frames are sent and no face is decided offline.
    pub models: Option<PathBuf>,
    /// The folder for the offline copy and the outbox.
    pub state_dir: Option<PathBuf>,
    /// Where to store the offline copy's key. By default it is beside the copy.
    pub key_file: Option<PathBuf>,
    /// Interfaces or source addresses, in order of preference. By default the system's routes
    /// decide.
    pub links: Vec<String>,
    /// The time allowed for one attempt, from 100 to 20,000. By default 800.
    pub deadline_ms: Option<u64>,
    /// The DSCP value for the gate's packets, from 0 to 63.
    pub dscp: Option<u8>,
    #[doc(hidden)]
    pub format: Format,
    /// The rest is for `menshen gate run`.
    #[doc(hidden)]
    pub frames: Option<String>,
    #[doc(hidden)]
    pub delete_frames: bool,
    #[doc(hidden)]
    pub readers: Vec<PathBuf>,
    #[doc(hidden)]
    pub scanners: Vec<PathBuf>,
    #[doc(hidden)]
    pub relay: Vec<String>,
    #[doc(hidden)]
    pub relay_url: Option<String>,
    #[doc(hidden)]
    pub rotate: u16,
    #[doc(hidden)]
    pub relay_gpio: Option<gpio::Line>,
    #[doc(hidden)]
    pub unlock_ms: Option<u64>,
    #[doc(hidden)]
    pub door_contact: Option<Contact>,
    #[doc(hidden)]
    pub exit_button: Option<Contact>,
    #[doc(hidden)]
    pub held_open_seconds: Option<u64>,
    #[doc(hidden)]
    pub osdp_reader: Vec<osdp::Device>,
    #[doc(hidden)]
    pub osdp_controller: Option<osdp::Device>,
    #[doc(hidden)]
    pub screen: Option<SocketAddr>,
    #[doc(hidden)]
    pub language: Language,
}

#[derive(Debug, Clone, Copy, Default, Deserialize, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    #[default]
    En,
    #[serde(alias = "zh-CN")]
    Zh,
}

/// An error quotes its line, and a URL there may hold a password.
fn without_urls(error: toml::de::Error) -> anyhow::Error {
    let cut = |line: &str| {
        line.split_once("://")
            .map_or(line.to_owned(), |(start, _)| format!("{start}://…"))
    };
    anyhow!(Vec::from_iter(error.to_string().lines().map(cut)).join("\n"))
}

impl Settings {
    /// Reads a gate's TOML file, whose relative paths start at its own folder.
    pub fn load(file: impl AsRef<Path>) -> Result<Self, Error> {
        let file = file.as_ref();
        let read = || -> Result<Self> {
            toml::from_str(&proxy_config::read_text(file)?).map_err(without_urls)
        };
        let mut it = read()
            .with_context(|| format!("cannot use {file:?}"))
            .map_err(Error)?;
        let folder = file.parent().unwrap_or(Path::new(""));
        let named = [
            &mut it.token_file,
            &mut it.cert,
            &mut it.ca,
            &mut it.models,
            &mut it.state_dir,
            &mut it.key_file,
        ];
        let serial = it.osdp_reader.iter_mut().chain(&mut it.osdp_controller);
        for path in named
            .into_iter()
            .flatten()
            .chain(&mut it.readers)
            .chain(&mut it.scanners)
            .chain(serial.flat_map(|it| it.key_file.iter_mut().chain([&mut it.port])))
            .filter(|path| *path != Path::new("-"))
        {
            *path = folder.join(&path);
        }
        if let Some(frames) = it
            .frames
            .as_mut()
            .filter(|it| *it != "-" && !it.contains("://"))
        {
            *frames = folder.join(&frames).to_string_lossy().into_owned();
        }
        // A bare name is looked for in PATH.
        let contacts = [&mut it.door_contact, &mut it.exit_button]
            .into_iter()
            .filter_map(|it| match it {
                Some(Contact::Program(argv)) => Some(argv),
                _ => None,
            });
        for program in contacts
            .chain([&mut it.relay])
            .filter_map(|it| it.first_mut())
            .filter(|it| it.contains('/'))
        {
            *program = folder.join(&program).to_string_lossy().into_owned();
        }
        Ok(it)
    }

    #[doc(hidden)]
    pub fn camera(&self) -> Result<Option<Camera>> {
        self.frames
            .as_deref()
            .map(|it| Camera::new(it, self.rotate, self.delete_frames))
            .transpose()
    }

    #[doc(hidden)]
    pub fn relay(&self) -> Result<Relay> {
        let pulse = self.unlock_time()?;
        Ok(match (&self.relay[..], &self.relay_url, &self.relay_gpio) {
            (argv, None, None) => Relay::program(argv.to_vec()),
            ([], Some(url), None) => Relay::url(url)?,
            ([], None, Some(line)) => Relay::gpio(line.clone(), pulse),
            _ => bail!("give one of relay and relay_url, or relay_gpio"),
        })
    }

    #[doc(hidden)]
    pub fn has_alarms(&self) -> bool {
        self.door_contact.is_some() || !self.osdp_reader.is_empty()
    }

    pub(crate) fn unlock_time(&self) -> Result<Duration> {
        let time = self.unlock_ms.unwrap_or(3000);
        ensure!((100..=60_000).contains(&time), "unlock_ms is 100 to 60000");
        Ok(Duration::from_millis(time))
    }

    pub(crate) fn held_open_time(&self) -> Result<Duration> {
        let time = self.held_open_seconds.unwrap_or(30);
        ensure!(
            (1..=86_400).contains(&time),
            "held_open_seconds is 1 to 86400"
        );
        Ok(Duration::from_secs(time))
    }

    /// The kind is `None` for a device listed as both a reader and a scanner.
    #[doc(hidden)]
    pub fn line_readers(&self) -> BTreeMap<&Path, Option<CredentialKind>> {
        let readers = self.readers.iter().map(|path| (path, CredentialKind::Card));
        let scanners = self.scanners.iter().map(|path| (path, CredentialKind::Qr));
        let mut all = BTreeMap::new();
        for (path, kind) in readers.chain(scanners) {
            let known = all.entry(path.as_path()).or_insert(Some(kind));
            known.take_if(|known| *known != kind);
        }
        all
    }

    pub(crate) fn deadline(&self) -> Result<Option<Duration>> {
        ensure!(
            self.deadline_ms
                .is_none_or(|ms| (100..=20_000).contains(&ms)),
            "deadline_ms is 100 to 20000"
        );
        Ok(self.deadline_ms.map(Duration::from_millis))
    }

    #[doc(hidden)]
    pub fn urls(&self) -> Result<Vec<NodeUrl>> {
        ensure!(
            !self.nodes.is_empty(),
            "name a node, with --node URL or `nodes` in the config"
        );
        self.nodes
            .iter()
            .map(|url| {
                url.parse()
                    .map_err(|why| anyhow!("the node {url:?}: {why}"))
            })
            .collect()
    }

    #[doc(hidden)]
    pub fn link(&self) -> Result<LinkSettings> {
        ensure!(
            self.token_file.is_some() != self.cert.is_some(),
            "give one of --token-file and --cert"
        );
        ensure!(self.dscp.is_none_or(|it| it < 64), "dscp is 0 to 63");
        let files = self.cert.clone().map(|cert| CertificateFiles {
            key: cert.clone(),
            cert,
        });
        let identity = files
            .map(|files| tls::Identity::from_files(&files, None))
            .transpose()?;
        let uplink = |name: &String| {
            let source = name.parse::<IpAddr>().ok();
            Uplink {
                name: name.clone(),
                interface: source.is_none().then(|| name.clone()),
                source,
                backup: false,
            }
        };
        Ok(LinkSettings {
            authorization: self.token_file.as_deref().map(authorization).transpose()?,
            tls: tls::client_with_identity(
                tls::roots(self.ca.as_deref())?,
                &[tls::HTTP3],
                identity,
            ),
            dscp: self.dscp,
            uplinks: self.links.iter().map(uplink).collect(),
            may_use_tcp: true,
        })
    }
}

fn authorization(file: &Path) -> Result<HeaderValue> {
    let token_file = file.display();
    let token = read_secret(file).with_context(|| format!("cannot use {token_file}"))?;
    let token = token.with_context(|| {
        format!("there is no {token_file}; make one with `menshen gates add ID --token-file FILE`")
    })?;
    let mut authorization = HeaderValue::try_from(format!("Bearer {}", *token))
        .map_err(|_| anyhow!("{token_file} does not hold a token"))?;
    authorization.set_sensitive(true);
    Ok(authorization)
}
