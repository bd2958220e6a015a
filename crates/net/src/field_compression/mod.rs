//! What HPACK (RFC 7541) and QPACK (RFC 9204) share. Huffman coding is decoded but not encoded: it
//! would save a quarter of a head's bytes, but costs more than sending them.

mod dynamic_table;
mod huffman;
mod primitives;
mod section;

use menshen_exchange::headers::{Name, Value};

pub(crate) use self::dynamic_table::{DynamicTable, Entry};
pub use self::primitives::Undecodable;
pub(crate) use self::primitives::{Reader, put_integer, put_string, with_scratch};
pub use self::section::{FieldSection, Flaw};

/// What each field counts for, beyond its name and value (RFC 7541 §4.1).
pub(crate) const FIELD_OVERHEAD: usize = 32;

/// A longer name is invalid, since two bytes on the wire can make us copy a name into the table.
const MAX_NAME: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Pseudo {
    Method,
    Scheme,
    Authority,
    Path,
    Status,
    Protocol,
}

impl Pseudo {
    const NAMES: [(Self, &str); 6] = [
        (Self::Method, ":method"),
        (Self::Scheme, ":scheme"),
        (Self::Authority, ":authority"),
        (Self::Path, ":path"),
        (Self::Status, ":status"),
        (Self::Protocol, ":protocol"),
    ];
}

#[derive(Clone, Copy)]
pub(crate) enum FieldName<'a> {
    Pseudo(Pseudo),
    Regular(Name<'a>),
    /// With its length. An invalid field fails its own request, but still takes room in a table.
    Invalid(usize),
}

impl<'a> FieldName<'a> {
    pub fn parse(text: &'a [u8]) -> Self {
        let pseudo = || {
            Pseudo::NAMES
                .iter()
                .find(|(_, name)| name.as_bytes() == text)
        };
        let name = Name::new(text)
            .filter(|_| text.len() <= MAX_NAME)
            .map(Self::Regular);
        name.or_else(|| Some(Self::Pseudo(pseudo()?.0)))
            .unwrap_or(Self::Invalid(text.len()))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Field<'a> {
    pub name: FieldName<'a>,
    /// The error is the length of an invalid value.
    pub value: Result<Value<'a>, usize>,
}

impl<'a> Field<'a> {
    #[inline]
    pub fn new(name: FieldName<'a>, value: &'a [u8], is_sensitive: bool) -> Self {
        let mut value = Value::new(value).ok_or(value.len());
        value
            .iter_mut()
            .for_each(|value| value.is_sensitive = is_sensitive);
        Self { name, value }
    }

    #[inline]
    fn size(&self) -> usize {
        let name = match self.name {
            FieldName::Pseudo(name) => Pseudo::NAMES[name as usize].1.len(),
            FieldName::Regular(name) => name.as_bytes().len(),
            FieldName::Invalid(length) => length,
        };
        name + self
            .value
            .map_or_else(|length| length, |it| it.as_bytes().len())
            + FIELD_OVERHEAD
    }
}

/// An entry of a static table.
pub(crate) const fn pseudo(name: Pseudo, value: &'static str) -> Field<'static> {
    Field {
        name: FieldName::Pseudo(name),
        value: Ok(Value::from_static(value)),
    }
}

/// An entry of a static table.
pub(crate) const fn field(name: &'static str, value: &'static str) -> Field<'static> {
    Field {
        name: FieldName::Regular(Name::from_static(name)),
        value: Ok(Value::from_static(value)),
    }
}
