//! Detects a stream's first data. The response head, and an event stream's comments and `retry:`
//! lines, do not count.

use menshen_exchange::Headers;
use menshen_exchange::headers::has_content_type;
use menshen_exchange::headers::names::CONTENT_ENCODING;

const BOM: &[u8] = b"\xef\xbb\xbf";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FirstEventScanner {
    AnyByte,
    /// In an event stream: this line starts with this many bytes of `data`.
    Field(usize),
    OtherLine,
}

impl FirstEventScanner {
    pub fn for_response(headers: &Headers) -> Self {
        let is_events = has_content_type(headers, |name| name == "text/event-stream");
        match is_events && !headers.contains_key(CONTENT_ENCODING) {
            true => Self::Field(0),
            false => Self::AnyByte,
        }
    }

    pub fn feed(&mut self, bytes: &[u8]) -> bool {
        for byte in bytes {
            *self = match (*self, byte) {
                (Self::AnyByte, _) | (Self::Field(4), b':' | b'\r' | b'\n') => return true,
                (_, b'\r' | b'\n') => Self::Field(0),
                (Self::Field(0), _) if BOM.contains(byte) => Self::Field(0),
                (Self::Field(seen), _) if b"data".get(seen) == Some(byte) => Self::Field(seen + 1),
                _ => Self::OtherLine,
            };
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    const NO_DATA: &[&str] = &[
        "",
        ": data: x",
        "retry: 5",
        "id: data",
        "dat",
        "database: x",
        " data: x",
    ];

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn the_first_data_line_is_found_however_the_stream_is_cut(
            bom in select(&["", "\u{feff}"][..]),
            before in prop::collection::vec(select(NO_DATA), 0..6),
            end in select(&["\n", "\r\n", "\r"][..]),
            data in select(&["data:", "data\n"][..]),
            piece in 1..20usize,
        ) {
            let lines: String = before.iter().flat_map(|line| [line, end]).collect();
            let stream = format!("{bom}{lines}{data}");
            let (mut scanner, mut pieces) = (FirstEventScanner::Field(0), stream.as_bytes().chunks(piece));

            let found = pieces.position(|bytes| scanner.feed(bytes));
            prop_assert_eq!(found, Some((stream.len() - 1) / piece));
        }
    }
}
