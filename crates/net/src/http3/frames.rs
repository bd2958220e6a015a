//! Splits a stream's bytes into HTTP/3 frames (RFC 9114 §7). It does no I/O.

use bytes::{Buf, Bytes, BytesMut};

use super::Code;

pub const DATA: u64 = 0x0;
pub const HEADERS: u64 = 0x1;
pub const PRIORITY_UPDATE: u64 = 0xf0700;

#[derive(Debug, PartialEq)]
pub enum FramePart {
    /// Some of a DATA frame's bytes, as they arrived. Empty for an empty frame.
    Data(Bytes),
    /// Any other frame that HTTP/3 defines or forbids, whole.
    Frame { kind: u64, payload: Bytes },
}

pub struct FrameDecoder {
    state: State,
    limit: usize,
}

enum State {
    Kind(VarIntDecoder),
    Length(u64, VarIntDecoder),
    Data(u64),
    Skipping(u64),
    Buffering {
        kind: u64,
        length: usize,
        payload: BytesMut,
    },
}

impl FrameDecoder {
    /// A frame that must be buffered whole is rejected if its declared length is over `limit`.
    pub fn new(limit: usize) -> Self {
        Self {
            state: State::Kind(VarIntDecoder::default()),
            limit,
        }
    }

    /// The next part, or `None` once `input` is used up. Unknown frames are skipped unbuffered.
    pub fn next(&mut self, input: &mut Bytes) -> Result<Option<FramePart>, Code> {
        let between = || State::Kind(VarIntDecoder::default());
        loop {
            match &mut self.state {
                State::Kind(number) => match number.read(input) {
                    Some(kind) => self.state = State::Length(kind, VarIntDecoder::default()),
                    None => return Ok(None),
                },
                State::Length(kind, number) => {
                    let Some(length) = number.read(input) else {
                        return Ok(None);
                    };
                    self.state = match *kind {
                        DATA => State::Data(length),
                        0x1..=0x9 | 0xd | PRIORITY_UPDATE if length > self.limit as u64 => {
                            return Err(Code::ExcessiveLoad);
                        }
                        kind @ (0x1..=0x9 | 0xd | PRIORITY_UPDATE) => State::Buffering {
                            kind,
                            length: length as usize,
                            payload: BytesMut::new(),
                        },
                        _ => State::Skipping(length),
                    };
                }
                State::Data(1..) | State::Skipping(1..) if input.is_empty() => return Ok(None),
                State::Data(left) => {
                    let data = take(input, left);
                    if *left == 0 {
                        self.state = between();
                    }
                    return Ok(Some(FramePart::Data(data)));
                }
                State::Skipping(0) => self.state = between(),
                State::Skipping(left) => drop(take(input, left)),
                State::Buffering {
                    kind,
                    length,
                    payload,
                } => {
                    let mut whole = input.split_to(input.len().min(*length - payload.len()));
                    if whole.len() < *length {
                        payload.extend_from_slice(&whole);
                        if payload.len() < *length {
                            return Ok(None);
                        }
                        whole = std::mem::take(payload).freeze();
                    }
                    let frame = FramePart::Frame {
                        kind: *kind,
                        payload: whole,
                    };
                    self.state = between();
                    return Ok(Some(frame));
                }
            }
        }
    }

    /// Call it when the stream has ended.
    pub fn finish(&self) -> Result<(), Code> {
        match &self.state {
            State::Kind(VarIntDecoder { missing: None, .. }) => Ok(()),
            _ => Err(Code::FrameError),
        }
    }
}

fn take(input: &mut Bytes, left: &mut u64) -> Bytes {
    let length = (input.len() as u64).min(*left);
    *left -= length;
    input.split_to(length as usize)
}

/// A variable-length integer that may arrive a byte at a time (RFC 9000 §16).
#[derive(Default)]
pub(super) struct VarIntDecoder {
    value: u64,
    missing: Option<u8>,
}

