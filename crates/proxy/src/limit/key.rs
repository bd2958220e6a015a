//! Derives the key that a request is rate-limited by.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use ipnet::{IpNet, Ipv6Net};
use menshen_exchange::Headers;
use menshen_exchange::headers::Value;
use menshen_exchange::headers::names::X_FORWARDED_FOR;
use proxy_config::{Config, LimitKey};

/// The attributes of a request that a limit can be keyed on.
#[derive(Clone, Copy)]
pub struct RequestSource<'a> {
    pub peer: IpAddr,
    pub headers: &'a Headers,
    /// The id of its principal at the local service.
    pub gate: Option<&'a str>,
    pub key: Option<&'a str>,
    pub config: &'a Config,
}

#[derive(Debug, PartialEq, Hash)]
pub enum ClientKey<'a> {
    Client(IpNet),
    Gate(&'a str),
    Key(&'a str),
    Header(&'a [u8]),
}

impl<'a> RequestSource<'a> {
    /// `None` if all clients share the count. A request with no valid token, or without exactly one
    /// line of the header, is keyed by its address, so it neither escapes nor uses another's limit.
    pub fn client_key(&self, by: &LimitKey) -> Option<ClientKey<'a>> {
        let named = match by {
            LimitKey::Site | LimitKey::Route => return None,
            LimitKey::Client => None,
            LimitKey::Gate => self.gate.map(ClientKey::Gate),
            LimitKey::Key => self.key.map(ClientKey::Key),
            LimitKey::Header(name) => {
                let mut lines = self.headers.get_all(name);
                let only = lines.next().filter(|_| lines.next().is_none());
                only.map(Value::as_bytes)
                    .filter(|value| !value.is_empty())
                    .map(ClientKey::Header)
            }
        };
        Some(named.unwrap_or_else(|| ClientKey::Client(self.network())))
    }

    fn network(&self) -> IpNet {
        match client_address(self.peer, self.headers, &self.config.trusted_proxies) {
            IpAddr::V6(address) => Ipv6Net::new(address, self.config.limits.ipv6_prefix)
                .map_or(address.into(), |network| network.trunc())
                .into(),
            address => address.into(),
        }
    }
}

/// Walks `X-Forwarded-For` from the right, for as long as each hop is a trusted proxy.
pub fn client_address(peer: IpAddr, headers: &Headers, trusted: &[IpNet]) -> IpAddr {
    let mut hops = (headers.get_all(X_FORWARDED_FOR).rev())
        .flat_map(|line| line.as_bytes().rsplit(|byte| *byte == b','));
    let mut address = peer;
    while trusted.iter().any(|network| network.contains(&address))
        && let Some(before) = hops.next().and_then(parse_hop)
    {
        address = before;
    }
    address
}

/// Some balancers add the port, or brackets.
fn parse_hop(item: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(item.trim_ascii()).ok()?;
    let bracketed = || {
        text.strip_prefix('[')?
            .strip_suffix(']')?
            .parse::<Ipv6Addr>()
            .ok()
    };
    let address = (text.parse().ok())
        .or_else(|| Some(text.parse::<SocketAddr>().ok()?.ip()))
        .or_else(|| bracketed().map(IpAddr::V6))?;
    Some(address.to_canonical())
}

impl fmt::Display for ClientKey<'_> {
    /// A header's value may be a secret, so it is not shown.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Client(IpNet::V4(network)) => write!(f, "client {}", network.addr()),
            Self::Client(network) => write!(f, "client {network}"),
            Self::Gate(gate) => write!(f, "gate {gate}"),
            Self::Key(name) => write!(f, "key {name}"),
            Self::Header(_) => f.write_str("the header's value"),
        }
    }
}

#[cfg(test)]
mod tests {
    use menshen_exchange::headers::Name;
    use proxy_config::ServeFlags;

    use super::*;

    fn client_key<'a>(by: &LimitKey, peer: &str, fields: &[(&'static str, &'a str)]) -> String {
        let mut config = Config::from_flags(ServeFlags::default());
        config.trusted_proxies = vec!["10.0.0.0/8".parse().unwrap()];
        let parse = |(name, value): &(&'static str, &'a str)| (Name::from_static(name), *value);
        let sender = RequestSource {
            peer: peer.parse().unwrap(),
            headers: &fields.iter().map(parse).collect(),
            gate: None,
            key: None,
            config: &config,
        };
        sender.client_key(by).unwrap().to_string()
    }

    #[test]
    fn a_forwarded_address_is_believed_only_as_far_as_its_writers_are_trusted() {
        for (peer, lines, client) in [
            ("192.0.2.1", &["192.0.2.9"][..], "192.0.2.1"),
            ("10.0.0.1", &["192.0.2.8, 192.0.2.9"], "192.0.2.9"),
            (
                "10.0.0.1",
                &["192.0.2.8", "192.0.2.9:443,10.0.0.2"],
                "192.0.2.9",
            ),
            ("10.0.0.1", &["192.0.2.8, unknown, 10.0.0.2"], "10.0.0.2"),
            ("10.0.0.1", &["::ffff:192.0.2.9"], "192.0.2.9"),
            ("10.0.0.1", &["[2001:db8::1]"], "2001:db8::/64"),
            ("10.0.0.1", &[], "10.0.0.1"),
            ("2001:db8:0:1:2:3:4:5", &[], "2001:db8:0:1::/64"),
        ] {
            let fields = Vec::from_iter(lines.iter().map(|line| ("x-forwarded-for", *line)));
            assert_eq!(
                client_key(&LimitKey::Client, peer, &fields),
                format!("client {client}")
            );
        }
    }

    #[test]
    fn a_sender_without_one_clear_name_is_counted_by_its_address() {
        let by = LimitKey::Header("key".parse().unwrap());
        assert_eq!(
            client_key(&by, "192.0.2.1", &[("key", "a")]),
            "the header's value"
        );
        for fields in [&[][..], &[("key", "")], &[("key", "a"), ("key", "b")]] {
            assert_eq!(client_key(&by, "192.0.2.1", fields), "client 192.0.2.1");
        }
        assert_eq!(
            client_key(&LimitKey::Gate, "192.0.2.1", &[]),
            "client 192.0.2.1"
        );
    }
}
