//! Text with `${name}` in it, and the variables that a header may use.

use http::HeaderName;

use crate::InvalidValue;
use crate::headers::field_name;

#[derive(Debug, Clone, PartialEq)]
pub struct Template<V>(pub Vec<Piece<V>>);

#[derive(Debug, Clone, PartialEq)]
pub enum Piece<V> {
    Text(String),
    Variable(V),
}

impl<V> Template<V> {
    /// `$${` stands for `${` itself.
    pub(crate) fn parse(
        mut text: &str,
        resolve: impl Fn(&str) -> Result<V, InvalidValue>,
    ) -> Result<Self, InvalidValue> {
        let (mut pieces, mut literal) = (Vec::new(), String::new());
        while let Some((before, after)) = text.split_once("${") {
            literal += before;
            if before.ends_with('$') {
                (literal, text) = (literal + "{", after);
                continue;
            }
            let unclosed = || {
                InvalidValue::new(
                    "a ${ has no }",
                    "close it, or write $${ for the text itself",
                )
            };
            let (name, rest) = after.split_once('}').ok_or_else(unclosed)?;
            pieces.extend([
                Piece::Text(std::mem::take(&mut literal)),
                Piece::Variable(resolve(name)?),
            ]);
            text = rest;
        }
        pieces.push(Piece::Text(literal + text));
        Ok(Self(pieces))
    }

    /// The text, if it has no variable.
    pub(crate) fn as_text(&self) -> Option<&str> {
        match &self.0[..] {
            [Piece::Text(text)] => Some(text),
            _ => None,
        }
    }

    /// `write` appends a variable's value to what has been rendered so far.
    pub fn render(&self, mut write: impl FnMut(&V, &mut Vec<u8>)) -> Vec<u8> {
        let mut out = Vec::new();
        for piece in &self.0 {
            match piece {
                Piece::Text(text) => out.extend_from_slice(text.as_bytes()),
                Piece::Variable(variable) => write(variable, &mut out),
            }
        }
        out
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Variable {
    Client,
    Scheme,
    Host,
    Method,
    Path,
    Query,
    RequestId,
    Header(HeaderName),
    Cookie(String),
}

impl Variable {
    pub(crate) fn named(name: &str) -> Result<Self, InvalidValue> {
        Ok(match (name, name.split_once('.')) {
            ("client", _) => Self::Client,
            ("scheme", _) => Self::Scheme,
            ("host", _) => Self::Host,
            ("method", _) => Self::Method,
            ("path", _) => Self::Path,
            ("query", _) => Self::Query,
            ("request_id", _) => Self::RequestId,
            (_, Some(("header", name))) => Self::Header(field_name(name)?),
            (_, Some(("cookie", name))) if !name.is_empty() => Self::Cookie(name.into()),
            _ => {
                let suggestion = "use client, scheme, host, method, path, query, request_id, \
                    header.NAME or cookie.NAME, or write $${ for the text itself";
                return Err(InvalidValue::new(
                    format!("there is no variable {name:?}"),
                    suggestion,
                ));
            }
        })
    }
}

impl Template<Variable> {
    /// The request's headers that it takes values from.
    pub(crate) fn source_headers(&self) -> impl Iterator<Item = HeaderName> + Clone {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Variable(Variable::Header(name)) => Some(name.clone()),
            Piece::Variable(Variable::Cookie(_)) => Some(http::header::COOKIE),
            _ => None,
        })
    }
}
