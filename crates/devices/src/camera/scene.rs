//! Tells cheaply whether anything moves before a camera, and whether its picture is frozen.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use models::ImageError;

use super::Frame;
use super::frame::Content;
use crate::lock;

const GRID: [usize; 2] = [48, 36];
/// Each cell's brightness is the mean of this many samples across and down, which evens out noise.
const SAMPLES: usize = 4;
/// Something moves if this many cells have changed by this many levels.
const MOVED_CELLS: usize = 3;
const MOVED_LEVELS: u8 = 10;
/// Longer than the interval between key pictures, which bring a live sensor's noise.
const FROZEN_AFTER: Duration = Duration::from_secs(20);
/// An encoder that is fed one picture goes through the same few after each key picture.
const RECENT_CHECKSUMS: usize = 256;
/// A room with its lights off may well give one picture again and again.
const DARK: u8 = 32;

/// Whether the gate needs each frame as soon as it can be had.
#[derive(Default)]
pub struct Attention(Mutex<Option<Instant>>);

impl Attention {
    pub fn extend(&self, time: Duration) {
        let mut until = lock(&self.0);
        *until = (*until).max(Some(Instant::now() + time));
    }

    pub fn is_on(&self) -> bool {
        lock(&self.0).is_some_and(|until| Instant::now() < until)
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Observation {
    Moved,
    Still,
    Frozen,
}

#[derive(Default)]
pub struct Scene {
    /// As it was when something last moved, so that slow movement adds up.
    reference: Vec<u8>,
    checksums: VecDeque<u32>,
    /// When a frame last brought anything new, and when one last came.
    times: Option<(Instant, Instant)>,
}

impl Scene {
    /// A file is replaced with its decoded picture, if it had to be decoded.
    pub fn observe(&mut self, frame: &mut Frame) -> Result<Observation, ImageError> {
        let checksum = crc32fast::hash(match &frame.content {
            Content::File(file) => file,
            Content::Planar(picture) => &picture.planes[0],
            Content::Rgb(image) => image.rgb(),
        });
        let mut has_moved = false;
        if self.checksums.front() != Some(&checksum) {
            let cells = match &frame.content {
                Content::Planar(picture) => {
                    cells(&picture.planes[0], [picture.width, picture.height], 1)
                }
                _ => {
                    *frame = frame.decoded()?;
                    let image = frame.image()?;
                    cells(
                        &image.rgb()[1..],
                        [image.width(), image.height()].map(|it| it as usize),
                        3,
                    )
                }
            };
            let moved = cells
                .iter()
                .zip(&self.reference)
                .filter(|(a, b)| a.abs_diff(**b) >= MOVED_LEVELS);
            has_moved = self.reference.is_empty() || moved.count() >= MOVED_CELLS;
            if has_moved {
                self.reference = cells;
            }
        }
        let known = self.checksums.iter().position(|it| *it == checksum);
        self.checksums.remove(known.unwrap_or(RECENT_CHECKSUMS - 1));
        self.checksums.push_front(checksum);
        let (now, is_dark) = (
            frame.received_at,
            self.reference.iter().all(|it| *it < DARK),
        );
        // A source that sends only when it is triggered may send the same frame much later.
        let (new_at, _) = (self
            .times
            .filter(|(_, last)| now.saturating_duration_since(*last) < FROZEN_AFTER / 2))
        .filter(|_| known.is_some() && !has_moved && !is_dark)
        .unwrap_or((now, now));
        self.times = Some((new_at, now));
        Ok(match now.saturating_duration_since(new_at) {
            _ if has_moved => Observation::Moved,
            unchanged if unchanged >= FROZEN_AFTER => Observation::Frozen,
            _ => Observation::Still,
        })
    }
}

/// `step` is the distance between pixels.
fn cells(samples: &[u8], [width, height]: [usize; 2], step: usize) -> Vec<u8> {
    let [columns, rows] = GRID.map(|it| it * SAMPLES);
    let mut sums = vec![0; GRID[0] * GRID[1]];
    for row in 0..rows {
        let start = row * height / rows * width;
        for column in 0..columns {
            let sample = samples
                .get((start + column * width / columns) * step)
                .copied()
                .unwrap_or(0);
            sums[row / SAMPLES * GRID[0] + column / SAMPLES] += usize::from(sample);
        }
    }
    sums.into_iter()
        .map(|it| (it / SAMPLES.pow(2)) as u8)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::super::planar::{Colours, Planar};
    use super::Observation::*;
    use super::*;

    /// What is seen after a minute of frames, one a second, with this luma at each second and place.
    fn after_a_minute(luma: impl Fn(usize, usize) -> usize) -> Observation {
        let (mut scene, start) = (Scene::default(), Instant::now());
        let seen = (0..60).map(|second| {
            let planes = [
                (0..192 * 144).map(|at| luma(second, at) as u8).collect(),
                Vec::new(),
                Vec::new(),
            ];
            let picture = Planar {
                width: 192,
                height: 144,
                planes,
                is_halved: [true; 2],
                colours: Colours::default(),
            };
            scene
                .observe(&mut Frame::from_planar(
                    picture,
                    start + Duration::from_secs(second as u64),
                ))
                .unwrap()
        });
        Vec::from_iter(seen)[59]
    }

    #[test]
    fn noise_is_neither_movement_nor_frozen_and_a_repeating_encoder_is_frozen() {
        assert_eq!(
            after_a_minute(|second, at| 100 + (at * 7 + second * (at % 61 + 1)) % 67 / 5),
            Still
        );
        assert_eq!(after_a_minute(|second, at| 100 + (at + second) % 3), Frozen);
        assert_eq!(after_a_minute(|_, _| 16), Still);
        assert_eq!(
            after_a_minute(|second, at| if at % 192 / 8 == second % 2 { 200 } else { 100 }),
            Moved
        );
    }
}
