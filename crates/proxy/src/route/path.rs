//! Models the different ways in which servers normalise a path.

use menshen_exchange::Failure;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

/// Everything but `/` and what RFC 3986 §3.3 allows in a segment.
const ESCAPED: &AsciiSet = &{
    let (mut set, allowed) = (NON_ALPHANUMERIC.remove(b'/'), b"-._~!$&'()*+,;=:@");
    let mut index = 0;
    while index < allowed.len() {
        set = set.remove(allowed[index]);
        index += 1;
    }
    set
};

/// A set of normalisations that a server may apply. All servers decode other percent-escapes.
#[derive(Clone, Copy)]
pub struct PathMode(u8);

impl PathMode {
    const RESOLVES_DOTS: u8 = 1;
    const MERGES_SLASHES: u8 = 2;
    const UNESCAPES_SLASHES: u8 = 4;
    /// As on Windows.
    const SPLITS_AT_BACKSLASHES: u8 = 8;
    /// As in Java servlets, to which `/a;x/b` is `/a/b`.
    const DROPS_PARAMETERS: u8 = 16;

    pub const CANONICAL: Self =
        Self(Self::RESOLVES_DOTS | Self::MERGES_SLASHES | Self::UNESCAPES_SLASHES);

    /// Every combination of the flags that could affect this path.
    pub fn relevant_to(path: &str) -> impl Iterator<Item = Self> {
        let lower = path.to_ascii_lowercase();
        let signs: [(u8, &[&str]); 5] = [
            (Self::RESOLVES_DOTS, &[".", "%2e"]),
            (
                Self::MERGES_SLASHES,
                &["//", "%2f", "\\", "%5c", ";", "%3b"],
            ),
            (Self::UNESCAPES_SLASHES, &["%2f"]),
            (Self::SPLITS_AT_BACKSLASHES, &["\\", "%5c"]),
            (Self::DROPS_PARAMETERS, &[";", "%3b"]),
        ];
        let present = signs
            .iter()
            .filter(|(_, signs)| signs.iter().any(|sign| lower.contains(sign)));
        let relevant: u8 = present.map(|(flag, _)| flag).sum();
        (0..=relevant)
            .filter(move |set| set & !relevant == 0)
            .map(Self)
    }

    fn has(self, flag: u8) -> bool {
        self.0 & flag != 0
    }

    /// The path as such a server sees it, unescaped.
    pub fn normalize(self, path: &str) -> Result<Vec<u8>, Failure> {
        let mut flat = Vec::with_capacity(path.len());
        for segment in path.split('/').skip(1) {
            flat.push(b'/');
            for byte in percent_decode_str(segment) {
                match byte {
                    0 => return Err(Failure::Malformed("the request's path holds a NUL")),
                    b'/' if !self.has(Self::UNESCAPES_SLASHES) => flat.extend(b"%2F"),
                    b'\\' if self.has(Self::SPLITS_AT_BACKSLASHES) => flat.push(b'/'),
                    byte => flat.push(byte),
                }
            }
        }
        let mut seen = Vec::with_capacity(flat.len());
        let mut segments = flat.split(|byte| *byte == b'/').skip(1).peekable();
        while let Some(mut segment) = segments.next() {
            if self.has(Self::DROPS_PARAMETERS) {
                segment = segment
                    .split(|byte| *byte == b';')
                    .next()
                    .unwrap_or_default();
            }
            let is_dots = self.has(Self::RESOLVES_DOTS) && matches!(segment, b"." | b"..");
            if is_dots && segment == b".." {
                seen.truncate(seen.iter().rposition(|byte| *byte == b'/').unwrap_or(0));
            }
            if !(is_dots || segment.is_empty() && self.has(Self::MERGES_SLASHES)) {
                seen.push(b'/');
                seen.extend(segment);
            } else if segments.peek().is_none() {
                seen.push(b'/');
            }
        }
        Ok(seen)
    }
}

/// Whether every server reads this path as it is written.
pub fn is_plain(path: &str) -> bool {
    let mut before = 0;
    path.bytes().all(|byte| {
        let after_slash = std::mem::replace(&mut before, byte) == b'/';
        !(matches!(byte, b'%' | b'\\' | b';') || after_slash && matches!(byte, b'/' | b'.'))
    })
}

pub fn escape(path: &[u8]) -> String {
    percent_encode(path, ESCAPED).to_string()
}
