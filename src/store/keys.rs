//! Encryption at rest. The master key seals other keys only, so changing it never touches a photo.
//!
//! A sealed value is the byte 1, a random 12-byte nonce, and AES-256-GCM's ciphertext and tag. Its
//! associated data says what it is and whose, so that it cannot be moved to another row.

use std::path::Path;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hmac;
use rusqlite::{Connection, OptionalExtension};
use zeroize::Zeroizing;

use super::{PersonId, StoreError, read_secret, write_secret};

const MASTER_KEY_FILE: &str = "master.key";
const SEALED_FORM: u8 = 1;
const LOOKUP_KEY: &str = "lookup key";

pub fn random<const N: usize>() -> Result<[u8; N], StoreError> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| StoreError::Crypto)?;
    Ok(bytes)
}

pub(super) struct Key(LessSafeKey);

impl Key {
    pub fn new(bytes: &[u8]) -> Result<Self, StoreError> {
        let key = UnboundKey::new(&AES_256_GCM, bytes).map_err(|_| StoreError::Crypto)?;
        Ok(Self(LessSafeKey::new(key)))
    }

    pub fn seal(&self, what: &str, owner: &[u8], plain: &[u8]) -> Result<Vec<u8>, StoreError> {
        let nonce = random::<NONCE_LEN>()?;
        let mut sealed = [&[SEALED_FORM], &nonce[..], plain].concat();
        let tag = self
            .0
            .seal_in_place_separate_tag(
                Nonce::assume_unique_for_key(nonce),
                label(what, owner),
                &mut sealed[1 + NONCE_LEN..],
            )
            .map_err(|_| StoreError::Crypto)?;
        sealed.extend_from_slice(tag.as_ref());
        Ok(sealed)
    }

    pub fn open(
        &self,
        what: &'static str,
        owner: &[u8],
        sealed: &[u8],
    ) -> Result<Zeroizing<Vec<u8>>, StoreError> {
        let open = || {
            let (nonce, rest) = sealed.strip_prefix(&[SEALED_FORM])?.split_first_chunk()?;
            let nonce = Nonce::assume_unique_for_key(*nonce);
            let mut plain = Zeroizing::new(rest.to_vec());
            let opened = self.0.open_in_place(nonce, label(what, owner), &mut plain);
            let length = opened.ok()?.len();
            plain.truncate(length);
            Some(plain)
        };
        open().ok_or(StoreError::Damaged(what))
    }
}

fn label(what: &str, owner: &[u8]) -> Aad<Vec<u8>> {
    Aad::from([what.as_bytes(), &[0], owner].concat())
}

pub(super) struct Keyring {
    pub master: Key,
    lookup: hmac::Key,
}

impl Keyring {
    /// Only a store that has nothing sealed yet gets a new master key. The caller holds the write
    /// lock, so two first starts cannot each make one.
    pub fn unlock(sql: &Connection, folder: &Path) -> Result<Self, StoreError> {
        let file = folder.join(MASTER_KEY_FILE);
        let find = "SELECT sealed FROM store_keys WHERE name = ?";
        let sealed: Option<Vec<u8>> = sql
            .query_row(find, [LOOKUP_KEY], |row| row.get(0))
            .optional()?;

        let text = match read_secret(&file)? {
            Some(text) => text,
            None if sealed.is_some() => return Err(StoreError::MissingKey { file }),
            None => {
                let text = Zeroizing::new(hex::encode(random::<32>()?));
                write_secret(&file, &text)?;
                text
            }
        };
        let wrong = || StoreError::WrongKey { file: file.clone() };
        let bytes = Zeroizing::new(hex::decode(text.as_str()).map_err(|_| wrong())?);
        let master = Key::new(&bytes).map_err(|_| wrong())?;

        let lookup = match sealed {
            Some(sealed) => master.open(LOOKUP_KEY, &[], &sealed).map_err(|_| wrong())?,
            None => {
                let key = Zeroizing::new(random::<32>()?.to_vec());
                let insert = "INSERT INTO store_keys (name, sealed) VALUES (?, ?)";
                sql.execute(insert, (LOOKUP_KEY, master.seal(LOOKUP_KEY, &[], &key)?))?;
                key
            }
        };
        let lookup = hmac::Key::new(hmac::HMAC_SHA256, &lookup);
        Ok(Self { master, lookup })
    }

    /// Finds a person's row without their id being on disk in the clear.
    pub fn lookup(&self, id: &PersonId) -> Vec<u8> {
        let tag = hmac::sign(&self.lookup, id.as_str().as_bytes());
        tag.as_ref().to_vec()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sealed_value_opens_only_whole_under_its_key_and_in_its_place() {
        let key = Key::new(&[7; 32]).unwrap();
        let sealed = key.seal("template", b"ann", b"secret").unwrap();

        assert_eq!(*key.open("template", b"ann", &sealed).unwrap(), b"secret");
        assert!(key.open("template", b"bob", &sealed).is_err());
        assert!(key.open("crop", b"ann", &sealed).is_err());
        let other = Key::new(&[8; 32]).unwrap();
        assert!(other.open("template", b"ann", &sealed).is_err());
        for at in 0..sealed.len() {
            let mut altered = sealed.clone();
            altered[at] ^= 1;
            assert!(key.open("template", b"ann", &altered).is_err());
            assert!(key.open("template", b"ann", &sealed[..at]).is_err());
        }
    }
}
