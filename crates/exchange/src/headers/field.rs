//! A header's name and value, as views of bytes that are known to be valid.

use std::fmt;

use http::{HeaderName, HeaderValue};

use super::names::KNOWN;

/// A lower-case token. Common names have an id, so that comparing them compares no text.
#[derive(Clone, Copy)]
pub struct Name<'a> {
    pub(super) text: &'a [u8],
    pub(super) id: u8,
}

/// The ids, as a hash table with linear probing. An empty slot holds 0.
static IDS: [u8; 512] = {
    let (mut ids, mut id) = ([0; 512], 1);
    assert!(KNOWN.len() <= Name::IDS);
    while id < KNOWN.len() {
        let mut slot = slot_of(KNOWN[id].as_bytes());
        while ids[slot] != 0 {
            slot = (slot + 1) % ids.len();
        }
        ids[slot] = id as u8;
        id += 1;
    }
    ids
};

/// The longest name that has an id.
pub(super) const MAX_KNOWN: usize = 32;

/// The start of each id's line, `name: `, followed by zeros. A copy of fixed length needs no call.
pub(super) static LINE_STARTS: [[u8; MAX_KNOWN + 2]; KNOWN.len()] = {
    let (mut starts, mut id) = ([[0; MAX_KNOWN + 2]; KNOWN.len()], 1);
    while id < KNOWN.len() {
        let (name, rest) = starts[id].split_at_mut(KNOWN[id].len());
        name.copy_from_slice(KNOWN[id].as_bytes());
        (rest[0], rest[1], id) = (b':', b' ', id + 1);
    }
    starts
};

/// For each id, the bit to clear in each letter that is usually written as a capital.
static CASE_BITS: [[u8; MAX_KNOWN]; KNOWN.len()] = {
    const IRREGULAR: [&str; 9] = [
        "CDN-Loop",
        "ETag",
        "Sec-WebSocket-Extensions",
        "Sec-WebSocket-Key",
        "Sec-WebSocket-Protocol",
        "Sec-WebSocket-Version",
        "SOAPAction",
        "TE",
        "WWW-Authenticate",
    ];
    let (mut capitals, mut id) = ([[0; MAX_KNOWN]; KNOWN.len()], 1);
    while id < KNOWN.len() {
        let (mut name, mut other, mut at) = (KNOWN[id].as_bytes(), 0, 0);
        while other < IRREGULAR.len() {
            if IRREGULAR[other].eq_ignore_ascii_case(KNOWN[id]) {
                name = IRREGULAR[other].as_bytes();
            }
            other += 1;
        }
        while at < name.len() {
            if at == 0 || name[at - 1] == b'-' || name[at].is_ascii_uppercase() {
                capitals[id][at] = b'a' - b'A';
            }
            at += 1;
        }
        id += 1;
    }
    capitals
};

/// Gives its usual capitals to the lower-case name that starts `text`, which must have
/// [`MAX_KNOWN`] bytes or more. A known name takes one vector operation.
#[inline]
pub(super) fn capitalize(text: &mut [u8], name_length: usize, id: u8) {
    if id == 0 {
        let words = text[..name_length].split_mut(|byte| *byte == b'-');
        words
            .filter_map(<[u8]>::first_mut)
            .for_each(u8::make_ascii_uppercase);
    } else if let Some(start) = text.first_chunk_mut::<MAX_KNOWN>() {
        let bits = &CASE_BITS[usize::from(id)];
        *start = std::array::from_fn(|at| start[at] & !bits[at]);
    }
}

const fn slot_of(name: &[u8]) -> usize {
    match *name {
        [first, .., last] => (name.len() * 61 + first as usize * 19 + last as usize * 3) % 512,
        _ => 0,
    }
}

/// RFC 9110 §5.6.2, without upper case.
const fn is_token_byte(byte: u8) -> bool {
    matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'!' | b'#'..=b'\'' | b'*' | b'+' | b'.' | b'^'..=b'`' | b'|' | b'~')
}

impl<'a> Name<'a> {
    /// Every id is below this.
    pub const IDS: usize = 128;

    pub fn new(text: &'a [u8]) -> Option<Self> {
        let name = Self::from_token(text);
        let is_token = || text.iter().all(|byte| is_token_byte(*byte));
        (name.id != 0 || (1..=usize::from(u16::MAX)).contains(&text.len()) && is_token())
            .then_some(name)
    }

    /// For constants, where an invalid name fails the build.
    pub const fn from_static(text: &'a str) -> Self {
        let (mut at, mut id) = (0, KNOWN.len() - 1);
        while at < text.len() {
            assert!(is_token_byte(text.as_bytes()[at]));
            at += 1;
        }
        while id > 0 && !KNOWN[id].eq_ignore_ascii_case(text) {
            id -= 1;
        }
        Self {
            text: text.as_bytes(),
            id: id as u8,
        }
    }

