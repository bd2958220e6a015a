//! A one-minute substitute for a token, for a browser's `EventSource`, which cannot send headers.
//! It is the token's hash and an expiry, encrypted under a per-process key.

use aws_lc_rs::aead::{AES_256_GCM, Aad, Nonce, RandomizedNonceKey};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;
use menshen_access::Digest;
use menshen_store::{StoreError, random};
use serde::Serialize;
use utoipa::ToSchema;

/// Short, because a ticket ends up in URLs, and so in histories and other proxies' logs.
const LIFETIME_SECONDS: i64 = 60;

#[derive(Serialize, ToSchema)]
pub struct Ticket {
    ticket: String,
    /// The stream must be opened by this time. It may stay open longer.
    expires_at: Timestamp,
}

pub struct TicketIssuer(RandomizedNonceKey);

impl TicketIssuer {
    pub fn new() -> Result<Self, StoreError> {
        let key = RandomizedNonceKey::new(&AES_256_GCM, &random::<32>()?);
        key.map(Self).map_err(|_| StoreError::Crypto)
    }

    pub fn issue(&self, token_hash: Digest, now: Timestamp) -> Result<Ticket, StoreError> {
        let expires = now.as_second() + LIFETIME_SECONDS;
        let mut sealed = [&token_hash.0[..], &expires.to_be_bytes()].concat();
        let nonce = self.0.seal_in_place_append_tag(Aad::empty(), &mut sealed);
        let nonce = nonce.map_err(|_| StoreError::Crypto)?;
        Ok(Ticket {
            ticket: URL_SAFE_NO_PAD.encode([&nonce.as_ref()[..], &sealed].concat()),
            expires_at: Timestamp::from_second(expires).unwrap_or(now),
        })
    }

    pub fn redeem(&self, ticket: &str, now: Timestamp) -> Option<Digest> {
        let mut bytes = URL_SAFE_NO_PAD.decode(ticket).ok()?;
        let (nonce, sealed) = bytes.split_first_chunk_mut()?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let plain = self.0.open_in_place(nonce, Aad::empty(), sealed).ok()?;
        let (hash, expires) = plain.split_first_chunk()?;
        (now.as_second() < i64::from_be_bytes(expires.try_into().ok()?)).then_some(Digest(*hash))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_holds_for_a_minute_and_only_where_it_was_issued() {
        let (tickets, hash) = (TicketIssuer::new().unwrap(), Digest([7; 32]));
        let at = |second| Timestamp::from_second(second).unwrap();
        let Ticket { ticket, .. } = tickets.issue(hash, at(100)).unwrap();

        assert_eq!(tickets.redeem(&ticket, at(159)), Some(hash));
        assert_eq!(tickets.redeem(&ticket, at(160)), None);
        assert_eq!(TicketIssuer::new().unwrap().redeem(&ticket, at(100)), None);
        for length in 0..ticket.len() {
            assert_eq!(tickets.redeem(&ticket[..length], at(100)), None);
        }
    }
}
