//! The calls to an OpenID Connect provider: the code flow, with PKCE. They block.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use jsonwebtoken::{Validation, decode, decode_header};
use menshen_proxy::key_set;
use proxy_config::{Oidc, is_private_channel};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use ureq::http::Response;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE: u64 = 256 << 10;

pub type Claims = Map<String, Value>;

#[derive(Deserialize)]
struct Metadata {
    issuer: String,
    authorization_endpoint: String,
    token_endpoint: String,
    jwks_uri: String,
    userinfo_endpoint: Option<String>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Tokens {
    id_token: String,
    access_token: String,
}

pub struct Provider<'a> {
    settings: &'a Oidc,
    agent: ureq::Agent,
    metadata: Metadata,
}

fn hash(text: &str) -> String {
    URL_SAFE_NO_PAD.encode(aws_lc_rs::digest::digest(
        &aws_lc_rs::digest::SHA256,
        text.as_bytes(),
    ))
}

/// Ties the ID token to the browser that holds the verifier, even if the provider ignores PKCE.
fn nonce(verifier: &str) -> String {
    hash(&format!("nonce:{verifier}"))
}

fn body(response: Result<Response<ureq::Body>, ureq::Error>) -> Result<Vec<u8>> {
    let mut response = response?;
    let bytes = response
        .body_mut()
        .with_config()
        .limit(MAX_RESPONSE)
        .read_to_vec()?;
    if !response.status().is_success() {
        let error: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        bail!(
            "it answered {} {:.100}",
            response.status().as_u16(),
            error["error"].as_str().unwrap_or_default()
        );
    }
    Ok(bytes)
}

fn json<T: DeserializeOwned>(response: Result<Response<ureq::Body>, ureq::Error>) -> Result<T> {
    Ok(serde_json::from_slice(&body(response)?)?)
}

impl<'a> Provider<'a> {
    pub fn discover(settings: &'a Oidc) -> Result<Self> {
        let agent = menshen_net::tls::blocking_client(settings.ca.as_deref(), TIMEOUT)?;
        let issuer = settings.issuer.trim_end_matches('/');
        let metadata: Metadata = json(
            agent
                .get(format!("{issuer}/.well-known/openid-configuration"))
                .call(),
        )?;
        ensure!(
            metadata.issuer.trim_end_matches('/') == issuer,
            "it calls itself {:?}; set oidc.issuer to that",
            metadata.issuer
        );
        let endpoints = [
            &metadata.authorization_endpoint,
            &metadata.token_endpoint,
            &metadata.jwks_uri,
        ];
        ensure!(
            endpoints
                .into_iter()
                .chain(&metadata.userinfo_endpoint)
                .all(|it| is_private_channel(it)),
            "it names an endpoint without TLS"
        );
        Ok(Self {
            settings,
            agent,
            metadata,
        })
    }

    pub fn authorization_url(&self, redirect: &str, state: &str, verifier: &str) -> String {
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([
                ("response_type", "code"),
                ("client_id", &self.settings.client_id),
                ("redirect_uri", redirect),
                ("scope", &self.settings.scope),
                ("state", state),
                ("nonce", &nonce(verifier)),
                ("code_challenge", &hash(verifier)),
                ("code_challenge_method", "S256"),
            ])
            .finish();
        let endpoint = &self.metadata.authorization_endpoint;
        format!(
            "{endpoint}{}{query}",
            if endpoint.contains('?') { '&' } else { '?' }
        )
    }

    /// Returns what the provider says of the person who signed in.
    pub fn redeem(&self, redirect: &str, code: &str, verifier: &str) -> Result<Claims> {
        let tokens = self.exchange(redirect, code, verifier)?;
        let mut claims = self
            .verify(&tokens.id_token)
            .context("its ID token is not valid")?;
        ensure!(
            claims.get("nonce") == Some(&nonce(verifier).into()),
            "its ID token is for another sign-in"
        );
        if let Some(endpoint) = &self.metadata.userinfo_endpoint
            && !claims.contains_key(&self.settings.groups_claim)
        {
            let bearer = format!("Bearer {}", tokens.access_token);
            let more: Claims = json(
                self.agent
                    .get(endpoint)
                    .header("authorization", bearer)
                    .call(),
            )?;
            ensure!(
                more.get("sub") == claims.get("sub"),
                "its user info is of someone else"
            );
            claims.extend(more);
        }
        let name = &self.settings.groups_claim;
        // Entra ID does this above 200 groups.
        ensure!(
            claims.contains_key(name)
                || claims
                    .get("_claim_names")
                    .is_none_or(|it| it.get(name).is_none()),
            "it left out your groups as too many; let it send only those assigned to this application"
        );
        ensure!(
            name != "email" || claims.get("email_verified") == Some(&true.into()),
            "it has not verified your email address"
        );
        Ok(claims)
    }

    fn exchange(&self, redirect: &str, code: &str, verifier: &str) -> Result<Tokens> {
        let (id, mut request) = (
            &*self.settings.client_id,
            self.agent.post(&self.metadata.token_endpoint),
        );
        let mut form = vec![
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", redirect),
            ("code_verifier", verifier),
        ];
        let methods = self.metadata.token_endpoint_auth_methods_supported.as_ref();
        match self.settings.client_secret.as_ref().map(|it| &*it.0) {
            Some(secret)
                if methods.is_none_or(|all| all.iter().any(|it| it == "client_secret_basic")) =>
            {
                let login = [id, secret]
                    .map(|it| String::from_iter(form_urlencoded::byte_serialize(it.as_bytes())));
                request = request.header(
                    "authorization",
                    format!("Basic {}", STANDARD.encode(login.join(":"))),
                );
            }
            Some(secret) => form.extend([("client_id", id), ("client_secret", secret)]),
            None => form.push(("client_id", id)),
        }
        json(request.send_form(form))
    }

    fn verify(&self, token: &str) -> Result<Claims> {
        let (header, keys) = (
            decode_header(token)?,
            key_set::parse(&body(self.agent.get(&self.metadata.jwks_uri).call())?)?,
        );
        let key = keys.iter().find(|key| {
            (header.kid.is_none() || key.id == header.kid)
                && key.decoding.family().algorithms().contains(&header.alg)
        });
        let mut rules = Validation::new(header.alg);
        rules.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
        rules.set_issuer(&[&self.metadata.issuer]);
        rules.set_audience(&[&self.settings.client_id]);
        let claims: Claims = decode(
            token,
            &key.context("none of its keys signed it")?.decoding,
            &rules,
        )?
        .claims;
        ensure!(
            claims
                .get("azp")
                .is_none_or(|it| *it == self.settings.client_id),
            "it is for another client"
        );
        Ok(claims)
    }
}
