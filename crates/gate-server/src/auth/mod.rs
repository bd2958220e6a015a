//! Authenticates a caller: staff by an admin token or the owner's token in the data folder, and a
//! gate by its token or client certificate.

mod session;
mod ticket;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http::header::WWW_AUTHENTICATE;
use http::{HeaderValue, Request, StatusCode, Uri};
use jiff::Timestamp;
use menshen_access::{Digest, Gate, Grant, Right, Role, TokenId};
use menshen_exchange::headers::names::AUTHORIZATION;
use menshen_exchange::headers::{Value, bearer_token};
use menshen_exchange::{ClientCertificate, Problem};
use menshen_recognition::{LiveSnapshot, Snapshot};
use menshen_runtime::token::Token;
use menshen_store::StoreError;
pub use session::{SESSION_LIFETIME, SessionKey, SignInLink};
pub use ticket::Ticket;
use ticket::TicketIssuer;

/// The hash of a request's credential. A token takes precedence over a certificate.
#[derive(Clone, Copy)]
pub enum CallerCredential {
    None,
    Token(Digest),
    Certificate(Digest),
}

impl CallerCredential {
    pub fn from_request(request: &menshen_exchange::Request) -> Self {
        Self::new(
            request.headers().get(AUTHORIZATION).map(Value::as_bytes),
            request.extensions().get(),
        )
    }

    /// For the admin API.
    pub fn from_http<B>(request: &Request<B>) -> Self {
        Self::new(
            request
                .headers()
                .get(AUTHORIZATION.as_str())
                .map(HeaderValue::as_bytes),
            request.extensions().get(),
        )
    }

    fn new(authorization: Option<&[u8]>, certificate: Option<&ClientCertificate>) -> Self {
        match (authorization.and_then(bearer_token), certificate) {
            (Some(token), _) => Self::Token(Digest::of([token.as_bytes()])),
            (None, Some(ClientCertificate(hash))) => Self::Certificate(Digest(*hash)),
            (None, None) => Self::None,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
#[expect(
    clippy::large_enum_variant,
    reason = "a box would cost each attempt an allocation"
)]
pub enum Caller {
    Staff(Grant),
    Gate(Gate),
}

impl Caller {
    pub fn may_follow_events(&self) -> bool {
        match self {
            Self::Staff(grant) => !matches!(grant.role, Role::Enroller | Role::Monitor),
            Self::Gate(gate) => gate.rights.contains(&Right::Events),
        }
    }

    /// Whether an event stream that the caller opened earlier may continue.
    pub fn may_still_follow_events(&self, now: &Snapshot) -> bool {
        match self {
            Self::Staff(grant) if grant.id == TokenId::owner() => true,
            Self::Staff(grant) => {
                now.grant(&grant.token_hash).is_some() && Timestamp::now() < grant.expires_at
            }
            Self::Gate(gate) => now.gate(&gate.token_hash).is_some_and(|it| {
                let is_certified = gate.certificate.is_none() || it.certificate == gate.certificate;
                it.zone == gate.zone && it.rights.contains(&Right::Events) && is_certified
            }),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub enum Unauthorized {
    #[error("send a token, as \"Authorization: Bearer TOKEN\"")]
    NoToken,
    #[error("the token is not valid here: it is wrong, has expired, or was revoked")]
    BadToken,
    #[error("the certificate is no gate's here: it has expired, was replaced, or was revoked")]
    BadCertificate,
    #[error("the ticket is wrong or has expired; ask for a new one")]
    BadTicket,
    #[error("the session has ended; sign in again")]
    BadSession,
    #[error("a link works once, for 15 minutes; `menshen console` prints a new one")]
    BadLink,
    /// Not a 401, at which a gate would take itself for revoked and wipe its offline replica.
    #[error(
        "this edge is new, restored or revoked, so it knows no gates or tokens; use another node"
    )]
    NotSynced,
}

impl From<Unauthorized> for Problem {
    fn from(error: Unauthorized) -> Self {
        let (status, code) = match error {
            Unauthorized::NotSynced => (StatusCode::SERVICE_UNAVAILABLE, "not_synced"),
            _ => (StatusCode::UNAUTHORIZED, "unauthorized"),
        };
        Self::new(status, code, error.to_string())
    }
}

impl Unauthorized {
    pub fn into_response<B: From<bytes::Bytes>>(self) -> http::Response<B> {
        let mut response = Problem::from(self).into_response();
        let challenge = HeaderValue::from_static("Bearer");
        response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
        response
    }
}

#[derive(Clone)]
pub struct Authenticator {
    owner: Digest,
    snapshot: LiveSnapshot,
    tickets: Arc<TicketIssuer>,
    /// False while this node is an edge without its campus's records.
    pub has_synced: Arc<AtomicBool>,
}

impl Authenticator {
    /// Reads the owner's token, writing one first if there is none.
    pub fn open(data_dir: &Path, snapshot: LiveSnapshot) -> anyhow::Result<Self> {
        let token = Token::load_or_create_owner(data_dir)?;
        Ok(Self {
            owner: Digest::of_token(token.reveal()),
            snapshot,
            tickets: Arc::new(TicketIssuer::new()?),
            has_synced: Arc::new(true.into()),
        })
    }

