//! How a response ranks among those that share its connection (RFC 9218).

use sfv::{Dictionary, ListEntry, Parser};

/// Longer values hold more than the two parameters that exist, and are ignored.
const MAX_LENGTH: usize = 128;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Priority {
    /// From 0, the most urgent, to 7.
    pub urgency: u8,
    /// Whether it takes turns with others of its urgency. If not, they are sent in request order.
    pub incremental: bool,
}

impl Priority {
    /// For a client that states none. Its responses take turns, so that none waits for a download.
    pub const UNSTATED: Self = Self {
        urgency: 3,
        incremental: true,
    };

    /// A client's `Priority` field or PRIORITY_UPDATE frame. What it omits has its default.
    pub fn from_client(value: &[u8]) -> Self {
        let default = Self {
            urgency: 3,
            incremental: false,
        };
        default.overridden_by(value)
    }

    /// An origin's `Priority` field replaces only the parameters that it names (§8).
    pub fn overridden_by(mut self, value: &[u8]) -> Self {
        match value {
            // The forms that browsers send need no parser.
            [b'u', b'=', urgency @ b'0'..=b'7', rest @ ..] if matches!(rest, b"" | b", i") => {
                self.urgency = urgency - b'0';
                self.incremental |= !rest.is_empty();
            }
            b"i" => self.incremental = true,
            _ if value.len() > MAX_LENGTH => {}
            _ => {
                let members: Dictionary = Parser::new(value).parse().unwrap_or_default();
                let member = |name: &str| match members.get(name)? {
                    ListEntry::Item(item) => Some(&item.bare_item),
                    ListEntry::InnerList(_) => None,
                };
                if let Some(urgency @ 0..=7) =
                    member("u").and_then(|it| it.as_integer()).map(i64::from)
                {
                    self.urgency = urgency as u8;
                }
                if let Some(incremental) = member("i").and_then(|it| it.as_boolean()) {
                    self.incremental = incremental;
                }
            }
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_missing_or_invalid_keeps_its_default() {
        for (value, urgency, incremental) in [
            ("u=0", 0, false),
            ("u=7, i", 7, true),
            ("i", 3, true),
            ("i=?0,u=5,x=y", 5, false),
            ("u=8, i", 3, true),
            ("u=high", 3, false),
            ("u=1,,", 3, false),
        ] {
            let expected = Priority {
                urgency,
                incremental,
            };
            assert_eq!(Priority::from_client(value.as_bytes()), expected, "{value}");
        }
        let merged = Priority::from_client(b"u=5, i").overridden_by(b"u=1");
        assert_eq!((merged.urgency, merged.incremental), (1, true));
    }
}
