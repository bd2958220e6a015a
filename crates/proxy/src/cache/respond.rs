//! Builds a response from a cached object, applying the request's conditions and then its range.

use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use http::header::{
    ACCEPT_RANGES, AGE, CONTENT_ENCODING, CONTENT_LANGUAGE, CONTENT_LENGTH, CONTENT_RANGE,
    CONTENT_TYPE,
};
use http::{HeaderValue, StatusCode};
use menshen_exchange::{Caller, Failure, Response, Stored};

use super::Stage;
use super::object::{Content, Object};
use super::policy::conditions::{Wanted, is_not_modified};
use super::request::Ask;
use super::slice_reader::Run;
use super::slices::Slices;
use super::status::{Reason, Status};
use super::storage::StoredBody;

impl Stage {
    pub(super) async fn deliver(
        self: &Rc<Self>,
        ask: &Ask,
        caller: &Caller,
        (object, run): (Arc<Object>, Option<Run>),
        mut status: Status,
    ) -> Result<Response, Failure> {
        let (head, now) = (&object.head, SystemTime::now());
        let mut response = Response::default();
        (*response.status_mut(), *response.headers_mut()) = (head.status, head.headers.clone());
        status.ttl = Some(object.lifetime.ttl(now));
        // RFC 9111 §5.1: no Age on what the origin has just sent for this very request.
        if !status.stored || head.headers.contains_key(AGE) {
            response
                .headers_mut()
                .insert(AGE, object.lifetime.age(now).as_secs().into());
        }
        if head.status.is_success() && is_not_modified(&ask.headers, &head.headers) {
            *response.status_mut() = StatusCode::NOT_MODIFIED;
            for name in [
                CONTENT_LENGTH,
                CONTENT_TYPE,
                CONTENT_ENCODING,
                CONTENT_LANGUAGE,
            ] {
                response.headers_mut().remove(name);
            }
            return Ok(status.add_to(response, caller));
        }

        let mut range = None;
        if let Some(length) = object.content.length() {
            let headers = response.headers_mut();
            headers.insert(CONTENT_LENGTH, length.into());
            if head.status == StatusCode::OK {
                headers.insert(ACCEPT_RANGES, HeaderValue::from_static("bytes"));
                match Wanted::from_stored(&ask.headers, &head.headers)
                    .filter(|_| !ask.is_head)
                    .map(|wanted| wanted.within(length))
                {
                    None => {}
                    Some(None) => return Ok(status.add_to(unsatisfiable(length), caller)),
                    Some(Some(bytes)) => {
                        let text = format!("bytes {}-{}/{length}", bytes.start, bytes.end - 1);
                        headers.extend(
                            HeaderValue::try_from(text).map(|value| (CONTENT_RANGE, value)),
                        );
                        headers.insert(CONTENT_LENGTH, (bytes.end - bytes.start).into());
                        (*response.status_mut(), range) =
                            (StatusCode::PARTIAL_CONTENT, Some(bytes));
                    }
                }
            }
        }

        match object.content {
            _ if ask.is_head => {}
            Content::Sliced { length } => {
                let slices = Slices::new(self, ask, caller, &object, length);
                match Box::pin(slices.read(range.unwrap_or(0..length), run)).await {
                    Ok(body) => *response.body_mut() = body,
                    // Nothing has been sent yet, so the original request can still go to the
                    // origin.
                    Err(Failure::OriginMalformed(_)) => {
                        return self.pass(ask.unchanged(), caller, Reason::Bypass).await;
                    }
                    Err(failure) => return Err(failure),
                }
            }
            _ => {
                *response.body_mut() = object.content.read(range);
                if self.has_renditions && response.status() == StatusCode::OK {
                    response
                        .extensions_mut()
                        .insert(Stored(Arc::new(StoredBody {
                            storage: self.storage.clone(),
                            key: ask.key.clone(),
                            id: head.id,
                        })));
                }
            }
        }
        Ok(status.add_to(response, caller))
    }
}

fn unsatisfiable(length: u64) -> Response {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::RANGE_NOT_SATISFIABLE;
    response.headers_mut().extend(
        HeaderValue::try_from(format!("bytes */{length}")).map(|value| (CONTENT_RANGE, value)),
    );
    response
}
