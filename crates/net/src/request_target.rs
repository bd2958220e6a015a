//! Parses a request's target, on every HTTP version.

use http::Uri;
use percent_encoding::{AsciiSet, percent_encode};

/// Browsers escape these and all that is not ASCII, but curl and many libraries send them as typed.
const SENT_UNESCAPED: &AsciiSet = &AsciiSet::EMPTY.add(b'"').add(b'<').add(b'>').add(b'`');

pub fn parse(target: &[u8]) -> Option<Uri> {
    let escaped = |_| Uri::try_from(percent_encode(target, SENT_UNESCAPED).to_string());
    Uri::try_from(target).or_else(escaped).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn typed_characters_are_escaped_but_spaces_and_controls_are_refused() {
        assert_eq!(
            parse("/a?q=\"<é>\"".as_bytes()).unwrap(),
            "/a?q=%22%3C%C3%A9%3E%22"
        );
        for invalid in ["/a b", "/a?\r\n", "/\0", ""] {
            assert_eq!(parse(invalid.as_bytes()), None, "{invalid:?}");
        }
    }
}
