//! QPACK (RFC 9204) without a dynamic table, so that no stream ever blocks on another. Huffman
//! coding is decoded but not encoded: it would save a quarter of a head's bytes, but costs more
//! than sending them.

mod huffman;
mod table;

use bytes::BytesMut;
use http::{HeaderMap, HeaderName, HeaderValue};

pub use self::table::Pseudo;
use self::table::{ENTRIES, Name};

/// What each field counts for, beyond its name and value (RFC 9114 §4.2.2).
const FIELD_OVERHEAD: usize = 32;
/// Room for a browser's fields, or for a few and those that a proxy adds.
const INITIAL_FIELD_CAPACITY: usize = 12;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum DecodeError {
    /// It is not valid QPACK, or it needs a dynamic table. This is a connection error.
    Undecodable,
    TooLarge,
    /// A name or value is invalid, or a pseudo-header is unknown, repeated or late (RFC 9114 §4.3).
    Malformed,
}

/// A head or trailers.
#[derive(Debug, Default, PartialEq)]
pub struct FieldSection {
    /// Indexed by [`Pseudo`].
    pub pseudo: [Option<HeaderValue>; 5],
    pub fields: HeaderMap,
}

impl FieldSection {
    /// Its strings share one allocation, and none keeps the packet alive.
    pub fn decode(encoded: &[u8], limit: usize) -> Result<Self, DecodeError> {
        let mut reader = Reader {
            buffer: BytesMut::zeroed(huffman::max_decoded_len(encoded.len())),
            encoded,
        };
        if reader.integer(8)? != 0 {
            return Err(DecodeError::Undecodable);
        }
        reader.integer(7)?;
        let (mut size, mut section) = (0, Self::default());
        section.fields.reserve(INITIAL_FIELD_CAPACITY);
        while let Some(&first) = reader.encoded.first() {
            let (name, value) = reader.line(first)?;
            size += value.len() + FIELD_OVERHEAD;
            match name {
                Name::Field(name) => {
                    size += name.as_str().len();
                    let added = section.fields.try_append(name, value);
                    added.map_err(|_| DecodeError::TooLarge)?;
                }
                Name::Pseudo(name) => {
                    let earlier = section.pseudo[name as usize].replace(value);
                    if earlier.is_some() || !section.fields.is_empty() {
                        return Err(DecodeError::Malformed);
                    }
                }
            }
            if size > limit {
                return Err(DecodeError::TooLarge);
            }
        }
        Ok(section)
    }
}

struct Reader<'a> {
    encoded: &'a [u8],
    /// Space for the strings still to be decoded.
    buffer: BytesMut,
}

impl Reader<'_> {
    /// RFC 9204 §4.5.2 to §4.5.6.
    fn line(&mut self, first: u8) -> Result<(Name, HeaderValue), DecodeError> {
        let entry = |index| ENTRIES.get::<usize>(index).ok_or(DecodeError::Undecodable);
        let (name, never_indexed) = match first >> 4 {
            0b1100..=0b1111 => return entry(self.integer(6)?).cloned(),
            0b0101 | 0b0111 => (entry(self.integer(4)?)?.0.clone(), first & 0x20 != 0),
            0b0010 | 0b0011 => {
                let length = self.string(3)?;
                let name = &self.buffer[..length];
                let field = || HeaderName::from_lowercase(name).ok().map(Name::Field);
                let name = Pseudo::from_name(name).map(Name::Pseudo).or_else(field);
                (name.ok_or(DecodeError::Malformed)?, first & 0x10 != 0)
            }
            _ => return Err(DecodeError::Undecodable),
        };
        let length = self.string(7)?;
        let value = HeaderValue::from_maybe_shared(self.buffer.split_to(length).freeze());
        let mut value = value.map_err(|_| DecodeError::Malformed)?;
        value.set_sensitive(never_indexed);
        Ok((name, value))
    }

    /// RFC 7541 §5.1, up to 2²⁸.
    fn integer(&mut self, bits: u32) -> Result<usize, DecodeError> {
        let mut next = || {
            self.encoded
                .split_off_first()
                .ok_or(DecodeError::Undecodable)
        };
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
        Err(DecodeError::Undecodable)
    }

    /// Decodes a string to the start of `buffer`, and returns its length.
    fn string(&mut self, bits: u32) -> Result<usize, DecodeError> {
        let is_huffman = self
            .encoded
            .first()
            .is_some_and(|first| first >> bits & 1 == 1);
        let length = self.integer(bits)?;
        let string = self
            .encoded
            .split_off(..length)
            .ok_or(DecodeError::Undecodable)?;
        let decoded = match is_huffman {
            true => huffman::decode(string, &mut self.buffer),
            false => self.buffer.get_mut(..length).map(|buffer| {
                buffer.copy_from_slice(string);
                length
            }),
        };
        decoded.ok_or(DecodeError::Undecodable)
    }
}

