//! The gRPC status of a call, or of one streamed attempt, that got no decision.

use std::fmt::Display;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use http::{HeaderMap, HeaderName, HeaderValue};
use menshen_exchange::headers::names::GRPC_STATUS;
use menshen_exchange::{Failure, TraceId, grpc_status_headers};
use menshen_gate_protocol::grpc as proto;
use menshen_recognition::BadImage;
use prost::Message;
use prost_types::Any;
use serde_json::Value;
pub use tonic::Code;

use super::framing::ReadError;
use crate::GateError;

const DETAILS: HeaderName = HeaderName::from_static("grpc-status-details-bin");
/// Clients refuse metadata past 8 KiB, and a detail may quote what the caller sent.
const MAX_DETAIL: usize = 600;

pub struct Status {
    code: Code,
    problem: Box<proto::Problem>,
}

/// `google.rpc.Status`.
#[derive(Message)]
struct Details {
    #[prost(int32, tag = "1")]
    code: i32,
    #[prost(string, tag = "2")]
    message: String,
    #[prost(message, repeated, tag = "3")]
    details: Vec<Any>,
}

impl Status {
    pub fn new(code: Code, name: &str, detail: impl Display) -> Self {
        let mut detail = detail.to_string();
        detail.truncate(detail.floor_char_boundary(MAX_DETAIL));
        let problem = Box::new(proto::Problem {
            code: name.to_owned(),
            detail,
            ..Default::default()
        });
        Self { code, problem }
    }

    pub fn ok() -> HeaderMap {
        HeaderMap::from_iter([(GRPC_STATUS.into(), 0.into())])
    }

    pub fn into_problem(self, trace_id: TraceId) -> proto::Problem {
        proto::Problem {
            trace_id: trace_id.to_string(),
            ..*self.problem
        }
    }

    /// For the trailers, or for the headers of a trailers-only response.
    pub fn into_headers(self, trace_id: TraceId) -> HeaderMap {
        let (code, problem) = (self.code, self.into_problem(trace_id));
        let details = Details {
            code: code as i32,
            message: format!("{}: {}", problem.code, problem.detail),
            details: vec![Any {
                type_url: "type.googleapis.com/menshen.gate.v1.Problem".to_owned(),
                value: problem.encode_to_vec(),
            }],
        };
        let mut fields = grpc_status_headers(code as u16, &details.message);
        let encoded = BASE64_STANDARD_NO_PAD.encode(details.encode_to_vec());
        fields.extend(HeaderValue::try_from(encoded).map(|value| (DETAILS, value)));
        fields
    }
}

impl From<GateError> for Status {
    fn from(error: GateError) -> Self {
        let region = match error {
            GateError::WrongRegion(region) => region.map(super::attempt::region),
            _ => None,
        };
        let problem = Value::from(error.into_problem());
        let code = match problem["status"].as_u64().unwrap_or_default() {
            401 => Code::Unauthenticated,
            403 => Code::PermissionDenied,
            408 => Code::DeadlineExceeded,
            409 | 422 => Code::FailedPrecondition,
            413 => Code::ResourceExhausted,
            501 => Code::Unimplemented,
            ..=499 => Code::InvalidArgument,
            _ => Code::Unavailable,
        };
        let text = |member: &str| problem[member].as_str().unwrap_or_default();
        let mut status = Self::new(code, text("code"), text("detail"));
        (status.problem.model, status.problem.region) = (text("model").to_owned(), region);
        status
    }
}

impl From<Failure> for Status {
    fn from(failure: Failure) -> Self {
        GateError::Upload(failure).into()
    }
}

impl From<ReadError> for Status {
    fn from(error: ReadError) -> Self {
        Self::from(match error {
            ReadError::Broken(failure) => GateError::Upload(failure),
            ReadError::TooLarge(limit) => {
                BadImage::TooLarge(format!("the message is over {limit} bytes")).into()
            }
            ReadError::NoMemory => GateError::Overloaded,
        })
    }
}
