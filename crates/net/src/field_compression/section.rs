//! Makes a request, a response or trailers from decoded fields (RFC 9113 §8, RFC 9114 §4).

use std::sync::LazyLock;

use http::{HeaderMap, Method, StatusCode, Uri, Version};
use menshen_exchange::headers::names::{HOST, TE};
use menshen_exchange::headers::{NameFilter, Value, is_connection_specific};
use menshen_exchange::{Head, Headers, RequestHead};

use super::{Field, FieldName, Pseudo};
use crate::request_target;

/// It fails one stream, and the connection goes on.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Flaw {
    TooLarge,
    Malformed,
}

#[derive(Default)]
pub struct FieldSection {
    /// `:authority` is among them, as `Host`.
    fields: Headers,
    /// A bit for each pseudo-header that has come.
    pseudo: u8,
    method: Method,
    target: Uri,
    status: StatusCode,
    /// `:protocol` is `websocket` (RFC 8441, RFC 9220).
    pub(crate) is_websocket: bool,
    has_regular_field: bool,
    has_padded_value: bool,
    /// What is left of the size limit.
    room: usize,
    flaw: Option<Flaw>,
}

const fn bits(names: &[Pseudo]) -> u8 {
    match names {
        [] => 0,
        [first, rest @ ..] => 1 << *first as u8 | bits(rest),
    }
}

impl FieldSection {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            room: limit,
            ..Self::default()
        }
    }

    /// After a flaw, fields are ignored. Decoding must still go on, to keep the table in step.
    #[inline]
    pub(crate) fn push(&mut self, field: Field<'_>) {
        if self.flaw.is_none() {
            self.flaw = match self.room.checked_sub(field.size()) {
                Some(room) => {
                    self.room = room;
                    self.try_push(field).is_none().then_some(Flaw::Malformed)
                }
                None => Some(Flaw::TooLarge),
            };
        }
    }

    fn try_push(&mut self, field: Field<'_>) -> Option<()> {
        let value = field.value.ok()?;
        match field.name {
            FieldName::Regular(name) => {
                self.has_regular_field = true;
                self.has_padded_value |=
                    matches!(value.as_bytes(), [b' ' | b'\t', ..] | [.., b' ' | b'\t']);
                if name == HOST
                    && let Some(authority) = self.fields.get(HOST)
                {
                    return authority
                        .as_bytes()
                        .eq_ignore_ascii_case(value.as_bytes())
                        .then_some(());
                }
                self.fields.append(name, value);
                Some(())
            }
            FieldName::Pseudo(name)
                if !self.has_regular_field && self.pseudo & bits(&[name]) == 0 =>
            {
                self.pseudo |= bits(&[name]);
                self.set_pseudo(name, value)
            }
            _ => None,
        }
    }

    fn set_pseudo(&mut self, name: Pseudo, value: Value<'_>) -> Option<()> {
        let text = value.as_bytes();
        match name {
            Pseudo::Method => self.method = Method::from_bytes(text).ok()?,
            Pseudo::Scheme => text
                .first()
                .filter(|it| it.is_ascii_alphabetic())
                .map(drop)?,
            Pseudo::Authority => self.fields.append(HOST, value),
            Pseudo::Path if matches!(text, [b'/', ..] | b"*") => {
                self.target = request_target::parse(text)?
            }
            Pseudo::Path => return None,
            Pseudo::Status => self.status = StatusCode::from_bytes(text).ok()?,
            Pseudo::Protocol => self.is_websocket = text.eq_ignore_ascii_case(b"websocket"),
        }
        Some(())
    }

    fn check(&self, is_valid: bool) -> Result<(), Flaw> {
        self.flaw
            .or((!is_valid).then_some(Flaw::Malformed))
            .map_or(Ok(()), Err)
    }

    pub fn into_request(self, version: Version) -> Result<RequestHead, Flaw> {
        use Pseudo::*;
        static FORBIDDEN: LazyLock<NameFilter> =
            LazyLock::new(|| NameFilter::new(is_connection_specific));
        let pseudo = self.pseudo & !bits(&[Authority]);
        let is_complete = match self.method == http::Method::CONNECT {
            false => pseudo == bits(&[Method, Scheme, Path]),
            true => pseudo == bits(&[Method]) || pseudo == bits(&[Method, Scheme, Path, Protocol]),
        };
        self.check(
            is_complete
                && !self.has_padded_value
                && !self.fields.contains_any(&FORBIDDEN)
                && self.fields.get_all(TE).all(|it| it == "trailers")
                && self
                    .fields
                    .get(HOST)
                    .is_some_and(|it| !it.as_bytes().is_empty()),
        )?;
        Ok(RequestHead {
            method: self.method,
            uri: self.target,
            version,
            headers: self.fields,
            extensions: Default::default(),
        })
    }

    pub fn into_response(self, version: Version) -> Result<Head, Flaw> {
        self.check(self.pseudo == bits(&[Pseudo::Status]))?;
        Ok(Head {
            status: self.status,
            version,
            headers: self.fields,
            renditions: None,
        })
    }

    pub fn into_trailers(self) -> Result<HeaderMap, Flaw> {
        self.check(self.pseudo == 0).map(|()| (&self.fields).into())
    }
}
