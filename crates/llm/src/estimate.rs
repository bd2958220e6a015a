//! Estimates tokens without a tokenizer: four ASCII bytes make one, and so does any other character.

/// What providers charge for an image of about a megapixel.
const ATTACHMENT_TOKENS: u64 = 1000;
const ATTACHMENT_BYTES: usize = 4096;

/// The size of some text, in quarters of a token.
#[derive(Debug, Clone, Copy, Default)]
pub struct TextSize(u64);

impl TextSize {
    #[inline]
    pub fn add(&mut self, utf8: &[u8]) {
        let quarters = |byte: &u8| match byte {
            ..0x80 => 1,
            0x80..0xc0 => 0,
            _ => 4,
        };
        self.0 += utf8.iter().map(quarters).sum::<u64>();
    }

    pub fn tokens(self) -> u64 {
        self.0.div_ceil(4)
    }
}

/// For the JSON of a prompt. Its punctuation stands in for the tokens that frame each message.
pub fn prompt_tokens(json: &str) -> u64 {
    let (mut size, mut attachments) = (TextSize::default(), 0);
    for piece in json.split('"').map(str::as_bytes) {
        match is_base64(piece) {
            true => attachments += 1,
            false => size.add(piece),
        }
    }
    size.tokens() + attachments * ATTACHMENT_TOKENS
}

/// The start may be a `data:` URL's header, so only what follows is examined.
fn is_base64(piece: &[u8]) -> bool {
    piece.get(128..ATTACHMENT_BYTES).is_some_and(|sample| {
        sample.iter().any(u8::is_ascii_uppercase)
            && (sample.iter()).all(|byte| byte.is_ascii_alphanumeric() || b"+/\\".contains(byte))
    })
}
