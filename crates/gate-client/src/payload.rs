//! The frames that a gate sends in one attempt, scaled down and encoded.

use std::time::Duration;

use bytes::Bytes;
use menshen_access::Region;
use menshen_recognition::{Image, ImageError};
use menshen_runtime::timings::{Stage, Timings};

/// For both encoders. Lower loses matches, and higher only adds bytes.
const QUALITY: u8 = 82;
/// 720p, either way up.
const LONG_SIDE: u32 = 1280;
const SHORT_SIDE: u32 = 720;

#[derive(Debug, Clone, Copy, Default, PartialEq, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// Faster to encode and decode
    #[default]
    Jpeg,
    /// Fewer bytes, for a slow or metered link
    Webp,
}

impl Format {
    /// Shrinks the image to `side` and to 720p, whichever is less.
    pub(super) fn encode(self, image: &Image, side: u32) -> Result<Bytes, ImageError> {
        let (width, height) = (image.width(), image.height());
        let at_short_side = width.max(height) * SHORT_SIDE / width.min(height);
        let image = image.shrink_to(side.min(LONG_SIDE).min(at_short_side));
        let bytes = match self {
            Self::Jpeg => image.encode_jpeg(QUALITY),
            Self::Webp => image.encode_webp(QUALITY),
        };
        bytes.map(Bytes::from)
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Framing {
    /// The node finds the face.
    Whole,
    /// The gate has chosen the face, within this region.
    Crop(Option<Region>),
}

#[derive(Debug, Clone)]
pub struct Payload {
    pub frames: Vec<Bytes>,
    pub framing: Framing,
    /// The gate's stage timings, by their names in `Gate-Timing`.
    pub stages: Vec<(&'static str, Duration)>,
}

impl Payload {
    pub(super) fn new(frames: Vec<Bytes>, framing: Framing, mut timings: Timings) -> Self {
        let name = |stage| match stage {
            Stage::GateEncode => "encode",
            other => other.name(),
        };
        let spans = timings.take_spans().into_iter();
        Self {
            frames,
            framing,
            stages: spans.map(|span| (name(span.stage), span.spent)).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use menshen_recognition::ImageLimits;

    use super::*;

    #[test]
    fn nothing_is_sent_larger_than_720p_or_than_it_was() {
        let limits = ImageLimits {
            max_bytes: 1 << 20,
            max_pixels: 1 << 20,
        };
        for ([width, height], sent) in [
            ([1920, 1080], [1280, 720]),
            ([1080, 1920], [720, 1280]),
            ([1600, 1200], [960, 720]),
            ([2560, 200], [1280, 100]),
            ([640, 480], [640, 480]),
        ] {
            let rgb = vec![90; width as usize * height as usize * 3];
            let image = Image::from_rgb(width, height, rgb).unwrap();
            let bytes = Format::Jpeg.encode(&image, u32::MAX).unwrap();
            let image = Image::decode(&bytes, limits).unwrap();
            assert_eq!([image.width(), image.height()], sent);
        }
    }
}
