//! Receives a camera's video over RTSP, interleaved on TCP.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::StreamExt;
use retina::client::{
    Credentials, Demuxed, PlayOptions, Session, SessionOptions, SetupOptions, Stream,
    UnknownRtcpSsrcPolicy,
};
use retina::codec::{CodecItem, FrameFormat, VideoFrame};
use tokio::time::timeout;

use super::backlog::Packet;
use super::decoder::Codec;
use super::lag::Lag;
use super::video::Sink;
use crate::device_url::DeviceUrl;
use crate::http_device::{READ_TIMEOUT, login_refusal};

/// A stream that stays this late is connected again, which empties the buffers on its way.
const MAX_LAG: Duration = Duration::from_millis(500);

pub fn receive(url: &DeviceUrl, sink: Sink<'_>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(async {
        let (mut items, codec) = timeout(READ_TIMEOUT, open(url))
            .await
            .ok()
            .context("it does not answer")??;
        let (began, mut lag, mut timely_at) = (Instant::now(), Lag::default(), Instant::now());
        loop {
            let next = timeout(READ_TIMEOUT, next_picture(&mut items)).await;
            let picture = next
                .ok()
                .with_context(|| format!("it has sent no picture for {READ_TIMEOUT:?}"))??;
            let now = Instant::now();
            let late = lag.measure(
                (now - began).as_secs_f64(),
                picture.timestamp().elapsed_secs(),
            );
            if late < MAX_LAG {
                timely_at = now;
            }
            ensure!(
                now - timely_at < READ_TIMEOUT,
                "its video lags; lower its bit rate"
            );
            if !sink(Packet {
                codec,
                follows_loss: picture.loss() > 0,
                data: picture.into_data(),
                received_at: now - late,
            }) {
                return Ok(());
            }
        }
    });
    runtime.shutdown_background();
    outcome.map_err(|error| url.redact(&error))
}

async fn open(url: &DeviceUrl) -> Result<(Demuxed, Codec)> {
    let explain = |error: retina::Error| match error.status_code() {
        Some(401) => login_refusal(url),
        Some(404) => anyhow!("it answered 404; the URL's path names none of its streams"),
        Some(400) => anyhow!("it answered 400; check the stream's path in the URL"),
        _ => summary(&error),
    };
    let login = (url.login.clone()).map(|(username, password)| Credentials { username, password });
    let options = SessionOptions::default()
        .creds(login)
        .user_agent("menshen".into());
    let mut session = Session::describe(url.bare.parse()?, options)
        .await
        .map_err(explain)?;
    let codec_of = |stream: &Stream| match stream.encoding_name() {
        "h264" => Some(Codec::H264),
        "h265" => Some(Codec::H265),
        _ => None,
    };
    let Some((index, codec)) =
        (session.streams().iter().enumerate()).find_map(|(at, it)| Some((at, codec_of(it)?)))
    else {
        let offered = Vec::from_iter(session.streams().iter().map(Stream::encoding_name));
        bail!("it offers {offered:?}; set it to H.264 or H.265");
    };
    let setup = SetupOptions::default().frame_format(FrameFormat::SIMPLE);
    session.setup(index, setup).await.map_err(explain)?;
    let play = PlayOptions::default().unknown_rtcp_ssrc(UnknownRtcpSsrcPolicy::DropPackets);
    Ok((
        session
            .play(play)
            .await
            .map_err(explain)?
            .demuxed()
            .map_err(explain)?,
        codec,
    ))
}

async fn next_picture(items: &mut Demuxed) -> Result<VideoFrame> {
    loop {
        let item = items
            .next()
            .await
            .context("the camera has ended the stream")?;
        if let CodecItem::VideoFrame(frame) = item.map_err(|it| summary(&it))? {
            return Ok(frame);
        }
    }
}

/// The further lines have ports and times, which would make each failure look new, and may dump a
/// message.
fn summary(error: &retina::Error) -> anyhow::Error {
    anyhow!(
        error
            .to_string()
            .lines()
            .next()
            .unwrap_or_default()
            .to_owned()
    )
}
