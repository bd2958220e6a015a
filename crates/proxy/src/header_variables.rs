//! Fills in the variables of a route's `request_headers` and `response_headers`.

use std::io::Write;

use menshen_exchange::headers::names::HOST;
use menshen_exchange::headers::{Value, cookie};
use menshen_exchange::{Caller, Headers, Request};
use proxy_config::{Variable, VariableHeader};

/// A header whose value comes out empty is left out.
pub fn render(
    entries: &[VariableHeader],
    request: &Request,
    caller: &Caller,
    is_secure: bool,
) -> Headers {
    let (headers, target) = (request.headers(), request.uri());
    let write = |variable: &Variable, out: &mut Vec<u8>| {
        let text = match variable {
            Variable::Client => return drop(write!(out, "{}", caller.client.get())),
            Variable::RequestId => return drop(write!(out, "{}", caller.context.trace_id())),
            Variable::Scheme => if is_secure { "https" } else { "http" }.as_bytes(),
            Variable::Method => request.method().as_str().as_bytes(),
            Variable::Path => target.path().as_bytes(),
            Variable::Query => target.query().unwrap_or_default().as_bytes(),
            Variable::Host => headers.get(HOST).map_or(&[][..], Value::as_bytes),
            Variable::Header(name) => {
                &Vec::from_iter(headers.get_all(name).map(Value::as_bytes)).join(&b", "[..])
            }
            Variable::Cookie(name) => cookie(headers, name).unwrap_or_default(),
        };
        out.extend_from_slice(text);
    };
    let mut rendered = Headers::new();
    for entry in entries {
        let value = entry.value.render(write);
        rendered.extend(Some((&entry.name, value.trim_ascii())).filter(|(_, it)| !it.is_empty()));
    }
    rendered
}
