//! Ties an answer to the request that began it, by hashes of its method, URL and credentials.

use aws_lc_rs::digest::{Context, SHA256};
use http::Method;
use menshen_exchange::headers::Name;
use menshen_exchange::headers::names::{COOKIE, HOST, SET_COOKIE};
use menshen_exchange::{ClientCertificate, Headers, RequestHead};
use proxy_config::is_credential;
use serde::{Deserialize, Serialize};

use crate::auth::Principal;

pub const IDEMPOTENCY_KEY: Name = Name::from_static("idempotency-key");

pub type Digest = [u8; 32];

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Binding {
    /// Of the URL and the credentials.
    caller: Digest,
    /// Empty for MCP, whose clients resume with `GET` what they began with `POST`.
    method: String,
    /// Of each cookie's name, and of the cookie.
    cookies: Vec<[Digest; 2]>,
    has_credentials: bool,
}

fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Digest {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(&(part.len() as u64).to_be_bytes());
        context.update(part);
    }
    let mut hash = [0; 32];
    hash.copy_from_slice(context.finish().as_ref());
    hash
}

fn cookie_digests(pair: &[u8]) -> [Digest; 2] {
    let pair = pair.trim_ascii();
    [digest(pair.split(|it| *it == b'=').take(1)), digest([pair])]
}

impl Binding {
    /// With `keys_suffice`, a request that has credentials is not also tied to its cookies. An
    /// SDK's cookies come from its provider's CDN, and change by themselves.
    pub fn of(head: &RequestHead, keys_suffice: bool) -> Self {
        /// Any more are bound as one, and so must not change.
        const MAX_COOKIES: usize = 64;
        let headers = &head.headers;
        let is_secret = |name: Name<'_>| name != IDEMPOTENCY_KEY && is_credential(name.as_str());
        let fields = headers.iter().filter(|(name, _)| is_secret(*name));
        let fields = fields.map(|(name, value)| [name.as_bytes(), value.as_bytes()]);
        let mut credentials = Vec::from_iter(fields.filter(|[_, value]| !value.is_empty()));
        credentials.sort();
        let principal = head.extensions.get::<Principal>();
        credentials.extend(principal.map(|it| [&b":key"[..], it.name.as_bytes()]));
        let certificate = head.extensions.get::<ClientCertificate>();
        credentials.extend(certificate.map(|it| [&b":certificate"[..], &it.0]));
        let has_credentials = !credentials.is_empty();

        let lines = (headers.get_all(COOKIE)).filter(|_| !(keys_suffice && has_credentials));
        let mut pairs = lines.flat_map(|it| it.as_bytes().split(|byte| *byte == b';'));
        let cookies = pairs
            .by_ref()
            .take(MAX_COOKIES)
            .map(cookie_digests)
            .collect();
        let url = [
            headers.get(HOST).map_or(&[][..], |it| it.as_bytes()),
            (head.uri.path_and_query()).map_or(&[], |it| it.as_str().as_bytes()),
        ];
        Self {
            caller: digest(
                url.into_iter()
                    .chain(credentials.into_iter().flatten())
                    .chain(pairs),
            ),
            method: match head.method {
                Method::GET | Method::POST if super::mcp::is_mcp(headers) => String::new(),
                _ => head.method.to_string(),
            },
            cookies,
            has_credentials,
        }
    }

    /// Lets the client come back with the cookies that this response gives it.
    pub fn add_cookies(&mut self, response: &Headers) {
        let set = response.get_all(SET_COOKIE);
        for pair in set.filter_map(|it| it.as_bytes().split(|byte| *byte == b';').next()) {
            let cookie = cookie_digests(pair);
            if self.cookies.iter().any(|[name, _]| *name == cookie[0]) {
                self.cookies.push(cookie);
            }
        }
    }

    /// Whether `other` is the same caller at the same URL. It may have gained cookies.
    pub fn is_same_caller(&self, other: &Self) -> bool {
        let is_presented = |name: &Digest| {
            (other.cookies.iter()).any(|it| it[0] == *name && self.cookies.contains(it))
        };
        self.caller == other.caller && self.cookies.iter().all(|[name, _]| is_presented(name))
    }

    pub fn is_same_request(&self, other: &Self) -> bool {
        self.method == other.method && self.is_same_caller(other)
    }

    /// A cookie is none, since many users may have the same.
    pub fn has_credentials(&self) -> bool {
        self.has_credentials
    }

    /// What a retry must share with the first request in order to join it.
    pub fn join_key(&self, idempotency_key: &[u8], body: &[u8]) -> Digest {
        let cookies = self.cookies.iter().map(|[_, cookie]| &cookie[..]);
        digest(
            [&self.caller, self.method.as_bytes(), idempotency_key, body]
                .into_iter()
                .chain(cookies),
        )
    }
}
