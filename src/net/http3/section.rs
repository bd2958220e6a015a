//! Checks the pseudo-header fields of an encoded head or trailers (RFC 9114 §4.3). h3 accepts
//! them repeated, misplaced and missing, and its decoded head no longer shows which.

use std::ops::BitOr;

/// A set of pseudo-header names.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Pseudo(u8);

impl Pseudo {
    pub const NONE: Self = Self(0);
    pub const METHOD: Self = Self(1);
    pub const SCHEME: Self = Self(2);
    pub const AUTHORITY: Self = Self(4);
    pub const PATH: Self = Self(8);
    pub const STATUS: Self = Self(16);

    /// `Host` may stand in for the authority, and `CONNECT` has nothing else.
    pub fn is_request(self) -> bool {
        self | Self::AUTHORITY == Self::METHOD | Self::SCHEME | Self::AUTHORITY | Self::PATH
            || self == Self::METHOD | Self::AUTHORITY
    }
}

impl BitOr for Pseudo {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// Each name, plain and in the Huffman code of RFC 7541 Appendix B.
const SPELLINGS: [(Pseudo, &[u8], &[u8]); 5] = [
    (Pseudo::METHOD, b":method", b"\xb9\x49\x53\x39\xe4"),
    (Pseudo::SCHEME, b":scheme", b"\xb8\x82\x4e\x5a\x4b"),
    (
        Pseudo::AUTHORITY,
        b":authority",
        b"\xb8\x3b\x53\x39\xec\x32\x7d\x7f",
    ),
    (Pseudo::PATH, b":path", b"\xb9\x58\xd3\x3f"),
    (Pseudo::STATUS, b":status", b"\xb8\x84\x8d\x36\xa3"),
];
const HUFFMAN_COLON: u8 = 0b101_1100;

/// The pseudo-headers of a QPACK field section (RFC 9204 §4.5). `None` if one is unknown, is
/// repeated or follows an ordinary field, or if the section is cut short or needs a dynamic table.
pub fn pseudo_headers(mut section: &[u8]) -> Option<Pseudo> {
    let input = &mut section;
    if integer(input, 8)? != 0 {
        return None;
    }
    integer(input, 7)?;
    let (mut seen, mut ordinary_seen) = (Pseudo::NONE, false);
    while let Some(&first) = input.first() {
        let name = match first >> 4 {
            0b1100..=0b1111 => static_name(integer(input, 6)?),
            0b0101 | 0b0111 => static_name(integer(input, 4)?),
            0b0010 | 0b0011 => literal_name(string(input, 3)?, first & 0b1000 != 0)?,
            _ => return None,
        };
        if first >> 7 == 0 {
            string(input, 7)?;
        }
        match name {
            Pseudo::NONE => ordinary_seen = true,
            name if ordinary_seen || seen | name == seen => return None,
            name => seen = seen | name,
        }
    }
    Some(seen)
}

/// RFC 9204 Appendix A.
fn static_name(index: usize) -> Pseudo {
    match index {
        0 => Pseudo::AUTHORITY,
        1 => Pseudo::PATH,
        15..=21 => Pseudo::METHOD,
        22..=23 => Pseudo::SCHEME,
        24..=28 | 63..=71 => Pseudo::STATUS,
        _ => Pseudo::NONE,
    }
}

fn literal_name(name: &[u8], huffman: bool) -> Option<Pseudo> {
    let first = *name.first()?;
    if if huffman {
        first >> 1 != HUFFMAN_COLON
    } else {
        first != b':'
    } {
        return Some(Pseudo::NONE);
    }
    let spelt =
        |(_, plain, coded): &&(Pseudo, &[u8], &[u8])| name == if huffman { *coded } else { *plain };
    SPELLINGS.iter().find(spelt).map(|(pseudo, ..)| *pseudo)
}

/// RFC 7541 §5.1, up to 2²⁸.
fn integer(input: &mut &[u8], bits: u32) -> Option<usize> {
    let full = (1 << bits) - 1;
    let mut value = usize::from(*input.split_off_first()?) & full;
    if value < full {
        return Some(value);
    }
    for shift in [0, 7, 14, 21] {
        let byte = *input.split_off_first()?;
        value += usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

fn string<'a>(input: &mut &'a [u8], bits: u32) -> Option<&'a [u8]> {
    let length = integer(input, bits)?;
    input.split_off(..length)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const GET: &[u8] = b"\xd1\xd7\xc1";
    const ORDINARY: &[u8] = b"\x21a\x01b";

    fn of(lines: &[&[u8]]) -> Option<Pseudo> {
        pseudo_headers(&[&[0, 0], &lines.concat()[..]].concat())
    }

    #[test]
    fn a_second_path_is_found_however_it_is_spelt() {
        assert!(of(&[GET, ORDINARY]).unwrap().is_request());
        for path in [
            &b"\xc1"[..],
            b"\x51\x02/x",
            b"\x25:path\x02/x",
            b"\x2c\xb9\x58\xd3\x3f\x02/x",
        ] {
            assert_eq!(of(&[path]), Some(Pseudo::PATH));
            assert_eq!(of(&[GET, path]), None);
        }
    }

    #[test]
    fn misplaced_unknown_and_missing_pseudo_headers_are_refused() {
        assert_eq!(of(&[ORDINARY, GET]), None);
        assert_eq!(of(&[GET, b"\x22:x\x01y"]), None);
        assert!(!of(&[&GET[..2]]).unwrap().is_request());
        assert!(!of(&[GET, b"\xd9"]).unwrap().is_request());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn nothing_after_an_ordinary_field_adds_a_pseudo_header(noise in prop::collection::vec(any::<u8>(), 0..12)) {
            let found = of(&[GET, ORDINARY, &noise]);
            prop_assert!(found.is_none() || found == of(&[GET]));
        }
    }
}
