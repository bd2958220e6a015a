//! Decodes one HEVC still picture, and rejects streams that would cost more than one to decode.

use rust_h265::{DecodeError, DecodeLimits, Decoder, Frame, parse_nal};

use super::boxes::Reader;
use super::{ImageError, corrupt, unsupported};

/// Encoders pad a picture to whole blocks, of at most this side.
const BLOCK: u32 = 64;
/// The most slices that any HEVC level allows, plus parameter sets and SEI messages.
const MAX_UNITS: usize = 600 + 40;
/// A non-IDR picture may reference dozens of missing ones, and the decoder generates each.
const MAX_PIXELS_UNLESS_IDR: u64 = 1 << 20;

pub fn coded_pixels(size: [u32; 2]) -> u64 {
    let [width, height] = size.map(|side| u64::from(side).next_multiple_of(BLOCK.into()));
    width.saturating_mul(height)
}

/// The frame is at least of this size.
pub fn decode(config: &[u8], data: &[u8], size: [u32; 2]) -> Result<Frame, ImageError> {
    let mut decoder = Decoder::with_limits(DecodeLimits {
        max_picture_pixels: coded_pixels(size),
        max_picture_memory_bytes: u64::MAX,
    });
    let (mut frame, mut pictures) = (None, 0);
    for unit in units(config, data)? {
        let unit = parse_nal(unit).ok_or_else(|| corrupt("its coded data is damaged"))?;
        let kind = unit.nal_unit_type;
        if unit.nuh_layer_id != 0 {
            continue;
        }
        if kind.is_vcl() {
            // The first bit of a slice says whether it starts a picture.
            pictures += unit.rbsp.first().map_or(0, |byte| byte >> 7);
            let is_small = coded_pixels(size) <= MAX_PIXELS_UNLESS_IDR;
            if pictures != 1 || !(kind.is_idr() || kind.is_irap() && is_small) {
                return Err(unsupported("video frames in place of a still picture"));
            }
        }
        frame = frame.or(decoder.decode_nal(&unit).map_err(map_decode_error)?);
    }
    match frame.or_else(|| decoder.flush()) {
        Some(frame) if frame.width >= size[0] && frame.height >= size[1] => Ok(frame),
        Some(_) => Err(corrupt("a picture is smaller than it declares")),
        None => Err(corrupt("an item holds no picture")),
    }
}

fn map_decode_error(error: DecodeError) -> ImageError {
    match error {
        DecodeError::Unsupported(why) => unsupported(&format!("a rare coding ({why})")),
        DecodeError::ResourceLimit(_) => corrupt("a picture is larger than it declares"),
        other => corrupt(&other.to_string()),
    }
}

/// The parameter sets in the configuration (ISO/IEC 14496-15 §8.3.3.1), and then the picture's units.
fn units<'a>(config: &'a [u8], data: &'a [u8]) -> Result<Vec<&'a [u8]>, ImageError> {
    let mut units = Vec::new();
    let mut read = |from: &mut Reader<'a>, length_bytes| {
        if units.len() == MAX_UNITS {
            return Err(corrupt("a picture is in too many slices"));
        }
        let length = from.number(length_bytes)?;
        units.push(from.take(length as usize)?);
        Ok(())
    };
    let (mut config, mut data) = (Reader(config), Reader(data));
    config.take(21)?;
    let length_bytes = (config.number(1)? as usize & 3) + 1;
    for _ in 0..config.number(1)? {
        let _kind = config.take(1)?;
        for _ in 0..config.number(2)? {
            read(&mut config, 2)?;
        }
    }
    while !data.0.is_empty() {
        read(&mut data, length_bytes)?;
    }
    Ok(units)
}
