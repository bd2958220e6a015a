//! HPACK (RFC 7541). The encoder uses only the static table, so that no response can reveal
//! anything about another, and it keeps no state.

use http::StatusCode;
use menshen_exchange::Headers;
use menshen_exchange::headers::Name;

use crate::field_compression::{
    DynamicTable, Entry, Field, FieldName, FieldSection, Pseudo, Reader, Undecodable, field,
    pseudo, put_integer, put_string, with_scratch,
};

/// Sets the size of the peer's table to 0.
pub const NO_TABLE: u8 = 0x20;

pub struct Decoder(DynamicTable);

impl Decoder {
    pub fn new() -> Self {
        let mut table = DynamicTable::default();
        table.set_capacity(DynamicTable::MAX_CAPACITY);
        Self(table)
    }

    pub fn decode(&mut self, block: &[u8], limit: usize) -> Result<FieldSection, Undecodable> {
        let (mut reader, mut section) = (Reader(block), FieldSection::new(limit));
        while let [0x20..0x40, ..] = reader.0 {
            match reader.integer(5)? {
                capacity @ ..=DynamicTable::MAX_CAPACITY => self.0.set_capacity(capacity),
                _ => return Err(Undecodable::Invalid),
            }
        }
        with_scratch(|[name_scratch, value_scratch]| {
            while let [first, ..] = *reader.0 {
                let bits = match first {
                    0x80.. => {
                        section.push(self.get(reader.integer(7)?)?);
                        continue;
                    }
                    0x40.. => 6,
                    0x20.. => return Err(Undecodable::Invalid),
                    _ => 4,
                };
                let name = match reader.integer(bits)? {
                    0 => FieldName::parse(reader.string(7, name_scratch)?),
                    index => self.get(index)?.name,
                };
                let field = Field::new(name, reader.string(7, value_scratch)?, first >> 4 == 1);
                section.push(field);
                if bits == 6 {
                    self.0.insert(Entry::from(field));
                }
            }
            Ok(())
        })?;
        Ok(section)
    }

    #[inline]
    fn get(&self, index: usize) -> Result<Field<'_>, Undecodable> {
        let position = index.checked_sub(1).ok_or(Undecodable::Invalid)?;
        let dynamic = || self.0.get(position - ENTRIES.len());
        ENTRIES
            .get(position)
            .copied()
            .or_else(dynamic)
            .ok_or(Undecodable::Invalid)
    }
}

/// Trailers have no status.
pub fn encode(out: &mut Vec<u8>, status: Option<StatusCode>, fields: &Headers) {
    match status {
        Some(StatusCode::OK) => out.push(0x88),
        Some(other) => {
            out.push(0x08);
            put_string(out, 0, 7, other.as_str().as_bytes());
        }
        None => {}
    }
    for (name, value) in fields.iter() {
        let index = INDEX_BY_ID[name.id()];
        put_integer(out, u8::from(value.is_sensitive) << 4, 4, index.into());
        if index == 0 {
            put_string(out, 0, 7, name.as_bytes());
        }
        put_string(out, 0, 7, value.as_bytes());
    }
}

/// 0 for a name that is not in the static table.
static INDEX_BY_ID: [u8; Name::IDS] = {
    let (mut indices, mut position) = ([0; Name::IDS], 0);
    while position < ENTRIES.len() {
        if let FieldName::Regular(name) = ENTRIES[position].name {
            assert!(name.id() != 0);
            indices[name.id()] = position as u8 + 1;
        }
        position += 1;
    }
    indices
};

