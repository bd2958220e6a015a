//! Cuts the padding off the end of each packet as it is decrypted. Some clients pad a small request
//! to a full packet, and quinn's frame loop spends 16 instructions on every byte of that.

use std::any::Any;
use std::sync::Arc;

use bytes::BytesMut;
use quinn_proto::coding::Codec;
use quinn_proto::crypto::rustls::QuicServerConfig;
use quinn_proto::crypto::{
    CryptoError, ExportKeyingMaterialError, HeaderKey, KeyPair, Keys, PacketKey, ServerConfig,
    Session, UnsupportedVersion,
};
use quinn_proto::transport_parameters::TransportParameters;
use quinn_proto::{ConnectionId, Side, TransportError, VarInt};

/// The length of the frames before the padding. `None` unless each is one of the common kinds, so
/// that zeros inside a frame are never taken for padding (RFC 9000 §19).
fn unpadded_length(payload: &[u8]) -> Option<usize> {
    let mut rest = payload;
    let number = |rest: &mut &[u8]| VarInt::decode(rest).ok().map(VarInt::into_inner);
    let skip = |rest: &mut &[u8], count: u64| (0..count).try_for_each(|_| number(rest).map(drop));
    while *rest.first()? != 0 {
        match *rest.split_off_first()? {
            // PING and IMMEDIATE_ACK.
            0x01 | 0x1f => {}
            // ACK, which may end with three ECN counts.
            kind @ (0x02 | 0x03) => {
                skip(&mut rest, 2)?;
                let ranges = number(&mut rest)?;
                skip(&mut rest, 1 + 2 * ranges + 3 * u64::from(kind & 1))?;
            }
            // STREAM with a length, and perhaps an offset.
            kind @ (0x0a | 0x0b | 0x0e | 0x0f) => {
                skip(&mut rest, 1 + u64::from(kind & 0x04 != 0))?;
                let length = number(&mut rest)?.try_into().ok()?;
                rest = rest.get(length..)?;
            }
            // MAX_DATA and MAX_STREAMS, and then MAX_STREAM_DATA.
            0x10 | 0x12 | 0x13 => skip(&mut rest, 1)?,
            0x11 => skip(&mut rest, 2)?,
            _ => return None,
        }
    }
    // Without an early exit, the loop is vectorised.
    (rest.iter().fold(0, |any, byte| any | byte) == 0).then_some(payload.len() - rest.len())
}

/// Wraps a TLS config, its sessions and their packet keys.
pub struct TrimPadding<T>(pub T);

impl PacketKey for TrimPadding<Box<dyn PacketKey>> {
    fn decrypt(
        &self,
        packet: u64,
        header: &[u8],
        payload: &mut BytesMut,
    ) -> Result<(), CryptoError> {
        self.0.decrypt(packet, header, payload)?;
        if payload.ends_with(&[0; 16])
            && let Some(length) = unpadded_length(payload)
        {
            // A packet must hold a frame, if only padding.
            payload.truncate(length + 1);
        }
        Ok(())
    }

    fn encrypt(&self, packet: u64, buffer: &mut [u8], header_length: usize) {
        self.0.encrypt(packet, buffer, header_length);
    }

    fn tag_len(&self) -> usize {
        self.0.tag_len()
    }

    fn confidentiality_limit(&self) -> u64 {
        self.0.confidentiality_limit()
    }

    fn integrity_limit(&self) -> u64 {
        self.0.integrity_limit()
    }
}

fn trimming(keys: KeyPair<Box<dyn PacketKey>>) -> KeyPair<Box<dyn PacketKey>> {
    KeyPair {
        remote: Box::new(TrimPadding(keys.remote)),
        ..keys
    }
}

impl ServerConfig for TrimPadding<Arc<QuicServerConfig>> {
    fn start_session(
        self: Arc<Self>,
        version: u32,
        parameters: &TransportParameters,
    ) -> Box<dyn Session> {
        Box::new(TrimPadding(
            self.0.clone().start_session(version, parameters),
        ))
    }

    fn initial_keys(&self, version: u32, id: &ConnectionId) -> Result<Keys, UnsupportedVersion> {
        self.0.initial_keys(version, id)
    }

    fn retry_tag(&self, version: u32, id: &ConnectionId, packet: &[u8]) -> [u8; 16] {
        self.0.retry_tag(version, id, packet)
    }
}

impl Session for TrimPadding<Box<dyn Session>> {
    fn write_handshake(&mut self, buffer: &mut Vec<u8>) -> Option<Keys> {
        let keys = self.0.write_handshake(buffer)?;
        Some(Keys {
            packet: trimming(keys.packet),
            ..keys
        })
    }

    fn next_1rtt_keys(&mut self) -> Option<KeyPair<Box<dyn PacketKey>>> {
        self.0.next_1rtt_keys().map(trimming)
    }

    fn initial_keys(&self, id: &ConnectionId, side: Side) -> Keys {
        self.0.initial_keys(id, side)
    }

    fn handshake_data(&self) -> Option<Box<dyn Any>> {
        self.0.handshake_data()
    }

    fn peer_identity(&self) -> Option<Box<dyn Any>> {
        self.0.peer_identity()
    }

    fn early_crypto(&self) -> Option<(Box<dyn HeaderKey>, Box<dyn PacketKey>)> {
        self.0.early_crypto()
    }

    fn early_data_accepted(&self) -> Option<bool> {
        self.0.early_data_accepted()
    }

    fn is_handshaking(&self) -> bool {
        self.0.is_handshaking()
    }

    fn read_handshake(&mut self, buffer: &[u8]) -> Result<bool, TransportError> {
        self.0.read_handshake(buffer)
    }

    fn transport_parameters(&self) -> Result<Option<TransportParameters>, TransportError> {
        self.0.transport_parameters()
    }

    fn is_valid_retry(&self, id: &ConnectionId, header: &[u8], payload: &[u8]) -> bool {
        self.0.is_valid_retry(id, header, payload)
    }

    fn export_keying_material(
        &self,
        output: &mut [u8],
        label: &[u8],
        context: &[u8],
    ) -> Result<(), ExportKeyingMaterialError> {
        self.0.export_keying_material(output, label, context)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    /// Each ends in zeros that belong to it.
    const FRAMES: &[&[u8]] = &[
        b"\x02\x05\0\x01\0\0\0",
        b"\x03\x45\0\0\0\0\0\0\0",
        b"\x0a\x04\x03\0\0\0",
        b"\x0f\x04\x40\x09\x02\0\0",
        b"\x10\x80\x01\0\0",
        b"\x11\0\0",
    ];

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn only_zeros_after_the_last_frame_are_padding(frames in prop::collection::vec(select(FRAMES), 0..5), padding in 1..40usize) {
            let (frames, zeros) = (frames.concat(), vec![0; padding]);
            let length = |tail: &[&[u8]]| unpadded_length(&[frames.clone(), tail.concat()].concat());
            prop_assert_eq!(length(&[&zeros]), Some(frames.len()));
            prop_assert_eq!(length(&[]), None);
            // A frame after padding, a STREAM frame that runs to the end, and an unknown kind.
            for tail in [&b"\0\x01"[..], b"\x08\x04", b"\x30"] {
                prop_assert_eq!(length(&[tail, &zeros]), None);
            }
        }
    }
}
