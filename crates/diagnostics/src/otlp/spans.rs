//! Records as OTLP's messages: a server span for each request, with a child for each stage.
//! Only the fields that we fill are declared; the numbers are those of `opentelemetry.proto.trace.v1`.

use menshen_metrics::Record;
use prost::Message;

use crate::Trace;
use crate::trace::wall_time;

const INTERNAL: i32 = 1;
const SERVER: i32 = 2;
const ERROR: i32 = 2;

#[derive(Message)]
pub struct ExportRequest {
    #[prost(message, required, tag = "1")]
    resource_spans: ResourceSpans,
}

#[derive(Message)]
pub struct ExportResponse {
    #[prost(message, optional, tag = "1")]
    pub partial_success: Option<PartialSuccess>,
}

#[derive(Message)]
pub struct PartialSuccess {
    #[prost(int64, tag = "1")]
    pub rejected_spans: i64,
    #[prost(string, tag = "2")]
    pub error_message: String,
}

#[derive(Message)]
struct ResourceSpans {
    #[prost(message, required, tag = "1")]
    resource: Resource,
    #[prost(message, required, tag = "2")]
    scope_spans: ScopeSpans,
}

#[derive(Message)]
struct Resource {
    #[prost(message, repeated, tag = "1")]
    attributes: Vec<Attribute>,
}

#[derive(Message)]
struct ScopeSpans {
    #[prost(message, repeated, tag = "2")]
    spans: Vec<Span>,
}

#[derive(Message)]
struct Span {
    #[prost(bytes = "vec", tag = "1")]
    trace_id: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    span_id: Vec<u8>,
    #[prost(bytes = "vec", tag = "4")]
    parent_span_id: Vec<u8>,
    #[prost(string, tag = "5")]
    name: String,
    #[prost(int32, tag = "6")]
    kind: i32,
    #[prost(fixed64, tag = "7")]
    start_nanos: u64,
    #[prost(fixed64, tag = "8")]
    end_nanos: u64,
    #[prost(message, repeated, tag = "9")]
    attributes: Vec<Attribute>,
    #[prost(message, optional, tag = "15")]
    status: Option<Status>,
}

#[derive(Message)]
struct Status {
    #[prost(int32, tag = "3")]
    code: i32,
}

#[derive(Message)]
struct Attribute {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(message, required, tag = "2")]
    value: Value,
}

/// One of the two is set.
#[derive(Message)]
struct Value {
    #[prost(string, optional, tag = "1")]
    text: Option<String>,
    #[prost(int64, optional, tag = "3")]
    number: Option<i64>,
}

fn attribute(key: &str, text: Option<&str>, number: Option<u64>) -> Option<Attribute> {
    (text.is_some() || number.is_some()).then(|| Attribute {
        key: key.into(),
        value: Value {
            text: text.map(Into::into),
            number: number.map(|number| number as i64),
        },
    })
}

fn texts<const N: usize>(pairs: [(&str, Option<&str>); N]) -> Vec<Attribute> {
    let given = pairs.map(|(key, text)| attribute(key, text, None));
    given.into_iter().flatten().collect()
}

pub fn request(records: &[Record], host: &str) -> ExportRequest {
    let attributes = texts([
        ("service.name", Some("menshen")),
        ("service.version", Some(env!("CARGO_PKG_VERSION"))),
        ("host.name", Some(host)),
    ]);
    let spans = records.iter().flat_map(spans).collect();
    ExportRequest {
        resource_spans: ResourceSpans {
            resource: Resource { attributes },
            scope_spans: ScopeSpans { spans },
        },
    }
}

fn spans(record: &Record) -> Vec<Span> {
    let (context, trace) = (record.context, Trace::from(record));
    let start = wall_time(record.started).as_nanosecond() as u64;
    let span = |name: &str, id: u64, parent: u64, start_ms: f64, duration_ms: f64| Span {
        trace_id: context.id.to_bytes().into(),
        span_id: id.to_be_bytes().into(),
        parent_span_id: match parent {
            0 => Vec::new(),
            parent => parent.to_be_bytes().into(),
        },
        name: name.into(),
        kind: INTERNAL,
        start_nanos: start.saturating_add_signed((start_ms * 1e6) as i64),
        end_nanos: start.saturating_add_signed(((start_ms + duration_ms) * 1e6) as i64),
        attributes: Vec::new(),
        status: None,
    };
    let name = format!("{} {}", trace.method, trace.site);
    let server = Span {
        kind: SERVER,
        attributes: attributes(&trace),
        status: record.has_failed().then_some(Status { code: ERROR }),
        ..span(&name, context.span, context.parent, 0.0, trace.duration_ms)
    };
    let stages = trace.stages.iter().map(|stage| {
        let id = fastrand::u64(1..);
        span(
            &stage.name,
            id,
            context.span,
            stage.start_ms,
            stage.duration_ms,
        )
    });
    std::iter::once(server).chain(stages).collect()
}

fn attributes(trace: &Trace) -> Vec<Attribute> {
    let mut attributes = texts([
        ("http.request.method", Some(&trace.method)),
        ("server.address", Some(&trace.host)),
        ("url.path", Some(&trace.path)),
        ("client.address", Some(&trace.client)),
        (
            "network.protocol.version",
            trace.protocol.strip_prefix("HTTP/"),
        ),
        ("error.type", trace.error.as_deref()),
        ("menshen.site", Some(&trace.site)),
        ("menshen.outcome", Some(&trace.outcome)),
        ("menshen.cache", trace.cache.as_deref()),
        ("menshen.gate", trace.gate.as_deref()),
        ("menshen.decision", trace.decision.as_deref()),
        ("menshen.reason", trace.reason.as_deref()),
    ]);
    let numbers = [
        ("http.response.status_code", trace.status.map(u64::from)),
        ("http.request.body.size", Some(trace.bytes_in)),
        ("http.response.body.size", Some(trace.bytes_out)),
    ];
    attributes.extend(
        numbers
            .into_iter()
            .filter_map(|(key, number)| attribute(key, None, number)),
    );
    attributes
}
