//! Extractors for query strings and request bodies. Every invalid input gets a problem document.

use std::error::Error;

use axum::extract::{FromRequest, FromRequestParts, Query, Request};
use bytes::Bytes;
use http::StatusCode;
use http::header::CONTENT_LENGTH;
use http::request::Parts;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use menshen_diagnostics::parse_time;
use menshen_exchange::problem::{bad_request, internal};
use menshen_exchange::{CollectError, Failure, Problem, collect};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

const MAX_JSON_BYTES: usize = 64 << 10;
const MAX_PAGE: usize = 500;

pub struct Params<T>(pub T);

impl<T: DeserializeOwned, S: Sync + Send> FromRequestParts<S> for Params<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let Query(params) = Query::try_from_uri(&parts.uri).map_err(bad_request)?;
        Ok(Self(params))
    }
}

/// A JSON object. `Content-Type` is ignored, because `curl -d` sends a form type.
pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned, S: Sync + Send> FromRequest<S> for JsonBody<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self, Problem> {
        let body = read_limited_body(request, MAX_JSON_BYTES, "a JSON body").await?;
        let text = body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&body);
        // serde would also fill a struct from a list, by position.
        if !text.trim_ascii_start().starts_with(b"{") {
            return Err(bad_request("the body must be a JSON object, in UTF-8"));
        }
        let mut json = serde_json::Deserializer::from_slice(text);
        let value = serde_path_to_error::deserialize(&mut json);
        let value = value.map_err(invalid_field)?;
        json.end()
            .map_err(|error| invalid_json(error.to_string()))?;
        Ok(Self(value))
    }
}

/// Returns the record with these fields replaced. `id` may be present but must not change.
pub fn merge_fields<T: Serialize + DeserializeOwned>(
    record: &T,
    id: &str,
    fields: Map<String, Value>,
) -> Result<T, Problem> {
    let mut all = serde_json::to_value(record).map_err(internal)?;
    all["id"] = id.into();
    for (name, value) in fields {
        let names = all.as_object().into_iter().flat_map(Map::keys);
        let names = Vec::from_iter(names.map(String::as_str)).join(", ");
        match all.get_mut(&name) {
            Some(own) if name == "id" && *own != value => {
                return Err(bad_request("an id cannot be changed"));
            }
            Some(own) => *own = value,
            None => {
                return Err(invalid_json(format!(
                    "unknown field `{name:.64}`; use {names}"
                )));
            }
        }
    }
    serde_path_to_error::deserialize(all).map_err(invalid_field)
}

fn invalid_field(error: serde_path_to_error::Error<serde_json::Error>) -> Problem {
    let field = error
        .path()
        .iter()
        .next()
        .map(|it| format!("{:.64}", it.to_string()));
    invalid_json(error.to_string()).about_field(field.as_deref())
}

fn invalid_json(why: String) -> Problem {
    bad_request(format!("the JSON body is wrong: {why:.400}"))
}

/// Parses a duration ago, a time today or a date, in the given time zone.
pub fn parse_time_param(text: &str, zone: &TimeZone) -> Result<Timestamp, Problem> {
    parse_time(text, &Timestamp::now().to_zoned_datetime(zone.clone())).map_err(bad_request)
}

pub fn page_size(limit: Option<usize>) -> Result<usize, Problem> {
    match limit.unwrap_or(MAX_PAGE) {
        size @ 1..=MAX_PAGE => Ok(size),
        _ => Err(bad_request(format!("limit is 1 to {MAX_PAGE}"))),
    }
}

/// `what` names the kind of body in the 413 response.
pub async fn read_limited_body(
    request: Request,
    limit: usize,
    what: &str,
) -> Result<Bytes, Problem> {
    let too_large = || {
        let detail = format!("{what} may have at most {limit} bytes");
        Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", detail)
    };
    let declared = request.headers().get(CONTENT_LENGTH);
    let declared = declared.and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
    if declared > Some(limit as u64) {
        return Err(too_large());
    }
    let body = collect(request.into_body(), limit, |_| true).await;
    body.map_err(|error| match error {
        CollectError::Failed(error) => body_error(error),
        CollectError::TooLarge | CollectError::OutOfMemory => too_large(),
    })
}

/// The listener enforces `limits.body_timeout`, which arrives here as a `Failure`.
fn body_error(error: axum::Error) -> Problem {
    let mut causes = std::iter::successors(error.source(), |cause| (*cause).source());
    let failure = causes.find_map(|cause| cause.downcast_ref::<Failure>());
    failure.map_or_else(
        || bad_request(format!("the body broke off: {error}")),
        Problem::from,
    )
}

#[cfg(test)]
mod tests {
    use axum::body::Body;
    use futures_util::stream;

    use super::*;

    fn status(refused: Result<Bytes, Problem>) -> StatusCode {
        refused.unwrap_err().into_response::<Bytes>().status()
    }

    #[tokio::test]
    async fn a_body_that_stalls_or_never_ends_is_refused() {
        type Chunk = Result<&'static str, Failure>;
        let stalled = Request::new(Body::from_stream(stream::iter([Chunk::Err(
            Failure::BodyTimeout,
        )])));
        let endless = Request::new(Body::from_stream(stream::repeat_with(|| Chunk::Ok("more"))));

        assert_eq!(status(read_limited_body(stalled, 100, "a body").await), 408);
        assert_eq!(status(read_limited_body(endless, 100, "a body").await), 413);
    }
}
