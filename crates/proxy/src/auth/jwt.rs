//! Implements `jwt`: admits a request whose token the issuer signed for this audience (RFC 7519).

use std::rc::Rc;

use http::StatusCode;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Validation, decode, decode_header};
use menshen_exchange::headers::names::{AUTHORIZATION, WWW_AUTHENTICATE};
use menshen_exchange::headers::{bearer_token, cookie, remove_with_aliases};
use menshen_exchange::{Caller, Failure, Headers, Refusal};
use proxy_config::Jwt;
use serde_json::{Map, Value};

use super::Identity;
use super::key_set::KeySet;

/// A token without a key id is tried against this many keys.
const MAX_TRIES: usize = 4;

pub struct Tokens {
    pub settings: Jwt,
    pub keys: Rc<KeySet>,
}

fn invalid(cause: &str) -> Failure {
    let mut refusal = Refusal::new(
        StatusCode::UNAUTHORIZED,
        "unauthorized",
        format!("the token {cause}"),
    );
    refusal
        .headers
        .insert(WWW_AUTHENTICATE, r#"Bearer error="invalid_token""#);
    refusal.into()
}

/// A list's items are joined by commas, so a comma inside one is escaped.
fn claim_text(claim: &Value) -> String {
    match claim {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => {
            Vec::from_iter(items.iter().map(|it| claim_text(it).replace(',', "%2C"))).join(",")
        }
        other => other.to_string(),
    }
}

impl Tokens {
    pub async fn check(
        &self,
        headers: &mut Headers,
        caller: &Caller,
    ) -> Result<Option<Identity>, Failure> {
        let bearer = headers
            .get(AUTHORIZATION)
            .and_then(|it| bearer_token(it.as_bytes()));
        let token =
            (bearer.map(str::as_bytes)).or_else(|| cookie(headers, self.settings.cookie.as_ref()?));
        let token = token.ok_or(Failure::InvalidApiKey(
            "send a token, as \"Authorization: Bearer TOKEN\"",
        ))?;
        // The origin might believe the other one.
        if headers.get_all(AUTHORIZATION).count() > 1 {
            return Err(invalid("must be the only one"));
        }
        let claims = self.verify(token, caller).await?;
        let text = |name: &String| claims.get(name).map(claim_text).filter(|it| !it.is_empty());
        // An origin would read " admin" as "admin".
        let is_padded = |name: &&String| {
            let is_plain = |it: &str| it.trim() == it && !it.contains(char::is_control);
            claims.get(*name).is_some_and(|claim| match claim {
                Value::Array(items) => !items.iter().flat_map(Value::as_str).all(is_plain),
                other => !other.as_str().is_none_or(is_plain),
            })
        };
        let copied = self.settings.claims.iter().map(|(_, claim)| claim);
        if let Some(claim) = copied.chain(&self.settings.key_claim).find(is_padded) {
            return Err(invalid(&format!(
                "has outer spaces or a control character in {claim}"
            )));
        }
        for (header, claim) in &self.settings.claims {
            remove_with_aliases(headers, header);
            headers.extend(text(claim).map(|it| (header, it)));
        }
        let identity = self.settings.key_claim.as_ref().map(|claim| {
            let name = text(claim).ok_or_else(|| invalid(&format!("lacks the claim {claim}")))?;
            Ok(Identity::named(&name))
        });
        identity.transpose()
    }

    async fn verify(&self, token: &[u8], caller: &Caller) -> Result<Map<String, Value>, Failure> {
        let header = decode_header(token)
            .map_err(|_| invalid("is not a JWT signed with RS, PS, ES256, ES384 or EdDSA"))?;
        let keys = self.keys.keys_for(header.kid.as_deref(), caller).await;
        if keys.is_empty() {
            let detail = "the issuer's keys cannot be fetched, or it has none (jwt.jwks)";
            return Err(
                Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "auth_unavailable", detail).into(),
            );
        }
        let mut rules = Validation::new(header.alg);
        rules.set_required_spec_claims(&["exp", "iss", "aud"]);
        rules.set_issuer(&[&self.settings.issuer]);
        rules.set_audience(&[&self.settings.audience]);
        rules.validate_nbf = true;
        let candidates = keys.iter().filter(|key| {
            (header.kid.is_none() || key.id == header.kid)
                && key.decoding.family().algorithms().contains(&header.alg)
        });
        for key in candidates.take(MAX_TRIES) {
            let error = match decode(token, &key.decoding, &rules) {
                Ok(token) => return Ok(token.claims),
                Err(error) => error,
            };
            return Err(match error.kind() {
                ErrorKind::ExpiredSignature => invalid("has expired"),
                ErrorKind::ImmatureSignature => invalid("is not valid yet"),
                ErrorKind::InvalidIssuer => invalid("is from another issuer"),
                ErrorKind::InvalidAudience => invalid("is for another audience"),
                ErrorKind::MissingRequiredClaim(name) => {
                    invalid(&format!("lacks the claim {name}"))
                }
                _ => continue,
            });
        }
        Err(invalid("is not signed by one of the issuer's keys"))
    }
}
