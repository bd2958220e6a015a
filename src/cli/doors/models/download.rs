//! Downloads the default model files. A file gets its final name only after its hash is verified.

use std::fmt::Write as _;
use std::fs::{File, OpenOptions};
use std::io::Read;
use std::path::Path;
use std::time::Duration;
use std::{fs, io, thread};

use anyhow::{Context, Result, anyhow, bail};
use http::StatusCode;
use http::header::{CONTENT_RANGE, RANGE};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use menshen_recognition::manifest::{DEFAULT_FILES, ModelFile};
use ureq::Agent;

/// Applies separately to DNS, connecting and the response head. It is short, so that a machine
/// without internet access fails while the operator is still watching.
const STEP_TIMEOUT: Duration = Duration::from_secs(5);
/// A transfer is resumed after this long, which is how a stall is detected. Doubles each time.
const FIRST_TRANSFER_TIMEOUT: Duration = Duration::from_secs(8);
const MAX_ATTEMPTS: u32 = 10;

pub fn download_url(file: &ModelFile, mirror: Option<&str>) -> String {
    match mirror {
        Some(base) => format!("{}/{}", base.trim_end_matches('/'), file.name),
        None => file.url.to_owned(),
    }
}

/// Downloads missing and damaged files in parallel. The error lists those to fetch by hand.
pub fn pull(dir: &Path, mirror: Option<&str>) -> Result<()> {
    if let Some(mirror) =
        mirror.filter(|url| !url.starts_with("http://") && !url.starts_with("https://"))
    {
        bail!(
            "the mirror {mirror:?} must start with http:// or https://; for a folder, use --models"
        );
    }
    let is_wanted = |file: &&ModelFile| file.verify(&dir.join(file.name)).is_err();
    if !DEFAULT_FILES.iter().any(|file| is_wanted(&file)) {
        return Ok(());
    }
    // Held to the end, so that two commands do not append to one partial file.
    let lock = fs::create_dir_all(dir).and_then(|()| File::open(dir));
    let _lock = lock
        .and_then(|lock| lock.lock().map(|()| lock))
        .with_context(|| format!("cannot use {}", dir.display()))?;

    let (agent, bars) = (agent(), MultiProgress::new());
    let style = ProgressStyle::with_template("{msg:42} {wide_bar} {bytes:>10}/{total_bytes:<10}")?;
    let failures: Vec<_> = thread::scope(|scope| {
        let start = |file: &'static ModelFile| {
            let bar = bars.add(
                ProgressBar::new(file.bytes)
                    .with_style(style.clone())
                    .with_message(file.name),
            );
            let download = Download {
                agent: &agent,
                file,
                url: download_url(file, mirror),
                bar,
            };
            (file, scope.spawn(move || download.run(dir)))
        };
        let running: Vec<_> = DEFAULT_FILES.iter().filter(is_wanted).map(start).collect();
        let failure = |(file, thread): (_, thread::ScopedJoinHandle<'_, Result<()>>)| {
            Some((
                file,
                thread
                    .join()
                    .unwrap_or_else(|_| Err(anyhow!("the download crashed")))
                    .err()?,
            ))
        };
        running.into_iter().filter_map(failure).collect()
    });
    if failures.is_empty() {
        return Ok(());
    }
    let mut report = format!(
        "cannot download the models; fetch these by hand into {}:",
        dir.display()
    );
    for (file, error) in failures {
        write!(
            report,
            "\n  {}\n    sha256 {}\n    {error:#}",
            download_url(file, mirror),
            file.sha256
        )?;
    }
    bail!(report)
}

/// Honours `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY`, and trusts the system's roots.
fn agent() -> Agent {
    Agent::config_builder()
        .tls_config(menshen_net::tls::system_trust())
        .http_status_as_error(false)
        .timeout_resolve(Some(STEP_TIMEOUT))
        .timeout_connect(Some(STEP_TIMEOUT))
        .timeout_recv_response(Some(STEP_TIMEOUT))
        .user_agent(concat!("menshen/", env!("CARGO_PKG_VERSION")))
        .build()
        .new_agent()
}

struct Download<'a> {
    agent: &'a Agent,
    file: &'a ModelFile,
    url: String,
    bar: ProgressBar,
}

impl Download<'_> {
    fn run(self, dir: &Path) -> Result<()> {
        let path = dir.join(self.file.name);
        let partial = path.with_added_extension("part");
        let mut out = OpenOptions::new()
            .create(true)
            .append(true)
            .open(&partial)
            .context("cannot write it")?;
        // A partial file from an earlier run may be corrupt, so allow a second try from scratch.
        let mut tries = if out.metadata()?.len() > 0 { 2 } else { 1 };
        let result = loop {
            tries -= 1;
            if let Err(error) = self.download_rest(&mut out) {
                break Err(error);
            }
            if self.file.verify(&partial).is_ok() {
                break out
                    .sync_all()
                    .and_then(|()| fs::rename(&partial, &path))
                    .map_err(Into::into);
            }
            out.set_len(0)?;
            if tries == 0 {
                break Err(anyhow!("the server sent a file with another hash"));
            }
        };
        if out.metadata()?.len() == 0 {
            fs::remove_file(&partial)?;
        }
        self.bar.finish_and_clear();
        result
    }

    /// Keeps resuming as long as each attempt makes progress.
    fn download_rest(&self, out: &mut File) -> Result<()> {
        for stint in 0..MAX_ATTEMPTS {
            let before = out.metadata()?.len();
            if before >= self.file.bytes {
                break;
            }
            match self.append(out, before, FIRST_TRANSFER_TIMEOUT * (1 << stint)) {
                Err(error) if out.metadata()?.len() <= before || stint + 1 == MAX_ATTEMPTS => {
                    return Err(error);
                }
                Err(_) => {}
                Ok(()) => break,
            }
        }
        Ok(())
    }

    fn append(&self, out: &mut File, mut from: u64, stint: Duration) -> Result<()> {
        let mut request = self
            .agent
            .get(&self.url)
            .config()
            .timeout_recv_body(Some(stint))
            .build();
        if from > 0 {
            request = request.header(RANGE, format!("bytes={from}-"));
        }
        let response = request.call()?;
        let range = response
            .headers()
            .get(CONTENT_RANGE)
            .and_then(|range| range.to_str().ok());
        match response.status() {
            StatusCode::PARTIAL_CONTENT
                if range.is_some_and(|range| range.starts_with(&format!("bytes {from}-"))) => {}
            StatusCode::OK => {
                from = 0;
                out.set_len(0)?;
            }
            status => bail!("the server answered {status}"),
        }
        self.bar.set_position(from);
        // One byte over is enough to fail the check.
        let body = response
            .into_body()
            .into_reader()
            .take(self.file.bytes - from + 1);
        io::copy(&mut self.bar.wrap_read(body), out)?;
        Ok(())
    }
}
