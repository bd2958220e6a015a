//! The settings of passwords, JSON Web Tokens and signed URLs.

use std::fmt;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;
use http::uri::PathAndQuery;

use crate::access::Url;
use crate::headers::{editable, field_name};
use crate::section::Section;
use crate::{InvalidValue, OriginHost, Upstream, read_text};

const MIN_SECRET: usize = 16;
const JWKS_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, PartialEq)]
pub struct BasicAuth {
    /// Each name with its bcrypt hash.
    pub users: Arc<[(String, String)]>,
}

impl BasicAuth {
    pub(crate) fn read(route: &mut Section<'_>) -> Option<Self> {
        let file = route
            .key("basic_auth", "A file of users, from `htpasswd -B`.")
            .doc_link("access.md#passwords")
            .file()?;
        let users = Self::read_users(&file)
            .map_err(|it| route.reject("basic_auth", it.problem, it.suggestion));
        Some(Self {
            users: users.unwrap_or_default().into(),
        })
    }

    fn read_users(file: &Path) -> Result<Vec<(String, String)>, InvalidValue> {
        let text = read_text(file).map_err(|cause| {
            InvalidValue::new(format!("cannot read {file:?}: {cause}"), "name a text file")
        })?;
        let (mut users, mut names) = (Vec::new(), std::collections::HashSet::new());
        for (index, line) in text.lines().map(str::trim).enumerate() {
            let mut fields = line.split(':').map(str::trim);
            let (name, hash) = (
                fields.next().unwrap_or_default(),
                fields.next().unwrap_or_default(),
            );
            let problem = match () {
                () if line.is_empty() || line.starts_with('#') => continue,
                () if name.is_empty() || name.len() > 128 || hash.is_empty() => "is not NAME:HASH",
                () if !hash.starts_with("$2") || hash.len() != 60 => {
                    "has no bcrypt hash, and other kinds are too easy to guess"
                }
                () if !names.insert(name) => "repeats a name",
                () => {
                    users.push((name.to_owned(), hash.to_owned()));
                    continue;
                }
            };
            let suggestion = "write each user with `htpasswd -B FILE NAME`";
            return Err(InvalidValue::new(
                format!("line {} of {file:?} {problem}", index + 1),
                suggestion,
            ));
        }
        Ok(users)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Jwt {
    pub keys: KeySource,
    pub issuer: String,
    pub audience: String,
    pub cookie: Option<String>,
    /// Each header with the claim that fills it.
    pub claims: Vec<(HeaderName, String)>,
    pub key_claim: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum KeySource {
    /// The JSON of a key set.
    Text(String),
    Server(Box<Upstream>, PathAndQuery),
}

impl Jwt {
    pub(crate) fn read(section: &mut Section<'_>) -> Option<Self> {
        section.require(
            "jwks",
            "jwks = \"https://id.example.com/.well-known/jwks.json\", or a file",
        );
        section.require("issuer", "issuer = \"https://id.example.com/\"");
        section.require(
            "audience",
            "audience = \"…\", so that other applications' tokens are refused",
        );
        let jwks: Option<String> = section
            .key("jwks", "The URL or file of the issuer's public keys.")
            .get();
        let ca = section
            .key("ca", "Certificates to trust.")
            .describe_default("The system's")
            .file();
        let issuer = section.key("issuer", "What `iss` must be.").get();
        let audience = section.key("audience", "What `aud` must hold.").get();
        let cookie = section
            .key("cookie", "A cookie that may hold the token.")
            .get();
        let claims = section
            .key("claims", "Headers for the origin, each with its claim.")
            .entries("{ x-user = \"sub\" }", |name, claim, _| {
                let claim = claim.as_str().ok_or(InvalidValue::new(
                    "expected a claim's name",
                    "write it like \"sub\"",
                ));
                Ok((editable(field_name(name)?)?, claim?.to_owned()))
            });
        let key_claim = section
            .key(
                "key_claim",
                "The claim that names the caller in limits and usage.",
            )
            .get();
        let keys = KeySource::new(&jwks?, section.folder, ca);
        let keys = keys
            .map_err(|it| section.reject("jwks", it.problem, it.suggestion))
            .ok()?;
        Some(Self {
            keys,
            issuer: issuer?,
            audience: audience?,
            cookie,
            claims,
            key_claim,
        })
    }
}

impl KeySource {
    fn new(
        place: &str,
        folder: &Path,
        ca: Option<std::path::PathBuf>,
    ) -> Result<Self, InvalidValue> {
        if !place.contains("://") {
            let unreadable = |cause| {
                InvalidValue::new(
                    format!("cannot read {place:?}: {cause}"),
                    "give a URL or a file",
                )
            };
            return read_text(&folder.join(place))
                .map(Self::Text)
                .map_err(unreadable);
        }
        let Url(origin, target) = place.parse()?;
        let is_local = origin.host == "localhost"
            || origin.host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
        if !origin.tls && !is_local {
            return Err(InvalidValue::new(
                "anyone on the way could replace these keys",
                "use https://",
            ));
        }
        let server = Upstream {
            ca,
            host: OriginHost::Origin,
            connect_timeout: JWKS_TIMEOUT,
            response_timeout: JWKS_TIMEOUT,
            ..Upstream::from_origin(origin)
        };
        Ok(Self::Server(server.into(), target))
    }
}

/// The first secret signs, and each verifies.
#[derive(Clone, PartialEq)]
pub struct SignedUrls(pub Vec<String>);

impl fmt::Debug for SignedUrls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SignedUrls")
    }
}

impl SignedUrls {
    pub(crate) fn read(section: &mut Section<'_>) -> Self {
        section.require("secret", "secret = { file = \"links.secret\" }");
        let secrets = [
            ("secret", "Text or a secret, of at least 16 bytes."),
            ("previous_secret", "Also accepted, while its links run out."),
        ];
        let secrets = secrets.into_iter().filter_map(|(key, about)| {
            let secret = section.key(key, about).secret()?;
            if secret.len() < MIN_SECRET {
                section.reject(
                    key,
                    "this is short enough to guess",
                    "make one with `openssl rand -hex 32`",
                );
            }
            Some(secret)
        });
        Self(secrets.collect())
    }
}
