//! AES-GCM from ring, for processors with vector AES but no AVX-512, such as Zen 3. aws-lc has no
//! code for those, and takes twice as long. Everything else in a handshake stays with aws-lc.

use std::sync::LazyLock;

use ring::aead::{self, Aad, LessSafeKey, UnboundKey};
use rustls::crypto::aws_lc_rs::DEFAULT_CIPHER_SUITES;
use rustls::crypto::cipher::{
    AeadKey, InboundOpaqueMessage, InboundPlainMessage, Iv, MessageDecrypter, MessageEncrypter,
    Nonce, OutboundOpaqueMessage, OutboundPlainMessage, PrefixedPayload, Tls13AeadAlgorithm,
    UnsupportedOperationError, make_tls13_aad,
};
use rustls::quic::{self, HeaderProtectionKey, PacketKey, Tag};
use rustls::{
    CipherSuite, CipherSuiteCommon, ConnectionTrafficSecrets, ContentType, Error, ProtocolVersion,
    SupportedCipherSuite, Tls13CipherSuite,
};

const TAG_LENGTH: usize = 16;

/// The default suites, each on the library that is faster on this processor.
pub fn cipher_suites() -> &'static [SupportedCipherSuite] {
    static SUITES: LazyLock<Vec<SupportedCipherSuite>> = LazyLock::new(|| {
        let faster = |suite: &SupportedCipherSuite| {
            is_ring_faster()
                .then(|| on_ring(*suite))
                .flatten()
                .unwrap_or(*suite)
        };
        DEFAULT_CIPHER_SUITES.iter().map(faster).collect()
    });
    &SUITES
}

fn is_ring_faster() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("vaes") && !is_x86_feature_detected!("avx512f");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

fn on_ring(suite: SupportedCipherSuite) -> Option<SupportedCipherSuite> {
    let algorithm = match suite.suite() {
        CipherSuite::TLS13_AES_128_GCM_SHA256 => &aead::AES_128_GCM,
        CipherSuite::TLS13_AES_256_GCM_SHA384 => &aead::AES_256_GCM,
        _ => return None,
    };
    let standard = suite.tls13()?;
    let cipher = &*Box::leak(Box::new(Cipher {
        algorithm,
        standard: standard.quic?,
    }));
    Some(SupportedCipherSuite::Tls13(Box::leak(Box::new(
        Tls13CipherSuite {
            common: CipherSuiteCommon { ..standard.common },
            hkdf_provider: standard.hkdf_provider,
            aead_alg: cipher,
            quic: Some(cipher),
        },
    ))))
}

struct Cipher {
    algorithm: &'static aead::Algorithm,
    /// For header protection.
    standard: &'static dyn quic::Algorithm,
}

impl Cipher {
    fn key(&self, key: AeadKey, iv: Iv) -> Box<Key> {
        let key = UnboundKey::new(self.algorithm, key.as_ref())
            .expect("rustls derives keys of our length");
        Box::new(Key(LessSafeKey::new(key), iv))
    }
}

impl Tls13AeadAlgorithm for Cipher {
    fn encrypter(&self, key: AeadKey, iv: Iv) -> Box<dyn MessageEncrypter> {
        self.key(key, iv)
    }

    fn decrypter(&self, key: AeadKey, iv: Iv) -> Box<dyn MessageDecrypter> {
        self.key(key, iv)
    }

    fn key_len(&self) -> usize {
        self.algorithm.key_len()
    }

    fn extract_keys(
        &self,
        _: AeadKey,
        _: Iv,
    ) -> Result<ConnectionTrafficSecrets, UnsupportedOperationError> {
        Err(UnsupportedOperationError)
    }
}

impl quic::Algorithm for Cipher {
    fn packet_key(&self, key: AeadKey, iv: Iv) -> Box<dyn PacketKey> {
        self.key(key, iv)
    }

    fn header_protection_key(&self, key: AeadKey) -> Box<dyn HeaderProtectionKey> {
        self.standard.header_protection_key(key)
    }

    fn aead_key_len(&self) -> usize {
        self.algorithm.key_len()
    }
}

struct Key(LessSafeKey, Iv);

impl Key {
    fn nonce(&self, number: u64) -> aead::Nonce {
        aead::Nonce::assume_unique_for_key(Nonce::new(&self.1, number).0)
    }
}

