//! Splits an event stream into fields as its bytes arrive (WHATWG HTML §9.2.6). It holds back no
//! more than the start of a field's name, so an event may be of any size.

use memchr::memchr2;

use crate::Headers;
use crate::headers::has_content_type;
use crate::headers::names::CONTENT_ENCODING;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
/// Enough for the mark and the longest name that matters.
const MAX_NAME: usize = 9;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Field {
    Data,
    Event,
    Id,
    /// A comment, `retry`, or a name that the standard lacks. None makes an event by itself.
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Token<'a> {
    /// The start of a line, with its colon.
    Name(Field, &'a [u8]),
    /// Some of the rest of the line, the space after the colon included.
    Value(Field, &'a [u8]),
    LineEnd(Field),
    /// An empty line, which ends an event.
    Blank,
}

#[derive(Default)]
pub struct Lexer {
    /// `None` while the name is being read.
    field: Option<Field>,
    name: [u8; MAX_NAME],
    name_length: usize,
    after_cr: bool,
    has_begun: bool,
}

/// Whether the body is an event stream that can be read as it is.
pub fn is_plain_event_stream(headers: &Headers) -> bool {
    has_content_type(headers, |name| name == "text/event-stream") && !is_encoded(headers)
}

pub fn is_encoded(headers: &Headers) -> bool {
    (headers.get(CONTENT_ENCODING))
        .is_some_and(|it| !it.as_bytes().eq_ignore_ascii_case(b"identity"))
}

impl Lexer {
    #[inline]
    pub fn feed(&mut self, mut bytes: &[u8], mut emit: impl FnMut(Token<'_>)) {
        while let Some((&byte, rest)) = bytes.split_first() {
            if std::mem::take(&mut self.after_cr) && byte == b'\n' {
                bytes = rest;
            } else if byte == b'\r' || byte == b'\n' {
                self.end_line(&mut emit);
                (self.after_cr, bytes) = (byte == b'\r', rest);
            } else if let Some(field) = self.field {
                let length = memchr2(b'\r', b'\n', bytes).unwrap_or(bytes.len());
                emit(Token::Value(field, &bytes[..length]));
                bytes = &bytes[length..];
            } else {
                self.name[self.name_length] = byte;
                (self.name_length, bytes) = (self.name_length + 1, rest);
                if !self.has_begun && self.name[..self.name_length] == *BYTE_ORDER_MARK {
                    (self.name_length, self.has_begun) = (0, true);
                } else if byte == b':' || self.name_length == MAX_NAME {
                    self.field = Some(self.end_name(&mut emit));
                }
            }
        }
    }

    fn end_name(&mut self, emit: &mut impl FnMut(Token<'_>)) -> Field {
        let name = &self.name[..std::mem::take(&mut self.name_length)];
        let field = match name.strip_suffix(b":").unwrap_or(name) {
            b"data" => Field::Data,
            b"event" => Field::Event,
            b"id" => Field::Id,
            _ => Field::Other,
        };
        self.has_begun = true;
        emit(Token::Name(field, name));
        field
    }

    fn end_line(&mut self, emit: &mut impl FnMut(Token<'_>)) {
        let token = match self.field.take() {
            Some(field) => Token::LineEnd(field),
            None if self.name_length == 0 => Token::Blank,
            None => Token::LineEnd(self.end_name(emit)),
        };
        self.has_begun = true;
        emit(token);
    }
}

impl<'a> Token<'a> {
    /// Its text, with every line ended by LF.
    pub fn text(self) -> &'a [u8] {
        match self {
            Self::Name(_, text) | Self::Value(_, text) => text,
            Self::LineEnd(_) | Self::Blank => b"\n",
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn any_split_gives_the_same_lines_and_the_data_in_them(
            mark in "\u{feff}?",
            text in "(data|id|event|datafield|:|: |x|é|\r|\n|\r\n){0,24}\n",
            step in 1..12usize,
        ) {
            let (mut lexer, mut all, mut data) = (Lexer::default(), Vec::new(), Vec::new());
            for chunk in (mark + &text).as_bytes().chunks(step) {
                lexer.feed(chunk, |token| {
                    all.extend(token.text());
                    if let Token::Value(Field::Data, _) | Token::LineEnd(Field::Data) = token {
                        data.extend(token.text());
                    }
                });
            }

            let lines = text.replace("\r\n", "\n").replace('\r', "\n");
            let fields = lines.lines().map(|line| line.split_once(':').unwrap_or((line, "")));
            let expected = fields.filter(|(name, _)| *name == "data").map(|(_, value)| format!("{value}\n"));
            prop_assert_eq!(String::from_utf8(data).unwrap(), expected.collect::<String>());
            prop_assert_eq!(String::from_utf8(all).unwrap(), lines);
        }
    }
}
