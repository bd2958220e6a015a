//! The layout of frames (RFC 9113 §4.1, §6).

pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// The default limit on a payload, which we keep in both directions.
pub const MAX_PAYLOAD: usize = 16 << 10;
pub const DEFAULT_WINDOW: i64 = 65_535;
pub const MAX_WINDOW: i64 = (1 << 31) - 1;
pub const MAX_STREAM_ID: u32 = (1 << 31) - 1;

pub const DATA: u8 = 0x0;
pub const HEADERS: u8 = 0x1;
pub const PRIORITY: u8 = 0x2;
pub const RST_STREAM: u8 = 0x3;
pub const SETTINGS: u8 = 0x4;
pub const PUSH_PROMISE: u8 = 0x5;
pub const PING: u8 = 0x6;
pub const GOAWAY: u8 = 0x7;
pub const WINDOW_UPDATE: u8 = 0x8;
pub const CONTINUATION: u8 = 0x9;
pub const PRIORITY_UPDATE: u8 = 0x10;

pub const END_STREAM: u8 = 0x1;
pub const ACK: u8 = 0x1;
pub const END_HEADERS: u8 = 0x4;
pub const PADDED: u8 = 0x8;
pub const HAS_PRIORITY: u8 = 0x20;

pub const HEADER_TABLE_SIZE: u16 = 0x1;
pub const ENABLE_PUSH: u16 = 0x2;
pub const MAX_CONCURRENT_STREAMS: u16 = 0x3;
pub const INITIAL_WINDOW_SIZE: u16 = 0x4;
pub const MAX_FRAME_SIZE: u16 = 0x5;
pub const MAX_HEADER_LIST_SIZE: u16 = 0x6;
pub const ENABLE_CONNECT_PROTOCOL: u16 = 0x8;
pub const NO_RFC7540_PRIORITIES: u16 = 0x9;

/// Why a stream or a connection ends (§7).
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Code {
    NoError = 0x0,
    ProtocolError = 0x1,
    InternalError = 0x2,
    FlowControlError = 0x3,
    StreamClosed = 0x5,
    FrameSizeError = 0x6,
    RefusedStream = 0x7,
    CompressionError = 0x9,
    EnhanceYourCalm = 0xb,
}

#[derive(Clone, Copy)]
pub struct FrameHeader {
    pub length: usize,
    pub kind: u8,
    pub flags: u8,
    pub id: u32,
}

impl FrameHeader {
    pub const SIZE: usize = 9;

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let [high, middle, low, kind, flags, id @ ..] = *bytes.first_chunk::<{ Self::SIZE }>()?;
        Some(Self {
            length: u32::from_be_bytes([0, high, middle, low]) as usize,
            kind,
            flags,
            id: u31(id),
        })
    }

    pub fn to_bytes(self) -> [u8; Self::SIZE] {
        let ([_, high, middle, low], [a, b, c, d]) =
            ((self.length as u32).to_be_bytes(), self.id.to_be_bytes());
        [high, middle, low, self.kind, self.flags, a, b, c, d]
    }

    pub fn has(self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    /// The payload of a DATA or HEADERS frame, without its padding.
    pub fn unpad(self, payload: &[u8]) -> Result<&[u8], Code> {
        match payload {
            _ if !self.has(PADDED) => Ok(payload),
            [padding, rest @ ..] if usize::from(*padding) <= rest.len() => {
                Ok(&rest[..rest.len() - usize::from(*padding)])
            }
            _ => Err(Code::ProtocolError),
        }
    }
}

/// A number whose top bit is reserved.
pub fn u31(bytes: [u8; 4]) -> u32 {
    u32::from_be_bytes(bytes) & MAX_STREAM_ID
}
