//! H.264 and H.265, one picture at a time. Both decoders are Rust, with NEON or vectorised loops.

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Result, anyhow, ensure};
use rust_h264::decoder::ChromaFormat;
use rust_h264::nal::{self, NalUnitType};
use rust_h265::{DecodeLimits, PixelData};

use super::planar::{Colours, Planar};

/// 4K. A gate needs far fewer.
const MAX_PIXELS: u64 = 4096 * 2304;
const START_CODE: [u8; 3] = [0, 0, 1];
const H265_END_OF_SEQUENCE: [u8; 5] = [0, 0, 1, 36 << 1, 1];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Codec {
    H264,
    H265,
}

impl Codec {
    /// Whether decoding can start at this picture, which is in the form of Annex B.
    pub fn is_key(self, picture: &[u8]) -> bool {
        let mut headers =
            memchr::memmem::find_iter(picture, &START_CODE).filter_map(|at| picture.get(at + 3));
        match self {
            Self::H264 => headers.any(|it| it & 0x1f == 5),
            Self::H265 => headers.any(|it| (16..=21).contains(&(it >> 1 & 0x3f))),
        }
    }
}

pub enum Decoder {
    H264(Box<rust_h264::decoder::Decoder>, Colours),
    H265(Box<rust_h265::Decoder>),
}

impl Decoder {
    pub fn new(codec: Codec) -> Self {
        let limits = DecodeLimits {
            max_picture_pixels: MAX_PIXELS,
            ..DecodeLimits::default()
        };
        match codec {
            Codec::H264 => Self::H264(
                rust_h264::decoder::Decoder::new().into(),
                Colours::default(),
            ),
            Codec::H265 => Self::H265(rust_h265::Decoder::with_limits(limits).into()),
        }
    }

    /// `follows_gap` says that pictures before this key picture were left out. After an error, make a
    /// new decoder.
    pub fn decode(&mut self, picture: &[u8], follows_gap: bool) -> Result<Option<Planar>> {
        let decode = AssertUnwindSafe(|| match self {
            Self::H264(decoder, colours) => decode_h264(decoder, colours, picture),
            Self::H265(decoder) => decode_h265(decoder, picture, follows_gap),
        });
        catch_unwind(decode).unwrap_or_else(|_| Err(anyhow!("the picture is damaged")))
    }
}

fn decode_h264(
    decoder: &mut rust_h264::decoder::Decoder,
    colours: &mut Colours,
    picture: &[u8],
) -> Result<Option<Planar>> {
    for unit in nal::parse_annex_b(picture) {
        if unit.nal_unit_type == NalUnitType::Sps {
            let info = nal::parse_sps_info(&unit)?;
            let (width, height) = (info.coded_width, info.coded_height);
            ensure!(
                u64::from(width) * u64::from(height) <= MAX_PIXELS,
                "{width}×{height} is over 4096×2304; use a smaller stream"
            );
            ensure!(
                info.progressive,
                "it is interlaced; set the camera to progressive video"
            );
            *colours = Colours {
                is_full_range: info.full_range,
                is_bt709: matches!(info.matrix, 1 | 5 | 6).then_some(info.matrix == 1),
            };
        }
        decoder.decode_nal(&unit)?;
    }
    Ok(decoder.flush().map(|frame| {
        let narrow = |plane: Vec<u8>| match frame.bit_depth {
            8 => plane,
            depth => plane
                .as_chunks()
                .0
                .iter()
                .map(|it| (u16::from_le_bytes(*it) >> (depth - 8)) as u8)
                .collect(),
        };
        Planar {
            width: frame.width as usize,
            height: frame.height as usize,
            is_halved: [true, frame.chroma_format != ChromaFormat::Yuv422],
            planes: [frame.y, frame.u, frame.v].map(narrow),
            colours: *colours,
        }
    }))
}

fn decode_h265(
    decoder: &mut rust_h265::Decoder,
    picture: &[u8],
    follows_gap: bool,
) -> Result<Option<Planar>> {
    // Otherwise an open key picture would look for those that were left out.
    let restart = rust_h265::parse_annex_b(if follows_gap {
        &H265_END_OF_SEQUENCE
    } else {
        &[]
    });
    let mut frame = None;
    for unit in restart.iter().chain(&rust_h265::parse_annex_b(picture)) {
        frame = decoder.decode_nal(unit)?.or(frame);
    }
    Ok(decoder.flush().or(frame).map(|frame| {
        let narrow = |plane| match plane {
            PixelData::U8(samples) => samples,
            PixelData::U16(samples) => samples
                .iter()
                .map(|it| (it >> (frame.bit_depth - 8)) as u8)
                .collect(),
        };
        Planar {
            width: frame.width as usize,
            height: frame.height as usize,
            is_halved: [frame.chroma_format_idc == 1; 2],
            planes: [frame.y, frame.u, frame.v].map(narrow),
            colours: Colours::default(),
        }
    }))
}
