//! A message on the wire: its header, security block, code, data and check.

use crc::{CRC_16_SPI_FUJITSU, Crc};

use crate::block;

const START: u8 = 0x53;
/// Sent before a message, so that the line has settled.
const MARK: u8 = 0xff;
const IS_REPLY: u8 = 0x80;
const HAS_CRC: u8 = 0x04;
const HAS_BLOCK: u8 = 0x08;
const HEADER: usize = 5;
/// What a device must be able to pass over.
pub const MAX_LENGTH: usize = 1440;
pub const MAC_LENGTH: usize = 4;
const CRC: Crc<u16> = Crc::<u16>::new(&CRC_16_SPI_FUJITSU);

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Header {
    pub address: u8,
    pub is_reply: bool,
    /// 0 starts anew, and then it counts 1, 2, 3, 1.
    pub sequence: u8,
    /// Otherwise a checksum.
    pub has_crc: bool,
}

/// A message whose check is right, without that check.
#[derive(Debug, Clone, PartialEq)]
pub struct Frame(Vec<u8>);

pub struct Parts<'a> {
    /// Its type and data. Empty without one.
    pub block: &'a [u8],
    pub code: u8,
    pub data: &'a [u8],
    /// What the MAC covers, and the MAC.
    pub signature: Option<(&'a [u8], &'a [u8])>,
}

pub fn next_sequence(sequence: u8) -> u8 {
    sequence % 3 + 1
}

fn is_signed(block: &[u8]) -> bool {
    block
        .first()
        .is_some_and(|kind| (block::SIGNED..=block::ENCRYPTED + 1).contains(kind))
}

fn check(bytes: &[u8], has_crc: bool) -> Vec<u8> {
    match has_crc {
        true => CRC.checksum(bytes).to_le_bytes().into(),
        false => vec![
            bytes
                .iter()
                .fold(0, |sum: u8, byte| sum.wrapping_sub(*byte)),
        ],
    }
}

impl Header {
    pub fn plain(self, block: &[u8], code: u8, data: &[u8]) -> Vec<u8> {
        self.encode(block, code, data, |_| [0; MAC_LENGTH])
    }

    /// `sign` is called if the block's type has a MAC.
    pub fn encode(
        self,
        block: &[u8],
        code: u8,
        data: &[u8],
        sign: impl FnOnce(&[u8]) -> [u8; MAC_LENGTH],
    ) -> Vec<u8> {
        let flag = |is_set: bool, bit: u8| u8::from(is_set) * bit;
        let control =
            self.sequence | flag(self.has_crc, HAS_CRC) | flag(!block.is_empty(), HAS_BLOCK);
        let mut bytes = vec![
            START,
            self.address | flag(self.is_reply, IS_REPLY),
            0,
            0,
            control,
        ];
        bytes.extend((!block.is_empty()).then_some(block.len() as u8 + 1));
        bytes.extend([block, &[code], data].concat());
        let length = bytes.len()
            + usize::from(is_signed(block)) * MAC_LENGTH
            + 1
            + usize::from(self.has_crc);
        bytes[2..4].copy_from_slice(&(length as u16).to_le_bytes());
        if is_signed(block) {
            bytes.extend(sign(&bytes));
        }
        [&[MARK], &bytes[..], &check(&bytes, self.has_crc)].concat()
    }
}

impl Frame {
    pub fn header(&self) -> Header {
        Header {
            address: self.0[1] & !IS_REPLY,
            is_reply: self.0[1] & IS_REPLY != 0,
            sequence: self.0[4] & 3,
            has_crc: self.0[4] & HAS_CRC != 0,
        }
    }

    /// `None` if its lengths do not add up.
    pub fn parts(&self) -> Option<Parts<'_>> {
        let (block, start) = match self.0[4] & HAS_BLOCK {
            0 => (&[][..], HEADER),
            _ => {
                let end = HEADER + usize::from(*self.0.get(HEADER)?);
                (
                    self.0.get(HEADER + 1..end).filter(|it| !it.is_empty())?,
                    end,
                )
            }
        };
        let end = self
            .0
            .len()
            .checked_sub(usize::from(is_signed(block)) * MAC_LENGTH)?;
        let (code, data) = self.0.get(start..end)?.split_first()?;
        Some(Parts {
            block,
            code: *code,
            data,
            signature: is_signed(block).then(|| self.0.split_at(end)),
        })
    }
}

/// Finds the messages among the bytes of a line that others share, and that has noise.
#[derive(Default)]
pub struct Deframer(Vec<u8>);

impl Deframer {
    /// Take every frame before the next call, and it holds at most one message.
    pub fn push(&mut self, bytes: &[u8]) {
        self.0.extend(bytes);
    }

    /// Call it when the line has been silent, which ends any message.
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn next_frame(&mut self) -> Option<Frame> {
        loop {
            let start = self
                .0
                .iter()
                .position(|it| *it == START)
                .unwrap_or(self.0.len());
            self.0.drain(..start);
            let &[_, _, low, high, control] = self.0.first_chunk()?;
            let (length, has_crc) = (
                usize::from(u16::from_le_bytes([low, high])),
                control & HAS_CRC != 0,
            );
            if (HEADER + 2 + usize::from(has_crc)..=MAX_LENGTH).contains(&length) {
                let (message, theirs) = self
                    .0
                    .get(..length)?
                    .split_at(length - 1 - usize::from(has_crc));
                if check(message, has_crc) == theirs {
                    let frame = Frame(message.into());
                    self.0.drain(..length);
                    return Some(frame);
                }
            }
            self.0.remove(0);
        }
    }
}
