//! An issuer's public keys (RFC 7517), from a file or kept up to date from its server.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::uri::PathAndQuery;
use jsonwebtoken::jwk::{AlgorithmParameters, Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey};
use menshen_exchange::headers::names::{ACCEPT, USER_AGENT};
use menshen_exchange::{Caller, Request};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use crate::upstream::Upstream;

const MAX_BYTES: usize = 256 << 10;
const MAX_KEYS: usize = 100;
const REFRESH_AFTER: Duration = Duration::from_secs(300);
/// Made-up key ids cannot cause fetches closer together than this.
const MIN_FETCH_GAP: Duration = Duration::from_secs(2);
/// While the server fails, its last keys are used for this long.
const MAX_AGE: Duration = Duration::from_secs(86_400);

pub struct Key {
    pub id: Option<String>,
    pub decoding: DecodingKey,
}

fn decoding_key(key: &Jwk) -> Option<DecodingKey> {
    let AlgorithmParameters::RSA(rsa) = &key.algorithm else {
        return DecodingKey::from_jwk(key)
            .ok()
            .filter(|it| it.family() != AlgorithmFamily::Hmac);
    };
    // Some libraries write a leading zero (RFC 7518 §6.3.1.1), which the verifier refuses.
    let [modulus, exponent] = [&rsa.n, &rsa.e].map(|it| BASE64_URL_SAFE_NO_PAD.decode(it).ok());
    let modulus = Vec::from_iter(modulus?.into_iter().skip_while(|it| *it == 0));
    Some(DecodingKey::from_rsa_raw_components(&modulus, &exponent?))
}

/// Leaves out shared secrets, keys for encryption, and kinds that we do not know. None may be left,
/// which withdraws every earlier key.
pub fn parse(json: &[u8]) -> Result<Vec<Key>> {
    #[derive(serde::Deserialize)]
    struct Set {
        keys: Vec<serde_json::Value>,
    }
    let set: Set = serde_json::from_slice(json).context("it is not a JSON Web Key Set")?;
    let usable = set.keys.into_iter().filter_map(|key| {
        let key: Jwk = serde_json::from_value(key).ok()?;
        let decoding = decoding_key(&key)?;
        (key.common.public_key_use != Some(PublicKeyUse::Encryption)).then_some(Key {
            id: key.common.key_id,
            decoding,
        })
    });
    let keys = Vec::from_iter(usable);
    ensure!(keys.len() <= MAX_KEYS, "it holds over {MAX_KEYS} keys");
    Ok(keys)
}

pub struct KeySet {
    keys: RefCell<Rc<[Key]>>,
    fetched_at: Cell<Instant>,
    server: Option<(Upstream, PathAndQuery)>,
    /// When the last fetch ended. Only this worker's requests wait for it.
    last_try: Mutex<Option<Instant>>,
}

impl KeySet {
    pub fn new(keys: Vec<Key>, server: Option<(Upstream, PathAndQuery)>) -> Rc<Self> {
        Rc::new(Self {
            keys: RefCell::new(keys.into()),
            fetched_at: Instant::now().into(),
            server,
            last_try: None.into(),
        })
    }

    /// Fetches first if no key has this id, and in the background if the keys are old.
    pub async fn keys_for(self: &Rc<Self>, id: Option<&str>, caller: &Caller) -> Rc<[Key]> {
        if self.server.is_some() {
            let age = self.fetched_at.get().elapsed();
            if age > MAX_AGE {
                self.keys.replace(Rc::default());
            }
            let is_known = self
                .keys
                .borrow()
                .iter()
                .any(|it| id.is_none() || it.id.as_deref() == id);
            let is_due = || {
                self.last_try
                    .try_lock()
                    .is_ok_and(|at| at.is_none_or(|it| it.elapsed() > MIN_FETCH_GAP))
            };
            if !is_known || age > REFRESH_AFTER && is_due() {
                let own = Caller::new(caller.address, caller.tls);
                let refreshing = tokio::task::spawn_local(self.clone().refresh(own));
                if !is_known {
                    let _ = refreshing.await;
                }
            }
        }
        self.keys.borrow().clone()
    }

    async fn refresh(self: Rc<Self>, caller: Caller) {
        let mut last_try = self.last_try.lock().await;
        let is_due = last_try.is_none_or(|at| at.elapsed() > MIN_FETCH_GAP);
        let Some((server, target)) = self.server.as_ref().filter(|_| is_due) else {
            return;
        };
        let mut request = Request::default();
        *request.uri_mut() = target.clone().into();
        request
            .headers_mut()
            .extend([(ACCEPT, "application/json"), (USER_AGENT, "menshen")]);
        let fetching = async {
            let response = server.fetch(request, &caller).await?;
            ensure!(
                response.status().is_success(),
                "it answered {}",
                response.status()
            );
            parse(&response.body.collect_up_to(MAX_BYTES).await?)
        };
        match timeout(server.settings().response_timeout, fetching)
            .await
            .unwrap_or(Err(anyhow!("no answer")))
        {
            Ok(keys) => {
                self.keys.replace(keys.into());
                self.fetched_at.set(Instant::now());
            }
            Err(error) => tracing::warn!("cannot fetch the keys at {target} (jwt.jwks): {error:#}"),
        }
        *last_try = Some(Instant::now());
    }
}
