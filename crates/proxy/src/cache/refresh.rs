//! Refreshes a stale object in the background, while it is still being served.

use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use http_body_util::BodyExt;
use menshen_exchange::Caller;

use super::RouteCache;
use super::object::{Content, Object};
use super::origin_fetch::{FetchOutcome, OriginFetch};
use super::request::CacheRequest;
use super::singleflight::Role;
use super::storage::UrlSlot;

impl RouteCache {
    /// Starts a refresh detached from the client, unless one is running or recently failed.
    pub(super) fn refresh(
        self: &Rc<Self>,
        request: &CacheRequest,
        caller: &Caller,
        stale: &Arc<Object>,
    ) {
        if request.directives.only_if_cached || !stale.backoff.has_elapsed(SystemTime::now()) {
            return;
        }
        let flight = (
            request.key.clone(),
            stale.head.vary_key.for_request(&request.headers),
        );
        let Role::Leader(leader) = self.storage.flights.join(flight) else {
            return;
        };
        // Another refresh may have finished since the lookup.
        let is_newest = |slot: Arc<UrlSlot>| {
            slot.variants
                .iter()
                .find(|object| request.can_use(object))
                .is_none_or(|newest| Arc::ptr_eq(newest, stale))
        };
        if !self.storage.get(&request.key).is_none_or(is_newest) {
            return;
        }
        let (cache, request, stale) = (self.clone(), request.clone(), stale.clone());
        let caller = caller.detached();
        tokio::task::spawn_local(async move {
            let outcome =
                OriginFetch::new(&cache, &request, &caller, Some(stale.clone()), Some(leader))
                    .run(false)
                    .await;
            if let Ok(FetchOutcome::Object(object, ..)) = outcome
                && matches!(object.content, Content::InFlight(_))
            {
                let mut body = object.content.read(None);
                drop(object);
                while let Some(Ok(_)) = body.frame().await {}
            }
            // Harmless after a success, since a new object has then replaced this one.
            stale.backoff.record_failure(SystemTime::now());
        });
    }
}
