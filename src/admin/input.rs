//! Reads ids, queries and bodies. Each way of getting one wrong is a problem document.

use std::time::Duration;

use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use bytes::Bytes;
use http::StatusCode;
use http::header::CONTENT_LENGTH;
use http::request::Parts;
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;

use super::problems::bad_request;
use crate::exchange::Problem;
use crate::store::InvalidId;

const MAX_JSON_BYTES: usize = 64 << 10;
/// Silence in a body, after which its place among the uploads goes to another.
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

/// The `{id}` in the path.
pub struct Id<T>(pub T);

impl<T: TryFrom<String, Error = InvalidId>, S: Sync + Send> FromRequestParts<S> for Id<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let path = Path::<String>::from_request_parts(parts, state).await;
        let Path(id) = path.map_err(|_| bad_request("an id is UTF-8, percent-encoded"))?;
        T::try_from(id).map(Self).map_err(bad_request)
    }
}

pub struct Params<T>(pub T);

impl<T: DeserializeOwned, S: Sync + Send> FromRequestParts<S> for Params<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let Query(params) = Query::try_from_uri(&parts.uri).map_err(bad_request)?;
        Ok(Self(params))
    }
}

/// A JSON object, whatever type it is declared as, since `curl -d` declares another.
pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned, S: Sync + Send> FromRequest<S> for JsonBody<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self, Problem> {
        let body = read(request, MAX_JSON_BYTES, "a JSON body").await?;
        let text = body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&body);
        // serde would also fill a struct from a list, by position.
        if !text.trim_ascii_start().starts_with(b"{") {
            return Err(bad_request("the body must be a JSON object, in UTF-8"));
        }
        let mut json = serde_json::Deserializer::from_slice(text);
        let wrong = |why: String| bad_request(format!("the JSON body is wrong: {why:.300}"));
        let value = serde_path_to_error::deserialize(&mut json);
        let value = value.map_err(|error| wrong(error.to_string()))?;
        json.end().map_err(|error| wrong(error.to_string()))?;
        Ok(Self(value))
    }
}

/// `what` names the kind of body, for the refusal of one that is too large.
pub async fn read(request: Request, limit: usize, what: &str) -> Result<Bytes, Problem> {
    let too_large = || {
        let detail = format!("{what} may have at most {limit} bytes");
        Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", detail)
    };
    let stalled = |_| {
        let detail = format!("the body stalled for {} s", BODY_TIMEOUT.as_secs());
        Problem::new(StatusCode::REQUEST_TIMEOUT, "timeout", detail)
    };
    let declared = request.headers().get(CONTENT_LENGTH);
    let declared = declared.and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
    if declared > Some(limit as u64) {
        return Err(too_large());
    }
    let (mut body, mut whole) = (request.into_body(), Vec::new());
    while let Some(frame) = tokio::time::timeout(BODY_TIMEOUT, body.frame())
        .await
        .map_err(stalled)?
    {
        let frame = frame.map_err(|error| bad_request(format!("the body broke off: {error}")))?;
        if let Ok(data) = frame.into_data() {
            if data.len() > limit - whole.len() {
                return Err(too_large());
            }
            whole.extend_from_slice(&data);
        }
    }
    Ok(whole.into())
}

#[cfg(test)]
mod tests {
    use axum::body::Body;
    use futures_util::stream;

    use super::*;

    fn status(refused: Result<Bytes, Problem>) -> StatusCode {
        refused.unwrap_err().into_response::<Bytes>().status()
    }

    #[tokio::test(start_paused = true)]
    async fn a_body_that_stalls_or_never_ends_is_refused() {
        type Chunk = Result<&'static str, std::io::Error>;
        let stalled = Request::new(Body::from_stream(stream::pending::<Chunk>()));
        let endless = Request::new(Body::from_stream(stream::repeat_with(|| Chunk::Ok("more"))));

        assert_eq!(status(read(stalled, 100, "a body").await), 408);
        assert_eq!(status(read(endless, 100, "a body").await), 413);
    }
}
