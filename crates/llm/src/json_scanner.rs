//! Finds the usage and the generated text in an answer's JSON as it passes, in fixed memory. It
//! follows nesting, since a tool's arguments or schema may have members of any name.

use memchr::memchr2;

use crate::estimate::TextSize;

const MAX_USAGE_BYTES: usize = 64 << 10;
/// The length of the longest name or `type` that matters.
const MAX_WORD: usize = 26;

/// A member's name.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
enum Member {
    Usage,
    /// It wraps the answer, in some events.
    Envelope,
    Choices,
    Error,
    Type,
    Text,
    FinishReason,
    #[default]
    Other,
}

impl Member {
    fn named(name: &[u8]) -> Self {
        match name {
            b"usage" => Self::Usage,
            b"message" | b"response" | b"x_groq" => Self::Envelope,
            b"choices" => Self::Choices,
            b"error" => Self::Error,
            b"type" => Self::Type,
            b"content" | b"text" | b"delta" | b"arguments" | b"partial_json" | b"thinking"
            | b"reasoning" | b"reasoning_content" | b"refusal" => Self::Text,
            b"finish_reason" => Self::FinishReason,
            _ => Self::Other,
        }
    }
}

/// An event's top-level `type`.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum EventType {
    /// Chat's events have none.
    #[default]
    Absent,
    /// Anthropic's first, whose count of output is only a start.
    MessageStart,
    /// The model has begun a part of its answer, which may be reasoning that it does not show.
    PartStart,
    Last,
    Error,
    Other,
}

/// What one JSON document held.
#[derive(Default)]
pub struct Document {
    pub kind: EventType,
    /// The JSON of its `usage` object, or nothing.
    pub usage: Vec<u8>,
    pub text: TextSize,
    /// The part of `text` that is a top-level `delta`, or inside one.
    pub delta: TextSize,
    pub has_choice: bool,
    pub has_finish_reason: bool,
}

#[derive(Default)]
pub struct JsonScanner {
    found: Document,
    depth: u32,
    in_string: bool,
    after_backslash: bool,
    /// The start of the last string, and its whole length.
    word: [u8; MAX_WORD],
    word_length: usize,
    /// The member whose value comes next.
    member: Member,
    /// The top-level member that is being read.
    outer: Member,
    in_delta: bool,
    /// The depth at which the usage object will close.
    usage_depth: Option<u32>,
}

impl JsonScanner {
    /// Returns what the document held, and prepares for the next.
    pub fn finish(&mut self) -> Document {
        let Self {
            mut found,
            usage_depth,
            ..
        } = std::mem::take(self);
        if usage_depth.is_some() {
            found.usage.clear();
        }
        found
    }

    pub fn feed(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let was_in_usage = self.usage_depth.is_some();
            let used = match self.in_string {
                true => self.read_string(bytes),
                false => self.read_punctuation(bytes[0]),
            };
            if was_in_usage && self.found.usage.len() + used <= MAX_USAGE_BYTES {
                self.found.usage.extend_from_slice(&bytes[..used]);
            }
            bytes = &bytes[used..];
        }
    }

    #[inline]
    fn read_string(&mut self, bytes: &[u8]) -> usize {
        let length = match std::mem::take(&mut self.after_backslash) {
            true => 1,
            false => memchr2(b'"', b'\\', bytes).unwrap_or(bytes.len()),
        };
        let text = &bytes[..length];
        match self.member {
            Member::Text => {
                self.found.text.add(text);
                if self.in_delta {
                    self.found.delta.add(text);
                }
            }
            _ => {
                if let Some(room) = self
                    .word
                    .get_mut(self.word_length..self.word_length + length)
                {
                    room.copy_from_slice(text);
                }
                self.word_length = (self.word_length + length).min(MAX_WORD + 1);
            }
        }
        match bytes.get(length) {
            Some(b'\\') => self.after_backslash = true,
            Some(b'"') => self.end_string(),
            _ => return length,
        }
        length + 1
    }

    fn word(&self) -> &[u8] {
        self.word.get(..self.word_length).unwrap_or_default()
    }

    fn end_string(&mut self) {
        self.in_string = false;
        match (self.member, self.depth) {
            (Member::Type, 1) if self.found.kind != EventType::Error => {
                self.found.kind = match self.word() {
                    b"message_start" => EventType::MessageStart,
                    b"content_block_start" | b"response.output_item.added" => EventType::PartStart,
                    b"message_stop" | b"response.completed" | b"response.incomplete" => {
                        EventType::Last
                    }
                    b"error" | b"response.failed" => EventType::Error,
                    _ => EventType::Other,
                }
            }
            (Member::Error, 1) => self.found.kind = EventType::Error,
            (Member::FinishReason, 3) => self.found.has_finish_reason = true,
            _ => {}
        }
    }

    #[inline]
    fn read_punctuation(&mut self, byte: u8) -> usize {
        match byte {
            b'"' => (self.in_string, self.word_length) = (true, 0),
            b':' => {
                self.member = Member::named(self.word());
                if self.depth == 1 {
                    (self.outer, self.in_delta) = (self.member, self.word() == b"delta");
                }
            }
            b',' => self.member = Member::Other,
            b'{' | b'[' => {
                if byte == b'{' {
                    self.open_object();
                }
                (self.depth, self.member) = (self.depth.saturating_add(1), Member::Other);
            }
            b'}' | b']' => {
                (self.depth, self.member) = (self.depth.saturating_sub(1), Member::Other);
                self.usage_depth.take_if(|depth| *depth == self.depth);
            }
            _ => {}
        }
        1
    }

    fn open_object(&mut self) {
        match (self.depth, self.outer, self.member) {
            (1, _, Member::Usage) | (2, Member::Envelope, Member::Usage) => {
                (self.found.usage, self.usage_depth) = (b"{".into(), Some(self.depth));
            }
            (1, _, Member::Error) => self.found.kind = EventType::Error,
            (2, Member::Choices, _) => self.found.has_choice = true,
            _ => {}
        }
    }
}
