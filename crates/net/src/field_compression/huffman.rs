//! Decodes the Huffman code of RFC 7541 Appendix B.

/// The bytes whose codes have each length. The code is canonical, so their order fixes their bits.
#[rustfmt::skip]
const BY_LENGTH: [(u32, &[u8]); 21] = [
    (5, b"012aceiost"),
    (6, b" %-./3456789=A_bdfghlmnpru"),
    (7, b":BCDEFGHIJKLMNOPQRSTUVWYjkqvwxyz"),
    (8, b"&*,;XZ"),
    (10, b"!\"()?"),
    (11, b"'+|"),
    (12, b"#>"),
    (13, b"\x00$@[]~"),
    (14, b"^}"),
    (15, b"<`{"),
    (19, b"\\\xc3\xd0"),
    (20, b"\x80\x82\x83\xa2\xb8\xc2\xe0\xe2"),
    (21, b"\x99\xa1\xa7\xac\xb0\xb1\xb3\xd1\xd8\xd9\xe3\xe5\xe6"),
    (22, b"\x81\x84\x85\x86\x88\x92\x9a\x9c\xa0\xa3\xa4\xa9\xaa\xad\xb2\xb5\xb9\xba\xbb\xbd\
            \xbe\xc4\xc6\xe4\xe8\xe9"),
    (23, b"\x01\x87\x89\x8a\x8b\x8c\x8d\x8f\x93\x95\x96\x97\x98\x9b\x9d\x9e\xa5\xa6\xa8\xae\
            \xaf\xb4\xb6\xb7\xbc\xbf\xc5\xe7\xef"),
    (24, b"\x09\x8e\x90\x91\x94\x9f\xab\xce\xd7\xe1\xec\xed"),
    (25, b"\xc7\xcf\xea\xeb"),
    (26, b"\xc0\xc1\xc8\xc9\xca\xcd\xd2\xd5\xda\xdb\xee\xf0\xf2\xf3\xff"),
    (27, b"\xcb\xcc\xd3\xd4\xd6\xdd\xde\xdf\xf1\xf4\xf5\xf6\xf7\xf8\xfa\xfb\xfc\xfd\xfe"),
    (28, b"\x02\x03\x04\x05\x06\x07\x08\x0b\x0c\x0e\x0f\x10\x11\x12\x13\x14\x15\x17\x18\x19\
            \x1a\x1b\x1c\x1d\x1e\x1f\x7f\xdc\xf9"),
    (30, b"\x0a\x0d\x16"),
];

/// A lookup on the first twelve bits decodes all but the rarest header bytes, often two at once.
const LOOKUP_BITS: u32 = 12;
const MAX_CODE_BITS: u32 = 30;

/// One or two bytes, their number, and the length of their codes. All are 0 where a code is longer.
static LOOKUP_TABLE: [[u8; 4]; 1 << LOOKUP_BITS] = {
    let (mut table, mut index) = ([[0; 4]; 1 << LOOKUP_BITS], 0);
    while index < table.len() {
        let bits = (index as u64) << (64 - LOOKUP_BITS);
        if let Some((first, length @ ..=LOOKUP_BITS)) = decode_symbol(bits) {
            table[index] = match decode_symbol(bits << length) {
                Some((second, more)) if length + more <= LOOKUP_BITS => {
                    [first, second, 2, (length + more) as u8]
                }
                _ => [first, 0, 1, length as u8],
            };
        }
        index += 1;
    }
    table
};

/// Decodes the code at the top of `bits`. `None` for EOS, which no string may contain.
const fn decode_symbol(bits: u64) -> Option<(u8, u32)> {
    let (mut group, mut start) = (0, 0);
    while group < BY_LENGTH.len() {
        let (length, bytes) = BY_LENGTH[group];
        let offset = ((bits - start) >> (64 - length)) as usize;
        if offset < bytes.len() {
            return Some((bytes[offset], length));
        }
        start += (bytes.len() as u64) << (64 - length);
        group += 1;
    }
    None
}

/// The shortest code has five bits, and a byte past the end may be written.
pub fn max_decoded_len(encoded: usize) -> usize {
    encoded * 8 / 5 + 1
}

/// Returns how many bytes it wrote. `out` needs room for [`max_decoded_len`].
pub fn decode(mut encoded: &[u8], out: &mut [u8]) -> Option<usize> {
    // The unread bits are at the top.
    let (mut bits, mut bit_count, mut written) = (0u64, 0, 0);
    loop {
        if bit_count < MAX_CODE_BITS {
            if let Some((word, rest)) = encoded.split_first_chunk() {
                bits |= u64::from(u32::from_be_bytes(*word)) << (32 - bit_count);
                (bit_count, encoded) = (bit_count + 32, rest);
            } else {
                for byte in std::mem::take(&mut encoded) {
                    bits |= u64::from(*byte) << (56 - bit_count);
                    bit_count += 8;
                }
            }
        }
        let before = written;
        while let [first, second, count @ 1..=2, length] =
            LOOKUP_TABLE[(bits >> (64 - LOOKUP_BITS)) as usize]
            && u32::from(length) <= bit_count
        {
            *out.get_mut(written..)?.first_chunk_mut()? = [first, second];
            (bits, bit_count, written) = (
                bits << length,
                bit_count - u32::from(length),
                written + usize::from(count),
            );
        }
        if written > before {
            continue;
        }
        // RFC 7541 §5.2.
        if bit_count < 8 && bits.leading_ones() == bit_count {
            return Some(written);
        }
        let (byte, length) = decode_symbol(bits)?;
        if length > bit_count {
            return None;
        }
        *out.get_mut(written)? = byte;
        (bits, bit_count, written) = (bits << length, bit_count - length, written + 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decoded(hex: &str) -> Option<String> {
        let encoded = hex::decode(hex).unwrap();
        let mut out = vec![0; max_decoded_len(encoded.len())];
        let length = decode(&encoded, &mut out)?;
        Some(String::from_utf8_lossy(&out[..length]).into())
    }

    #[test]
    fn it_reads_the_examples_of_rfc_7541() {
        assert_eq!(
            decoded("f1e3c2e5f23a6ba0ab90f4ff").unwrap(),
            "www.example.com"
        );
        let date = decoded("d07abe941054d444a8200595040b8166e082a62d1bff");
        assert_eq!(date.unwrap(), "Mon, 21 Oct 2013 20:13:21 GMT");
        assert_eq!(decoded("").unwrap(), "");
    }

    #[test]
    fn padding_is_under_a_byte_of_ones_and_the_end_mark_is_refused() {
        assert_eq!(decoded("1f").unwrap(), "a");
        for invalid in ["18", "1fff", "ffffffff", "1ffffffffe1f"] {
            assert_eq!(decoded(invalid), None, "{invalid}");
        }
    }
}
