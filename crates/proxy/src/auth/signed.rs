//! Signs and checks the URLs of a route with `signed_urls`. docs/access.md gives the recipe.

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::{Method, StatusCode, Uri};
use jiff::Timestamp;
use menshen_exchange::headers::names::HOST;
use menshen_exchange::{Failure, Refusal, Request};

use crate::cache::without_port;

/// The first key signs, and each verifies.
pub struct UrlSigner(Vec<hmac::Key>);

fn message(authority: &str, target: &str) -> String {
    without_port(authority).to_ascii_lowercase() + target
}

fn refusal(code: &'static str, detail: &str) -> Failure {
    Refusal::new(StatusCode::FORBIDDEN, code, detail).into()
}

impl UrlSigner {
    pub fn new(secrets: &[impl AsRef<[u8]>]) -> Self {
        Self(
            secrets
                .iter()
                .map(|it| hmac::Key::new(hmac::HMAC_SHA256, it.as_ref()))
                .collect(),
        )
    }

    /// Returns the path and query, with `expires` and `signature` added.
    pub fn sign(&self, authority: &str, url: &Uri, expires: i64) -> String {
        let query = url.query().map(|it| format!("{it}&")).unwrap_or_default();
        let target = format!("{}?{query}expires={expires}", url.path());
        let tag = self
            .0
            .first()
            .map(|key| hmac::sign(key, message(authority, &target).as_bytes()));
        format!(
            "{target}&signature={}",
            tag.map(|it| BASE64_URL_SAFE_NO_PAD.encode(it))
                .unwrap_or_default()
        )
    }

    /// Removes both parameters, so that the cache and the origin see the same URL from everybody.
    pub fn check(&self, request: &mut Request) -> Result<(), Failure> {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return Err(Failure::MethodNotAllowed("GET, HEAD".into()));
        }
        let unsigned = || {
            refusal(
                "bad_signature",
                "this link must end with its expires and signature",
            )
        };
        let target = request.uri().path_and_query().map_or("", |it| it.as_str());
        let (signed, signature) = target.rsplit_once("&signature=").ok_or_else(unsigned)?;
        let (rest, expires) = signed.rsplit_once("expires=").ok_or_else(unsigned)?;
        let rest = rest
            .strip_suffix(['?', '&'])
            .filter(|_| rest.contains('?'))
            .ok_or_else(unsigned)?;
        let host = request.headers().get(HOST).and_then(|it| it.to_str());
        let message = message(host.unwrap_or_default(), signed);
        let tag = BASE64_URL_SAFE_NO_PAD
            .decode(signature.trim_end_matches('='))
            .unwrap_or_default();
        if !self
            .0
            .iter()
            .any(|key| hmac::verify(key, message.as_bytes(), &tag).is_ok())
        {
            return Err(refusal("bad_signature", "this link's signature is wrong"));
        }
        if expires.parse::<i64>().map_err(|_| unsigned())? < Timestamp::now().as_second() {
            return Err(refusal("link_expired", "this link has expired"));
        }
        *request.uri_mut() = rest.parse().map_err(|_| unsigned())?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn a_signed_url_gives_back_the_original_and_no_edit_of_it_passes(
            url in "/[a-z/&=]{0,8}(\\?(a|&|=|expires=1|&signature=x){1,4})?",
            at in any::<prop::sample::Index>(),
        ) {
            let signer = UrlSigner::new(&["secret"]);
            let check = |target: &str| {
                let mut request = Request::default();
                *request.uri_mut() = target.parse().ok()?;
                request.headers_mut().insert(HOST, "A.test:8443");
                signer.check(&mut request).ok().map(|()| request.uri().to_string())
            };
            let mut signed = signer.sign("a.test", &url.parse().unwrap(), i64::MAX);
            prop_assert_eq!(check(&signed), Some(url));
            signed.insert(at.index(signed.len()), '0');
            prop_assert_eq!(check(&signed), None);
        }
    }
}
