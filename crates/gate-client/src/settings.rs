//! A gate's settings, from its file or from a program.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use http::HeaderValue;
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
}

impl Settings {
    /// Reads a gate's TOML file, whose relative paths start at its own folder.
    pub fn load(file: impl AsRef<Path>) -> Result<Self, Error> {
        let file = file.as_ref();
        let read = || -> Result<Self> { Ok(toml::from_str(&proxy_config::read_text(file)?)?) };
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
        for path in named
            .into_iter()
            .flatten()
            .chain(&mut it.readers)
            .chain(&mut it.scanners)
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
        if let Some(program) = it.relay.first_mut().filter(|it| it.contains('/')) {
            *program = folder.join(&program).to_string_lossy().into_owned();
        }
        Ok(it)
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
