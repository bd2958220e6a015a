//! Captures from a USB camera through Video4Linux, as MJPEG or else as YUYV.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use linuxvideo::format::{PixFormat, PixelFormat};
use linuxvideo::{BufType, Device};
use rustix::event::{PollFd, PollFlags, poll};

use super::planar::{Colours, Planar};
use super::{Frame, OnFrame};
use crate::http_device::READ_TIMEOUT;

/// The driver takes the nearest that the camera has.
const SIZE: [u32; 2] = [1280, 720];

pub fn capture(path: &Path, on_frame: OnFrame<'_>) -> Result<()> {
    let device = Device::open(path)?;
    let offered = Vec::from_iter(
        device
            .formats(BufType::VIDEO_CAPTURE)
            .map_while(Result::ok)
            .map(|it| it.pixel_format()),
    );
    ensure!(
        !offered.is_empty(),
        "it gives no video; a camera with several devices gives it on the first"
    );
    let chosen = [PixelFormat::MJPG, PixelFormat::JPEG, PixelFormat::YUYV]
        .into_iter()
        .find(|it| offered.contains(it));
    let chosen =
        chosen.with_context(|| format!("it offers {offered:?}, but neither MJPEG nor YUYV"))?;
    let device = device.video_capture(PixFormat::new(SIZE[0], SIZE[1], chosen))?;
    let format = device.format();
    ensure!(format.pixel_format() == chosen, "it refuses {chosen:?}");
    let size = [format.width(), format.height(), format.bytes_per_line()].map(|it| it as usize);
    let mut stream = device.into_stream()?;
    loop {
        let is_ready = poll(
            &mut [PollFd::new(&stream, PollFlags::IN)],
            Some(&READ_TIMEOUT.try_into()?),
        )? > 0;
        ensure!(is_ready, "it has sent no picture for {READ_TIMEOUT:?}");
        let frame = stream.dequeue(|buffer| {
            Ok(match chosen {
                _ if buffer.is_error() => None,
                PixelFormat::YUYV => {
                    unpack(&buffer, size).map(|it| Frame::from_planar(it, Instant::now()))
                }
                _ => Some(Frame::from_file(buffer.to_vec())),
            })
        })?;
        if frame.is_some_and(|it| !on_frame(Ok(it))) {
            return Ok(());
        }
    }
}

/// `None` if the buffer is short.
fn unpack(buffer: &[u8], [width, height, stride]: [usize; 3]) -> Option<Planar> {
    let (pairs, mut planes) = (
        width / 2,
        [2, 1, 1].map(|it| Vec::with_capacity(it * width / 2 * height)),
    );
    for row in 0..height {
        let pixels = buffer.get(row * stride..)?.get(..4 * pairs)?;
        planes[0].extend(pixels.as_chunks::<2>().0.iter().map(|it| it[0]));
        planes[1].extend(pixels.as_chunks::<4>().0.iter().map(|it| it[1]));
        planes[2].extend(pixels.as_chunks::<4>().0.iter().map(|it| it[3]));
    }
    let colours = Colours {
        is_full_range: false,
        is_bt709: Some(false),
    };
    Some(Planar {
        width: 2 * pairs,
        height,
        planes,
        is_halved: [true, false],
        colours,
    })
}
