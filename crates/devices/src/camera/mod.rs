//! The sources of camera frames: RTSP, MJPEG, V4L2, a video file, a folder, or JPEGs in a file or a
//! pipe.

mod backlog;
mod decoder;
mod frame;
mod frame_folder;
mod lag;
mod mjpeg;
mod planar;
mod rtsp;
mod scene;
#[cfg(target_os = "linux")]
mod v4l2;
mod video;
mod video_file;

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};

pub use self::decoder::{Codec, Decoder};
pub use self::frame::Frame;
pub use self::mjpeg::next as next_jpeg;
pub use self::scene::{Attention, Observation, Scene};
pub use self::video_file::Container;
use crate::device_url::DeviceUrl;
use crate::http_device::{HttpDevice, READ_TIMEOUT};
use crate::is_device;

/// Takes each frame, or why one was skipped, and returns whether to go on.
type OnFrame<'a> = &'a mut dyn FnMut(Result<Frame>) -> bool;

pub struct Camera {
    source: Source,
    quarter_turns: u8,
    deletes: bool,
}

enum Source {
    Rtsp(DeviceUrl),
    Mjpeg(Box<HttpDevice>),
    V4l2(PathBuf),
    Video(PathBuf, Container),
    Folder(PathBuf),
    /// `None` is standard input.
    Stream(Option<PathBuf>),
}

impl Source {
    fn parse(text: &str) -> Result<Self> {
        if text.contains("://") {
            let url = DeviceUrl::parse(text, &["rtsp", "http", "https"])
                .context("cannot use the camera")?;
            let config = ureq::Agent::config_builder().timeout_connect(Some(READ_TIMEOUT));
            return Ok(match url.bare.starts_with("rtsp") {
                true => Self::Rtsp(url),
                false => Self::Mjpeg(HttpDevice::new(url, config).into()),
            });
        } else if text == "-" {
            return Ok(Self::Stream(None));
        }
        // It may be unplugged now, or have a name from a udev rule.
        let is_v4l2 = |path: &Path| {
            ["/dev/video", "/dev/v4l/"]
                .iter()
                .any(|it| path.to_string_lossy().starts_with(it))
        };
        if is_v4l2(text.as_ref()) || fs::canonicalize(text).is_ok_and(|it| is_v4l2(&it)) {
            return Ok(Self::V4l2(text.into()));
        }
        // A mistyped URL may hold a password.
        let shown = text
            .rsplit_once('@')
            .filter(|(start, _)| start.contains(':'))
            .map_or(text, |it| it.1);
        let read = || {
            Ok::<_, io::Error>(match fs::metadata(text)? {
                found if found.is_dir() => Self::Folder(text.into()),
                found
                    if found.is_file()
                        && let Some(container) = Container::of(text.as_ref())? =>
                {
                    Self::Video(text.into(), container)
                }
                _ => Self::Stream(Some(text.into())),
            })
        };
        let hint = match text.contains(':') {
            true => " (a camera's URL begins with rtsp:// or http://)",
            false => "",
        };
        read().with_context(|| format!("cannot take frames from {shown:?}{hint}"))
    }
}

impl Camera {
    /// `degrees` is how far each frame must be turned clockwise. `deletes` is for a folder.
    pub fn new(source: &str, degrees: u16, deletes: bool) -> Result<Self> {
        ensure!(
            [0, 90, 180, 270].contains(&degrees),
            "rotate is 0, 90, 180 or 270"
        );
        Ok(Self {
            source: Source::parse(source)?,
            quarter_turns: (degrees / 90) as u8,
            deletes,
        })
    }

    /// Whether it is worth opening again once it has ended.
    pub fn can_reopen(&self) -> bool {
        match &self.source {
            Source::Stream(path) => path.as_deref().is_some_and(is_device),
            Source::Video(..) => false,
            _ => true,
        }
    }

    /// Whether its frames come at their own pace, so that only the newest matters.
    pub fn is_live(&self) -> bool {
        match &self.source {
            Source::Folder(_) => false,
            Source::Stream(path) => is_device(path.as_deref().unwrap_or(Path::new("/dev/stdin"))),
            _ => true,
        }
    }

    /// Whether the gate itself connects to it, and so can connect again.
    pub fn is_connected(&self) -> bool {
        matches!(
            self.source,
            Source::Rtsp(_) | Source::Mjpeg(_) | Source::V4l2(_)
        )
    }

    /// Whether its first frame waits for a key frame.
    pub fn is_video(&self) -> bool {
        matches!(self.source, Source::Rtsp(_) | Source::Video(..))
    }

    /// Calls `on_frame` until the source ends or that returns false. Without attention, video may be
    /// decoded late and in part.
    pub fn read(
        &self,
        attention: &Attention,
        mut on_frame: impl FnMut(Result<Frame>) -> bool,
    ) -> Result<()> {
        let mut has_frames = false;
        let on_frame: OnFrame<'_> = &mut |frame| {
            has_frames = true;
            on_frame(frame.map(|it| it.turned(self.quarter_turns)))
        };
        match &self.source {
            Source::Rtsp(url) => video::play(|sink| rtsp::receive(url, sink), attention, on_frame)?,
            Source::Video(path, container) => {
                let file = container.open(path)?;
                let turns = file.quarter_turns;
                video::play(|sink| file.play(sink), attention, &mut |frame| {
                    on_frame(frame.map(|it| it.turned(turns)))
                })?;
            }
            #[cfg(target_os = "linux")]
            Source::V4l2(path) => v4l2::capture(path, on_frame)
                .with_context(|| format!("cannot capture from {path:?}"))?,
            #[cfg(not(target_os = "linux"))]
            Source::V4l2(path) => anyhow::bail!("{path:?} needs Linux"),
            Source::Folder(folder) => frame_folder::watch(folder, self.deletes, |file| {
                on_frame(file.map(Frame::from_file))
            })?,
            Source::Mjpeg(device) => read_jpegs(
                device
                    .call(&device.url.bare, None)?
                    .into_body()
                    .into_reader(),
                on_frame,
            )?,
            Source::Stream(None) => read_jpegs(io::stdin(), on_frame)?,
            Source::Stream(Some(path)) => read_jpegs(File::open(path)?, on_frame)?,
        }
        match &self.source {
            // Such as a sign-in page.
            Source::Mjpeg(_) => ensure!(has_frames, "its answer has no JPEG in it"),
            Source::Video(..) | Source::Stream(Some(_)) if !self.can_reopen() => {
                ensure!(
                    has_frames,
                    "it holds neither JPEGs nor H.264 or H.265 video in MP4 or Matroska"
                );
            }
            _ => {}
        }
        Ok(())
    }
}

fn read_jpegs(input: impl Read, on_frame: OnFrame<'_>) -> Result<()> {
    let mut input = BufReader::with_capacity(64 << 10, input);
    while mjpeg::next(&mut input)?.is_some_and(|file| on_frame(Ok(Frame::from_file(file)))) {}
    Ok(())
}