impl PacketKey for Key {
    fn encrypt_in_place(
        &self,
        number: u64,
        header: &[u8],
        payload: &mut [u8],
    ) -> Result<Tag, Error> {
        let tag = self
            .0
            .seal_in_place_separate_tag(self.nonce(number), Aad::from(header), payload);
        Ok(tag.map_err(|_| Error::EncryptError)?.as_ref().into())
    }

    fn decrypt_in_place<'a>(
        &self,
        number: u64,
        header: &[u8],
        payload: &'a mut [u8],
    ) -> Result<&'a [u8], Error> {
        let plain = self
            .0
            .open_in_place(self.nonce(number), Aad::from(header), payload);
        Ok(plain.map_err(|_| Error::DecryptError)?)
    }

    fn tag_len(&self) -> usize {
        TAG_LENGTH
    }

    /// RFC 9001 §6.6, as is the next.
    fn confidentiality_limit(&self) -> u64 {
        1 << 23
    }

    fn integrity_limit(&self) -> u64 {
        1 << 52
    }
}

/// RFC 8446 §5.2.
impl MessageEncrypter for Key {
    fn encrypt(
        &mut self,
        message: OutboundPlainMessage<'_>,
        number: u64,
    ) -> Result<OutboundOpaqueMessage, Error> {
        let length = self.encrypted_payload_len(message.payload.len());
        let mut record = PrefixedPayload::with_capacity(length);
        record.extend_from_chunks(&message.payload);
        record.extend_from_slice(&[message.typ.into()]);
        let tag = self.encrypt_in_place(number, &make_tls13_aad(length), record.as_mut())?;
        record.extend_from_slice(tag.as_ref());
        Ok(OutboundOpaqueMessage::new(
            ContentType::ApplicationData,
            ProtocolVersion::TLSv1_2,
            record,
        ))
    }

    fn encrypted_payload_len(&self, plain: usize) -> usize {
        plain + 1 + TAG_LENGTH
    }
}

impl MessageDecrypter for Key {
    fn decrypt<'a>(
        &mut self,
        mut record: InboundOpaqueMessage<'a>,
        number: u64,
    ) -> Result<InboundPlainMessage<'a>, Error> {
        let header = make_tls13_aad(record.payload.len());
        let length = self
            .decrypt_in_place(number, &header, &mut record.payload)?
            .len();
        record.payload.truncate(length);
        record.into_tls13_unpadded_message()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use rustls::crypto::aws_lc_rs::cipher_suite::TLS13_AES_256_GCM_SHA384;

    use super::*;

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn records_and_packets_are_those_of_aws_lc_and_a_changed_one_is_refused(
            (key, iv, number) in any::<([u8; 32], [u8; 12], u64)>(),
            plain in prop::collection::vec(any::<u8>(), 0..200),
            damage in any::<prop::sample::Index>(),
        ) {
            let suites = [on_ring(TLS13_AES_256_GCM_SHA384).unwrap(), TLS13_AES_256_GCM_SHA384].map(|it| it.tls13().unwrap());
            let [ours, theirs] = suites.map(|suite| {
                let (typ, version) = (ContentType::ApplicationData, ProtocolVersion::TLSv1_2);
                let message = OutboundPlainMessage { typ, version, payload: plain[..].into() };
                let record = suite.aead_alg.encrypter(key.into(), iv.into()).encrypt(message, number).unwrap().encode();
                let (packet_key, mut packet) = (suite.quic.unwrap().packet_key(key.into(), iv.into()), plain.clone());
                let tag = packet_key.encrypt_in_place(number, b"header", &mut packet).unwrap();
                (record, [&packet, tag.as_ref()].concat(), packet_key.confidentiality_limit(), packet_key.integrity_limit())
            });
            prop_assert_eq!(&ours, &theirs);

            let open = |mut payload: Vec<u8>| {
                let record = InboundOpaqueMessage::new(ContentType::ApplicationData, ProtocolVersion::TLSv1_2, &mut payload);
                let opened = suites[0].aead_alg.decrypter(key.into(), iv.into()).decrypt(record, number);
                opened.map(|it| it.payload.to_vec())
            };
            let mut payload = theirs.0[5..].to_vec();
            prop_assert_eq!(open(payload.clone()), Ok(plain));
            *damage.get_mut(&mut payload) ^= 1;
            prop_assert_eq!(open(payload), Err(Error::DecryptError));
        }
    }
}
