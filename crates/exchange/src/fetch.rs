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

/// A request extension that forces the request to the route's origin with this index.
#[derive(Clone)]
pub struct PinnedOrigin(pub usize);

/// A response extension on a 200 whose body is cached, or is being cached.
#[derive(Clone)]
pub struct RenditionCache(pub Arc<dyn Renditions>);

/// Bodies derived from one cached object, such as compressed copies, which are stored with it.
pub trait Renditions: Send + Sync {
    /// Returns the named rendition, calling `make` only if it is neither stored nor in progress.
    /// That body is read to the end even if this caller leaves, and is stored if it is complete.
    /// The size hint is exact once it has been stored.
    fn get_or_create(
        &self,
        name: &str,
        make: Box<dyn FnOnce() -> Body>,
    ) -> LocalBoxFuture<'static, Body>;

    /// Evicts the object from the cache, when its bytes turn out to be corrupt.
    fn discard(&self);
}
