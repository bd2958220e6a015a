//! Gives each event of a stream our id, as its last line. A client that has seen an id has
//! therefore seen the whole event.

use menshen_exchange::sse::{Field, Lexer, Token};

use super::id::StreamId;

/// An origin's id that is longer would not fit in a request's head, so it is dropped.
const MAX_ORIGIN_ID: usize = 1 << 10;

pub struct Framer {
    lexer: Lexer,
    writer: Writer,
}

struct Writer {
    /// `id: STREAM.`
    line_start: String,
    /// The stream's length before the present output.
    length: u64,
    origin_id: Vec<u8>,
    has_fields: bool,
    last_event_end: u64,
}

impl Framer {
    pub fn new(stream: StreamId) -> Self {
        Self {
            lexer: Lexer::default(),
            writer: Writer {
                line_start: format!("id: {stream}."),
                length: 0,
                origin_id: Vec::new(),
                has_fields: false,
                last_event_end: 0,
            },
        }
    }

    pub fn last_event_end(&self) -> u64 {
        self.writer.last_event_end
    }

    /// Replaces the content of `out`.
    pub fn feed(&mut self, bytes: &[u8], out: &mut Vec<u8>) {
        out.clear();
        self.lexer
            .feed(bytes, |token| self.writer.write(token, out));
        self.writer.length += out.len() as u64;
    }
}

impl Writer {
    #[inline]
    fn write(&mut self, token: Token<'_>, out: &mut Vec<u8>) {
        match token {
            Token::Name(Field::Id, _) => {
                self.origin_id.clear();
                self.has_fields = true;
            }
            Token::Value(Field::Id, text) => {
                let room = (MAX_ORIGIN_ID + 1).saturating_sub(self.origin_id.len());
                self.origin_id.extend(text.iter().take(room));
            }
            Token::LineEnd(Field::Id) => {
                // A control character would keep a client from sending the id back.
                let is_control = |byte: &u8| byte.is_ascii_control();
                if self.origin_id.len() > MAX_ORIGIN_ID || self.origin_id.iter().any(is_control) {
                    self.origin_id.clear();
                }
            }
            Token::Blank if std::mem::take(&mut self.has_fields) => self.end_event(out),
            // Once they have seen an id, OpenAI's and Anthropic's SDKs take any empty line for an
            // event, and fail on its lack of JSON. So comments go without theirs.
            Token::Blank if self.last_event_end > 0 => {}
            _ => {
                self.has_fields |= matches!(token, Token::Name(Field::Data | Field::Event, _));
                out.extend_from_slice(token.text());
            }
        }
    }

    fn end_event(&mut self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.line_start.as_bytes());
        let origin_id = self.origin_id.strip_prefix(b" ").unwrap_or(&self.origin_id);
        let dot: &[u8] = if origin_id.is_empty() { b"" } else { b"." };
        let rest = [dot, origin_id, b"\n\n"];
        // The offset counts its own digits.
        let others = self.length + (out.len() + dot.len() + origin_id.len() + 2) as u64;
        let with_digits_of = |number: u64| others + u64::from(number.ilog10()) + 1;
        let offset = with_digits_of(with_digits_of(others));
        out.extend_from_slice(itoa::Buffer::new().format(offset).as_bytes());
        rest.iter().for_each(|part| out.extend_from_slice(part));
        self.last_event_end = offset;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::resume::id::EventId;

    /// The events as a browser reads them: the data, the last id, and where the event ends.
    fn events(stream: &str) -> Vec<(String, String, usize)> {
        let (mut events, mut data, mut id, mut at) = (Vec::new(), String::new(), "", 0);
        for line in stream.split_inclusive('\n') {
            at += line.len();
            match line.trim_end_matches('\n').split_once(':') {
                Some(("data", text)) => data += &format!("{text}\n"),
                Some(("id", text)) => id = text.strip_prefix(' ').unwrap_or(text),
                None if !data.is_empty() => events.push((std::mem::take(&mut data), id.into(), at)),
                _ => {}
            }
        }
        events
    }

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn each_event_keeps_its_data_and_its_id_says_where_it_ends(
            text in "((data: x{0,90}|id: [a-z.]{0,3}|event: e|: note|retry: 5|)(\n|\r\n)){0,60}",
            step in 1..64usize,
        ) {
            let stream = StreamId::generate(7, 1);
            let (mut framer, mut out, mut framed) = (Framer::new(stream), Vec::new(), Vec::new());
            for chunk in text.as_bytes().chunks(step) {
                framer.feed(chunk, &mut out);
                framed.extend(&out);
            }

            let framed = String::from_utf8(framed).unwrap();
            let (ours, theirs) = (events(&framed), events(&text.replace("\r\n", "\n")));
            prop_assert_eq!(ours.len(), theirs.len());
            for ((data, id, end), (original, origin_id, _)) in ours.iter().zip(&theirs) {
                let origin_id = Some(origin_id.as_bytes()).filter(|it| !it.is_empty());
                prop_assert_eq!(data, original);
                prop_assert_eq!(EventId::parse(id.as_bytes()), Some(EventId { stream, offset: *end as u64, origin_id }));
            }
            let after_first_id = framed.find("id: ").map_or("", |at| &framed[at..]);
            prop_assert_eq!(after_first_id.matches("\n\n").count(), framed.matches("id: ").count());
        }
    }
}
