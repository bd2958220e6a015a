//! How one stage of the request path asks the next for a response.

use std::sync::Arc;

use futures_util::future::LocalBoxFuture;

use crate::{Body, Caller, Failure, Request, Response};

pub trait Fetch {
    /// Dropping the future, or the response's body, cancels the exchange.
    fn fetch<'a>(
        &'a self,
        request: Request,
        caller: &'a Caller,
    ) -> LocalBoxFuture<'a, Result<Response, Failure>>;
}

/// In the extensions of a request that is to go to this one of its route's origins.
#[derive(Clone)]
pub struct FromOrigin(pub usize);

/// In the extensions of a 200 whose body is a cached object's, or is about to become one.
#[derive(Clone)]
pub struct Stored(pub Arc<dyn Renditions>);

/// Bodies made from one cached object, which are kept for as long as it is.
pub trait Renditions: Send + Sync {
    /// The rendition with this name. Only if it is neither kept nor being made is `make` called;
    /// its body is then read to the end whether or not this caller stays, and kept if it is whole.
    /// The size hint is exact once it has been kept.
    fn get_or_make(
        &self,
        name: &str,
        make: Box<dyn FnOnce() -> Body>,
    ) -> LocalBoxFuture<'static, Body>;

    /// Drops the object from the cache, for one whose bytes have proved corrupt.
    fn discard(&self);
}
