//! Cards and QR codes, and whose they are.
//!
//! A code is `MSN1` and, in base64url, a person's opaque key, the serial of their codes, its expiry
//! in seconds, and an Ed25519 signature of those. It names nobody to whoever scans it.

use aws_lc_rs::signature::{ED25519, KeyPair, UnparsedPublicKey};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Buf;
use jiff::Timestamp;
use menshen_access::{CODE_PREFIX, Card, Credential, CredentialKind, Person, PersonKey, Reason};

use crate::error::default_if_damaged;
use crate::{Db, StoreError};

const SIGNED_BYTES: usize = 16 + 4 + 8;

impl Db {
    pub fn card_holder(&self, card: &Card) -> Result<Option<PersonKey>, StoreError> {
        let sql = "SELECT person FROM cards WHERE lookup = ?";
        self.query_optional(sql, [self.card_lookup(card)], |row| row.get(0))
    }

    pub(super) fn card_lookup(&self, card: &Card) -> Vec<u8> {
        self.keys.lookup("card", card.normalized().as_bytes())
    }

    pub fn sign_code(&self, person: &Person, expires_at: Timestamp) -> String {
        let signed = [
            &person.key.0[..],
            &person.profile.code_serial.to_be_bytes(),
            &expires_at.as_second().to_be_bytes(),
        ]
        .concat();
        let code = [&signed, self.keys.codes.sign(&signed).as_ref()].concat();
        format!("{CODE_PREFIX}{}", URL_SAFE_NO_PAD.encode(code))
    }

    /// Returns the holder, or the reason to deny along with the person concerned, if known.
    pub fn credential_holder(
        &self,
        credential: &Credential,
        at: Timestamp,
    ) -> Result<Result<PersonKey, (Reason, Option<PersonKey>)>, StoreError> {
        let text = credential.text.trim();
        if credential.kind == CredentialKind::Card {
            let Some((card, holder)) = self.read_card(text)? else {
                return Ok(Err((Reason::UnknownCard, None)));
            };
            let person = default_if_damaged(self.person(holder))?;
            return Ok(
                match person.is_some_and(|it| card.is_among(&it.profile.lost_cards)) {
                    true => Err((Reason::Revoked, Some(holder))),
                    false => Ok(holder),
                },
            );
        }
        let Some((key, serial, expires)) = self.read_code(text, &self.code_key()?) else {
            return Ok(Err((Reason::BadCode, None)));
        };
        Ok(match default_if_damaged(self.person(key))? {
            Some(person) if person.profile.code_serial != serial => {
                Err((Reason::Revoked, Some(key)))
            }
            Some(_) if at.as_second() >= expires => Err((Reason::CodeExpired, Some(key))),
            Some(_) => Ok(key),
            None => Err((Reason::Revoked, None)),
        })
    }

    fn read_card(&self, text: &str) -> Result<Option<(Card, PersonKey)>, StoreError> {
        let Ok(card) = text.parse() else {
            return Ok(None);
        };
        Ok(self.card_holder(&card)?.map(|holder| (card, holder)))
    }

    /// The public key for QR codes. An edge uses its centre's.
    pub fn code_key(&self) -> Result<Vec<u8>, StoreError> {
        let own = || self.keys.codes.public_key().as_ref().to_vec();
        Ok(self
            .replica_state()?
            .map_or_else(own, |replica_state| replica_state.code_key))
    }

    fn read_code(&self, text: &str, key: &[u8]) -> Option<(PersonKey, u32, i64)> {
        let bytes = URL_SAFE_NO_PAD
            .decode(text.strip_prefix(CODE_PREFIX)?)
            .ok()?;
        let (signed, signature) = bytes.split_at_checked(SIGNED_BYTES)?;
        let public = UnparsedPublicKey::new(&ED25519, key);
        public.verify(signed, signature).ok()?;
        let (key, mut rest) = signed.split_first_chunk()?;
        Some((PersonKey(*key), rest.get_u32(), rest.get_i64()))
    }
}