/// Appendix A.
#[rustfmt::skip]
static ENTRIES: [Field; 61] = [
    pseudo(Pseudo::Authority, ""), pseudo(Pseudo::Method, "GET"), pseudo(Pseudo::Method, "POST"),
    pseudo(Pseudo::Path, "/"), pseudo(Pseudo::Path, "/index.html"), pseudo(Pseudo::Scheme, "http"),
    pseudo(Pseudo::Scheme, "https"), pseudo(Pseudo::Status, "200"), pseudo(Pseudo::Status, "204"),
    pseudo(Pseudo::Status, "206"), pseudo(Pseudo::Status, "304"), pseudo(Pseudo::Status, "400"),
    pseudo(Pseudo::Status, "404"), pseudo(Pseudo::Status, "500"), field("accept-charset", ""),
    field("accept-encoding", "gzip, deflate"), field("accept-language", ""),
    field("accept-ranges", ""), field("accept", ""), field("access-control-allow-origin", ""),
    field("age", ""), field("allow", ""), field("authorization", ""), field("cache-control", ""),
    field("content-disposition", ""), field("content-encoding", ""), field("content-language", ""),
    field("content-length", ""), field("content-location", ""), field("content-range", ""),
    field("content-type", ""), field("cookie", ""), field("date", ""), field("etag", ""),
    field("expect", ""), field("expires", ""), field("from", ""), field("host", ""),
    field("if-match", ""), field("if-modified-since", ""), field("if-none-match", ""),
    field("if-range", ""), field("if-unmodified-since", ""), field("last-modified", ""),
    field("link", ""), field("location", ""), field("max-forwards", ""),
    field("proxy-authenticate", ""), field("proxy-authorization", ""), field("range", ""),
    field("referer", ""), field("refresh", ""), field("retry-after", ""), field("server", ""),
    field("set-cookie", ""), field("strict-transport-security", ""), field("transfer-encoding", ""),
    field("user-agent", ""), field("vary", ""), field("via", ""), field("www-authenticate", ""),
];

#[cfg(test)]
mod tests {
    use http::Version;
    use proptest::prelude::*;

    use super::*;
    use crate::field_compression::Flaw;

    fn request(decoder: &mut Decoder, block: &[u8]) -> Result<String, Flaw> {
        let head = decoder
            .decode(block, 1000)
            .unwrap()
            .into_request(Version::HTTP_2)?;
        Ok(format!("{} {} {:?}", head.method, head.uri, head.headers))
    }

    #[test]
    fn it_reads_the_requests_of_rfc_7541_appendix_c4() {
        let mut decoder = Decoder::new();
        let mut read = |block| request(&mut decoder, &hex::decode(block).unwrap()).unwrap();
        assert_eq!(
            read("828684418cf1e3c2e5f23a6ba0ab90f4ff"),
            r#"GET / {host: "www.example.com"}"#
        );
        assert_eq!(
            read("828684be5886a8eb10649cbf"),
            r#"GET / {host: "www.example.com", cache-control: "no-cache"}"#
        );
        assert_eq!(
            read("828785bf408825a849e95ba97d7f8925a849e95bb8e8b4bf"),
            r#"GET /index.html {host: "www.example.com", custom-key: "custom-value"}"#
        );
    }

    #[test]
    fn a_malformed_request_keeps_the_table_in_step_and_its_field_stays_invalid() {
        let mut decoder = Decoder::new();
        let upper_case_then_valid = b"\x82\x86\x84\x41\x01a\x40\x01X\x01y\x40\x01b\x01c";
        assert_eq!(
            request(&mut decoder, upper_case_then_valid),
            Err(Flaw::Malformed)
        );
        assert_eq!(
            request(&mut decoder, b"\x82\x86\x84\xc0\xbe").unwrap(),
            r#"GET / {host: "a", b: "c"}"#
        );
        assert_eq!(
            request(&mut decoder, b"\x82\x86\x84\xc0\xbf"),
            Err(Flaw::Malformed)
        );
    }

    #[test]
    fn a_bad_index_or_table_size_is_a_connection_error() {
        // The last asks for an entry that a table of 40 bytes has had to evict.
        for block in [
            &b"\x80"[..],
            b"\xbe",
            b"\x82\x20",
            b"\x3f\xe2\x1f",
            b"\x3f\x09\x40\x01a\x00\x40\x01b\x00\xbf",
        ] {
            assert_eq!(
                Decoder::new().decode(block, 1000).err(),
                Some(Undecodable::Invalid),
                "{block:x?}"
            );
        }
    }

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn fields_survive_coding_and_damage_never_panics(
            lines in prop::collection::vec(("age|via|alt-svc|x-[a-z]{1,20}", "[ -~]{0,300}"), 0..8),
            status in 200..203u16,
            damage in any::<(prop::sample::Index, u8)>(),
        ) {
            let fields = Headers::from_iter(lines.iter().map(|(name, value)| (Name::from_static(name), value)));
            let (status, mut block) = (StatusCode::from_u16(status).unwrap(), Vec::new());
            encode(&mut block, Some(status), &fields);

            let read = Decoder::new().decode(&block, 1 << 20).unwrap().into_response(Version::HTTP_2).unwrap();
            prop_assert_eq!((read.status, read.headers), (status, fields));
            *damage.0.get_mut(&mut block) = damage.1;
            let _ = Decoder::new().decode(&block, 1 << 20);
        }
    }
}