impl VarIntDecoder {
    pub fn read(&mut self, input: &mut Bytes) -> Option<u64> {
        while self.missing != Some(0) {
            let byte = input.try_get_u8().ok()?;
            (self.value, self.missing) = match self.missing {
                None => (u64::from(byte & 0x3f), Some((1 << (byte >> 6)) - 1)),
                Some(missing) => (self.value << 8 | u64::from(byte), Some(missing - 1)),
            };
        }
        Some(self.value)
    }
}

/// The shortest encoding, as a buffer and the number of bytes used.
fn encode_varint(number: u64) -> ([u8; 8], usize) {
    let class = [0x40, 0x4000, 0x4000_0000]
        .iter()
        .filter(|bound| number >= **bound)
        .count();
    let aligned = number << (64 - (8 << class)) | (class as u64) << 62;
    (aligned.to_be_bytes(), 1 << class)
}

pub fn varints(varints: &[u64]) -> Bytes {
    let encoded = varints.iter().map(|number| encode_varint(*number));
    encoded
        .flat_map(|(bytes, length)| bytes.into_iter().take(length))
        .collect()
}

/// The type and length that a frame begins with.
pub(super) struct FrameHeader([u8; Self::MAX_SIZE], usize);

impl FrameHeader {
    pub const MAX_SIZE: usize = 9;

    pub fn new(kind: u64, length: u64) -> Self {
        let (mut bytes, (number, size)) = ([kind as u8; Self::MAX_SIZE], encode_varint(length));
        bytes[1..].copy_from_slice(&number);
        Self(bytes, 1 + size)
    }
}

impl AsRef<[u8]> for FrameHeader {
    fn as_ref(&self) -> &[u8] {
        &self.0[..self.1]
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The body bytes, the whole frames, and how the stream ended.
    fn split(wire: &[u8], step: usize) -> (Vec<u8>, Vec<Vec<u8>>, Result<(), Code>) {
        let (mut decoder, mut data, mut frames) = (FrameDecoder::new(100), Vec::new(), Vec::new());
        for chunk in wire.chunks(step) {
            let mut chunk = Bytes::copy_from_slice(chunk);
            loop {
                match decoder.next(&mut chunk) {
                    Ok(Some(FramePart::Data(bytes))) => data.extend(bytes),
                    Ok(Some(FramePart::Frame { payload, .. })) => frames.push(payload.to_vec()),
                    Ok(None) => break,
                    Err(violation) => return (data, frames, Err(violation)),
                }
            }
        }
        (data, frames, decoder.finish())
    }

    #[test]
    fn numbers_match_the_examples_of_rfc_9000() {
        let wire = varints(&[151_288_809_941_952_652, 494_878_333, 15_293, 37]);
        assert_eq!(hex::encode(wire), "c2197c5eff14e88c9d7f3e7d7bbd25");
    }

    #[test]
    fn an_oversized_head_is_refused_before_its_first_byte() {
        assert_eq!(
            split(&varints(&[HEADERS, 101]), 1).2,
            Err(Code::ExcessiveLoad)
        );
    }

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn frames_survive_any_chunking_and_a_cut_is_noticed(
            frames in prop::collection::vec(
                (prop::sample::select(vec![DATA, HEADERS, 0x21, 0xf0799]), prop::collection::vec(any::<u8>(), 0..100)),
                1..6,
            ),
            step in 1..200usize,
        ) {
            let framed = |(kind, payload): &(u64, Vec<u8>)| [&varints(&[*kind, payload.len() as u64])[..], payload].concat();
            let wire: Vec<u8> = frames.iter().flat_map(framed).collect();
            let of = |wanted| frames.iter().filter(move |(kind, _)| *kind == wanted).map(|(_, payload)| payload.clone());

            prop_assert_eq!(split(&wire, step), (of(DATA).flatten().collect(), of(HEADERS).collect(), Ok(())));
            prop_assert_eq!(split(&wire[..wire.len() - 1], step).2, Err(Code::FrameError));
        }

        #[test]
        fn chunking_never_changes_the_reading_of_noise(wire in prop::collection::vec(0..70u8, 0..64), step in 1..9usize) {
            prop_assert_eq!(split(&wire, step), split(&wire, 64));
        }
    }
}
