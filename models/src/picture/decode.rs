//! Decodes JPEG, PNG, WebP, HEIC and BMP, detected by content, and applies their orientation.

use std::io::Cursor;

use image::codecs::bmp::BmpDecoder;
use image::codecs::png::PngDecoder;
use image::codecs::webp::WebPDecoder;
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, Limits};
use zune_jpeg::JpegDecoder;
use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::{Image, ImageError, MAX_SIDE, check_sides, heic};
use crate::buffer::Buffer;
use crate::error::catch_panic;

/// What a PNG decoder may allocate besides the pixels: compressed text and colour profiles.
const MAX_PNG_OVERHEAD: u64 = 16 << 20;
/// Each scan of a progressive JPEG is a pass over the whole picture. Encoders write about ten.
const MAX_JPEG_SCANS: usize = 64;
/// The progressive decoder needs about 16 bytes per pixel, five times the baseline one.
const MAX_PROGRESSIVE_PIXELS: u64 = 25_000_000;

/// Both are checked before any pixel is decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ImageLimits {
    pub max_bytes: usize,
    pub max_pixels: u64,
}

impl ImageLimits {
    pub(super) fn check(&self, width: u32, height: u32) -> Result<(), ImageError> {
        if u64::from(width) * u64::from(height) > self.max_pixels {
            return Err(ImageError::TooManyPixels {
                width,
                height,
                limit: self.max_pixels,
            });
        }
        check_sides(width, height)
    }
}

impl Image {
    /// Applies the EXIF orientation, and drops transparency. Of an animation it takes the first
    /// frame.
    pub fn decode(bytes: &[u8], limits: ImageLimits) -> Result<Self, ImageError> {
        if bytes.len() > limits.max_bytes {
            return Err(ImageError::TooLarge {
                bytes: bytes.len(),
                limit: limits.max_bytes,
            });
        }
        catch_panic(|| decode(bytes, limits)).map_err(|reason| ImageError::Corrupt { reason })?
    }
}

type Decoded = Result<Image, ImageError>;

fn upright(image: Image, orientation: Option<Orientation>) -> Image {
    image.oriented(orientation.unwrap_or(Orientation::NoTransforms))
}

fn decode(bytes: &[u8], limits: ImageLimits) -> Decoded {
    let at = |offset: usize, magic: &[u8]| bytes.get(offset..offset + magic.len()) == Some(magic);
    let source = Cursor::new(bytes);
    if bytes.is_empty() {
        Err(ImageError::Empty)
    } else if at(0, b"\xff\xd8\xff") {
        jpeg(bytes, limits)
    } else if at(0, b"\x89PNG") {
        let mut overhead = Limits::default();
        overhead.max_alloc = Some(MAX_PNG_OVERHEAD);
        decode_with(Box::new(PngDecoder::with_limits(source, overhead)?), limits)
    } else if at(0, b"RIFF") && at(8, b"WEBP") {
        check_webp_chunks(&bytes[12..], limits, true)?;
        decode_with(Box::new(WebPDecoder::new(source)?), limits)
    } else if at(4, b"ftyp") && (at(8, b"he") || at(8, b"mif") || at(8, b"msf1")) {
        heic::decode(bytes, limits)
    } else if at(0, b"BM") {
        decode_with(Box::new(BmpDecoder::new(source)?), limits)
    } else {
        let reason = format!(
            "it is {}; send JPEG, PNG, WebP, HEIC or BMP",
            format_name(bytes)
        );
        Err(ImageError::Unsupported { reason })
    }
}

/// Names the unsupported formats that people commonly send.
fn format_name(bytes: &[u8]) -> &'static str {
    match bytes.get(4..12) {
        Some(b"ftypavif" | b"ftypavis") => "AVIF",
        _ if bytes.starts_with(b"GIF8") => "GIF",
        _ if bytes.starts_with(b"II*\0") || bytes.starts_with(b"MM\0*") => "TIFF",
        _ if bytes.starts_with(b"%PDF") => "PDF",
        _ if bytes.trim_ascii_start().starts_with(b"<") => "HTML or XML text",
        _ => "in no known image format",
    }
}

