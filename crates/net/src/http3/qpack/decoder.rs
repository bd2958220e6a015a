//! Decodes one connection's field sections, and its peer's encoder stream. No I/O.

use super::table::ENTRIES;
use crate::field_compression::Undecodable::{self, Invalid, Truncated};
use crate::field_compression::{
    DynamicTable, Entry, FIELD_OVERHEAD, Field, FieldName, FieldSection, Reader, put_integer,
    with_scratch,
};

/// Huffman coding can make an instruction almost four times as long as the entry that it adds.
const MAX_INSTRUCTION: usize = 4 * DynamicTable::MAX_CAPACITY;

pub struct Decoder {
    table: DynamicTable,
    pub(crate) max_capacity: usize,
    insert_count: usize,
    /// The start of an instruction.
    partial: Vec<u8>,
    /// What is still to be sent on our decoder stream (§4.4).
    pub(crate) feedback: Vec<u8>,
    /// Only an insert needs a prompt answer. Other feedback just lets the peer evict entries.
    pub(crate) is_feedback_due: bool,
}

fn static_entry(index: usize) -> Result<Field<'static>, Undecodable> {
    ENTRIES.get(index).copied().ok_or(Invalid)
}

impl Decoder {
    pub fn new(has_table: bool) -> Self {
        Self {
            table: DynamicTable::default(),
            max_capacity: if has_table {
                DynamicTable::MAX_CAPACITY
            } else {
                0
            },
            insert_count: 0,
            partial: Vec::new(),
            feedback: Vec::new(),
            is_feedback_due: false,
        }
    }

    pub fn read_encoder_stream(&mut self, input: &[u8]) -> Result<(), Undecodable> {
        let (mut bytes, before) = (std::mem::take(&mut self.partial), self.insert_count);
        bytes.extend_from_slice(input);
        let mut rest = &bytes[..];
        while let [first, ..] = *rest {
            let mut reader = Reader(rest);
            match with_scratch(|scratch| self.read_instruction(first, &mut reader, scratch)) {
                Ok(()) => rest = reader.0,
                Err(Truncated) if rest.len() <= MAX_INSTRUCTION => break,
                Err(_) => return Err(Invalid),
            }
        }
        self.partial = rest.to_vec();
        if self.insert_count > before {
            self.is_feedback_due = true;
            put_integer(
                &mut self.feedback,
                0,
                6,
                (self.insert_count - before) as u64,
            );
        }
        Ok(())
    }

    /// §4.3.
    fn read_instruction(
        &mut self,
        first: u8,
        reader: &mut Reader<'_>,
        [name, value]: &mut [Vec<u8>; 2],
    ) -> Result<(), Undecodable> {
        let name = match first {
            0xc0.. => static_entry(reader.integer(6)?)?.name,
            0x80.. => self.table.get(reader.integer(6)?).ok_or(Invalid)?.name,
            0x40.. => FieldName::parse(reader.string(5, name)?),
            0x20.. => {
                let capacity = Some(reader.integer(5)?).filter(|it| *it <= self.max_capacity);
                self.table.set_capacity(capacity.ok_or(Invalid)?);
                return Ok(());
            }
            _ => return self.insert(self.table.duplicate(reader.integer(5)?).ok_or(Invalid)?),
        };
        self.insert(Field::new(name, reader.string(7, value)?, false).into())
    }

    fn insert(&mut self, entry: Entry) -> Result<(), Undecodable> {
        self.insert_count += 1;
        self.table.insert(entry).then_some(()).ok_or(Invalid)
    }

    /// Frees the entries that a section on this stream may have used, since it will not be read.
    pub(crate) fn cancel(&mut self, stream: u64) {
        if self.insert_count > 0 {
            put_integer(&mut self.feedback, 0x40, 6, stream);
        }
    }

