//! Decides whether to decode, rewrite and encode a body for a client. It does no I/O.

use super::accept::{Accepted, Coding};
use super::content::{Coded, Content};

/// What a route's config asks for.
#[derive(Debug, Clone, Copy)]
pub struct Policy {
    pub compress: bool,
    pub rewrite: bool,
}

/// The steps, in their order. The default leaves the body alone.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Plan {
    pub decode: Option<Coding>,
    pub rewrite: bool,
    pub encode: Option<Coding>,
}

impl Policy {
    pub fn plan(self, content: &Content, client: &Accepted) -> Plan {
        let sent = match content.coded {
            _ if content.no_transform => return Plan::default(),
            Coded::Otherwise => return Plan::default(),
            Coded::With(coding) => Some(coding),
            Coded::No => None,
        };
        let rewrite = self.rewrite && content.is_text;
        let decode = sent.filter(|coding| rewrite || !client.takes(*coding));
        let is_plain = sent == decode;
        let pays = content.is_compressible && !(content.is_small() && client.takes_plain());
        Plan {
            decode,
            rewrite,
            encode: client.best().filter(|_| self.compress && is_plain && pays),
        }
    }

    /// Whether a client with another `Accept-Encoding` might get other bytes.
    pub fn varies(self, content: &Content) -> bool {
        content.coded != Coded::No
            || self.compress && content.is_compressible && !content.no_transform
    }
}

impl Plan {
    pub fn changes_bytes(&self) -> bool {
        *self != Self::default()
    }
}

#[cfg(test)]
mod tests {
    use http::HeaderMap;
    use http::header::ACCEPT_ENCODING;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn a_client_can_read_what_it_gets_and_nothing_is_decoded_without_need(
            field in "((gzip|br|zstd|identity|\\*)(;q=0|;q=0[.]5)?,){0,4}",
            sent in prop::option::of(prop::sample::select(&Coding::ALL[..])),
            [compress, rewrite, is_text, is_compressible] in any::<[bool; 4]>(),
            length in prop::option::of(0..2048u64),
        ) {
            let client = Accepted::of(&HeaderMap::from_iter([(ACCEPT_ENCODING, field.parse().unwrap())]));
            let coded = sent.map_or(Coded::No, Coded::With);
            let content = Content { coded, is_text, is_compressible, no_transform: false, length };
            let policy = Policy { compress, rewrite };

            let plan = policy.plan(&content, &client);

            let kept = sent.filter(|_| plan.decode.is_none());
            prop_assert!(kept.or(plan.encode).is_none_or(|coding| client.takes(coding)));
            prop_assert!(kept.is_none() || !plan.changes_bytes());
            if sent.is_some_and(|coding| client.takes(coding)) && !(rewrite && is_text) {
                prop_assert!(!plan.changes_bytes());
            }
            prop_assert!(policy.varies(&content) || plan == policy.plan(&content, &Accepted::PLAIN));
            let sealed = Content { no_transform: true, ..content };
            prop_assert!(!policy.plan(&sealed, &client).changes_bytes());
        }
    }
}
