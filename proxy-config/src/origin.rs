//! A server behind the proxy, and the protocol that it speaks.

use std::fmt;
use std::str::FromStr;

use http::Uri;
use http::uri::Authority;
use toml::de::DeValue;

use crate::InvalidValue;
use crate::value::{Choice, ToToml, Value, quoted};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Origin {
    pub tls: bool,
    /// A name or an IP address, without brackets.
    pub host: String,
    pub port: u16,
    /// A Unix socket, which takes the place of the address.
    pub socket: Option<std::path::PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum OriginProtocol {
    /// HTTP/2 if the origin offers it over TLS, or for a gRPC call, else HTTP/1.1.
    Auto,
    H1,
    H2,
    H3,
}

impl FromStr for Origin {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let invalid =
            |suggestion: &str| InvalidValue::new(format!("{text:?} is not an origin"), suggestion);
        let malformed = || invalid(&format!("write it like {}", Self::EXAMPLE));
        if let Some(path) = text.strip_prefix("unix:") {
            // Linux allows 107 bytes, and macOS 103.
            if !path.starts_with('/') || path.len() > 103 || path.contains([':', '\0']) {
                return Err(invalid(
                    "write it like \"unix:/run/app.sock\", with a path of up to 103 bytes",
                ));
            }
            let socket = Some(format!("/{}", path.trim_start_matches('/')).into());
            return Ok(Self {
                tls: false,
                host: "localhost".into(),
                port: 80,
                socket,
            });
        }
        if text.contains("://unix:") {
            return Err(invalid("write it like \"unix:/run/app.sock\""));
        }
        if !text.contains("://") {
            return Err(invalid(&format!(
                "start it with http:// or https://, as in {}",
                Self::EXAMPLE
            )));
        }
        let uri: Uri = text.parse().map_err(|_| malformed())?;
        let tls = match uri.scheme_str() {
            Some("http") => false,
            Some("https") => true,
            _ => {
                return Err(invalid(
                    "use http:// or https://, for WebSocket and gRPC too",
                ));
            }
        };
        let authority = uri.authority().ok_or_else(malformed)?;
        if authority.as_str().contains('@') {
            // The error omits the URL, since it contains a password.
            return Err(InvalidValue::new(
                "an origin cannot hold a user name or password",
                "leave them out",
            ));
        }
        if uri.path() != "/" || uri.query().is_some() {
            return Err(invalid(
                "leave out the path: a request keeps its own, unless the route has a rewrite",
            ));
        }
        let port = match authority.as_str()[authority.host().len()..].strip_prefix(':') {
            Some(port) => port.parse().ok().filter(|port| *port != 0),
            None => Some(if tls { 443 } else { 80 }),
        };
        let port = port.ok_or_else(|| invalid("use a port from 1 to 65535"))?;
        match authority.host().trim_matches(['[', ']']) {
            "" => Err(malformed()),
            host => Ok(Self {
                tls,
                host: host.to_ascii_lowercase(),
                port,
                socket: None,
            }),
        }
    }
}

impl Origin {
    pub fn scheme(&self) -> &'static str {
        if self.tls { "https" } else { "http" }
    }

    /// `None` for an IP address or an internal name.
    pub(crate) fn registrable_domain(&self) -> Option<&str> {
        const INTERNAL_TLDS: [&str; 11] = [
            "arpa",
            "consul",
            "corp",
            "home",
            "internal",
            "intranet",
            "lan",
            "local",
            "localdomain",
            "localhost",
            "svc",
        ];
        let name = self.host.trim_end_matches('.');
        let (_, last) = name.rsplit_once('.')?;
        let is_internal = INTERNAL_TLDS.contains(&last) || name.parse::<std::net::IpAddr>().is_ok();
        psl::domain_str(name).filter(|_| !is_internal)
    }

    /// As in a `Host` header, which omits the scheme's default port.
    pub fn authority(&self) -> String {
        match (self.tls, self.port) {
            (true, 443) | (false, 80) => self.bracketed_host(),
            (_, port) => format!("{}:{port}", self.bracketed_host()),
        }
    }

    fn bracketed_host(&self) -> String {
        match self.host.contains(':') {
            true => format!("[{}]", self.host),
            false => self.host.clone(),
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(path) = &self.socket {
            return write!(f, "unix:{}", path.display());
        }
        write!(
            f,
            "{}://{}:{}",
            self.scheme(),
            self.bracketed_host(),
            self.port
        )
    }
}

/// The `Host` that an origin gets.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum OriginHost {
    Client,
    /// The host in the origin's URL.
    Origin,
    Named(Authority),
}

impl FromStr for OriginHost {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        match (text, text.parse()) {
            ("client", _) => Ok(Self::Client),
            ("origin", _) => Ok(Self::Origin),
            (_, Ok(host)) if !text.contains('@') => Ok(Self::Named(host)),
            _ => Err(InvalidValue::new(
                format!("{text:?} is not a host"),
                format!("use {}", Self::EXAMPLE),
            )),
        }
    }
}

impl Value for OriginHost {
    const EXAMPLE: &str = "\"client\", \"origin\" or a name like \"app.example.com\"";

    fn read(value: &DeValue<'_>) -> Result<Self, InvalidValue> {
        quoted::<Self>("a host", value)?.parse()
    }
}

impl ToToml for OriginHost {
    fn to_toml(&self) -> String {
        let word = match self {
            Self::Client => "client",
            Self::Origin => "origin",
            Self::Named(host) => host.as_str(),
        };
        format!("{word:?}")
    }
}

impl Value for Origin {
    const EXAMPLE: &str = "\"http://127.0.0.1:3000\"";

    fn read(value: &DeValue<'_>) -> Result<Self, InvalidValue> {
        quoted::<Self>("a URL", value)?.parse()
    }
}

impl Choice for OriginProtocol {
    const EXAMPLE: &str = "\"h2\"";
    const WORDS: &[(&str, Self)] = &[
        ("auto", Self::Auto),
        ("h1", Self::H1),
        ("h2", Self::H2),
        ("h3", Self::H3),
    ];
}
