//! Encryption at rest. The master key seals other keys only, so changing it never touches a photo.
//!
//! A sealed value is the byte 1, a random 12-byte nonce, and AES-256-GCM's ciphertext and tag. Its
//! associated data says what it is and whose, so that it cannot be moved to another row.

use std::fs;
use std::path::{Path, PathBuf};

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hmac;
use aws_lc_rs::signature::Ed25519KeyPair;
use menshen_access::Digest;
use rusqlite::{Connection, OptionalExtension};
use zeroize::Zeroizing;

use crate::{StoreError, read_secret, write_secret};

const SEALED_VERSION: u8 = 1;
const LOOKUP_KEY: &str = "lookup key";
const AUDIT_KEY: &str = "audit key";
const CODE_KEY: &str = "code key";
pub(super) const STORE_KEYS: [&str; 3] = [LOOKUP_KEY, AUDIT_KEY, CODE_KEY];

pub fn random<const N: usize>() -> Result<[u8; N], StoreError> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| StoreError::Crypto)?;
    Ok(bytes)
}

pub struct Key {
    cipher: LessSafeKey,
    bytes: Zeroizing<[u8; 32]>,
}

impl Key {
    pub fn new(bytes: &[u8]) -> Result<Self, StoreError> {
        let key = UnboundKey::new(&AES_256_GCM, bytes).map_err(|_| StoreError::Crypto)?;
        let bytes = Zeroizing::new(bytes.try_into().map_err(|_| StoreError::Crypto)?);
        Ok(Self {
            cipher: LessSafeKey::new(key),
            bytes,
        })
    }

    /// The format of a key file.
    pub(crate) fn to_hex(&self) -> Zeroizing<String> {
        Zeroizing::new(hex::encode(self.bytes.as_slice()))
    }

    /// `None` if there is no such file.
    pub fn read(file: &Path) -> Result<Option<Self>, StoreError> {
        let Some(text) = read_secret(file)? else {
            return Ok(None);
        };
        let bytes = Zeroizing::new(hex::decode(text.as_str()).unwrap_or_default());
        let wrong = |_| StoreError::NotAKey(file.to_owned());
        Self::new(&bytes).map(Some).map_err(wrong)
    }

    /// The file is on disk before the key can be used.
    pub fn read_or_create(file: &Path) -> Result<Self, StoreError> {
        if let Some(key) = Self::read(file)? {
            return Ok(key);
        }
        let key = Self::new(&*Zeroizing::new(random::<32>()?))?;
        write_secret(file, &key.to_hex())?;
        Ok(key)
    }

    pub fn seal(&self, what: &str, owner: &[u8], plain: &[u8]) -> Result<Vec<u8>, StoreError> {
        let nonce = random::<NONCE_LEN>()?;
        let mut sealed = [&[SEALED_VERSION], &nonce[..], plain].concat();
        let tag = self
            .cipher
            .seal_in_place_separate_tag(
                Nonce::assume_unique_for_key(nonce),
                associated_data(what, owner),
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
            let (nonce, rest) = sealed
                .strip_prefix(&[SEALED_VERSION])?
                .split_first_chunk()?;
            let nonce = Nonce::assume_unique_for_key(*nonce);
            let mut plain = Zeroizing::new(rest.to_vec());
            let opened = self
                .cipher
                .open_in_place(nonce, associated_data(what, owner), &mut plain);
            let length = opened.ok()?.len();
            plain.truncate(length);
            Some(plain)
        };
        open().ok_or(StoreError::Damaged(what))
    }
}

fn associated_data(what: &str, owner: &[u8]) -> Aad<Vec<u8>> {
    Aad::from([what.as_bytes(), &[0], owner].concat())
}

/// Where a rotation keeps the new key until the store is sealed under it.
pub(super) fn next_key_file(file: &Path) -> PathBuf {
    file.with_added_extension("next")
}

pub(super) struct Keyring {
    pub master: Key,
    pub codes: Ed25519KeyPair,
    lookup: hmac::Key,
    audit: hmac::Key,
}

impl Keyring {
    /// Creates a master key only for a store with nothing sealed yet, and returns whether it is
    /// such a store. The caller holds the write lock, so two first starts cannot each create one.
    pub fn unlock(sql: &Connection, file: &Path) -> Result<(Self, bool), StoreError> {
        let find = |name: &str| {
            let find = "SELECT sealed FROM store_keys WHERE name = ?";
            (sql.query_row(find, [name], |row| row.get::<_, Vec<u8>>(0))).optional()
        };
        let sample = find(LOOKUP_KEY)?;
        let master = match &sample {
            Some(sample) => matching_master_key(file, sample)?,
            None => {
                let master = Key::read_or_create(file)?;
                for name in STORE_KEYS {
                    let sealed = master.seal(name, &[], &*Zeroizing::new(random::<32>()?))?;
                    sql.execute("INSERT INTO store_keys VALUES (?, ?)", (name, sealed))?;
                }
                master
            }
        };
        let open = |name| master.open(name, &[], &find(name)?.unwrap_or_default());
        let keys = Self {
            lookup: hmac::Key::new(hmac::HMAC_SHA256, &open(LOOKUP_KEY)?),
            audit: hmac::Key::new(hmac::HMAC_SHA256, &open(AUDIT_KEY)?),
            codes: Ed25519KeyPair::from_seed_unchecked(&open(CODE_KEY)?)
                .map_err(|_| StoreError::Crypto)?,
            master,
        };
        Ok((keys, sample.is_none()))
    }

    /// A blind index, to find a row by a value that is not stored in the clear.
    pub fn lookup(&self, what: &str, value: &[u8]) -> Vec<u8> {
        mac(&self.lookup, [what.as_bytes(), value]).0.to_vec()
    }

    pub fn audit_mac<'a>(&self, parts: impl IntoIterator<Item = &'a [u8]>) -> Digest {
        mac(&self.audit, parts)
    }
}

fn mac<'a>(key: &hmac::Key, parts: impl IntoIterator<Item = &'a [u8]>) -> Digest {
    let mut mac = [0; 32];
    mac.copy_from_slice(hmac::sign(key, &Digest::of(parts).0).as_ref());
    Digest(mac)
}

/// Also completes a rotation that was interrupted after its commit.
fn matching_master_key(file: &Path, sample: &[u8]) -> Result<Key, StoreError> {
    let fits = |key: &Key| key.open(LOOKUP_KEY, &[], sample).is_ok();
    let (file, next) = (file.to_owned(), next_key_file(file));
    match Key::read(&file)? {
        None => Err(StoreError::MissingKey { file }),
        Some(key) if fits(&key) => Ok(key),
        Some(_) => match Key::read(&next).ok().flatten().filter(fits) {
            Some(key) => (fs::rename(&next, &file).map(|()| key))
                .map_err(|cause| StoreError::file(&file, cause)),
            None => Err(StoreError::WrongKey { file }),
        },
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
