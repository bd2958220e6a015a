//! The content codings, and which of them a client accepts (RFC 9110 §12.5.3).

use menshen_exchange::Headers;
use menshen_exchange::headers::names::ACCEPT_ENCODING;
use menshen_exchange::headers::{Value, list_items};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Coding {
    Gzip,
    Brotli,
    Zstd,
}

impl Coding {
    /// From least to most preferred.
    pub const ALL: [Self; 3] = [Self::Gzip, Self::Brotli, Self::Zstd];

    pub fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Brotli => "br",
            Self::Zstd => "zstd",
        }
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::Gzip => "gz",
            Self::Brotli => "br",
            Self::Zstd => "zst",
        }
    }

    pub fn from_name(name: &[u8]) -> Option<Self> {
        let is = |other: &str| name.eq_ignore_ascii_case(other.as_bytes());
        let known = Self::ALL.into_iter().find(|coding| is(coding.name()));
        known.or(is("x-gzip").then_some(Self::Gzip))
    }
}

/// A client's q-values, in thousandths. Zero means not acceptable.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct AcceptEncoding {
    codings: [u16; 3],
    identity: u16,
}

impl AcceptEncoding {
    pub const ALL: Self = Self {
        codings: [1000; 3],
        identity: 1,
    };
    pub const IDENTITY: Self = Self {
        codings: [0; 3],
        identity: 1,
    };

    /// By the RFC a request without the header accepts any coding, but in practice it accepts none.
    pub fn from_headers(headers: &Headers) -> Self {
        let (mut codings, mut identity, mut wildcard) = ([None; 3], None, None);
        for item in list_items(headers, ACCEPT_ENCODING) {
            let mut parts = item.split(|byte| *byte == b';').map(<[u8]>::trim_ascii);
            let name = parts.next().unwrap_or_default();
            let slot = match Coding::from_name(name) {
                Some(coding) => &mut codings[coding as usize],
                None if name.eq_ignore_ascii_case(b"identity") => &mut identity,
                None if name == b"*" => &mut wildcard,
                None => continue,
            };
            // If the header is ambiguous, the reading with less compression is the safe one.
            let weight = parts.next().map_or(Some(1000), weight).unwrap_or(0);
            *slot = Some(slot.map_or(weight, |earlier: u16| earlier.min(weight)));
        }
        Self {
            codings: codings.map(|weight| weight.or(wildcard).unwrap_or(0)),
            // Unless it is listed, `identity` is acceptable and least preferred.
            identity: identity.or(wildcard).unwrap_or(1),
        }
    }

    pub fn accepts(&self, coding: Coding) -> bool {
        self.codings[coding as usize] > 0
    }

    pub fn accepts_all(&self) -> bool {
        !self.codings.contains(&0)
    }

    pub fn accepts_identity(&self) -> bool {
        self.identity > 0
    }

    /// The client's preferred coding, or `None` if it prefers `identity`.
    pub fn best(&self) -> Option<Coding> {
        let weight = |coding: &Coding| self.codings[*coding as usize];
        let best = Coding::ALL.into_iter().max_by_key(weight);
        best.filter(|coding| weight(coding) >= self.identity.max(1))
    }

    /// Each set of codings has one canonical spelling, since caches compare the value.
    pub fn to_header_value(self) -> Value<'static> {
        const SPELLINGS: [Value; 8] = [
            Value::from_static("identity"),
            Value::from_static("gzip"),
            Value::from_static("br"),
            Value::from_static("br, gzip"),
            Value::from_static("zstd"),
            Value::from_static("zstd, gzip"),
            Value::from_static("zstd, br"),
            Value::from_static("zstd, br, gzip"),
        ];
        SPELLINGS[Coding::ALL
            .map(|coding| usize::from(self.accepts(coding)) << coding as usize)
            .iter()
            .sum::<usize>()]
    }
}

/// Reads `q=0.5` (RFC 9110 §12.4.2).
fn weight(parameter: &[u8]) -> Option<u16> {
    let [b'q' | b'Q', b'=', number @ ..] = parameter else {
        return None;
    };
    let number: f32 = str::from_utf8(number).ok()?.parse().ok()?;
    (0.0..=1.0)
        .contains(&number)
        .then(|| (number * 1000.0).round() as u16)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::Coding::*;
    use super::*;

    fn accepted(field: impl AsRef<[u8]>) -> AcceptEncoding {
        let value = field.as_ref();
        AcceptEncoding::from_headers(&Headers::from_iter([(ACCEPT_ENCODING, value)]))
    }

    #[test]
    fn the_heaviest_coding_wins_and_a_tie_goes_to_the_newest() {
        for (field, best) in [
            ("gzip, deflate, br, zstd", Some(Zstd)),
            ("X-GZIP", Some(Gzip)),
            ("br;q=0.5, gzip ; Q=0.501", Some(Gzip)),
            ("*, zstd;q=0", Some(Brotli)),
            ("gzip;q=0.001", Some(Gzip)),
            ("gzip;q=0.5, identity", None),
            ("gzip, gzip;q=0", None),
            ("gzip;q=2, br;q=NaN, zstd;q=", None),
            ("*;q=0", None),
            ("deflate", None),
            ("", None),
        ] {
            assert_eq!(accepted(field).best(), best, "{field}");
        }
        assert_eq!(
            AcceptEncoding::from_headers(&Headers::new()),
            AcceptEncoding::IDENTITY
        );
    }

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn weights_mean_the_same_in_any_order(
            weights in prop::array::uniform5(prop::option::of(prop_oneof![Just(0), Just(1000), 0..1000u16])),
            order in Just([0, 1, 2, 3, 4usize]).prop_shuffle(),
        ) {
            let names = ["gzip", "BR", "zstd", "identity", "*"];
            let item = |at: usize| weights[at].map(|q| format!("{};q={}.{:03}", names[at], q / 1000, q % 1000));
            let client = accepted(order.into_iter().filter_map(item).collect::<Vec<_>>().join(" , "));

            let weight = |at: usize| weights[at].or(weights[4]);
            let heaviest = (0..3).filter_map(weight).max().unwrap_or(0);
            let wants_coding = heaviest > 0 && weight(3).is_none_or(|plain| plain <= heaviest);
            prop_assert_eq!(client.best().and_then(|best| weight(best as usize)), wants_coding.then_some(heaviest));
            prop_assert_eq!(client.accepts_identity(), weight(3) != Some(0));
            for coding in Coding::ALL {
                let taken = weight(coding as usize).is_some_and(|q| q > 0);
                prop_assert_eq!(client.accepts(coding), taken);
                prop_assert_eq!(accepted(client.to_header_value()).accepts(coding), taken);
            }
        }

        #[test]
        fn no_field_gets_a_coding_that_it_did_not_name(field in "(gzip|br|q=|[;,.01 eé-]){0,12}") {
            prop_assert!(accepted(&field).best().is_none_or(|best| field.contains(best.name())));
        }
    }
}
