//! Decides whether to decode, rewrite and encode a body for a client. It does no I/O.

use super::accept::{AcceptEncoding, Coding};
use super::content::{ContentCoding, ContentInfo};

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
    pub fn plan(self, content: &ContentInfo, client: &AcceptEncoding) -> Plan {
        let sent = match content.coding {
            _ if content.no_transform => return Plan::default(),
            ContentCoding::Unsupported => return Plan::default(),
            ContentCoding::Supported(coding) => Some(coding),
            ContentCoding::Identity => None,
        };
        let rewrite = self.rewrite && content.is_text;
        let decode = sent.filter(|coding| rewrite || !client.accepts(*coding));
        let is_plain = sent == decode;
        let worth_compressing =
            content.is_compressible && !(content.is_small() && client.accepts_identity());
        Plan {
            decode,
            rewrite,
            encode: client
                .best()
                .filter(|_| self.compress && is_plain && worth_compressing),
        }
    }

    /// Whether a client with another `Accept-Encoding` might get other bytes.
    pub fn varies(self, content: &ContentInfo) -> bool {
        content.coding != ContentCoding::Identity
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
    use menshen_exchange::Headers;
    use menshen_exchange::headers::names::ACCEPT_ENCODING;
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
            let client = AcceptEncoding::from_headers(&Headers::from_iter([(ACCEPT_ENCODING, &field)]));
            let coded = sent.map_or(ContentCoding::Identity, ContentCoding::Supported);
            let content = ContentInfo { coding: coded, is_text, is_compressible, no_transform: false, length };
            let policy = Policy { compress, rewrite };

            let plan = policy.plan(&content, &client);

            let kept = sent.filter(|_| plan.decode.is_none());
            prop_assert!(kept.or(plan.encode).is_none_or(|coding| client.accepts(coding)));
            prop_assert!(kept.is_none() || !plan.changes_bytes());
            if sent.is_some_and(|coding| client.accepts(coding)) && !(rewrite && is_text) {
                prop_assert!(!plan.changes_bytes());
            }
            prop_assert!(policy.varies(&content) || plan == policy.plan(&content, &AcceptEncoding::IDENTITY));
            let sealed = ContentInfo { no_transform: true, ..content };
            prop_assert!(!policy.plan(&sealed, &client).changes_bytes());
        }
    }
}
