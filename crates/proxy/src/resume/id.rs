//! The ids of streams and of their events. An id says where its stream is held and how much of it
//! has been seen, so any node can route a reconnection without a directory.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

const PREFIX: &str = "ms.";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StreamId {
    /// An edge's serial, or 0 for a centre or a node without a fleet.
    pub node: u32,
    pub(super) process: u32,
    pub(super) worker: u8,
    random: [u8; 15],
}

impl StreamId {
    pub(super) fn generate(node: u32, worker: u8) -> Self {
        let mut random = [0; 15];
        aws_lc_rs::rand::fill(&mut random).expect("aws-lc aborts if the system has no entropy");
        Self {
            node,
            process: std::process::id(),
            worker,
            random,
        }
    }

    fn decode(text: &[u8]) -> Option<Self> {
        let bytes = URL_SAFE_NO_PAD.decode(text).ok()?;
        let (node, rest) = bytes.split_first_chunk()?;
        let (process, rest) = rest.split_first_chunk()?;
        let (worker, random) = rest.split_first()?;
        Some(Self {
            node: u32::from_be_bytes(*node),
            process: u32::from_be_bytes(*process),
            worker: *worker,
            random: random.try_into().ok()?,
        })
    }
}

impl fmt::Display for StreamId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (node, process) = (self.node.to_be_bytes(), self.process.to_be_bytes());
        let bytes = [&node[..], &process, &[self.worker], &self.random].concat();
        write!(out, "{PREFIX}{}", URL_SAFE_NO_PAD.encode(bytes))
    }
}

/// Written `STREAM.OFFSET`, or `STREAM.OFFSET.ORIGIN_ID`.
#[derive(Debug, PartialEq)]
pub struct EventId<'a> {
    pub stream: StreamId,
    /// The length of the stream up to the end of this event.
    pub offset: u64,
    /// The last id that the origin had given.
    pub origin_id: Option<&'a [u8]>,
}

impl<'a> EventId<'a> {
    /// Whether it was ours once, even if it has been damaged since.
    pub fn looks_ours(text: &[u8]) -> bool {
        text.starts_with(PREFIX.as_bytes())
    }

    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let mut parts = text
            .strip_prefix(PREFIX.as_bytes())?
            .splitn(3, |it| *it == b'.');
        Some(Self {
            stream: StreamId::decode(parts.next()?)?,
            offset: str::from_utf8(parts.next()?).ok()?.parse().ok()?,
            origin_id: parts.next(),
        })
    }
}
