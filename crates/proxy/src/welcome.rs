//! The page that a node with no origin shows.

use bytes::Bytes;
use menshen_exchange::headers::names::CONTENT_TYPE;
use menshen_exchange::{Failure, Request, Response};

pub fn respond(request: &Request) -> Result<Response, Failure> {
    if request.uri().path() != "/" {
        return Err(Failure::NoRoute);
    }
    let mut response = Response::new(Bytes::from_static(include_bytes!("welcome.html")).into());
    response
        .headers_mut()
        .insert(CONTENT_TYPE, "text/html; charset=utf-8");
    Ok(response)
}
