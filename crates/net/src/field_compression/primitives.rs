//! Prefixed integers and string literals (RFC 7541 §5).

use std::cell::Cell;

use super::huffman;

/// The compression state is lost, so this is a connection error.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Undecodable {
    Truncated,
    Invalid,
}

pub(crate) struct Reader<'a>(pub &'a [u8]);

/// Lends room for a name and a value that are Huffman coded.
pub(crate) fn with_scratch<T>(decode: impl FnOnce(&mut [Vec<u8>; 2]) -> T) -> T {
    thread_local!(static SCRATCH: Cell<[Vec<u8>; 2]> = const { Cell::new([Vec::new(), Vec::new()]) });
    let mut scratch = SCRATCH.take();
    let decoded = decode(&mut scratch);
    SCRATCH.set(scratch);
    decoded
}

impl<'a> Reader<'a> {
    /// Up to 2²⁸, beginning in the low `bits` of the next byte.
    #[inline]
    pub fn integer(&mut self, bits: u32) -> Result<usize, Undecodable> {
        let mut next = || self.0.split_off_first().ok_or(Undecodable::Truncated);
        let full = (1 << bits) - 1;
        let mut value = usize::from(*next()?) & full;
        if value < full {
            return Ok(value);
        }
        for shift in [0, 7, 14, 21] {
            let byte = *next()?;
            value += usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Undecodable::Invalid)
    }

    pub fn string<'s>(
        &mut self,
        bits: u32,
        scratch: &'s mut Vec<u8>,
    ) -> Result<&'s [u8], Undecodable>
    where
        'a: 's,
    {
        let is_huffman = self.0.first().is_some_and(|first| first >> bits & 1 == 1);
        let length = self.integer(bits)?;
        let string = self.0.split_off(..length).ok_or(Undecodable::Truncated)?;
        if !is_huffman {
            return Ok(string);
        }
        scratch.resize(scratch.len().max(huffman::max_decoded_len(length)), 0);
        let length = huffman::decode(string, scratch).ok_or(Undecodable::Invalid)?;
        Ok(&scratch[..length])
    }
}

#[inline]
pub(crate) fn put_string(out: &mut Vec<u8>, flags: u8, bits: u32, string: &[u8]) {
    put_integer(out, flags, bits, string.len() as u64);
    out.extend_from_slice(string);
}

#[inline]
pub(crate) fn put_integer(out: &mut Vec<u8>, flags: u8, bits: u32, value: u64) {
    let full = (1 << bits) - 1;
    out.push(flags | value.min(full) as u8);
    if let Some(mut rest) = value.checked_sub(full) {
        while rest >= 0x80 {
            out.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        out.push(rest as u8);
    }
}
