//! How one stage of the request path asks the next for a response.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::future::LocalBoxFuture;

use crate::{Body, Caller, Failure, Request, Response};

pub trait Fetch {
    /// Dropping the future, or the response's body, cancels the exchange.
    fn fetch<'a>(&'a self, request: Request, caller: &'a Caller) -> Fetching<'a>;
}

/// A stage's response. One that is at hand, as a cache hit is, needs no allocation.
pub enum Fetching<'a> {
    Ready(Option<Response>),
    Waiting(LocalBoxFuture<'a, Result<Response, Failure>>),
}

impl<'a> Fetching<'a> {
    pub fn ready(response: Response) -> Self {
        Self::Ready(Some(response))
    }

    #[inline]
    pub fn new(future: impl Future<Output = Result<Response, Failure>> + 'a) -> Self {
        Self::Waiting(Box::pin(future))
    }
}

impl Future for Fetching<'_> {
    type Output = Result<Response, Failure>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.get_mut() {
            Self::Ready(response) => response
                .take()
                .map_or(Poll::Pending, |it| Poll::Ready(Ok(it))),
            Self::Waiting(future) => future.as_mut().poll(cx),
        }
    }
}

/// A request extension that forces the request to the route's origin with this index.
#[derive(Clone)]
pub struct PinnedOrigin(pub usize);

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
