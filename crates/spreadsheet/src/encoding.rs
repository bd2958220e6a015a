//! Encodings of files that are not UTF-8. The user must name one, as detection is unreliable.

use std::fmt;
use std::str::FromStr;

use encoding_rs::UTF_8;
use proxy_config::{DecodeTextError, decode_text};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Encoding(&'static encoding_rs::Encoding);

menshen_text::json_text!(
    Encoding,
    "A WHATWG label, such as gbk, big5, shift_jis, euc-kr or windows-1252"
);

#[derive(Debug, Clone, Copy, Default)]
pub struct Encodings {
    /// Given for this file.
    pub explicit: Option<Encoding>,
    /// The campus's encoding, used if the file is not valid UTF-8.
    pub fallback: Option<Encoding>,
}

impl Encodings {
    pub fn decode(self, bytes: &[u8]) -> Result<String, DecodeTextError> {
        let fallback = self.fallback.filter(|_| str::from_utf8(bytes).is_err());
        decode_text(bytes, self.explicit.or(fallback).map_or(UTF_8, |it| it.0))
    }
}

impl FromStr for Encoding {
    type Err = String;

    fn from_str(label: &str) -> Result<Self, String> {
        let known = encoding_rs::Encoding::for_label_no_replacement(label.as_bytes());
        known.map(Self).ok_or_else(|| {
            format!("{label:.64?} is not an encoding; use one such as gbk, big5, shift_jis, euc-kr or windows-1252")
        })
    }
}

impl fmt::Display for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.name().to_ascii_lowercase())
    }
}