    #[inline]
    pub(super) fn from_token(text: &'a [u8]) -> Self {
        let mut slot = slot_of(text);
        while IDS[slot] != 0 && KNOWN[usize::from(IDS[slot])].as_bytes() != text {
            slot = (slot + 1) % IDS.len();
        }
        Self {
            text,
            id: IDS[slot],
        }
    }

    /// The id of the token that is the first `length` bytes of `line`, which it puts in lower case.
    #[inline]
    pub(super) fn lower_case(line: &mut [u8], length: usize) -> u8 {
        match line.first_chunk_mut::<MAX_KNOWN>() {
            // Over a fixed length, the loop is a few vector instructions.
            Some(chunk) if length <= MAX_KNOWN => {
                let limit = length as u8;
                *chunk = std::array::from_fn(|at| {
                    chunk[at] | u8::from(chunk[at].is_ascii_uppercase() & ((at as u8) < limit)) << 5
                });
            }
            _ => line[..length].make_ascii_lowercase(),
        }
        Name::from_token(&line[..length]).id
    }

    /// 0 for a name that has no constant.
    pub const fn id(self) -> usize {
        self.id as usize
    }

    pub fn as_bytes(self) -> &'a [u8] {
        self.text
    }

    pub fn as_str(self) -> &'a str {
        match self.id {
            0 => str::from_utf8(self.text).unwrap_or_default(),
            id => KNOWN[usize::from(id)],
        }
    }

    /// The same name without the borrow, if it has a constant.
    pub fn to_static(self) -> Option<Name<'static>> {
        let (text, id) = (KNOWN[self.id()].as_bytes(), self.id);
        (id != 0).then_some(Name { text, id })
    }
}

impl PartialEq<Name<'_>> for Name<'_> {
    #[inline]
    fn eq(&self, other: &Name<'_>) -> bool {
        self.id == other.id && (self.id != 0 || self.text == other.text)
    }
}

impl PartialEq<HeaderName> for Name<'_> {
    fn eq(&self, other: &HeaderName) -> bool {
        self.text == other.as_str().as_bytes()
    }
}

impl<'a> From<&'a HeaderName> for Name<'a> {
    fn from(name: &'a HeaderName) -> Self {
        Self::from_token(name.as_ref())
    }
}

impl From<Name<'_>> for HeaderName {
    fn from(name: Name<'_>) -> Self {
        Self::from_lowercase(name.text).expect("a name is a lower-case token")
    }
}

impl fmt::Debug for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// Bytes without line breaks or other control characters (RFC 9110 §5.5).
#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub(super) bytes: &'a [u8],
    /// HPACK and QPACK must not index it (RFC 7541 §7.1.3).
    pub is_sensitive: bool,
}

const fn is_control(byte: u8) -> bool {
    (byte < b' ') & (byte != b'\t') | (byte == 0x7f)
}

/// Without an early exit, it is a few vector instructions.
fn has_control<const N: usize>(bytes: &[u8; N]) -> bool {
    bytes.iter().fold(false, |any, it| any | is_control(*it))
}

impl<'a> Value<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Option<Self> {
        let has_control = match (
            bytes.first_chunk::<8>(),
            bytes.last_chunk::<8>(),
            bytes.last_chunk::<16>(),
        ) {
            (.., Some(last)) => bytes
                .as_chunks::<16>()
                .0
                .iter()
                .chain([last])
                .any(has_control),
            (Some(first), Some(last), None) => has_control(first) | has_control(last),
            _ => bytes.iter().any(|byte| is_control(*byte)),
        };
        (!has_control).then_some(Self::from_valid(bytes))
    }

    /// For literals. It panics on a control character.
    #[inline]
    pub const fn from_static(text: &'static str) -> Self {
        let mut at = 0;
        while at < text.len() {
            assert!(!is_control(text.as_bytes()[at]));
            at += 1;
        }
        Self::from_valid(text.as_bytes())
    }

    pub(super) const fn from_valid(bytes: &'a [u8]) -> Self {
        Self {
            bytes,
            is_sensitive: false,
        }
    }

    pub fn as_bytes(self) -> &'a [u8] {
        self.bytes
    }

    /// `None` unless it is ASCII.
    pub fn to_str(self) -> Option<&'a str> {
        str::from_utf8(self.bytes).ok().filter(|it| it.is_ascii())
    }
}

impl<T: AsRef<[u8]>> PartialEq<T> for Value<'_> {
    fn eq(&self, other: &T) -> bool {
        self.bytes == other.as_ref()
    }
}

impl AsRef<[u8]> for Value<'_> {
    fn as_ref(&self) -> &[u8] {
        self.bytes
    }
}

