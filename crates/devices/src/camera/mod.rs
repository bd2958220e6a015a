//! The sources of camera frames: a URL, a folder, a file or a pipe.

use std::fs::File;
use std::io::{BufReader, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use menshen_net::tls::system_trust;
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, DefaultConnector, NextTimeout, Transport,
};

use super::{frame_folder, mjpeg};

/// A camera that sends nothing for this long is reconnected.
const READ_TIMEOUT: Duration = Duration::from_secs(10);

pub enum Source {
    Url(String),
    Folder(PathBuf),
    /// `None` is standard input.
    Stream(Option<PathBuf>),
}

impl Source {
    pub fn parse(text: &str) -> Result<Self> {
        if text.contains("://") {
            ensure!(
                text.starts_with("http://") || text.starts_with("https://"),
                "frames come from an http or https URL; for RTSP, pipe ffmpeg in"
            );
            return Ok(Self::Url(text.to_owned()));
        } else if text == "-" {
            return Ok(Self::Stream(None));
        }
        let found =
            fs::metadata(text).with_context(|| format!("cannot take frames from {text:?}"))?;
        Ok(if found.is_dir() {
            Self::Folder(text.into())
        } else {
            Self::Stream(Some(text.into()))
        })
    }

    /// Whether it is worth opening again once it has ended.
    pub fn can_reopen(&self) -> bool {
        match self {
            Self::Stream(path) => path.as_deref().is_some_and(is_device),
            _ => true,
        }
    }

    /// Whether its frames come at their own pace, so that only the newest matters.
    pub fn is_live(&self) -> bool {
        match self {
            Self::Url(_) => true,
            Self::Folder(_) => false,
            Self::Stream(path) => is_device(path.as_deref().unwrap_or(Path::new("/dev/stdin"))),
        }
    }

    /// Calls `on_frame` with each frame, or why one was skipped, until the source ends or that
    /// returns false.
    pub fn read(
        &self,
        deletes: bool,
        mut on_frame: impl FnMut(Result<Vec<u8>>) -> bool,
    ) -> Result<()> {
        let input: Box<dyn Read> = match self {
            Self::Folder(folder) => return frame_folder::watch(folder, deletes, on_frame),
            Self::Stream(None) => Box::new(io::stdin()),
            Self::Stream(Some(path)) => Box::new(File::open(path)?),
            Self::Url(url) => {
                let config = ureq::Agent::config_builder()
                    .proxy(None)
                    .tls_config(system_trust())
                    .timeout_connect(Some(READ_TIMEOUT));
                let agent = ureq::Agent::with_parts(
                    config.build(),
                    DefaultConnector::new().chain(WithReadTimeout(())),
                    DefaultResolver::default(),
                );
                Box::new(agent.get(url).call()?.into_body().into_reader())
            }
        };
        let mut input = BufReader::with_capacity(64 << 10, input);
        while mjpeg::next(&mut input)?.is_some_and(|frame| on_frame(Ok(frame))) {}
        Ok(())
    }
}

/// A pipe, a socket or a device, and not a file.
pub fn is_device(path: &Path) -> bool {
    fs::metadata(path)
        .map(|it| it.file_type())
        .is_ok_and(|it| it.is_fifo() || it.is_char_device() || it.is_socket())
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
