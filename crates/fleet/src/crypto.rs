//! A fleet's cryptography. NATS, and whoever else can use it, is not trusted.
//!
//! Messages between one edge and the centre use HPKE (RFC 9180) with X25519, HKDF-SHA256 and
//! ChaCha20-Poly1305. A join request uses PSK mode, with the token's secret; others use Auth mode.
//! Replicated records go to a whole campus, so they are encrypted under the campus's key and signed
//! by the centre, which stops one edge from forging a record for the others. Relayed streams are
//! too many messages for HPKE, so they use a key that the centre gives each edge.

use anyhow::{Context, Result, anyhow, bail};
use aws_lc_rs::hmac;
use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use bytes::Bytes;
use hpke::aead::ChaCha20Poly1305;
use hpke::kdf::HkdfSha256;
use hpke::kem::X25519HkdfSha256 as X25519;
use hpke::{Deserializable, Kem, OpModeR, OpModeS, PskBundle, Serializable};
use menshen_access::replica::{Record, RecordVersion};
use menshen_access::{CampusId, Digest};
use menshen_store::{Db, Key, Store};
use serde::Serialize;
use serde::de::DeserializeOwned;
use zeroize::Zeroizing;

type PrivateKey = <X25519 as Kem>::PrivateKey;
type PublicKey = <X25519 as Kem>::PublicKey;

/// A message's first byte. The encapsulated key and the ciphertext follow.
const VERSION: u8 = 2;
const SIGNATURE_LEN: usize = 64;
const JOIN: &[u8] = b"join";

/// A message's purpose. Decryption succeeds only with the same label.
pub enum Label<'a> {
    JoinResponse,
    Request,
    /// Bound to the request's nonce, so that an old response cannot be replayed.
    Response(&'a [u8; 16]),
    Batch,
}

impl Label<'_> {
    fn to_bytes(&self) -> Vec<u8> {
        match self {
            Self::JoinResponse => b"welcome".into(),
            Self::Request => b"request".into(),
            Self::Response(nonce) => [&b"response"[..], *nonce].concat(),
            Self::Batch => b"batch".into(),
        }
    }
}

/// Authenticated encryption between one edge and the centre.
pub struct Channel {
    keypair: (PrivateKey, PublicKey),
    peer: PublicKey,
    serial: u32,
}

impl Channel {
    pub fn seal(&self, label: Label<'_>, message: &impl Serialize) -> Result<Bytes> {
        let mode = OpModeS::Auth(self.keypair.clone());
        seal(&mode, &self.peer, self.serial, &label.to_bytes(), message)
    }

    pub fn open<T: DeserializeOwned>(&self, label: Label<'_>, sealed: &[u8]) -> Result<T> {
        let mode = OpModeR::Auth(self.peer.clone());
        open(
            &mode,
            &self.keypair.0,
            self.serial,
            &label.to_bytes(),
            sealed,
        )
    }
}

fn info(serial: u32) -> Vec<u8> {
    [&b"menshen fleet"[..], &serial.to_be_bytes()].concat()
}

fn seal(
    mode: &OpModeS<'_, X25519>,
    to: &PublicKey,
    serial: u32,
    label: &[u8],
    message: &impl Serialize,
) -> Result<Bytes> {
    let plain = Zeroizing::new(rmp_serde::to_vec_named(message)?);
    let (key, ciphertext) = hpke::single_shot_seal::<ChaCha20Poly1305, HkdfSha256, _>(
        mode,
        to,
        &info(serial),
        &plain,
        label,
    )
    .map_err(|_| anyhow!("the peer's public key is invalid"))?;
    Ok([&[VERSION], &key.to_bytes()[..], &ciphertext]
        .concat()
        .into())
}

fn open<T: DeserializeOwned>(
    mode: &OpModeR<'_, X25519>,
    own: &PrivateKey,
    serial: u32,
    label: &[u8],
    sealed: &[u8],
) -> Result<T> {
    let Some(sealed) = sealed.strip_prefix(&[VERSION]) else {
        bail!("its sender runs another release; upgrade the centre, then each edge");
    };
    let decrypt = || {
        let (key, ciphertext) = sealed.split_first_chunk::<32>()?;
        let key = Deserializable::from_bytes(key).ok()?;
        hpke::single_shot_open::<ChaCha20Poly1305, HkdfSha256, _>(
            mode,
            own,
            &key,
            &info(serial),
            ciphertext,
            label,
        )
        .ok()
    };
    let plain = Zeroizing::new(decrypt().context("it is not sealed with the right key")?);
    Ok(rmp_serde::from_slice(&plain)?)
}