impl<'a> From<&'a HeaderValue> for Value<'a> {
    fn from(value: &'a HeaderValue) -> Self {
        Self {
            bytes: value.as_bytes(),
            is_sensitive: value.is_sensitive(),
        }
    }
}

impl From<Value<'_>> for HeaderValue {
    fn from(value: Value<'_>) -> Self {
        let mut owned = Self::from_bytes(value.bytes).expect("a value has no control character");
        owned.set_sensitive(value.is_sensitive);
        owned
    }
}

impl fmt::Debug for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        HeaderValue::from(*self).fmt(f)
    }
}

/// What can be written as a header's value.
pub trait AsValue {
    fn with_value(&self, write: impl FnOnce(Value<'_>));
}

impl AsValue for Value<'_> {
    fn with_value(&self, write: impl FnOnce(Value<'_>)) {
        write(*self);
    }
}

impl AsValue for HeaderValue {
    fn with_value(&self, write: impl FnOnce(Value<'_>)) {
        write(self.into());
    }
}

impl AsValue for u64 {
    fn with_value(&self, write: impl FnOnce(Value<'_>)) {
        write(Value::from_valid(
            itoa::Buffer::new().format(*self).as_bytes(),
        ));
    }
}

/// A control character becomes a space, as RFC 9110 §5.5 allows, so no text can add a line.
impl AsValue for [u8] {
    #[inline]
    fn with_value(&self, write: impl FnOnce(Value<'_>)) {
        let plain = |byte: &u8| if is_control(*byte) { b' ' } else { *byte };
        match Value::new(self) {
            Some(value) => write(value),
            None => write(Value::from_valid(&Vec::from_iter(self.iter().map(plain)))),
        }
    }
}

impl AsValue for str {
    #[inline]
    fn with_value(&self, write: impl FnOnce(Value<'_>)) {
        self.as_bytes().with_value(write);
    }
}

impl AsValue for String {
    fn with_value(&self, write: impl FnOnce(Value<'_>)) {
        self.as_bytes().with_value(write);
    }
}

impl<T: AsValue + ?Sized> AsValue for &T {
    fn with_value(&self, write: impl FnOnce(Value<'_>)) {
        T::with_value(self, write);
    }
}

/// A test of names, which is run once for each name that has an id, and on other names as they come.
pub struct NameFilter {
    /// A bit for each id that passes.
    pub(super) ids: u128,
    test: Box<dyn Fn(Name<'_>) -> bool + Send + Sync>,
}

impl NameFilter {
    pub fn new(test: impl Fn(Name<'_>) -> bool + Send + Sync + 'static) -> Self {
        let known = KNOWN[1..].iter().map(|it| Name::from_token(it.as_bytes()));
        Self {
            ids: (known.filter(|name| test(*name))).fold(0, |ids, name| ids | 1 << name.id),
            test: Box::new(test),
        }
    }

    #[inline]
    pub fn matches(&self, name: Name<'_>) -> bool {
        match name.id {
            0 => (self.test)(name),
            id => self.ids >> id & 1 != 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_known_name_is_found_under_its_own_id() {
        for (id, text) in KNOWN.iter().enumerate().skip(1) {
            assert_eq!(Name::new(text.as_bytes()).unwrap().id(), id, "{text}");
            assert_eq!(Name::from_static(text).id(), id, "{text}");
        }
        assert_eq!(Name::new(b"hose").unwrap().id(), 0);
    }

    #[test]
    fn a_control_character_is_found_anywhere_in_a_value_of_any_length() {
        for length in 1..50 {
            for at in 0..length {
                let mut text = vec![b'a'; length];
                assert!(Value::new(&text).is_some());
                text[at] = b'\n';
                assert!(Value::new(&text).is_none(), "{at} of {length}");
            }
        }
    }

    #[test]
    fn text_with_a_line_break_stays_one_value() {
        let mut written = Vec::<u8>::new();
        "a\r\nb: c".with_value(|value| written.extend(value.bytes));
        assert_eq!(written, b"a  b: c");
    }

    #[test]
    fn the_http_crate_accepts_the_same_bytes() {
        for byte in 0..=u8::MAX {
            let (text, is_upper) = ([b'a', byte, b'b'], byte.is_ascii_uppercase());
            let is_token = HeaderName::from_bytes(&text).is_ok() && !is_upper && byte != b'"';
            assert_eq!(
                Name::new(&text).map(HeaderName::from).is_some(),
                is_token,
                "{byte}"
            );
            assert_eq!(
                Value::new(&text).is_some(),
                HeaderValue::from_bytes(&text).is_ok()
            );
        }
        assert!(Name::new(b"").is_none() && Name::new(&[b'a'; 1 << 16]).is_none());
    }
}
