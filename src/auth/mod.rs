//! Who is calling: the owner, by the token in the data folder, or a gate, by its own.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, StatusCode};
use zeroize::Zeroizing;

use crate::decide::LiveSnapshot;
use crate::exchange::Problem;
use crate::store::{Digest, Gate, StoreError, random, read_secret, write_secret};

pub const OWNER_TOKEN_FILE: &str = "admin.token";

/// An operator may write the owner's token themselves, but not a guessable one.
const MIN_TOKEN_CHARS: usize = 16;

/// 256 random bits, so a plain hash of it is safe to keep and to look up.
pub struct Token(Zeroizing<String>);

impl Token {
    pub fn generate() -> Result<Self, StoreError> {
        // The prefix lets a secret scanner know it, and keeps a leading "-" from looking like a flag.
        let text = format!("msn_{}", URL_SAFE_NO_PAD.encode(random::<32>()?));
        Ok(Self(Zeroizing::new(text)))
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }

    pub fn hash(&self) -> Digest {
        Digest::of([self.0.as_bytes()])
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Caller {
    Owner,
    Gate(Gate),
}

#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub enum Unauthorized {
    #[error("send a token, as \"Authorization: Bearer TOKEN\"")]
    NoToken,
    #[error("the token is not valid here: it is wrong, or was revoked")]
    BadToken,
}

impl Unauthorized {
    pub fn into_response<B: From<bytes::Bytes>>(self) -> http::Response<B> {
        let problem = Problem::new(StatusCode::UNAUTHORIZED, "unauthorized", self.to_string());
        let mut response = problem.into_response();
        let challenge = HeaderValue::from_static("Bearer");
        response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
        response
    }
}

#[derive(Clone)]
pub struct Authenticator {
    owner: Digest,
    snapshot: LiveSnapshot,
}

impl Authenticator {
    /// Reads the owner's token, writing one first if there is none.
    pub fn open(data_dir: &Path, snapshot: LiveSnapshot) -> anyhow::Result<Self> {
        let file = data_dir.join(OWNER_TOKEN_FILE);
        let token = match read_secret(&file)? {
            Some(text) => Token(text),
            None => {
                let token = Token::generate()?;
                write_secret(&file, token.reveal())?;
                token
            }
        };
        anyhow::ensure!(
            token.0.len() >= MIN_TOKEN_CHARS && token.0.bytes().all(|b| b.is_ascii_graphic()),
            "{} must hold one token of at least {MIN_TOKEN_CHARS} ASCII characters; \
             remove the file to have a new one made",
            file.display()
        );
        let owner = token.hash();
        Ok(Self { owner, snapshot })
    }

    /// Only hashes are compared, so the time that it takes says nothing of a token.
    pub fn caller(&self, headers: &HeaderMap) -> Result<Caller, Unauthorized> {
        let hash = Digest::of([bearer(headers).ok_or(Unauthorized::NoToken)?.as_bytes()]);
        if hash == self.owner {
            return Ok(Caller::Owner);
        }
        let gate = self.snapshot.now().gate(&hash).cloned();
        gate.map(Caller::Gate).ok_or(Unauthorized::BadToken)
    }
}

/// RFC 6750 §2.1.
fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn call(folder: &Path, authorization: &str) -> Result<Caller, Unauthorized> {
        let headers = HeaderMap::from_iter([(AUTHORIZATION, authorization.parse().unwrap())]);
        let auth = Authenticator::open(folder, LiveSnapshot::default()).unwrap();
        auth.caller(&headers)
    }

    #[test]
    fn the_first_start_writes_a_private_token_that_later_starts_keep() {
        let folder = tempfile::tempdir().unwrap();
        let (folder, file) = (folder.path(), folder.path().join(OWNER_TOKEN_FILE));
        assert_eq!(call(folder, "Bearer guess"), Err(Unauthorized::BadToken));
        let token = fs::read_to_string(&file).unwrap().trim().to_owned();

        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(call(folder, &format!("bearer  {token}")), Ok(Caller::Owner));
        let basic = format!("Basic {token}");
        assert_eq!(call(folder, &basic), Err(Unauthorized::NoToken));

        fs::write(&file, format!("\u{feff}{token}\r\n")).unwrap();
        assert_eq!(call(folder, &format!("Bearer {token}")), Ok(Caller::Owner));
    }

    #[test]
    fn an_emptied_token_file_stops_the_start() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(OWNER_TOKEN_FILE), "\n").unwrap();

        let opened = Authenticator::open(folder.path(), LiveSnapshot::default());

        let error = opened.err().unwrap().to_string();
        assert!(error.contains("admin.token must hold one token"), "{error}");
    }
}