/// Derived from the store's keys, so a backup includes them.
pub struct NodeKeys {
    private: PrivateKey,
    pub public: [u8; 32],
    signing: Ed25519KeyPair,
    subjects: hmac::Key,
    relays: hmac::Key,
}

impl NodeKeys {
    pub async fn load(store: &Store) -> Result<Self> {
        let seeds = |db: &Db| {
            Ok([
                "fleet agreement",
                "fleet signing",
                "fleet subjects",
                "fleet relays",
            ]
            .map(|it| db.secret_for(it)))
        };
        let [private, signing, subjects, relays] = store.read(seeds).await?;
        let private = PrivateKey::from_bytes(&private)?;
        Ok(Self {
            public: X25519::sk_to_pk(&private).to_bytes().into(),
            signing: Ed25519KeyPair::from_seed_unchecked(&signing)?,
            subjects: hmac::Key::new(hmac::HMAC_SHA256, &subjects),
            relays: hmac::Key::new(hmac::HMAC_SHA256, &relays),
            private,
        })
    }

    pub fn channel(&self, peer: &[u8; 32], serial: u32) -> Result<Channel> {
        Ok(Channel {
            keypair: (self.private.clone(), PublicKey::from_bytes(&self.public)?),
            peer: PublicKey::from_bytes(peer)?,
            serial,
        })
    }

    /// Encrypts this edge's public key for the centre that issued the join token.
    pub fn seal_join(&self, centre: &[u8; 32], serial: u32, secret: &[u8; 32]) -> Result<Bytes> {
        let mode = OpModeS::Psk(PskBundle::new(secret, JOIN)?);
        seal(
            &mode,
            &PublicKey::from_bytes(centre)?,
            serial,
            JOIN,
            &self.public,
        )
    }

    /// Returns the joining edge's public key.
    pub fn open_join(&self, serial: u32, secret: &[u8; 32], sealed: &[u8]) -> Result<[u8; 32]> {
        let mode = OpModeR::Psk(PskBundle::new(secret, JOIN)?);
        open(&mode, &self.private, serial, JOIN, sealed)
    }

    /// A key that only the centre and this edge have.
    pub fn relay_key(&self, edge: &[u8; 32]) -> [u8; 32] {
        Digest::of([hmac::sign(&self.relays, edge).as_ref()]).0
    }

    pub fn verifying_key(&self) -> Vec<u8> {
        self.signing.public_key().as_ref().to_vec()
    }

    /// The same for every version of a record, so that each replaces the last. It differs by
    /// campus.
    pub fn record_subject(&self, campus: &CampusId, replica: &RecordVersion) -> String {
        let whole = Digest::of([
            campus.as_str().as_bytes(),
            replica.kind.as_str().as_bytes(),
            &replica.subject,
        ]);
        hex::encode(&hmac::sign(&self.subjects, &whole.0).as_ref()[..12])
    }

    pub fn seal_record(&self, campus: &CampusId, key: &Key, record: &Record) -> Result<Bytes> {
        let plain = Zeroizing::new(rmp_serde::to_vec_named(record)?);
        let sealed = key.seal("record", campus.as_str().as_bytes(), &plain)?;
        Ok([
            self.signing
                .sign(&signing_digest(campus, &sealed).0)
                .as_ref(),
            &sealed,
        ]
        .concat()
        .into())
    }
}

fn signing_digest(campus: &CampusId, sealed: &[u8]) -> Digest {
    Digest::of([campus.as_str().as_bytes(), sealed])
}

