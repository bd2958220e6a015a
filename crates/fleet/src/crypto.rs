//! A fleet's cryptography. NATS, and whoever else can use it, is trusted with nothing.
//!
//! An edge and its centre share a key by X25519, under which all that the edge sends is sealed. A
//! record is sealed for its whole campus, so it is signed too: one edge cannot speak to the others.

use anyhow::{Context, Result, anyhow};
use aws_lc_rs::agreement::{PrivateKey, X25519};
use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use aws_lc_rs::{agreement, hmac};
use bytes::Bytes;
use menshen_access::replica::{Record, Replica};
use menshen_access::{CampusId, Digest};
use menshen_store::{Db, Key, Store};
use serde::Serialize;
use serde::de::DeserializeOwned;
use zeroize::Zeroizing;

const SIGNATURE: usize = 64;

/// It opens only as the same `what` of the same `owner`.
pub fn pack(key: &Key, (what, owner): (&str, &[u8]), message: &impl Serialize) -> Result<Bytes> {
    let plain = Zeroizing::new(rmp_serde::to_vec_named(message)?);
    Ok(key.seal(what, owner, &plain)?.into())
}

pub fn unpack<T: DeserializeOwned>(
    key: &Key,
    (what, owner): (&'static str, &[u8]),
    sealed: &[u8],
) -> Result<T> {
    let plain = key
        .open(what, owner, sealed)
        .ok()
        .context("it is not sealed with the right key")?;
    Ok(rmp_serde::from_slice(&plain)?)
}

/// They derive from the store's keys, so a backup has them.
pub struct Secrets {
    agreement: PrivateKey,
    pub public: [u8; 32],
    signing: Ed25519KeyPair,
    subjects: hmac::Key,
}

impl Secrets {
    pub async fn of(store: &Store) -> Result<Self> {
        let seeds = |db: &Db| {
            Ok(["fleet agreement", "fleet signing", "fleet subjects"].map(|it| db.secret_for(it)))
        };
        let [agreement, signing, subjects] = store.read(seeds).await?;
        let agreement = PrivateKey::from_private_key(&X25519, &agreement)?;
        Ok(Self {
            public: agreement.compute_public_key()?.as_ref().try_into()?,
            signing: Ed25519KeyPair::from_seed_unchecked(&signing)?,
            subjects: hmac::Key::new(hmac::HMAC_SHA256, &subjects),
            agreement,
        })
    }

    pub fn shared_with(&self, other: &[u8; 32], serial: u32) -> Result<Key> {
        let other = agreement::UnparsedPublicKey::new(&X25519, other);
        agreement::agree(
            &self.agreement,
            other,
            anyhow!("that is no public key"),
            |secret| {
                Ok(Key::new(
                    &Digest::of([b"menshen fleet", secret, &serial.to_be_bytes()]).0,
                )?)
            },
        )
    }

    pub fn signer(&self) -> Vec<u8> {
        self.signing.public_key().as_ref().to_vec()
    }

    /// The same for every version, so that each replaces the last. It differs by campus.
    pub fn subject_of(&self, campus: &CampusId, replica: &Replica) -> String {
        let whole = Digest::of([
            campus.as_str().as_bytes(),
            replica.kind.as_str().as_bytes(),
            &replica.subject,
        ]);
        hex::encode(&hmac::sign(&self.subjects, &whole.0).as_ref()[..12])
    }

    pub fn publish(&self, campus: &CampusId, key: &Key, record: &Record) -> Result<Bytes> {
        let sealed = pack(key, ("record", campus.as_str().as_bytes()), record)?;
        Ok([
            self.signing.sign(&signed(campus, &sealed).0).as_ref(),
            &sealed,
        ]
        .concat()
        .into())
    }
}

fn signed(campus: &CampusId, sealed: &[u8]) -> Digest {
    Digest::of([campus.as_str().as_bytes(), sealed])
}

/// `None` for the centre's record under another of the campus's keys, which is being sent again.
pub fn receive(
    campus: &CampusId,
    key: &Key,
    signer: &[u8],
    message: &[u8],
) -> Result<Option<Record>> {
    let (signature, sealed) = message
        .split_at_checked(SIGNATURE)
        .context("it is too short")?;
    let checked =
        UnparsedPublicKey::new(&ED25519, signer).verify(&signed(campus, sealed).0, signature);
    checked
        .ok()
        .context("the centre did not sign it for this campus")?;
    let plain = key.open("record", campus.as_str().as_bytes(), sealed).ok();
    Ok(plain
        .map(|plain| rmp_serde::from_slice(&plain))
        .transpose()?)
}

#[cfg(test)]
mod tests {
    use menshen_access::{RecordKind, RecordState};
    use menshen_store::testing;

    use super::*;

    async fn secrets() -> Secrets {
        Secrets::of(&testing::open(|_| {}).1).await.unwrap()
    }

    #[tokio::test]
    async fn only_the_centre_makes_a_record_and_only_its_campus_reads_it() {
        let (centre, edge) = (secrets().await, secrets().await);
        let [north, south]: [CampusId; 2] = ["north", "south"].map(|it| it.parse().unwrap());
        let [key, other_key] = [[1; 32], [2; 32]].map(|it| Key::new(&it).unwrap());
        let replica = Replica {
            kind: RecordKind::Gate,
            subject: vec![7; 16].into(),
            version: 1,
            state: RecordState::Erased,
            tag: 0,
        };
        let record = Record {
            replica,
            body: None,
        };
        let (sent, signer) = (
            centre.publish(&north, &key, &record).unwrap(),
            centre.signer(),
        );

        assert_eq!(
            receive(&north, &key, &signer, &sent)
                .unwrap()
                .unwrap()
                .replica,
            record.replica
        );
        assert!(
            receive(&north, &other_key, &signer, &sent)
                .unwrap()
                .is_none()
        );
        assert!(receive(&south, &key, &signer, &sent).is_err());
        assert!(
            receive(
                &north,
                &key,
                &signer,
                &edge.publish(&north, &key, &record).unwrap()
            )
            .is_err()
        );
        for at in 0..sent.len() {
            let mut changed = sent.to_vec();
            changed[at] ^= 1;
            assert!(receive(&north, &key, &signer, &changed).is_err());
            assert!(receive(&north, &key, &signer, &sent[..at]).is_err());
        }
    }

    #[tokio::test]
    async fn an_edges_key_is_its_own_and_the_centres() {
        let (centre, edge, other) = (secrets().await, secrets().await, secrets().await);
        let sealed = pack(
            &edge.shared_with(&centre.public, 5).unwrap(),
            ("ask", b""),
            &7,
        )
        .unwrap();
        let open = |key: Result<Key>, what| unpack::<u8>(&key?, (what, b""), &sealed);

        assert_eq!(open(centre.shared_with(&edge.public, 5), "ask").unwrap(), 7);
        assert!(open(centre.shared_with(&edge.public, 5), "answer").is_err());
        assert!(open(centre.shared_with(&edge.public, 6), "ask").is_err());
        assert!(open(other.shared_with(&centre.public, 5), "ask").is_err());
        assert!(open(centre.shared_with(&[0; 32], 5), "ask").is_err());
    }
}
