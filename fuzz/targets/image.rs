//! Any input is rejected, or decodes to an image within the size limit.

#![no_main]

use models::{Image, ImageLimits};

const LIMITS: ImageLimits = ImageLimits {
    max_bytes: 1 << 20,
    max_pixels: 1 << 20,
};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(image) = Image::decode(bytes, LIMITS) {
        assert!((1..=LIMITS.max_pixels).contains(&(image.width() as u64 * image.height() as u64)));
    }
});
