//! Decodes a stream of coded pictures, which another thread receives so that none waits in a socket.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use rustix::time::{ClockId, clock_gettime};

use super::backlog::{Backlog, Due, Packet};
use super::decoder::Decoder;
use super::{Attention, Frame, OnFrame};

const QUEUE: usize = 32;
/// How soon pictures that wait are decoded, once there is attention.
const RECHECK: Duration = Duration::from_millis(10);
const MAX_KEY_INTERVAL: Duration = Duration::from_secs(60);

/// Takes each packet, and returns whether to go on.
pub type Sink<'a> = &'a dyn Fn(Packet) -> bool;

pub fn play(
    receive: impl FnOnce(Sink<'_>) -> Result<()> + Send,
    attention: &Attention,
    on_frame: OnFrame<'_>,
) -> Result<()> {
    let (sender, packets) = mpsc::sync_channel(QUEUE);
    std::thread::scope(|scope| {
        let receiving = scope.spawn(move || receive(&|packet| sender.send(packet).is_ok()));
        let decoded = decode(packets, attention, on_frame);
        decoded.and(
            receiving
                .join()
                .unwrap_or_else(|_| Err(anyhow!("the stream is damaged"))),
        )
    })
}

/// Waiting for a busy processor is not the decoder's cost.
fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime)
        .try_into()
        .unwrap_or_default()
}

fn decode(
    packets: mpsc::Receiver<Packet>,
    attention: &Attention,
    on_frame: OnFrame<'_>,
) -> Result<()> {
    let (mut backlog, mut decoder, mut decoded_at) =
        (Backlog::new(Instant::now()), None, Instant::now());
    loop {
        packets
            .try_iter()
            .take(QUEUE)
            .for_each(|it| backlog.push(it, attention.is_on()));
        let Some(Due {
            packet,
            is_key,
            follows_gap,
        }) = backlog.pop(Instant::now(), attention.is_on())
        else {
            match packets.recv_timeout(if backlog.is_empty() {
                MAX_KEY_INTERVAL
            } else {
                RECHECK
            }) {
                Ok(packet) => backlog.push(packet, attention.is_on()),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
            ensure!(
                decoded_at.elapsed() < MAX_KEY_INTERVAL,
                "it sends no key frame; set its I-frame interval to a second or two, without open GOP or intra refresh"
            );
            continue;
        };
        let began = thread_time();
        let picture = decoder
            .get_or_insert_with(|| Decoder::new(packet.codec))
            .decode(&packet.data, follows_gap);
        backlog.charge(thread_time().saturating_sub(began));
        decoded_at = Instant::now();
        let goes_on = match picture {
            Ok(picture) => {
                picture.is_none_or(|it| on_frame(Ok(Frame::from_planar(it, packet.received_at))))
            }
            Err(error) => {
                decoder = None;
                backlog.skip_to_key();
                // One damaged picture is no fault of the camera.
                !is_key || on_frame(Err(error.context("cannot decode the video")))
            }
        };
        if !goes_on {
            return Ok(());
        }
    }
}
