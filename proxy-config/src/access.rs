//! Who may use a site or a route: by address, by API key, or by forward-auth.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http::uri::PathAndQuery;
use http::{HeaderName, Uri};
use ipnet::IpNet;
use toml::de::DeValue;

use crate::headers::editable_list;
use crate::section::Section;
use crate::value::{Value, is_name, quoted};
use crate::{
    BasicAuth, InvalidValue, Jwt, KeySource, Origin, OriginHost, SignedUrls, Upstream, secret,
};

/// Tells the origin which API key a request had.
pub const KEY_NAME_HEADER: HeaderName = HeaderName::from_static("x-key-name");

/// Tells the origin whose certificate the client had, on a site with `client_ca`.
pub const CLIENT_SUBJECT_HEADER: HeaderName = HeaderName::from_static("x-client-subject");

/// Each list is in order, and no two of its ranges overlap.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct AddressRules {
    /// Empty allows all addresses.
    allow: Arc<[IpNet]>,
    deny: Arc<[IpNet]>,
}

impl AddressRules {
    /// An unknown client has the unspecified address, and is refused if there is any rule.
    pub fn allows(&self, client: IpAddr) -> bool {
        let is_in = |list: &[IpNet]| {
            let after = list.partition_point(|range| range.network() <= client);
            list[..after]
                .last()
                .is_some_and(|range| range.contains(&client))
        };
        self.is_empty()
            || !client.is_unspecified()
                && !is_in(&self.deny)
                && (self.allow.is_empty() || is_in(&self.allow))
    }

    pub fn is_empty(&self) -> bool {
        self.allow.is_empty() && self.deny.is_empty()
    }

    /// Whether there is an allowlist.
    pub fn has_allow(&self) -> bool {
        !self.allow.is_empty()
    }

