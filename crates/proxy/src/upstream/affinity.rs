//! Keeps a session at the origin that began it. The client carries a mark of that origin, so no table is
//! needed, and every worker, process and node agrees.

use menshen_exchange::headers::names::SET_COOKIE;
use menshen_exchange::headers::{Name, cookie};
use menshen_exchange::{Headers, Label};
use proxy_config::Affinity;

/// `~` and eight hex digits.
const MARK_LENGTH: usize = 9;

pub enum Sessions {
    /// The mark follows the session's id.
    Header(Name<'static>),
    /// Scripts and other routes may read the origin's cookie, so the mark has a cookie of its own.
    Cookie { theirs: String, ours: String },
}

fn mark(seed: u64) -> String {
    format!("~{:08x}", seed as u32)
}

fn split_mark(value: &[u8]) -> Option<(&[u8], u32)> {
    let (id, mark) = value.split_last_chunk::<MARK_LENGTH>()?;
    Some((
        id,
        u32::from_str_radix(str::from_utf8(mark.strip_prefix(b"~")?).ok()?, 16).ok()?,
    ))
}

impl Sessions {
    pub fn new(affinity: &Affinity) -> Option<Self> {
        Some(match affinity {
            Affinity::Header(name) => {
                Self::Header(Name::new(Label::intern(name.as_str()).0.as_bytes())?)
            }
            Affinity::Cookie(name) => Self::Cookie {
                theirs: name.clone(),
                ours: format!("{name}-origin"),
            },
        })
    }

    /// The index of the request's origin, among origins with these seeds.
    #[inline]
    pub fn origin_of(&self, request: &Headers, seeds: &[u64]) -> Option<usize> {
        let (_, wanted) = split_mark(match self {
            Self::Header(name) => request.get(*name)?.as_bytes(),
            Self::Cookie { ours, .. } => cookie(request, ours)?,
        })?;
        seeds.iter().position(|seed| *seed as u32 == wanted)
    }

    #[inline]
    pub fn unmark(&self, request: &mut Headers) {
        if let Self::Header(name) = self
            && let Some((id, _)) = request.get(*name).and_then(|it| split_mark(it.as_bytes()))
        {
            let id = id.to_vec();
            request.insert(*name, &id[..]);
        }
    }

    pub fn mark(&self, response: &mut Headers, seed: u64) {
        match self {
            Self::Header(name) => {
                if let Some(marked) = response
                    .get(*name)
                    .map(|id| [id.as_bytes(), mark(seed).as_bytes()].concat())
                {
                    response.insert(*name, &marked[..]);
                }
            }
            Self::Cookie { theirs, ours } => {
                let mut lines = response.get_all(SET_COOKIE).rev();
                let set = lines.find_map(|it| {
                    it.as_bytes()
                        .strip_prefix(theirs.as_bytes())?
                        .strip_prefix(b"=")
                });
                // With the same attributes, it goes and expires wherever the session does.
                let attributes = set.map(|it| {
                    it[it.iter().position(|byte| *byte == b';').unwrap_or(it.len())..].to_vec()
                });
                if let Some(attributes) = attributes {
                    response.append(
                        SET_COOKIE,
                        &[format!("{ours}={}", mark(seed)).as_bytes(), &attributes].concat()[..],
                    );
                }
            }
        }
    }
}