/// Appends a field section.
pub fn encode(out: &mut Vec<u8>, pseudo: &[(Pseudo, &str)], fields: &HeaderMap) {
    out.extend_from_slice(&[0, 0]);
    for (name, value) in pseudo {
        put_with_static_name(out, name.entries(), value.as_bytes(), false);
    }
    for (name, value) in fields {
        let sensitive = value.is_sensitive();
        match table::entries(name) {
            [] => {
                put_string(out, 0x20 | u8::from(sensitive) << 4, 3, name.as_ref());
                put_string(out, 0, 7, value.as_bytes());
            }
            entries => put_with_static_name(out, entries, value.as_bytes(), sensitive),
        }
    }
}

/// `entries` are the static table entries that have the field's name.
fn put_with_static_name(out: &mut Vec<u8>, entries: &[usize], value: &[u8], sensitive: bool) {
    match entries.iter().find(|index| ENTRIES[**index].1 == value) {
        Some(index) if !sensitive => put_integer(out, 0xc0, 6, *index),
        _ => {
            put_integer(out, 0x50 | u8::from(sensitive) << 5, 4, entries[0]);
            put_string(out, 0, 7, value);
        }
    }
}

fn put_string(out: &mut Vec<u8>, flags: u8, bits: u32, string: &[u8]) {
    put_integer(out, flags, bits, string.len());
    out.extend_from_slice(string);
}

fn put_integer(out: &mut Vec<u8>, flags: u8, bits: u32, value: usize) {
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const GET: &[u8] = b"\xd1\xd7\xc1";
    const ORDINARY: &[u8] = b"\x21a\x01b";

    fn of(lines: &[&[u8]]) -> Result<FieldSection, DecodeError> {
        FieldSection::decode(&[&[0, 0], &lines.concat()[..]].concat(), 1000)
    }

    #[test]
    fn a_second_path_is_found_however_it_is_spelt() {
        for path in [
            &b"\xc1"[..],
            b"\x51\x02/x",
            b"\x25:path\x02/x",
            b"\x2c\xb9\x58\xd3\x3f\x02/x",
        ] {
            assert!(of(&[path]).unwrap().pseudo[Pseudo::Path as usize].is_some());
            assert_eq!(of(&[GET, path]), Err(DecodeError::Malformed));
        }
    }

    #[test]
    fn each_flaw_is_told_from_the_others() {
        assert_eq!(of(&[ORDINARY, GET]), Err(DecodeError::Malformed));
        assert_eq!(of(&[GET, b"\x22:x\x01y"]), Err(DecodeError::Malformed));
        assert_eq!(of(&[&[0xc2; 100]]), Err(DecodeError::TooLarge));
        for line in [
            &b"\x80"[..],
            b"\x10",
            b"\xff\x24",
            b"\x51\x05/x",
            b"\x51\x7f\xff\xff\xff\xff\x01",
        ] {
            assert_eq!(of(&[line]), Err(DecodeError::Undecodable), "{line:x?}");
        }
    }

    #[test]
    fn every_entry_is_written_as_its_index() {
        for (index, (name, value)) in ENTRIES.iter().enumerate() {
            let (mut encoded, mut expected) = (Vec::new(), vec![0, 0]);
            match name {
                Name::Pseudo(name) => encode(
                    &mut encoded,
                    &[(*name, value.to_str().unwrap())],
                    &HeaderMap::new(),
                ),
                Name::Field(name) => encode(
                    &mut encoded,
                    &[],
                    &HeaderMap::from_iter([(name.clone(), value.clone())]),
                ),
            }
            put_integer(&mut expected, 0xc0, 6, index);
            assert_eq!(encoded, expected);
        }
    }

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn fields_survive_coding_and_damage_never_panics(
            lines in prop::collection::vec(("age|vary|cookie|x-[a-z]{1,20}", "0|origin|[ -~]{0,300}", any::<bool>()), 0..8),
            damage in any::<(prop::sample::Index, u8)>(),
        ) {
            let (mut fields, mut encoded) = (HeaderMap::new(), Vec::new());
            for (name, value, sensitive) in lines {
                let mut value: HeaderValue = value.parse().unwrap();
                value.set_sensitive(sensitive);
                fields.append(name.parse::<HeaderName>().unwrap(), value);
            }
            encode(&mut encoded, &[(Pseudo::Status, "418")], &fields);

            let read = FieldSection::decode(&encoded, 1 << 20).unwrap();
            let secrets = |fields: &HeaderMap| Vec::from_iter(fields.values().map(HeaderValue::is_sensitive));
            prop_assert_eq!((&read.fields, secrets(&read.fields)), (&fields, secrets(&fields)));
            prop_assert_eq!(read.pseudo[Pseudo::Status as usize].as_ref().unwrap(), "418");

            *damage.0.get_mut(&mut encoded) = damage.1;
            let _ = FieldSection::decode(&encoded, 1 << 20);
        }
    }
}
