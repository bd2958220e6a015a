//! Builds a response from a cached object, applying the request's conditions and then its range.

use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use http::StatusCode;
use menshen_exchange::headers::names::{
    ACCEPT_RANGES, AGE, CONTENT_ENCODING, CONTENT_LANGUAGE, CONTENT_LENGTH, CONTENT_RANGE,
    CONTENT_TYPE,
};
use menshen_exchange::{Caller, Failure, Response};

use super::RouteCache;
use super::object::{Content, Object};
use super::policy::conditions::{ByteRange, is_not_modified};
use super::request::CacheRequest;
use super::slice_reader::SliceReader;
use super::slices::SlicedObject;
use super::status::{CacheStatus, ForwardReason};
use super::storage::StoredBody;

impl RouteCache {
    pub(super) async fn respond(
        self: &Rc<Self>,
        request: &CacheRequest,
        caller: &Caller,
        (object, reader): (Arc<Object>, Option<SliceReader>),
        mut status: CacheStatus,
    ) -> Result<Response, Failure> {
        let (head, now) = (&object.head, SystemTime::now());
        let mut response = Response::default();
        (*response.status_mut(), *response.headers_mut()) = (head.status, head.headers.clone());
        status.ttl = Some(object.lifetime.ttl(now));
        // RFC 9111 §5.1: no Age on what the origin has just sent for this very request.
        if !status.stored || head.headers.contains_key(AGE) {
            response
                .headers_mut()
                .insert(AGE, object.lifetime.age(now).as_secs());
        }
        if head.status.is_success() && is_not_modified(&request.headers, &head.headers) {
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
            headers.insert(CONTENT_LENGTH, length);
            if head.status == StatusCode::OK {
                headers.insert(ACCEPT_RANGES, "bytes");
                match ByteRange::for_stored(&request.headers, &head.headers)
                    .filter(|_| !request.is_head)
                    .map(|wanted| wanted.resolve(length))
                {
                    None => {}
                    Some(None) => return Ok(status.add_to(unsatisfiable(length), caller)),
                    Some(Some(bytes)) => {
                        let text = format!("bytes {}-{}/{length}", bytes.start, bytes.end - 1);
                        headers.insert(CONTENT_RANGE, text);
                        headers.insert(CONTENT_LENGTH, bytes.end - bytes.start);
                        (*response.status_mut(), range) =
                            (StatusCode::PARTIAL_CONTENT, Some(bytes));
                    }
                }
            }
        }

        match object.content {
            _ if request.is_head => {}
            Content::Sliced { length } => {
                let slices = SlicedObject::new(self, request, caller, &object, length);
                match Box::pin(slices.read(range.unwrap_or(0..length), reader)).await {
                    Ok(body) => *response.body_mut() = body,
                    // Nothing has been sent yet, so the original request can still go to the
                    // origin.
                    Err(Failure::OriginMalformed(_)) => {
                        return self
                            .bypass(request.to_original(), caller, ForwardReason::Bypass)
                            .await;
                    }
                    Err(failure) => return Err(failure),
                }
            }
            _ => {
                *response.body_mut() = object.content.read(range);
                if self.has_renditions && response.status() == StatusCode::OK {
                    response.head.renditions = Some(Arc::new(StoredBody {
                        storage: self.storage.clone(),
                        key: request.key.clone(),
                        id: head.id,
                    }));
                }
            }
        }
        Ok(status.add_to(response, caller))
    }
}

fn unsatisfiable(length: u64) -> Response {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::RANGE_NOT_SATISFIABLE;
    response
        .headers_mut()
        .insert(CONTENT_RANGE, format!("bytes */{length}"));
    response
}
