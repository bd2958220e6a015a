//! Records as OTLP's messages: a server span for each request, with a child for each stage.

use menshen_metrics::Record;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, Status};

use crate::Trace;
use crate::trace::wall_time;

fn attribute(key: &str, value: Value) -> KeyValue {
    KeyValue {
        key: key.into(),
        value: Some(AnyValue { value: Some(value) }),
        ..KeyValue::default()
    }
}

fn string_attributes<const N: usize>(pairs: [(&str, Option<&str>); N]) -> Vec<KeyValue> {
    let given = pairs.map(|(key, text)| Some(attribute(key, Value::StringValue(text?.into()))));
    given.into_iter().flatten().collect()
}

pub fn request(records: &[Record], host: &str) -> ExportTraceServiceRequest {
    let attributes = string_attributes([
        ("service.name", Some("menshen")),
        ("service.version", Some(env!("CARGO_PKG_VERSION"))),
        ("host.name", Some(host)),
    ]);
    let spans = records.iter().flat_map(spans).collect();
    ExportTraceServiceRequest {
        resource_spans: vec![ResourceSpans {
            resource: Some(Resource {
                attributes,
                ..Resource::default()
            }),
            scope_spans: vec![ScopeSpans {
                spans,
                ..ScopeSpans::default()
            }],
            ..ResourceSpans::default()
        }],
    }
}

fn spans(record: &Record) -> Vec<Span> {
    let (context, trace) = (record.trace, Trace::from(record));
    let start = wall_time(record.started).as_nanosecond() as u64;
    let span = |name: &str, id: u64, parent: u64, start_ms: f64, duration_ms: f64| Span {
        trace_id: context.id.to_bytes().into(),
        span_id: id.to_be_bytes().into(),
        parent_span_id: match parent {
            0 => Vec::new(),
            parent => parent.to_be_bytes().into(),
        },
        name: name.into(),
        kind: SpanKind::Internal.into(),
        start_time_unix_nano: start.saturating_add_signed((start_ms * 1e6) as i64),
        end_time_unix_nano: start.saturating_add_signed(((start_ms + duration_ms) * 1e6) as i64),
        ..Span::default()
    };
    let name = format!("{} {}", trace.method, trace.site);
    let server = Span {
        kind: SpanKind::Server.into(),
        attributes: attributes(&trace),
        status: record.has_failed().then(|| Status {
            code: StatusCode::Error.into(),
            ..Status::default()
        }),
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

fn attributes(trace: &Trace) -> Vec<KeyValue> {
    let mut attributes = string_attributes([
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
        ("http.route", trace.route.as_deref()),
        ("menshen.origin", trace.origin.as_deref()),
        (
            "menshen.origin_failure",
            trace.origin_failures.last().map(String::as_str),
        ),
        ("menshen.key", trace.key.as_deref()),
        ("menshen.outcome", Some(&trace.outcome)),
        ("menshen.cache", trace.cache.as_deref()),
        ("menshen.gate", trace.gate.as_deref()),
        ("menshen.decision", trace.decision.as_deref()),
        ("menshen.reason", trace.reason.as_deref()),
    ]);
    let numbers = [
        ("http.response.status_code", trace.status.map(u64::from)),
        ("rpc.grpc.status_code", trace.grpc_status.map(u64::from)),
        ("http.request.body.size", Some(trace.bytes_in)),
        ("http.response.body.size", Some(trace.bytes_out)),
    ];
    attributes.extend(
        numbers
            .into_iter()
            .filter_map(|(key, number)| Some(attribute(key, Value::IntValue(number? as i64)))),
    );
    attributes
}