    /// §4.5.
    pub fn decode(
        &mut self,
        stream: u64,
        encoded: &[u8],
        limit: usize,
    ) -> Result<FieldSection, Undecodable> {
        let (mut reader, mut section) = (Reader(encoded), FieldSection::new(limit));
        let required = self
            .required_insert_count(reader.integer(8)?)
            .ok_or(Invalid)?;
        let base = match (matches!(reader.0, [0x80..=0xff, ..]), reader.integer(7)?) {
            (true, delta) => required.checked_sub(delta + 1).ok_or(Invalid)?,
            (false, delta) => required + delta,
        };
        let absolute = |index: usize| {
            (index < required)
                .then(|| self.table.get(self.insert_count - 1 - index))
                .flatten()
                .ok_or(Invalid)
        };
        let relative = |index: usize| absolute(base.checked_sub(index + 1).ok_or(Invalid)?);
        with_scratch(|[name_scratch, value_scratch]| {
            while let [first, ..] = *reader.0 {
                let (name, never_indexed) = match first >> 4 {
                    kind @ (0b1000.. | 0b0001) => {
                        section.push(match kind {
                            0b1100.. => static_entry(reader.integer(6)?)?,
                            0b1000.. => relative(reader.integer(6)?)?,
                            _ => absolute(base + reader.integer(4)?)?,
                        });
                        continue;
                    }
                    0b0101 | 0b0111 => (static_entry(reader.integer(4)?)?.name, 0x20),
                    0b0100 | 0b0110 => (relative(reader.integer(4)?)?.name, 0x20),
                    0b0010 | 0b0011 => (FieldName::parse(reader.string(3, name_scratch)?), 0x10),
                    _ => (absolute(base + reader.integer(3)?)?.name, 0x08),
                };
                section.push(Field::new(
                    name,
                    reader.string(7, value_scratch)?,
                    first & never_indexed != 0,
                ));
            }
            Ok(())
        })?;
        if required > 0 {
            put_integer(&mut self.feedback, 0x80, 7, stream);
        }
        Ok(section)
    }

    /// §4.5.1.1. `None` for a section that would have to wait for the encoder stream.
    fn required_insert_count(&self, encoded: usize) -> Option<usize> {
        let Some(remainder) = encoded.checked_sub(1) else {
            return Some(0);
        };
        let max_entries = self.max_capacity / FIELD_OVERHEAD;
        let behind = (remainder < 2 * max_entries)
            .then(|| (self.insert_count + 2 * max_entries - remainder) % (2 * max_entries))?;
        self.insert_count
            .checked_sub(behind)
            .filter(|count| *count > 0 && behind < max_entries)
    }
}

#[cfg(test)]
mod tests {
    use http::Version;
    use proptest::prelude::*;

    use super::*;
    use crate::field_compression::Flaw;

    /// `GET https://a/`.
    const GET: &[u8] = b"\xd1\xd7\xc1\x50\x01a";

    fn request(
        decoder: &mut Decoder,
        section: &[&[u8]],
    ) -> Result<Result<String, Flaw>, Undecodable> {
        let head = decoder
            .decode(4, &section.concat(), 1000)?
            .into_request(Version::HTTP_3);
        Ok(head.map(|head| format!("{} {:?}", head.uri, head.headers)))
    }

    fn without_table(lines: &[&[u8]]) -> Result<Result<String, Flaw>, Undecodable> {
        request(&mut Decoder::new(false), &[b"\0\0", &lines.concat()])
    }