    pub fn owner_hash(&self) -> Digest {
        self.owner
    }

    /// Only hashes are compared, so timing reveals nothing about a token.
    pub fn authenticate(&self, credential: CallerCredential) -> Result<Caller, Unauthorized> {
        match credential {
            CallerCredential::None => Err(Unauthorized::NoToken),
            CallerCredential::Token(hash) => self.caller_by_token(hash),
            CallerCredential::Certificate(hash) => {
                (self.snapshot.read(|now| now.certified_gate(&hash).cloned()))
                    .filter(|gate| {
                        gate.certificate
                            .is_some_and(|it| Timestamp::now() < it.until)
                    })
                    .map(Caller::Gate)
                    .ok_or_else(|| self.unknown(Unauthorized::BadCertificate))
            }
        }
    }

    /// Only the event feed accepts a ticket in place of a token.
    pub fn authenticate_subscriber(
        &self,
        uri: &Uri,
        credential: CallerCredential,
    ) -> Result<Caller, Unauthorized> {
        let mut query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        let Some((_, ticket)) = query.find(|(name, _)| name == "ticket") else {
            return self.authenticate(credential);
        };
        let hash = self.tickets.redeem(&ticket, Timestamp::now());
        self.caller_by_token(hash.ok_or(Unauthorized::BadTicket)?)
    }

    pub fn issue_ticket(&self, caller: &Caller) -> Result<Ticket, StoreError> {
        let hash = match caller {
            Caller::Staff(grant) => grant.token_hash,
            Caller::Gate(gate) => gate.token_hash,
        };
        self.tickets.issue(hash, Timestamp::now())
    }

    fn caller_by_token(&self, token_hash: Digest) -> Result<Caller, Unauthorized> {
        if token_hash == self.owner {
            return Ok(Caller::Staff(Grant::owner(token_hash)));
        }
        let holder = self.snapshot.read(|now| match now.gate(&token_hash) {
            Some(gate) => Some(Caller::Gate(gate.clone())),
            None => (now.grant(&token_hash))
                .filter(|grant| Timestamp::now() < grant.expires_at)
                .map(|grant| Caller::Staff(grant.clone())),
        });
        holder.ok_or_else(|| self.unknown(Unauthorized::BadToken))
    }

    fn unknown(&self, error: Unauthorized) -> Unauthorized {
        match self.has_synced.load(Ordering::Relaxed) {
            true => error,
            false => Unauthorized::NotSynced,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use menshen_runtime::token::OWNER_TOKEN_FILE;

    use super::*;

    fn call(folder: &Path, authorization: &str) -> Result<Caller, Unauthorized> {
        let request = Request::builder().header("authorization", authorization);
        let auth = Authenticator::open(folder, LiveSnapshot::default()).unwrap();
        auth.authenticate(CallerCredential::from_http(&request.body(()).unwrap()))
    }

    #[test]
    fn the_first_start_writes_a_private_token_that_later_starts_keep() {
        let folder = tempfile::tempdir().unwrap();
        let (folder, file) = (folder.path(), folder.path().join(OWNER_TOKEN_FILE));
        assert_eq!(call(folder, "Bearer guess"), Err(Unauthorized::BadToken));
        let token = fs::read_to_string(&file).unwrap().trim().to_owned();

        let owner = Ok(Caller::Staff(Grant::owner(Digest::of([token.as_bytes()]))));
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(call(folder, &format!("bearer  {token}")), owner);
        let basic = format!("Basic {token}");
        assert_eq!(call(folder, &basic), Err(Unauthorized::NoToken));

        fs::write(&file, format!("\u{feff}{token}\r\n")).unwrap();
        assert_eq!(call(folder, &format!("Bearer {token}")), owner);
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