fn decode_with(mut decoder: Box<dyn ImageDecoder + '_>, limits: ImageLimits) -> Decoded {
    let (width, height) = decoder.dimensions();
    limits.check(width, height)?;
    let orientation = decoder.orientation().ok();
    let rgb = DynamicImage::from_decoder(decoder)?.into_rgb8();
    let image = Image::from_rgb(rgb.width(), rgb.height(), rgb.into_raw())?;
    Ok(upright(image, orientation))
}

/// The WebP decoder allocates whatever a chunk declares: the length of the EXIF data, and the size
/// of a lossy frame, before it compares that with the canvas.
fn check_webp_chunks(mut chunks: &[u8], limits: ImageLimits, top: bool) -> Result<(), ImageError> {
    let mut after_alpha = false;
    while let Some((&[ref name @ .., a, b, c, d], rest)) = chunks.split_first_chunk::<8>() {
        let length = u32::from_le_bytes([a, b, c, d]) as usize;
        // In an animation frame, the decoder treats any chunk after the alpha as the image.
        let name = if after_alpha && !top { b"VP8 " } else { name };
        after_alpha = name == b"ALPH";
        match (name, rest.get(..length)) {
            (b"ANMF", Some(frame)) if top && length >= 24 => {
                check_webp_chunks(&frame[16..], limits, false)?;
            }
            (b"VP8 ", Some(&[_, _, _, _, _, _, w0, w1, h0, h1, ..])) => {
                let side = |low, high| u32::from(u16::from_le_bytes([low, high]) & 0x3fff);
                limits.check(side(w0, w1), side(h0, h1))?;
            }
            (b"VP8 " | b"ANMF", _) | (b"VP8L" | b"ALPH" | b"EXIF", None) => {
                let reason = "the WebP data is truncated".into();
                return Err(ImageError::Corrupt { reason });
            }
            // Bytes after the picture.
            (_, None) => break,
            _ => {}
        }
        chunks = rest.get(length.next_multiple_of(2)..).unwrap_or_default();
    }
    Ok(())
}

/// Bypasses the `image` crate, which copies the file and fills a truncated image with grey.
fn jpeg(bytes: &[u8], limits: ImageLimits) -> Decoded {
    let corrupt = |error: DecodeErrors| ImageError::Corrupt {
        reason: match error.is_recoverable_eof() {
            true => "the JPEG data is truncated".into(),
            false => format!("JPEG: {}", error.to_string().trim()),
        },
    };
    let options = DecoderOptions::default()
        .set_strict_mode(false)
        .set_max_width(MAX_SIDE as usize)
        .set_max_height(MAX_SIDE as usize)
        .jpeg_set_max_scans(MAX_JPEG_SCANS)
        .jpeg_set_out_colorspace(ColorSpace::RGB);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(bytes), options);
    // Makes an early end an error. Strict mode would too, but it also refuses the stray bytes that
    // cameras leave between headers.
    decoder.set_incremental_mode(true);
    decoder.decode_headers().map_err(corrupt)?;
    let (width, height) = decoder.dimensions().unwrap_or_default();
    let (width, height) = (width as u32, height as u32);
    limits.check(width, height)?;
    if decoder.info().is_some_and(|it| it.sof.is_progressive())
        && u64::from(width) * u64::from(height) > MAX_PROGRESSIVE_PIXELS
    {
        let reason = format!(
            "it is a progressive JPEG of over {MAX_PROGRESSIVE_PIXELS} pixels; save it smaller, or as a baseline JPEG"
        );
        return Err(ImageError::Unsupported { reason });
    }
    let orientation = decoder.exif().and_then(|e| Orientation::from_exif_chunk(e));
    let len = width as usize * height as usize * 3;
    if decoder.output_buffer_size() != Some(len) {
        let reason = "this kind of JPEG cannot be converted to RGB".into();
        return Err(ImageError::Unsupported { reason });
    }
    // Were the decoder to skip any of it, an earlier frame must not show through.
    let mut rgb = Buffer::zeroed(len);
    decoder.decode_into(&mut rgb).map_err(corrupt)?;
    Ok(upright(Image::new(width, height, rgb)?, orientation))
}
