//! The response to a rate-limited request on a gates route. It is also a `fallback` decision, so
//! that the gate can tell the person what to do.

use jiff::Timestamp;
use menshen_exchange::{ErrorFormat, Failure, GateDecision, RequestContext, Response};
use menshen_runtime::timings::Timings;
use serde_json::Value;

use crate::add_common_headers;

pub fn response(failure: &Failure, dialect: ErrorFormat, context: &RequestContext) -> Response {
    let (decision, reason) = ("fallback", "rate_limited");
    let mut response = dialect.render_with(failure, |problem| {
        problem
            .with("decision", decision)
            .with("reason", reason)
            .with("person", Value::Null)
            .with("trace_id", context.trace_id().to_string())
            .with("expires_at", format!("{:.0}", Timestamp::now()))
            .with(
                "hint",
                "Use a card or QR code: the node is taking no more requests for now.",
            )
    });
    let timings = Timings::start();
    add_common_headers(response.headers_mut(), &timings);
    context.record_decision(GateDecision {
        trace_id: context.trace_id(),
        timings,
        decision,
        reason,
    });
    response
}
