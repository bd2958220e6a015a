//! QPACK (RFC 9204). A client may use a dynamic table, but only entries that we have acknowledged,
//! so that no stream ever blocks on another. Our own heads use only the static table.

mod decoder;
mod table;

use menshen_exchange::Headers;
use menshen_exchange::headers::Value;

pub use self::decoder::Decoder;
use self::table::ENTRIES;
use crate::field_compression::{FieldName, Pseudo, put_integer, put_string};

/// Appends a field section.
pub(super) fn encode(out: &mut Vec<u8>, pseudo: &[(Pseudo, &[u8])], fields: &Headers) {
    out.extend_from_slice(&[0, 0]);
    for (name, value) in pseudo {
        put_with_static_name(out, table::entries(FieldName::Pseudo(*name)), value, false);
    }
    for (name, value) in fields.iter() {
        match table::entries(FieldName::Regular(name)) {
            [] => {
                put_string(
                    out,
                    0x20 | u8::from(value.is_sensitive) << 4,
                    3,
                    name.as_bytes(),
                );
                put_string(out, 0, 7, value.as_bytes());
            }
            entries => put_with_static_name(out, entries, value.as_bytes(), value.is_sensitive),
        }
    }
}

/// `entries` are the static table entries that have the field's name.
#[inline]
fn put_with_static_name(out: &mut Vec<u8>, entries: &[usize], value: &[u8], sensitive: bool) {
    match entries
        .iter()
        .find(|index| ENTRIES[**index].value.map(Value::as_bytes) == Ok(value))
    {
        Some(index) if !sensitive => put_integer(out, 0xc0, 6, *index as u64),
        _ => {
            put_integer(out, 0x50 | u8::from(sensitive) << 5, 4, entries[0] as u64);
            put_string(out, 0, 7, value);
        }
    }
}

#[cfg(test)]
mod tests {
    use http::Version;
    use menshen_exchange::headers::Name;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_entry_is_written_as_its_index() {
        for (entry, index) in ENTRIES.iter().zip(0..) {
            let (mut encoded, mut expected, value) = (Vec::new(), vec![0, 0], entry.value.unwrap());
            match entry.name {
                FieldName::Pseudo(name) => {
                    encode(&mut encoded, &[(name, value.as_bytes())], &Headers::new())
                }
                FieldName::Regular(name) => {
                    encode(&mut encoded, &[], &Headers::from_iter([(name, value)]))
                }
                FieldName::Invalid(_) => {}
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
            let (mut fields, mut encoded) = (Headers::new(), Vec::new());
            for (name, value, is_sensitive) in &lines {
                let mut value = Value::new(value.as_bytes()).unwrap();
                value.is_sensitive = *is_sensitive;
                fields.append(Name::from_static(name), value);
            }
            encode(&mut encoded, &[(Pseudo::Status, b"418")], &fields);

            let read = Decoder::new(true).decode(0, &encoded, 1 << 20).unwrap().into_response(Version::HTTP_3).unwrap();
            prop_assert_eq!((read.status.as_u16(), &read.headers), (418, &fields));
            prop_assert!(read.headers.iter().map(|(_, it)| it.is_sensitive).eq(lines.iter().map(|it| it.2)));
            *damage.0.get_mut(&mut encoded) = damage.1;
            let _ = Decoder::new(true).decode(0, &encoded, 1 << 20);
        }
    }
}
