//! One picture from a camera. It is decoded, converted and turned only if someone looks at it.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use models::{Image, ImageError, ImageLimits};

use super::planar::Planar;

/// A phone's largest photos.
const LIMITS: ImageLimits = ImageLimits {
    max_bytes: 64 << 20,
    max_pixels: 64_000_000,
};
/// For a frame that is kept.
const COMPACT_SIDE: u32 = 1920;
const COMPACT_QUALITY: u8 = 92;

/// It is cheap to clone.
#[derive(Clone)]
pub struct Frame {
    pub(super) content: Content,
    quarter_turns: u8,
    pub received_at: Instant,
}

#[derive(Clone)]
pub(super) enum Content {
    File(Bytes),
    Planar(Arc<Planar>),
    Rgb(Arc<Image>),
}

impl Frame {
    fn new(content: Content, received_at: Instant) -> Self {
        Self {
            content,
            quarter_turns: 0,
            received_at,
        }
    }

    /// In any format that a node takes.
    pub fn from_file(file: impl Into<Bytes>) -> Self {
        Self::new(Content::File(file.into()), Instant::now())
    }

    pub(super) fn from_planar(picture: Planar, received_at: Instant) -> Self {
        Self::new(Content::Planar(picture.into()), received_at)
    }

    pub(super) fn turned(self, quarter_turns: u8) -> Self {
        Self {
            quarter_turns: self.quarter_turns + quarter_turns,
            ..self
        }
    }

    /// Upright.
    pub fn image(&self) -> Result<Arc<Image>, ImageError> {
        let image = match &self.content {
            Content::Rgb(image) => return Ok(image.clone()),
            Content::File(file) => Image::decode(file, LIMITS)?,
            Content::Planar(picture) => picture.to_image()?,
        };
        Ok(image.rotated(self.quarter_turns).into())
    }

    /// The same frame, whose [`Self::image`] then costs nothing.
    pub fn decoded(&self) -> Result<Self, ImageError> {
        Ok(Self::new(Content::Rgb(self.image()?), self.received_at))
    }

    /// The same frame in little memory.
    pub fn compact(&self) -> Result<Self, ImageError> {
        if matches!(self.content, Content::File(_)) {
            return Ok(self.clone());
        }
        let file = self
            .image()?
            .shrink_to(COMPACT_SIDE)
            .encode_jpeg(COMPACT_QUALITY)?;
        Ok(Self::new(Content::File(file.into()), self.received_at))
    }
}