/// Returns `None` for an authentic record encrypted under another of the campus's keys. The centre
/// republishes such records.
pub fn open_record(
    campus: &CampusId,
    key: &Key,
    signer: &[u8],
    message: &[u8],
) -> Result<Option<Record>> {
    let (signature, sealed) = message
        .split_at_checked(SIGNATURE_LEN)
        .context("it is too short")?;
    let checked = UnparsedPublicKey::new(&ED25519, signer)
        .verify(&signing_digest(campus, sealed).0, signature);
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

    async fn secrets() -> NodeKeys {
        NodeKeys::load(&testing::open(|_| {}).1).await.unwrap()
    }

    #[tokio::test]
    async fn only_the_centre_makes_a_record_and_only_its_campus_reads_it() {
        let (centre, edge) = (secrets().await, secrets().await);
        let [north, south]: [CampusId; 2] = ["north", "south"].map(|it| it.parse().unwrap());
        let [key, other_key] = [[1; 32], [2; 32]].map(|it| Key::new(&it).unwrap());
        let replica = RecordVersion {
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
        let sent = centre.seal_record(&north, &key, &record).unwrap();
        let signer = centre.verifying_key();

        assert_eq!(
            open_record(&north, &key, &signer, &sent)
                .unwrap()
                .unwrap()
                .replica,
            record.replica
        );
        assert!(
            open_record(&north, &other_key, &signer, &sent)
                .unwrap()
                .is_none()
        );
        assert!(open_record(&south, &key, &signer, &sent).is_err());
        assert!(
            open_record(
                &north,
                &key,
                &signer,
                &edge.seal_record(&north, &key, &record).unwrap()
            )
            .is_err()
        );
        for at in 0..sent.len() {
            let mut changed = sent.to_vec();
            changed[at] ^= 1;
            assert!(open_record(&north, &key, &signer, &changed).is_err());
            assert!(open_record(&north, &key, &signer, &sent[..at]).is_err());
        }
    }

    #[tokio::test]
    async fn a_message_opens_only_from_its_sender_under_its_label() {
        let (centre, edge, other) = (secrets().await, secrets().await, secrets().await);
        let from = |sender: &NodeKeys| {
            sender
                .channel(&centre.public, 5)
                .unwrap()
                .seal(Label::Request, &7)
                .unwrap()
        };
        let (sealed, channel) = (from(&edge), centre.channel(&edge.public, 5).unwrap());

        assert_eq!(channel.open::<u8>(Label::Request, &sealed).unwrap(), 7);
        assert!(channel.open::<u8>(Label::Batch, &sealed).is_err());
        assert!(channel.open::<u8>(Label::Request, &from(&other)).is_err());
        for (reader, peer, serial) in [
            (&centre, edge.public, 6),
            (&other, edge.public, 5),
            (&edge, centre.public, 5),
            (&centre, [0; 32], 5),
        ] {
            let channel = reader.channel(&peer, serial).unwrap();
            assert!(channel.open::<u8>(Label::Request, &sealed).is_err());
        }
        let response = channel.seal(Label::Response(&[1; 16]), &8).unwrap();
        let open = |nonce| {
            edge.channel(&centre.public, 5)?
                .open::<u8>(Label::Response(nonce), &response)
        };
        assert_eq!(open(&[1; 16]).unwrap(), 8);
        assert!(open(&[2; 16]).is_err());
        let released = Key::new(&[1; 32]).unwrap().seal("ask", b"", b"").unwrap();
        let refusal = channel.open::<u8>(Label::Request, &released).unwrap_err();
        assert!(refusal.to_string().contains("another release"));
    }

    #[tokio::test]
    async fn a_join_request_needs_the_tokens_secret() {
        let (centre, edge) = (secrets().await, secrets().await);
        let sealed = edge.seal_join(&centre.public, 5, &[1; 32]).unwrap();

        assert_eq!(centre.open_join(5, &[1; 32], &sealed).unwrap(), edge.public);
        assert!(centre.open_join(5, &[2; 32], &sealed).is_err());
        assert!(centre.open_join(6, &[1; 32], &sealed).is_err());
    }

    /// Joined nodes have stored each other's public keys, which aws-lc computed.
    #[tokio::test]
    async fn the_public_key_is_the_one_that_the_first_release_stored() {
        use aws_lc_rs::agreement;
        let store = testing::open(|_| {}).1;
        let seed = store
            .read(|db: &Db| Ok(db.secret_for("fleet agreement")))
            .await
            .unwrap();
        let released = agreement::PrivateKey::from_private_key(&agreement::X25519, &seed).unwrap();

        assert_eq!(
            NodeKeys::load(&store).await.unwrap().public,
            released.compute_public_key().unwrap().as_ref()
        );
    }
}
