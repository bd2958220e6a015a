//! Decodes the framing of an HTTP/1.1 body (RFC 9112 §6.3, §7.1). No I/O.

use bytes::{Buf, Bytes};
use http_body::Frame;
use menshen_exchange::Headers;

use super::{HEAD_FIELDS, HEAD_SIZE};

/// A chunk's size with its extensions.
const MAX_SIZE_LINE: usize = 4 << 10;

pub enum Framing {
    /// The bytes that remain. Every body ends as `Length(0)`.
    Length(u64),
    Close,
    /// With the line, or the trailers, read so far.
    Chunked(ChunkState, Vec<u8>),
}

pub enum ChunkState {
    Size,
    Data(u64),
    EndOfData,
    Trailers,
}

#[derive(Debug, PartialEq)]
pub struct BadChunk;

impl Framing {
    pub fn chunked() -> Self {
        Self::Chunked(ChunkState::Size, Vec::new())
    }

    pub fn has_ended(&self) -> bool {
        matches!(self, Self::Length(0))
    }

    /// `None` once `input` is used up, or the body has ended.
    pub fn next(&mut self, input: &mut Bytes) -> Result<Option<Frame<Bytes>>, BadChunk> {
        while !input.is_empty() && !self.has_ended() {
            let (step, line) = match self {
                Self::Length(left) => return Ok(Some(take(input, left))),
                Self::Close => return Ok(Some(Frame::data(std::mem::take(input)))),
                Self::Chunked(step, line) => (step, line),
            };
            match step {
                ChunkState::Data(0) => *step = ChunkState::EndOfData,
                ChunkState::Data(left) => return Ok(Some(take(input, left))),
                ChunkState::Size if read_line(input, line, MAX_SIZE_LINE)? => {
                    *step = match size(line).ok_or(BadChunk)? {
                        0 => ChunkState::Trailers,
                        size => ChunkState::Data(size),
                    };
                    line.clear();
                }
                ChunkState::EndOfData if read_line(input, line, 2)? => {
                    *step = ChunkState::Size;
                    line.clear();
                }
                ChunkState::Trailers
                    if read_line(input, line, HEAD_SIZE)?
                        && (line.len() == 2 || line.ends_with(b"\r\n\r\n")) =>
                {
                    let section = (line.len() > 2).then(|| Bytes::from(std::mem::take(line)));
                    *self = Self::Length(0);
                    return section.map(trailers).transpose();
                }
                _ => {}
            }
        }
        Ok(None)
    }
}

fn take(input: &mut Bytes, left: &mut u64) -> Frame<Bytes> {
    let length = (input.len() as u64).min(*left);
    *left -= length;
    Frame::data(input.split_to(length as usize))
}

/// Appends to `line` up to a line end, and returns whether it found one. Only CRLF ends a line.
fn read_line(input: &mut Bytes, line: &mut Vec<u8>, limit: usize) -> Result<bool, BadChunk> {
    let end = input.iter().take(limit).position(|byte| *byte == b'\n');
    let length = end.map_or(input.len(), |end| end + 1);
    if line.len() + length > limit {
        return Err(BadChunk);
    }
    line.extend_from_slice(&input[..length]);
    input.advance(length);
    match end {
        Some(_) if !line.ends_with(b"\r\n") => Err(BadChunk),
        _ => Ok(end.is_some()),
    }
}

fn size(line: &[u8]) -> Option<u64> {
    let digits = line.split(|byte| *byte == b';').next()?.trim_ascii_end();
    let digits = str::from_utf8(digits)
        .ok()
        .filter(|digits| !digits.starts_with('+'))?;
    u64::from_str_radix(digits, 16).ok()
}

fn trailers(section: Bytes) -> Result<Frame<Bytes>, BadChunk> {
    let mut storage = vec![httparse::EMPTY_HEADER; HEAD_FIELDS];
    match httparse::parse_headers(&section, &mut storage) {
        Ok(httparse::Status::Complete((_, parsed))) => Headers::from_http1(&section, parsed)
            .map(|fields| Frame::trailers((&fields).into()))
            .ok_or(BadChunk),
        _ => Err(BadChunk),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The body, the number of trailers, and the bytes left over if it ended.
    fn unchunk(wire: &[u8], step: usize) -> Result<(Vec<u8>, usize, Option<usize>), BadChunk> {
        let (mut framing, mut body, mut trailers, mut left) =
            (Framing::chunked(), Vec::new(), 0, 0);
        for piece in wire.chunks(step) {
            let mut input = Bytes::copy_from_slice(piece);
            while let Some(frame) = framing.next(&mut input)? {
                trailers += frame.trailers_ref().map_or(0, |fields| fields.len());
                body.extend(frame.into_data().unwrap_or_default());
            }
            left += input.len();
        }
        Ok((body, trailers, framing.has_ended().then_some(left)))
    }

    #[test]
    fn what_two_readers_could_take_differently_is_refused() {
        let long = format!("1;{}\r\n", "x".repeat(MAX_SIZE_LINE));
        for wire in [
            "\r\n",
            "+1\r\n",
            " 1\r\n",
            "0x1\r\n",
            "1 1\r\n",
            "1\nx",
            "1;a\nb\r\n",
            "1\r\nxy\r\n",
            "1\r\nx\n",
            "10000000000000000\r\n",
            "0\r\na\r\n\r\n",
            "0\r\n\n",
            &long,
        ] {
            assert_eq!(unchunk(wire.as_bytes(), 99), Err(BadChunk), "{wire:?}");
        }
    }

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn chunks_survive_any_cutting_and_end_only_when_whole(
            chunks in prop::collection::vec(("[0-9a\r\n]{1,40}", "( ?;a=1)?"), 0..4),
            trailers in 0..3usize,
            step in 1..50usize,
        ) {
            let wire: String = chunks.iter().map(|(data, extra)| format!("{:X}{extra}\r\n{data}\r\n", data.len())).collect();
            let wire = format!("{wire}0\r\n{}\r\nnext", "a: b\r\n".repeat(trailers)).into_bytes();
            let body = Vec::from_iter(chunks.iter().flat_map(|(data, _)| data.bytes()));

            prop_assert_eq!(unchunk(&wire, step), Ok((body.clone(), trailers, Some(4))));
            prop_assert_eq!(unchunk(&wire[..wire.len() - 5], step), Ok((body, 0, None)));
        }

        #[test]
        fn cutting_never_changes_the_reading_of_noise(wire in "(0|1|2|;|a:|\r\n|\r\n|\r|\n){0,14}", step in 1..5usize) {
            prop_assert_eq!(unchunk(wire.as_bytes(), step), unchunk(wire.as_bytes(), 99));
        }
    }
}