    #[test]
    fn a_request_needs_a_method_a_scheme_a_path_and_one_host() {
        for valid in [
            GET,
            b"\xd1\xd7\xc1\x24host\x01a",
            b"\xd1\xd7\xc1\x50\x01a\x24host\x01A",
            b"\xcf\x50\x01a",
        ] {
            assert_eq!(without_table(&[valid]), Ok(Ok(r#"/ {host: "a"}"#.into())));
        }
        for invalid in [
            &b"\xd1\xd7\xc1"[..],
            b"\xd1\xd7\xc1\xc0",
            b"\xd1\xd7\x50\x01a",
            b"\xd1\xd7\x51\x00\x50\x01a",
            b"\xd1\xc1\x50\x01a",
            b"\xd7\xc1\x50\x01a",
            b"\xd1\x50\x01a",
            b"\xd1\xd7\xc1\xd9\x50\x01a",
            b"\xd1\xd7\xc1\x50\x01a\x24host\x01b",
        ] {
            assert_eq!(
                without_table(&[invalid]),
                Ok(Err(Flaw::Malformed)),
                "{invalid:x?}"
            );
        }
    }

    #[test]
    fn each_flaw_is_told_from_the_others() {
        // A second path in four spellings, and an unknown pseudo-header.
        for extra in [
            &b"\xc1"[..],
            b"\x51\x02/x",
            b"\x25:path\x02/x",
            b"\x2c\xb9\x58\xd3\x3f\x02/x",
            b"\x22:x\x01y",
        ] {
            assert_eq!(
                without_table(&[GET, extra]),
                Ok(Err(Flaw::Malformed)),
                "{extra:x?}"
            );
        }
        assert_eq!(
            without_table(&[b"\x21a\x01b", GET]),
            Ok(Err(Flaw::Malformed))
        );
        assert_eq!(without_table(&[GET, &[0xc2; 100]]), Ok(Err(Flaw::TooLarge)));
        for line in [
            &b"\x80"[..],
            b"\x10",
            b"\xff\x24",
            b"\x51\x05/x",
            b"\x51\x7f\xff\xff\xff\xff\x01",
        ] {
            assert!(without_table(&[line]).is_err(), "{line:x?}");
        }
    }

    #[test]
    fn an_entry_is_found_after_the_count_has_wrapped_and_none_before_it_arrives() {
        let mut decoder = Decoder::new(true);
        decoder.read_encoder_stream(b"\x3f\xe1\x1f").unwrap();
        for count in 1..600usize {
            let mut prefix = Vec::new();
            put_integer(&mut prefix, 0, 8, count as u64 % 256 + 1);
            let section: &[&[u8]] = &[&prefix, b"\0", GET, b"\x80"];
            assert_eq!(request(&mut decoder, section), Err(Invalid));
            decoder
                .read_encoder_stream(format!("\x41x\x03{count:03}").as_bytes())
                .unwrap();
            assert_eq!(
                request(&mut decoder, section),
                Ok(Ok(format!(r#"/ {{host: "a", x: "{count:03}"}}"#)))
            );
        }
    }

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        /// The instructions are those of RFC 9204 Appendix B.
        #[test]
        fn the_table_is_built_and_acknowledged_however_its_stream_is_cut(step in 1..99usize) {
            let stream = b"\x3f\xbd\x01\xc0\x0fwww.example.com\xc1\x0c/sample/path\x4acustom-key\x0ccustom-value\x02";
            let mut decoder = Decoder::new(true);
            stream.chunks(step).try_for_each(|it| decoder.read_encoder_stream(it)).unwrap();
            prop_assert_eq!(decoder.feedback.drain(..).sum::<u8>(), 4);

            let expected = r#"/sample/path {host: "www.example.com", custom-key: "custom-value", custom-key: "x"}"#;
            for section in [b"\x05\x00\xd1\xd7\x80\x82\x81\x41\x01x", b"\x05\x83\xd1\xd7\x13\x11\x12\x02\x01x"] {
                prop_assert_eq!(request(&mut decoder, &[section]), Ok(Ok(expected.into())));
            }
            prop_assert_eq!(&decoder.feedback, &[0x84, 0x84]);

            // This evicts the first entry.
            decoder.read_encoder_stream(b"\x81\x0dcustom-value2").unwrap();
            prop_assert_eq!(request(&mut decoder, &[b"\x02\x00\x80"]), Err(Invalid));
        }
    }
}