    pub(crate) fn read(section: &mut Section<'_>) -> Self {
        let allow = section
            .key("allow", "Address ranges that may connect.")
            .describe_default("All")
            .doc_link("access.md#addresses")
            .list();
        let deny = section
            .key("deny", "Address ranges that get 403.")
            .doc_link("access.md#addresses")
            .list();
        Self {
            allow: IpNet::aggregate(&allow).into(),
            deny: IpNet::aggregate(&deny).into(),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Auth {
    /// With neither kind of key, it rejects every request.
    Keys {
        listed: Vec<ApiKey>,
        /// Whether it also admits the keys that `menshen keys` makes.
        managed: bool,
    },
    Forward(Box<ForwardAuth>),
    Basic(BasicAuth),
    Jwt(Box<Jwt>),
    Signed(SignedUrls),
}

#[derive(Debug, Clone, PartialEq)]
pub struct ApiKey {
    pub name: String,
    pub sha256: [u8; 32],
}

#[derive(Debug, Clone, PartialEq)]
pub struct ForwardAuth {
    pub server: Upstream,
    pub target: PathAndQuery,
    pub copy_headers: Vec<HeaderName>,
    pub key_header: Option<HeaderName>,
    /// Whether its `Set-Cookie` goes to the client.
    pub sets_cookies: bool,
}

impl Auth {
    /// The request headers that tell the origin who the caller is.
    pub fn identity_headers(&self) -> Vec<HeaderName> {
        match self {
            Self::Keys { .. } | Self::Basic(_) => vec![KEY_NAME_HEADER],
            Self::Forward(auth) => auth.copy_headers.clone(),
            Self::Jwt(jwt) => jwt.claims.iter().map(|(name, _)| name.clone()).collect(),
            Self::Signed(_) => Vec::new(),
        }
    }

    /// The server that it asks for verdicts or keys.
    pub fn server(&self) -> Option<&Upstream> {
        match self {
            Self::Forward(auth) => Some(&auth.server),
            Self::Jwt(jwt) if let KeySource::Server(server, _) = &jwt.keys => Some(server),
            _ => None,
        }
    }

    pub(crate) fn read(route: &mut Section<'_>) -> Option<Self> {
        let keys = Self::read_keys(route);
        let keys_name = if route.has("api_keys") {
            "api_keys"
        } else {
            "managed_keys"
        };
        let forward = route
            .key(
                "site.route.forward_auth",
                "Another server approves each request.",
            )
            .doc_link("access.md#forward-auth")
            .table(ForwardAuth::read);
        let basic = BasicAuth::read(route);
        let jwt = route
            .key("site.route.jwt", "Admits valid JSON Web Tokens.")
            .doc_link("access.md#tokens")
            .table(Jwt::read);
        let signed = route
            .key(
                "site.route.signed_urls",
                "Admits URLs that are signed and have not expired.",
            )
            .doc_link("access.md#signed-urls")
            .table(SignedUrls::read);
        let all = [
            (keys_name, keys),
            (
                "forward_auth",
                forward.flatten().map(|it| Self::Forward(it.into())),
            ),
            ("basic_auth", basic.map(Self::Basic)),
            ("jwt", jwt.flatten().map(|it| Self::Jwt(it.into()))),
            ("signed_urls", signed.map(Self::Signed)),
        ];
        let mut given = all
            .into_iter()
            .filter_map(|(name, auth)| Some((name, auth?)));
        let (first, auth) = given.next()?;
        if let Some((second, _)) = given.next() {
            route.reject(
                second,
                format!("a route has either {first} or {second}"),
                "keep one of them",
            );
        }
        Some(auth)
    }

    fn read_keys(route: &mut Section<'_>) -> Option<Self> {
        let mut hashes = std::collections::HashSet::new();
        let example = "{ shop = \"sha256:…\" }, from `menshen api-key shop`";
        let managed = route
            .key(
                "managed_keys",
                "Admits the keys that `menshen keys create` makes.",
            )
            .doc_link("llm.md#keys-and-budgets")
            .get_or(false);
        if route.is_empty_table("api_keys") {
            route.accept("api_keys");
            let listed = Vec::new();
            return Some(Self::Keys { listed, managed });
        }
        let keys = route
            .key("api_keys", "Names and hashes of the keys it admits.")
            .doc_link("access.md#api-keys")
            .entries(example, |name, value, folder| {
                let key = ApiKey::read(name, &secret::read(value, folder)?)?;
                match hashes.insert(key.sha256) {
                    true => Ok(key),
                    false => Err(InvalidValue::new(
                        "two names have this key",
                        "give each its own",
                    )),
                }
            });
        (managed || !keys.is_empty()).then_some(Self::Keys {
            listed: keys,
            managed,
        })
    }
}

impl ApiKey {
    pub fn check_name(name: &str) -> Result<String, InvalidValue> {
        is_name(name).then(|| name.to_owned()).ok_or_else(|| {
            let suggestion = "use up to 64 letters, digits, dashes and underscores";
            InvalidValue::new(format!("{name:?} cannot name a key"), suggestion)
        })
    }

    fn read(name: &str, hash: &str) -> Result<Self, InvalidValue> {
        let (name, mut sha256) = (Self::check_name(name)?, [0; 32]);
        let digits = hash.strip_prefix("sha256:").unwrap_or_default();
        match hex::decode_to_slice(digits, &mut sha256) {
            Ok(()) => Ok(Self { name, sha256 }),
            Err(_) => Err(InvalidValue::new(
                format!("{name} is not \"sha256:\" and 64 hex digits"),
                format!("give the key's hash, never the key; `menshen api-key {name}` makes both"),
            )),
        }
    }
}

impl ForwardAuth {
    fn read(section: &mut Section<'_>) -> Option<Self> {
        section.require("url", &format!("url = {}", Url::EXAMPLE));
        let url = section
            .key("url", "Gets each request's headers; 2xx approves.")
            .get();
        let ca = section
            .key("ca", "Certificates to trust.")
            .describe_default("The system's")
            .file();
        let timeout = section
            .key("timeout", "The wait before 503.")
            .get_or(Duration::from_secs(5));
        let mut copy_headers = editable_list(
            section,
            "copy_headers",
            "Its response headers that the origin gets; the client gets `set-cookie`.",
        );
        let key_header = section
            .key("key_header", "Its response header that names the caller.")
            .get();
        let Url(origin, target) = url?;
        Some(Self {
            sets_cookies: copy_headers.extract_if(.., |it| it == "set-cookie").count() > 0,
            server: Upstream {
                ca,
                host: OriginHost::Origin,
                connect_timeout: timeout,
                response_timeout: timeout,
                ..Upstream::from_origin(origin)
            },
            target,
            copy_headers,
            key_header,
        })
    }
}

pub(crate) struct Url(pub Origin, pub PathAndQuery);

impl Value for Url {
    const EXAMPLE: &str = "\"http://127.0.0.1:9000/check\"";

    fn read(value: &DeValue<'_>) -> Result<Self, InvalidValue> {
        quoted::<Self>("a URL", value)?.parse()
    }
}

impl std::str::FromStr for Url {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let url = text.parse::<Uri>().ok();
        let parts = url.as_ref().and_then(|url| {
            let origin = format!("{}://{}", url.scheme()?, url.authority()?);
            let query = url.query().map(|query| format!("?{query}"));
            let target = format!("{}{}", url.path(), query.unwrap_or_default());
            Some((origin, target.parse().ok()?))
        });
        let suggestion = format!("write it like {}", Self::EXAMPLE);
        let (origin, target) = parts.ok_or(InvalidValue::new("this is not a URL", suggestion))?;
        Ok(Self(origin.parse()?, target))
    }
}
