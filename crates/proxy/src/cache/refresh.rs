//! Refreshes a stale object in the background, while it is still being served.

use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use http_body_util::BodyExt;
use menshen_exchange::Caller;

use super::Stage;
use super::object::{Content, Object};
use super::origin_fetch::{Refill, Refilled};
use super::request::Ask;
use super::singleflight::Role;
use super::storage::Slot;

impl Stage {
    /// Starts a refresh detached from the client, unless one is running or recently failed.
    pub(super) fn refresh(self: &Rc<Self>, ask: &Ask, caller: &Caller, stale: &Arc<Object>) {
        if ask.wish.only_if_cached || !stale.backoff.is_over(SystemTime::now()) {
            return;
        }
        let flight = (
            ask.key.clone(),
            stale.head.selector.for_request(&ask.headers),
        );
        let Role::Leader(lead) = self.storage.flights.join(flight) else {
            return;
        };
        // Another refresh may have finished since the lookup.
        let is_newest = |slot: Arc<Slot>| {
            slot.variants
                .iter()
                .find(|object| ask.may_have(object))
                .is_none_or(|newest| Arc::ptr_eq(newest, stale))
        };
        if !self.storage.get(&ask.key).is_none_or(is_newest) {
            return;
        }
        let (stage, ask, stale) = (self.clone(), ask.clone(), stale.clone());
        let caller = caller.detached();
        tokio::task::spawn_local(async move {
            let refilled = Refill::new(&stage, &ask, &caller, Some(stale.clone()), Some(lead))
                .run(false)
                .await;
            if let Ok(Refilled::Object(object, ..)) = refilled
                && matches!(object.content, Content::Arriving(_))
            {
                let mut body = object.content.read(None);
                drop(object);
                while let Some(Ok(_)) = body.frame().await {}
            }
            // Harmless after a success, since a new object has then replaced this one.
            stale.backoff.failed(SystemTime::now());
        });
    }
}
