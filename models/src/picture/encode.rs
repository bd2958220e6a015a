//! Writes a picture as JPEG or as lossy WebP. Neither carries any metadata.

use jpeg_encoder::{ColorType, SamplingFactor};
use webp::WebPConfig;

use super::{Image, ImageError};

/// From libwebp's 0 to 6. Its default, 4, is far slower for slightly fewer bytes.
const WEBP_EFFORT: i32 = 2;

impl Image {
    /// `quality` runs from 1 to 100. Under 90, colour is kept at half the resolution.
    pub fn encode_jpeg(&self, quality: u8) -> Result<Vec<u8>, ImageError> {
        let mut bytes = Vec::new();
        let mut encoder = jpeg_encoder::Encoder::new(&mut bytes, quality);
        encoder.set_sampling_factor(match quality {
            ..90 => SamplingFactor::R_4_2_0,
            _ => SamplingFactor::R_4_4_4,
        });
        let (width, height) = (self.width as u16, self.height as u16);
        (encoder.encode(&self.rgb, width, height, ColorType::Rgb))
            .map_err(|error| self.encode_error("JPEG", error))?;
        Ok(bytes)
    }

    /// `quality` runs from 1 to 100. WebP has at most 16,383 pixels on a side.
    pub fn encode_webp(&self, quality: u8) -> Result<Vec<u8>, ImageError> {
        let mut config = WebPConfig::new().map_err(|()| self.encode_error("WebP", "no encoder"))?;
        (config.quality, config.method) = (quality.min(100).into(), WEBP_EFFORT);
        let encoder = webp::Encoder::from_rgb(&self.rgb, self.width, self.height);
        let bytes = encoder.encode_advanced(&config);
        Ok(bytes
            .map_err(|error| self.encode_error("WebP", error))?
            .to_vec())
    }

    fn encode_error(&self, format: &str, cause: impl std::fmt::Debug) -> ImageError {
        let (width, height) = (self.width, self.height);
        let reason = format!("{width}×{height} pixels cannot be written as {format}: {cause:?}");
        ImageError::Unsupported { reason }
    }
}
