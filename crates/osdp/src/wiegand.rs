//! A card's bits, and the common Wiegand formats: a facility code and a number between parity bits.

use anyhow::{Context, Result, ensure};

/// The first is the highest bit of the first byte.
#[derive(Debug, Clone, PartialEq)]
pub struct Bits {
    count: u16,
    bytes: Vec<u8>,
}

/// Positions count from the last bit.
struct Format {
    length: u16,
    facility_bits: u32,
    number_bits: u32,
    /// Each parity bit's position, the bits that it covers with itself, and whether they are odd.
    /// One that covers another comes after it.
    parities: &'static [(u32, u64, bool)],
}

const fn halves(length: u32) -> [(u32, u64, bool); 2] {
    let half = (1 << length.div_ceil(2)) - 1;
    [(length - 1, half << (length / 2), false), (0, half, true)]
}

const FORMATS: [Format; 4] = [
    // H10301.
    Format {
        length: 26,
        facility_bits: 8,
        number_bits: 16,
        parities: &halves(26),
    },
    // H10306.
    Format {
        length: 34,
        facility_bits: 16,
        number_bits: 16,
        parities: &halves(34),
    },
    // Corporate 1000.
    Format {
        length: 35,
        facility_bits: 12,
        number_bits: 20,
        parities: &[
            (33, 0x3_b6db_6db6, false),
            (0, 0x3_6db6_db6d, true),
            (34, 0x7_ffff_ffff, true),
        ],
    },
    // H10304.
    Format {
        length: 37,
        facility_bits: 16,
        number_bits: 19,
        parities: &halves(37),
    },
];

fn format_of(length: u16) -> Option<&'static Format> {
    FORMATS.iter().find(|it| it.length == length)
}

pub fn check_length(length: u16) -> Result<()> {
    format_of(length)
        .map(drop)
        .context("the Wiegand formats have 26, 34, 35 or 37 bits")
}

impl Bits {
    /// `None` if there are too few bytes.
    pub fn new(count: u16, bytes: &[u8]) -> Option<Self> {
        let bytes = bytes
            .get(..count.div_ceil(8).into())
            .filter(|_| count > 0)?
            .to_vec();
        Some(Self { count, bytes })
    }

    pub fn encode(length: u16, facility: u64, number: u64) -> Result<Self> {
        check_length(length)?;
        let format = format_of(length).unwrap_or(&FORMATS[0]);
        ensure!(
            facility >> format.facility_bits == 0 && number >> format.number_bits == 0,
            "the card's number does not fit in {length} bits"
        );
        let mut value = (facility << format.number_bits | number) << 1;
        for (position, covered, is_odd) in format.parities {
            value |= u64::from(((value & covered).count_ones() % 2 == 1) != *is_odd) << position;
        }
        let bytes = (value << (64 - length)).to_be_bytes()[..length.div_ceil(8).into()].to_vec();
        Ok(Self {
            count: length,
            bytes,
        })
    }

    pub fn count(&self) -> u16 {
        self.count
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn value(&self) -> Option<u64> {
        let all = self
            .bytes
            .iter()
            .fold(0, |value, byte| value << 8 | u64::from(*byte));
        (self.count <= 64).then(|| all >> (self.count.next_multiple_of(8) - self.count))
    }

    /// Some keypads send each key as four bits, or as those after their complement.
    pub(crate) fn as_key(&self) -> Option<char> {
        let value = self.value()?;
        let is_key = self.count == 4 || self.count == 8 && value >> 4 == !value & 0xf;
        b"0123456789*#"
            .get(value as usize & 0xf)
            .filter(|_| is_key)
            .map(|it| char::from(*it))
    }

    /// `068,55881` in a known format. Any other is one number: decimal up to 64 bits, and else hex.
    pub fn to_card(&self) -> Result<String> {
        let Some(value) = self.value() else {
            return Ok(self.bytes.iter().map(|it| format!("{it:02X}")).collect());
        };
        let Some(format) = format_of(self.count) else {
            return Ok(value.to_string());
        };
        let low = |value: u64, bits: u32| value & ((1 << bits) - 1);
        let number = low(value >> 1, format.number_bits);
        let facility = low(value >> (1 + format.number_bits), format.facility_bits);
        ensure!(
            Self::encode(self.count, facility, number)?.value() == Some(value),
            "a card of {} bits has wrong parity",
            self.count
        );
        Ok(format!("{facility:03},{number:05}"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn from_text(digits: &str) -> Bits {
        let digits = digits.replace(' ', "");
        let value = u64::from_str_radix(&digits, 2).unwrap() << (64 - digits.len());
        Bits::new(digits.len() as u16, &value.to_be_bytes()).unwrap()
    }

    #[test]
    fn cards_that_were_worked_out_from_the_formats_definitions_are_read() {
        for (digits, card) in [
            ("1 01000100 1101101001001001 0", "068,55881"),
            ("1 0000000000000001 0000000000000011 1", "001,00003"),
            ("1 1 000000000001 00000000000000000001 1", "001,00001"),
            ("1 0000000000000001 0000000000000000001 0", "001,00001"),
            ("00000000 01000100 11011010 01001001", "4512329"),
        ] {
            assert_eq!(from_text(digits).to_card().unwrap(), card, "{digits}");
        }
        assert_eq!(
            ["1011", "1110 0001", "1110 0011"].map(|it| from_text(it).as_key()),
            [Some('#'), Some('1'), None]
        );
        assert!(Bits::encode(26, 256, 1).is_err());
    }

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn a_card_survives_and_any_wrong_bit_is_noticed(format in 0..4usize, facility: u8, number: u16, wrong: prop::sample::Index) {
            let length = FORMATS[format].length;
            let mut bits = Bits::encode(length, facility.into(), number.into()).unwrap();
            prop_assert_eq!(bits.to_card().unwrap(), format!("{facility:03},{number:05}"));
            let at = wrong.index(length.into());
            bits.bytes[at / 8] ^= 0x80 >> (at % 8);
            prop_assert!(bits.to_card().is_err());
        }
    }
}
