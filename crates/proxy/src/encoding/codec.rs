//! The three codings as filters. Each builds its codec in its first step, which runs on the pool.

use std::io;

use async_compression::codecs::{
    BrotliDecoder, BrotliEncoder, DecodeV2, EncodeV2, GzipDecoder, GzipEncoder, ZstdDecoder,
    ZstdEncoder,
};
use async_compression::core::util::WriteBuffer;
use async_compression::zstd::{CParameter, DParameter};
use async_compression::{Level, brotli};
use menshen_exchange::Failure;

use super::accept::Coding;
use super::chunker::Flush;
use super::filter_body::{CODEC_FAILED, Filter, Input};
use super::pool::EncoderPermit;

/// 8 MiB, the most that HTTP allows zstd (RFC 9659 §3). Brotli's own format stops at 16 MiB.
const ZSTD_DECODER_WINDOW_LOG: u32 = 23;
/// 512 KiB. The window is most of an encoder's memory, and typical pages gain nothing from more.
const ENCODER_WINDOW_LOG: u8 = 19;

pub const CORRUPT: Failure = Failure::OriginMalformed(
    "its compressed body is corrupt, cut short or needs too large a window",
);

pub struct Decoder {
    coding: Coding,
    codec: Option<Box<dyn DecodeV2 + Send>>,
    /// A gzip member or a zstd frame has just ended, and another may follow.
    at_frame_end: bool,
}

impl Decoder {
    pub fn new(coding: Coding) -> Self {
        Self {
            coding,
            codec: None,
            at_frame_end: false,
        }
    }

    fn decode(
        &mut self,
        input: &mut Input<'_>,
        flush: Flush,
        output: &mut WriteBuffer<'_>,
    ) -> io::Result<bool> {
        // Origins set `Content-Encoding` on empty bodies too, such as redirects.
        if self.codec.is_none() && input.unwritten().is_empty() {
            return Ok(true);
        }
        let codec = self.codec.get_or_insert_with(|| match self.coding {
            Coding::Gzip => Box::new(GzipDecoder::new()),
            Coding::Brotli => Box::new(BrotliDecoder::new()),
            Coding::Zstd => Box::new(ZstdDecoder::new_with_params(&[DParameter::window_log_max(
                ZSTD_DECODER_WINDOW_LOG,
            )])),
        });
        while !input.unwritten().is_empty() && !output.has_no_spare_space() {
            if self.at_frame_end {
                if self.coding == Coding::Brotli {
                    return Err(io::ErrorKind::InvalidData.into());
                }
                codec.reinit()?;
            }
            self.at_frame_end = codec.decode(input, output)?;
        }
        if self.at_frame_end {
            return Ok(input.unwritten().is_empty());
        }
        // Brotli reports a complete flush even when the output is full, so check for spare space.
        if !output.has_no_spare_space() {
            codec.flush(output)?;
        }
        match flush {
            _ if output.has_no_spare_space() => Ok(false),
            Flush::Finish => codec.finish(output),
            Flush::No | Flush::Sync => Ok(true),
        }
    }
}

impl Filter for Decoder {
    fn step(
        &mut self,
        input: &mut Input<'_>,
        flush: Flush,
        output: &mut WriteBuffer<'_>,
    ) -> Result<bool, Failure> {
        self.decode(input, flush, output).map_err(|_| CORRUPT)
    }
}

/// Who receives an encoder's output, which decides the compression level.
pub enum EncoderScope {
    Cached,
    PerClient { _permit: EncoderPermit },
}

pub struct Encoder {
    coding: Coding,
    scope: EncoderScope,
    codec: Option<Box<dyn EncodeV2 + Send>>,
}

impl Encoder {
    pub fn new(coding: Coding, scope: EncoderScope) -> Self {
        Self {
            coding,
            scope,
            codec: None,
        }
    }

    fn encode(
        &mut self,
        input: &mut Input<'_>,
        flush: Flush,
        output: &mut WriteBuffer<'_>,
    ) -> io::Result<bool> {
        let codec = self
            .codec
            .get_or_insert_with(|| encoder(self.coding, &self.scope));
        while !output.has_no_spare_space() {
            let done = match flush {
                _ if !input.unwritten().is_empty() => {
                    codec.encode(input, output).map(|()| false)?
                }
                Flush::No => true,
                Flush::Sync => codec.flush(output)?,
                Flush::Finish => codec.finish(output)?,
            };
            if done {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Even cached output uses moderate levels, since the first client is waiting.
fn encoder(coding: Coding, scope: &EncoderScope) -> Box<dyn EncodeV2 + Send> {
    let level = |per_client, cached| match scope {
        EncoderScope::PerClient { .. } => per_client,
        EncoderScope::Cached => cached,
    };
    match coding {
        Coding::Gzip => Box::new(GzipEncoder::new(Level::Precise(level(4, 6)).into())),
        Coding::Brotli => Box::new(BrotliEncoder::new(
            brotli::EncoderParams::default()
                .quality(Level::Precise(level(4, 6)))
                .window_size(ENCODER_WINDOW_LOG.into()),
        )),
        Coding::Zstd => Box::new(ZstdEncoder::new_with_params(
            level(3, 9),
            &[CParameter::window_log(ENCODER_WINDOW_LOG.into())],
        )),
    }
}

impl Filter for Encoder {
    const COALESCES: bool = true;

    fn step(
        &mut self,
        input: &mut Input<'_>,
        flush: Flush,
        output: &mut WriteBuffer<'_>,
    ) -> Result<bool, Failure> {
        self.encode(input, flush, output).map_err(|_| CODEC_FAILED)
    }
}
