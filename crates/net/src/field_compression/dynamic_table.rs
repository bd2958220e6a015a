//! The fields that a peer has asked us to remember. They are validated once, when they are added.

use std::collections::VecDeque;

use http::{HeaderName, HeaderValue};

use super::{Field, FieldName};

#[derive(Clone)]
pub(crate) struct Entry {
    /// The error is a name that has no constant.
    name: Result<FieldName<'static>, HeaderName>,
    value: Result<HeaderValue, usize>,
}

impl From<Field<'_>> for Entry {
    fn from(field: Field<'_>) -> Self {
        Self {
            name: match field.name {
                FieldName::Regular(name) => name
                    .to_static()
                    .map(FieldName::Regular)
                    .ok_or_else(|| name.into()),
                FieldName::Pseudo(name) => Ok(FieldName::Pseudo(name)),
                FieldName::Invalid(length) => Ok(FieldName::Invalid(length)),
            },
            value: field.value.map(HeaderValue::from),
        }
    }
}

impl Entry {
    #[inline]
    fn field(&self) -> Field<'_> {
        Field {
            name: self
                .name
                .as_ref()
                .map_or_else(|name| FieldName::Regular(name.into()), |name| *name),
            value: self
                .value
                .as_ref()
                .map(Into::into)
                .map_err(|length| *length),
        }
    }
}

#[derive(Default)]
pub(crate) struct DynamicTable {
    /// The newest first.
    entries: VecDeque<Entry>,
    size: usize,
    capacity: usize,
}

impl DynamicTable {
    /// The most that a peer may set. It is HTTP/2's default, and holds a browser's usual fields.
    pub const MAX_CAPACITY: usize = 4096;

    pub fn set_capacity(&mut self, capacity: usize) {
        self.capacity = capacity;
        self.evict();
    }

    /// 0 is the newest.
    #[inline]
    pub fn get(&self, age: usize) -> Option<Field<'_>> {
        self.entries.get(age).map(Entry::field)
    }

    pub fn duplicate(&self, age: usize) -> Option<Entry> {
        self.entries.get(age).cloned()
    }

    /// Returns whether it fitted. One that does not empties the table.
    pub fn insert(&mut self, entry: Entry) -> bool {
        self.size += entry.field().size();
        self.entries.push_front(entry);
        self.evict();
        !self.entries.is_empty()
    }

    fn evict(&mut self) {
        while let Some(oldest) = self.entries.pop_back_if(|_| self.size > self.capacity) {
            self.size -= oldest.field().size();
        }
    }
}
