//! The secure channel: AES-128 session keys, and a chain of MACs in which each message depends on
//! the one before, so that none can be replayed or left out.

use anyhow::{Context, Result, ensure};
use aws_lc_rs::cipher::{
    AES_128, DecryptingKey, DecryptionContext, EncryptingKey, EncryptionContext, UnboundCipherKey,
};
use aws_lc_rs::constant_time::verify_slices_are_equal;
use zeroize::Zeroizing;

use crate::block;
use crate::frame::{Header, MAC_LENGTH, Parts};

const BLOCK: usize = 16;
type Block = [u8; BLOCK];
pub type Nonce = [u8; 8];

#[derive(Clone, PartialEq)]
pub struct Key(pub Zeroizing<Block>);

impl Key {
    /// The published key that a device takes while it is being installed.
    pub fn for_installation() -> Self {
        Self(Zeroizing::new(*b"0123456789:;<=>?"))
    }

    pub fn random() -> Result<Self> {
        random().map(|it| Self(Zeroizing::new(it)))
    }

    /// How the handshake's security blocks name it.
    pub(crate) fn number(&self) -> u8 {
        u8::from(*self != Self::for_installation())
    }

    fn encrypt(&self, iv: Block, blocks: &mut [u8]) -> Result<()> {
        let key = EncryptingKey::cbc(UnboundCipherKey::new(&AES_128, &*self.0)?)?;
        key.less_safe_encrypt(blocks, EncryptionContext::Iv128(iv.into()))?;
        Ok(())
    }

    fn decrypt(&self, iv: Block, blocks: &mut [u8]) -> Result<()> {
        let key = DecryptingKey::cbc(UnboundCipherKey::new(&AES_128, &*self.0)?)?;
        key.decrypt(blocks, DecryptionContext::Iv128(iv.into()))?;
        Ok(())
    }

    fn encrypt_block(&self, mut block: Block) -> Result<Block> {
        self.encrypt([0; BLOCK], &mut block).map(|()| block)
    }
}

pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes)?;
    Ok(bytes)
}

pub fn are_equal(a: &[u8], b: &[u8]) -> bool {
    verify_slices_are_equal(a, b).is_ok()
}

fn padded(bytes: &[u8]) -> Vec<u8> {
    let mut padded = [bytes, &[0x80]].concat();
    padded.resize(padded.len().next_multiple_of(BLOCK), 0);
    padded
}

pub struct Session {
    encryption: Key,
    mac: [Key; 2],
    /// The previous message's whole MAC.
    pub chain: Block,
    pub client_cryptogram: Block,
    pub server_cryptogram: Block,
}

impl Session {
    /// From the control panel's nonce and the peripheral's.
    pub fn new(key: &Key, server: Nonce, client: Nonce) -> Result<Self> {
        let derive = |purpose: u8| {
            let mut seed = [0; BLOCK];
            seed[..8].copy_from_slice(&[&[1, purpose], &server[..6]].concat());
            key.encrypt_block(seed).map(|it| Key(it.into()))
        };
        let (encryption, mac) = (derive(0x82)?, [derive(1)?, derive(2)?]);
        let cryptogram =
            |nonces: [Nonce; 2]| encryption.encrypt_block(nonces.as_flattened().try_into()?);
        let server_cryptogram = cryptogram([client, server])?;
        Ok(Self {
            chain: mac[1].encrypt_block(mac[0].encrypt_block(server_cryptogram)?)?,
            client_cryptogram: cryptogram([server, client])?,
            server_cryptogram,
            encryption,
            mac,
        })
    }

    fn mac_of(&self, message: &[u8]) -> Result<Block> {
        let mut blocks = if message.len().is_multiple_of(BLOCK) {
            message.to_vec()
        } else {
            padded(message)
        };
        let (rest, last) = blocks
            .split_last_chunk_mut::<BLOCK>()
            .context("it is empty")?;
        if !rest.is_empty() {
            self.mac[0].encrypt(self.chain, rest)?;
        }
        self.mac[1].encrypt(rest.last_chunk().copied().unwrap_or(self.chain), last)?;
        Ok(*last)
    }

    pub fn seal(&mut self, header: Header, code: u8, data: &[u8]) -> Result<Vec<u8>> {
        let (mut kind, mut sealed) = (block::SIGNED, Vec::new());
        if !data.is_empty() {
            (kind, sealed) = (block::ENCRYPTED, padded(data));
            self.encryption
                .encrypt(self.chain.map(|it| !it), &mut sealed)?;
        }
        let mut mac = Ok(self.chain);
        let bytes = header.encode(
            &[kind + u8::from(header.is_reply)],
            code,
            &sealed,
            |message| {
                mac = self.mac_of(message);
                mac.as_ref()
                    .ok()
                    .and_then(|it| it.first_chunk().copied())
                    .unwrap_or_default()
            },
        );
        self.chain = mac?;
        Ok(bytes)
    }

    /// Returns the message's data.
    pub fn open(&mut self, parts: &Parts<'_>) -> Result<Vec<u8>> {
        let (message, theirs) = parts
            .signature
            .context("a message came outside the secure channel")?;
        let (mac, mut data) = (self.mac_of(message)?, parts.data.to_vec());
        ensure!(
            are_equal(&mac[..MAC_LENGTH], theirs),
            "a message has a wrong MAC"
        );
        if parts.block[0] >= block::ENCRYPTED && !data.is_empty() {
            (self.encryption.decrypt(self.chain.map(|it| !it), &mut data))
                .context("a message is not in whole blocks")?;
            let end = data
                .iter()
                .rposition(|it| *it != 0)
                .filter(|at| data[*at] == 0x80);
            data.truncate(end.context("a message has wrong padding")?);
        }
        self.chain = mac;
        Ok(data)
    }
}
