//! An upright 8-bit RGB picture, and the ways to get one from a file or from another picture.

mod decode;
mod encode;
mod error;
mod heic;
mod orient;
mod sample;
mod shrink;

use std::fmt;

pub use decode::ImageLimits;
pub use error::ImageError;

use crate::buffer::Buffer;

/// The longest side that JPEG can describe.
const MAX_SIDE: u32 = 65_535;

/// An area in pixels, from the picture's top left.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rect {
    pub x: f32,
    pub y: f32,
    pub width: f32,
    pub height: f32,
}

impl Rect {
    pub fn centre(&self) -> [f32; 2] {
        [self.x + self.width / 2.0, self.y + self.height / 2.0]
    }

    /// The side of the square with the same area.
    pub fn side(&self) -> f32 {
        (self.width * self.height).sqrt()
    }

    /// Intersection over union.
    pub(crate) fn iou(&self, other: &Self) -> f32 {
        let shared = |a: f32, a_length: f32, b: f32, b_length: f32| {
            ((a + a_length).min(b + b_length) - a.max(b)).max(0.0)
        };
        let both = shared(self.x, self.width, other.x, other.width)
            * shared(self.y, self.height, other.y, other.height);
        both / (self.width * self.height + other.width * other.height - both)
    }
}

/// A picture of at least one pixel, and at most 65,535 on a side.
#[derive(Clone, PartialEq, Eq)]
pub struct Image {
    width: u32,
    height: u32,
    rgb: Buffer,
}

/// Leaves the pixels out, so that no face ends up in a log.
impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Image({}×{})", self.width, self.height)
    }
}

impl Image {
    /// Takes rows from the top, with three bytes for each pixel.
    pub fn from_rgb(width: u32, height: u32, rgb: Vec<u8>) -> Result<Self, ImageError> {
        Self::new(width, height, rgb.into())
    }

    fn new(width: u32, height: u32, rgb: Buffer) -> Result<Self, ImageError> {
        check_sides(width, height)?;
        if rgb.len() as u64 != u64::from(width) * u64::from(height) * 3 {
            let reason = format!("{} bytes are not {width}×{height} RGB pixels", rgb.len());
            return Err(ImageError::Corrupt { reason });
        }
        Ok(Self { width, height, rgb })
    }

    pub fn width(&self) -> u32 {
        self.width
    }

    pub fn height(&self) -> u32 {
        self.height
    }

    /// Rows from the top, with three bytes for each pixel.
    pub fn rgb(&self) -> &[u8] {
        &self.rgb
    }

    /// The whole pixels that `area` touches, cut down to the picture and never fewer than one.
    /// They start at its `x` and `y` rounded down, or at zero.
    pub fn crop(&self, area: Rect) -> Self {
        let span = |start: f32, length: f32, limit: u32| {
            let first = (start as u32).min(limit - 1);
            first..((start + length).ceil() as u32).clamp(first + 1, limit)
        };
        let columns = span(area.x, area.width, self.width);
        let rows = span(area.y, area.height, self.height);
        let mut rgb = Buffer::zeroed(rows.len() * columns.len() * 3);
        let sources = self.rows().skip(rows.start as usize);
        for (part, row) in rgb.chunks_exact_mut(columns.len() * 3).zip(sources) {
            part.copy_from_slice(&row[columns.start as usize * 3..columns.end as usize * 3]);
        }
        Self {
            width: columns.end - columns.start,
            height: rows.end - rows.start,
            rgb,
        }
    }

    /// An image with this colour at each `x` and `y`, for testing a model.
    pub(crate) fn from_fn(
        [height, width]: [usize; 2],
        colour: fn(usize, usize) -> [u8; 3],
    ) -> Self {
        let pixels = (0..height * width).map(|i| colour(i % width, i / width));
        Self {
            width: width as u32,
            height: height as u32,
            rgb: pixels.flatten().collect::<Vec<_>>().into(),
        }
    }

    pub(crate) fn longer_side(&self) -> u32 {
        self.width.max(self.height)
    }

    pub(crate) fn rows(&self) -> std::slice::ChunksExact<'_, u8> {
        self.rgb.chunks_exact(self.width as usize * 3)
    }
}

fn check_sides(width: u32, height: u32) -> Result<(), ImageError> {
    let reason = match (width.min(height), width.max(height)) {
        (1.., ..=MAX_SIDE) => return Ok(()),
        (0, _) => "it has no pixels".into(),
        _ => format!("at {width}×{height}, a side is longer than {MAX_SIDE} pixels"),
    };
    Err(ImageError::Unsupported { reason })
}
