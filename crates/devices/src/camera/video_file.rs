//! Plays an MP4 or Matroska file at its own pace, as a camera would send it.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Buf;
use matroska_demuxer::MatroskaFile;
use re_mp4::{Mp4, StsdBoxContent};

use super::backlog::Packet;
use super::decoder::Codec;
use super::video::Sink;

/// A longer pause in a file is cut short.
const MAX_PAUSE: Duration = Duration::from_secs(2);
const MAX_PICTURE_BYTES: u64 = 16 << 20;
const MAX_INDEX_BYTES: u64 = 64 << 20;
const DAMAGED: &str = "its video is damaged";
const OTHER_CODEC: &str = "its video is neither H.264 nor H.265";

#[derive(Clone, Copy)]
pub enum Container {
    Matroska,
    Mp4,
}

pub struct VideoFile {
    codec: Codec,
    config: Vec<u8>,
    /// A phone stores its video as the sensor saw it, and notes how it was held.
    pub quarter_turns: u8,
    /// Each with its time in seconds.
    pictures: Box<dyn Iterator<Item = Result<(f64, Vec<u8>)>> + Send>,
}

impl Container {
    pub fn of(path: &Path) -> io::Result<Option<Self>> {
        let mut start = Vec::new();
        File::open(path)?.take(8).read_to_end(&mut start)?;
        Ok(match start[..] {
            [0x1a, 0x45, 0xdf, 0xa3, ..] => Some(Self::Matroska),
            [.., b'f', b't', b'y', b'p'] => Some(Self::Mp4),
            _ => None,
        })
    }

    pub fn open(self, path: &Path) -> Result<VideoFile> {
        let file = File::open(path)?;
        unless_damaged(|| match self {
            Self::Matroska => open_matroska(file),
            Self::Mp4 => open_mp4(file),
        })
    }
}

/// Both parsers panic at some damaged files.
fn unless_damaged<T>(parse: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(parse))
        .ok()
        .context(DAMAGED)?
}

fn open_matroska(file: File) -> Result<VideoFile> {
    let limit = 2 * file.metadata()?.len();
    let mut reader = MatroskaFile::open(Limited(BufReader::new(file), limit)).context(DAMAGED)?;
    let video = reader.tracks().iter().find_map(|it| match it.codec_id() {
        "V_MPEG4/ISO/AVC" => Some((Codec::H264, it)),
        "V_MPEGH/ISO/HEVC" => Some((Codec::H265, it)),
        _ => None,
    });
    let (codec, track) = video.context(OTHER_CODEC)?;
    let (number, config) = (
        track.track_number().get(),
        track.codec_private().context(DAMAGED)?.to_vec(),
    );
    let tick = reader.info().timestamp_scale().get() as f64 / 1e9;
    let mut next = move || {
        let mut frame = matroska_demuxer::Frame::default();
        while reader.next_frame(&mut frame).context(DAMAGED)? {
            if frame.track == number {
                return Ok(Some((frame.timestamp as f64 * tick, frame.data)));
            }
        }
        Ok(None)
    };
    Ok(VideoFile {
        codec,
        config,
        quarter_turns: 0,
        pictures: Box::new(std::iter::from_fn(move || {
            unless_damaged(&mut next).transpose()
        })),
    })
}

/// Ends after a number of bytes, wherever they were read. Both parsers would read some damaged
/// files in a circle.
struct Limited<R>(R, u64);

impl<R: Read> Read for Limited<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.by_ref().take(self.1).read(buffer)?;
        self.1 -= count as u64;
        Ok(count)
    }
}

impl<R: Seek> Seek for Limited<R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.0.seek(to)
    }
}

fn open_mp4(file: File) -> Result<VideoFile> {
    let length = file.metadata()?.len();
    let reader = Limited(BufReader::new(&file), MAX_INDEX_BYTES.min(2 * length));
    let mp4 = Mp4::read(reader, length).context(DAMAGED)?;
    let video =
        mp4.tracks()
            .values()
            .find_map(|it| match it.trak(&mp4).mdia.minf.stbl.stsd.contents {
                StsdBoxContent::Avc1(_) => Some((Codec::H264, it)),
                StsdBoxContent::Hev1(_) | StsdBoxContent::Hvc1(_) => Some((Codec::H265, it)),
                _ => None,
            });
    let (codec, track) = video.context(OTHER_CODEC)?;
    let matrix = &track.trak(&mp4).tkhd.matrix;
    let quarter_turns = match [matrix.a, matrix.b, matrix.d].map(i32::signum) {
        [0, 1, 0] => 1,
        [-1, 0, -1] => 2,
        [0, -1, 0] => 3,
        _ => 0,
    };
    let pictures = track.samples.clone().into_iter().map(move |sample| {
        ensure!(sample.size <= MAX_PICTURE_BYTES, DAMAGED);
        let mut data = vec![0; sample.size as usize];
        file.read_exact_at(&mut data, sample.offset)
            .context(DAMAGED)?;
        Ok((
            sample.decode_timestamp as f64 / sample.timescale as f64,
            data,
        ))
    });
    Ok(VideoFile {
        codec,
        config: track.raw_codec_config(&mp4).context(DAMAGED)?,
        quarter_turns,
        pictures: Box::new(pictures),
    })
}

