//! `menshen models`, and where every command finds the model files.

mod download;

use std::env;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use menshen_recognition::manifest::{DEFAULT_FILES, ModelFile, SFACE};
use proxy_config::{Config, Recognition};
use serde_json::json;

use crate::cli::output::{print_line, shell_word};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const DOWNLOAD_RETRY_INTERVAL: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    flags: Flags,
    /// Read the models folder and mirror from this config file
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand, PartialEq)]
enum Action {
    /// Download the files that are missing or damaged
    Pull,
    /// List each file with its licence and status
    List,
    /// Check each file's hash, and fail if any is wrong or missing
    Verify,
}

#[derive(clap::Args)]
pub struct Flags {
    /// The folder of model files [default: $MENSHEN_MODELS, or the user's cache folder]
    #[arg(long, global = true, value_name = "DIR")]
    models: Option<PathBuf>,
    /// Download from this base URL instead of the models' publishers [default: $MENSHEN_MIRROR]
    #[arg(long, global = true, value_name = "URL")]
    mirror: Option<String>,
}

/// A flag overrides the config, and the config overrides the environment.
pub struct ModelSource {
    /// A folder that the operator named. Only `models pull` downloads into it.
    explicit_dir: Option<PathBuf>,
    mirror: Option<String>,
}

impl ModelSource {
    pub fn new(flags: Flags, config: &Recognition) -> Self {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let mirror = || variable("MENSHEN_MIRROR")?.into_string().ok();
        Self {
            explicit_dir: flags
                .models
                .or(config.models.clone())
                .or_else(|| variable("MENSHEN_MODELS").map(Into::into)),
            mirror: flags.mirror.or(config.mirror.clone()).or_else(mirror),
        }
    }

    /// For a command that only reads the files.
    pub fn in_folder(models: Option<PathBuf>) -> Self {
        let mirror = None;
        Self::new(Flags { models, mirror }, &Recognition::default())
    }

    pub fn is_explicit(&self) -> bool {
        self.explicit_dir.is_some()
    }

    pub fn dir(&self) -> Result<PathBuf> {
        let cache = || Some(dirs::cache_dir()?.join("menshen/models"));
        self.explicit_dir
            .clone()
            .or_else(cache)
            .context("this user has no cache folder; name one with --models")
    }

    /// Returns the folder to load from, after downloading into it if it is the cache. SFace is
    /// optional, so gates never wait for it.
    pub fn ensure_downloaded(&self) -> Result<PathBuf> {
        let dir = self.dir()?;
        let is_usable = || {
            let mut needed = DEFAULT_FILES.iter().filter(|file| **file != SFACE);
            needed.all(|file| file.verify(&dir.join(file.name)).is_ok())
        };
        if !self.is_explicit() && !is_usable() {
            download::pull(&dir, self.mirror.as_deref())
                .or_else(|error| is_usable().then_some(()).ok_or(error))?;
        }
        Ok(dir)
    }

    /// Blocks until the folder has SFace. It is downloaded only if the folder is the cache.
    pub fn await_sface(&self) -> Result<PathBuf> {
        let (dir, mut tried) = (self.dir()?, None::<Instant>);
        while SFACE.verify(&dir.join(SFACE.name)).is_err() {
            if self.is_explicit() || tried.is_some_and(|at| at.elapsed() < DOWNLOAD_RETRY_INTERVAL)
            {
                std::thread::sleep(POLL_INTERVAL);
            } else if let Err(error) = download::pull(&dir, self.mirror.as_deref())
                && tried.replace(Instant::now()).is_none()
            {
                tracing::warn!("{error:#}\nThe node tries again every ten minutes.");
            }
        }
        Ok(dir)
    }
}

pub fn run(args: Args) -> Result<()> {
    let config = args.config.as_deref().map(Config::load).transpose()?;
    let source = ModelSource::new(
        args.flags,
        &config.map(|config| config.recognition).unwrap_or_default(),
    );
    let dir = source.dir()?;
    if args.action == Action::Pull {
        download::pull(&dir, source.mirror.as_deref())?;
    }

    let state = |file: &ModelFile| {
        let path = dir.join(file.name);
        match file.verify(&path) {
            Ok(()) => ("ok", None),
            Err(error) => (
                if path.exists() { "damaged" } else { "missing" },
                Some(error.to_string()),
            ),
        }
    };
    let files = DEFAULT_FILES.map(|file| (file, state(&file)));
    if args.json {
        let files = files.each_ref().map(|(file, (state, _))| {
            json!({
                "name": file.name, "job": file.purpose, "licence": file.licence, "bytes": file.bytes,
                "sha256": file.sha256, "url": download::download_url(file, source.mirror.as_deref()), "state": state,
            })
        });
        print_line(&json!({ "folder": dir.to_string_lossy(), "files": files }).to_string())?;
    } else {
        print_line(&format!("In {}:", dir.display()))?;
        for (
            ModelFile {
                name,
                purpose: job,
                licence,
                bytes,
                ..
            },
            (state, _),
        ) in &files
        {
            print_line(&format!(
                "  {state:<8} {name:<42} {:>5} KiB  {licence:<10}  {job}",
                bytes >> 10
            ))?;
        }
    }
    match files.iter().find_map(|(_, (_, fault))| fault.as_ref()) {
        Some(fault) if args.action != Action::List => {
            bail!(
                "{fault}; `menshen models pull --models {}` fetches it",
                shell_word(&dir)
            )
        }
        _ => Ok(()),
    }
}
