//! The part of `menshen gate doctor` that times the camera, saves a frame and judges it.

use std::io::Write;
use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use menshen_devices::camera::{Attention, Camera, Frame};
use menshen_gate_client::api::Settings;
use menshen_gate_client::diagnostics::milliseconds;
use menshen_recognition::{FrameScorer, Image};
use serde_json::{Value, json};

const FRAMES: usize = 10;
const TIMEOUT: Duration = Duration::from_secs(5);
/// A camera may send its next key frame only after this.
const VIDEO_TIMEOUT: Duration = Duration::from_secs(15);
const NOBODY: &str = "the frame has no face; for advice on size, light and angle, stand at the gate and run this again";

pub fn run(
    camera: Camera,
    settings: &Settings,
    file: &Path,
    warnings: &mut Vec<String>,
) -> Result<Value> {
    let began = Instant::now();
    let frames = capture(camera)?;
    let (first, last) = (&frames[0], &frames[frames.len() - 1]);
    let decoding = Instant::now();
    let image = last.image()?;
    let mut report = json!({
        "first_frame_ms": milliseconds(first.received_at - began),
        "between_frames_ms": (last.received_at - first.received_at).checked_div(frames.len() as u32 - 1).map(milliseconds),
        "decode_ms": milliseconds(decoding.elapsed()),
        "width": image.width(),
        "height": image.height(),
    });
    match save(&image, file) {
        Ok(()) => report["saved"] = json!(file),
        Err(error) => warnings.push(format!("cannot save a frame as {file:?}: {error}")),
    }
    let Some(models) = &settings.models else {
        warnings.push("advice on the picture needs the models; run `menshen models pull`".into());
        return Ok(report);
    };
    let Some(placement) =
        FrameScorer::load(models, &Default::default())?.judge_placement(&image)?
    else {
        warnings.push(NOBODY.into());
        return Ok(report);
    };
    if placement.rotation != 0 {
        warnings.push(format!(
            "the picture is turned; set rotate = {}",
            (settings.rotate + placement.rotation) % 360
        ));
    }
    warnings.extend(placement.advice.iter().map(|it| (*it).to_owned()));
    (report["face_pixels"], report["brightness"]) =
        (placement.face_pixels.into(), placement.brightness.into());
    report["quality"] = placement.quality.into();
    Ok(report)
}

/// At least one.
fn capture(camera: Camera) -> Result<Vec<Frame>> {
    let (began, timeout) = (
        Instant::now(),
        if camera.is_video() {
            VIDEO_TIMEOUT
        } else {
            TIMEOUT
        },
    );
    let (sender, frames) = mpsc::sync_channel(FRAMES);
    std::thread::spawn(move || {
        let attention = Attention::default();
        attention.extend(timeout);
        let read = camera.read(&attention, |frame| sender.send(frame).is_ok());
        let _ = read.map_err(|error| sender.send(Err(error)));
    });
    let received = std::iter::from_fn(|| {
        frames
            .recv_timeout(timeout.saturating_sub(began.elapsed()))
            .ok()
    });
    let received: Vec<_> = received.take(FRAMES).collect::<Result<_>>()?;
    Some(received)
        .filter(|it| !it.is_empty())
        .with_context(|| format!("no frame came within {} s", timeout.as_secs()))
}

fn save(image: &Image, file: &Path) -> Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(std::path::absolute(file)?.with_file_name(""))?;
    draft.write_all(&image.encode_jpeg(90)?)?;
    draft.persist(file)?;
    Ok(())
}