impl VideoFile {
    pub fn play(self, sink: Sink<'_>) -> Result<()> {
        let (codec, mut due, mut shown) = (self.codec, Instant::now(), None);
        let (length_bytes, parameter_sets) = read_config(codec, &self.config).context(DAMAGED)?;
        for picture in self.pictures {
            let (time, stored) = picture?;
            let (mut rest, mut data) = (&stored[..], Vec::new());
            while !rest.is_empty() {
                copy_unit(&mut rest, length_bytes, &mut data).context(DAMAGED)?;
            }
            if codec.is_key(&data) {
                data.splice(..0, parameter_sets.iter().copied());
            }
            // Matroska has the times at which pictures are shown, which are out of order.
            let time = time.max(shown.unwrap_or(f64::MIN));
            due += Duration::try_from_secs_f64(time - shown.replace(time).unwrap_or(time))
                .map_or(MAX_PAUSE, |it| it.min(MAX_PAUSE));
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            if !sink(Packet {
                codec,
                data,
                received_at: Instant::now(),
                follows_loss: false,
            }) {
                break;
            }
        }
        Ok(())
    }
}

/// Replaces a unit's length with a start code.
fn copy_unit(from: &mut &[u8], length_bytes: usize, to: &mut Vec<u8>) -> Option<()> {
    let length = from.try_get_uint(length_bytes).ok()?;
    to.extend(
        [0, 0, 0, 1]
            .iter()
            .chain(from.split_off(..usize::try_from(length).ok()?)?),
    );
    Some(())
}

/// The size of a unit's length, and the parameter sets (ISO/IEC 14496-15 §5.3.3.1, §8.3.3.1).
fn read_config(codec: Codec, mut config: &[u8]) -> Option<(usize, Vec<u8>)> {
    let (config, mut sets) = (&mut config, Vec::new());
    let length_bytes = config
        .split_off(..if codec == Codec::H264 { 5 } else { 22 })?
        .last()?
        & 3;
    let lists = if codec == Codec::H264 {
        2
    } else {
        config.try_get_u8().ok()?
    };
    for list in 0..lists {
        let first = u16::from(config.try_get_u8().ok()?);
        let count = match (codec, list) {
            (Codec::H264, 0) => first & 0x1f,
            (Codec::H264, _) => first,
            (Codec::H265, _) => config.try_get_u16().ok()?,
        };
        (0..count).try_for_each(|_| copy_unit(config, 2, &mut sets))?;
    }
    Some((usize::from(length_bytes) + 1, sets))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_mp4_with_a_box_of_no_size_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let boxes = b"\0\0\0\x10ftypisom\0\0\0\0\0\0\0\x18moov\0\0\0\x10trak\0\0\0\0none";
        std::fs::write(&file, boxes).unwrap();

        let error = Container::Mp4.open(file.path()).err().unwrap();

        assert_eq!(error.to_string(), DAMAGED);
    }

    #[test]
    fn a_matroska_block_of_unknown_size_is_refused() {
        let element = |id: &[u8], parts: &[&[u8]]| {
            let body = parts.concat();
            [id, &[0x80 | body.len() as u8], &body].concat()
        };
        let versions = b"\x42\x87\x81\x02\x42\x85\x81\x02";
        let head = element(b"\x1a\x45\xdf\xa3", &[b"\x42\x82\x88matroska", versions]);
        let info = element(b"\x15\x49\xa9\x66", &[b"\x4d\x80\x81a\x57\x41\x81a"]);
        let numbers = b"\xd7\x81\x01\x73\xc5\x81\x01\x83\x81\x01";
        let codec = b"\x86\x8fV_MPEG4/ISO/AVC\x63\xa2\x87\x01\x42\0\x1e\xff\xe0\0";
        let tracks = element(b"\x16\x54\xae\x6b", &[&element(b"\xae", &[numbers, codec])]);
        let cluster = element(b"\x1f\x43\xb6\x75", &[b"\xe7\x81\0\xa0\xff\xa1\x80"]);
        let segment = element(b"\x18\x53\x80\x67", &[&info, &tracks, &cluster]);
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, [head, segment].concat()).unwrap();

        let video = Container::Matroska.open(file.path()).unwrap();

        assert_eq!(video.play(&|_| true).unwrap_err().to_string(), DAMAGED);
    }
}
