//! What a reader asks of the worker that holds an answer, wherever that is. Between processes and
//! nodes these are MessagePack with named fields, which later releases must understand.

use std::time::Duration;

use http::StatusCode;
use menshen_exchange::headers::{Name, Value};
use menshen_exchange::{Failure, Generation, Head};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::binding::{Binding, Digest};
use super::id::StreamId;

/// A holder with nothing new says so after this time, which shows that it is still there.
pub const POLL_TIME: Duration = Duration::from_secs(5);

#[derive(Debug, Serialize, Deserialize)]
pub enum Query {
    Stream(StreamId, Action),
    /// Asks a process which of its answers has this join key.
    Find(Digest),
    /// Asks the centre to note that `stream` has this join key, unless another has it that is not
    /// known to be `gone`.
    Claim {
        key: Digest,
        stream: StreamId,
        gone: Option<StreamId>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Action {
    /// Becomes the only reader.
    Resume {
        binding: Binding,
        from: u64,
    },
    /// Becomes one more reader, from the start.
    Join {
        key: Digest,
    },
    Cancel {
        binding: Binding,
    },
    /// Waits for the response's head.
    Head,
    /// `epoch` is from [`Opened`], here and below.
    Read {
        epoch: u32,
        from: u64,
    },
    Close {
        epoch: u32,
        is_reset: bool,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Opened(Box<Opened>),
    Head(StoredHead),
    Chunk(Chunk),
    Found(StreamId),
    Done,
    /// Nothing has happened within [`POLL_TIME`].
    Pending,
    /// There is no such answer, or it is someone else's.
    Gone,
    /// The answer is there, but not the part that was asked for.
    Trimmed,
    Unreachable,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Opened {
    pub epoch: u32,
    /// That of the request which began the answer.
    pub trace_id: String,
    pub generation: Option<Box<Generation>>,
    /// Set if the reader has seen everything already.
    pub end: Option<End>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Chunk {
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
    /// Set if nothing follows these bytes.
    pub last: Option<(End, Option<Box<Generation>>)>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum End {
    Complete,
    /// The cause stays in its process.
    Failed(#[serde(skip)] Option<Failure>),
}

impl End {
    pub fn into_failure(self) -> Option<Failure> {
        match self {
            Self::Complete => None,
            Self::Failed(cause) => Some(cause.unwrap_or(Failure::OriginAborted)),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StoredHead {
    status: u16,
    fields: Vec<(String, ByteBuf)>,
    /// The body's, if it is known.
    pub length: Option<u64>,
}

impl StoredHead {
    pub fn new(head: &Head, length: Option<u64>) -> Self {
        let field = |(name, value): (Name<'_>, Value<'_>)| {
            (name.as_str().into(), value.as_bytes().to_vec().into())
        };
        Self {
            status: head.status.as_u16(),
            fields: head.headers.iter().map(field).collect(),
            length,
        }
    }

    pub fn to_head(&self) -> Head {
        let fields = self.fields.iter();
        let fields =
            fields.filter_map(|(name, value)| Name::new(name.as_bytes()).zip(Value::new(value)));
        Head {
            headers: fields.collect(),
            ..Head::new(StatusCode::from_u16(self.status).unwrap_or(StatusCode::BAD_GATEWAY))
        }
    }
}
