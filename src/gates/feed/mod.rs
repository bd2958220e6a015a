//! The event feed, as server-sent events. Each subscriber reads the journal at its own pace and
//! holds nothing but its place in it, so one that stalls delays nobody.

mod request;
mod subscriber;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, StatusCode, Uri};
use tokio_util::sync::CancellationToken;

use super::answer::LOCAL_TIME;
use crate::decide::LiveSnapshot;
use crate::exchange::Allowance;
use crate::exchange::Problem;
use crate::store::{Db, Gate, Store};
use subscriber::Subscriber;

const MAX_SUBSCRIBERS: usize = 10_000;

#[derive(Clone)]
pub struct Feed {
    store: Store,
    snapshot: LiveSnapshot,
    seats: Allowance,
    draining: CancellationToken,
}

impl Feed {
    pub fn new(store: Store, snapshot: LiveSnapshot) -> Self {
        LazyLock::force(&LOCAL_TIME);
        Self {
            store,
            snapshot,
            seats: Allowance::new(MAX_SUBSCRIBERS),
            draining: CancellationToken::new(),
        }
    }

    /// Ends every stream. Subscribers reconnect, and resume where they were.
    pub fn end(&self) {
        self.draining.cancel();
    }

    /// A `gate` sees its own zone only, and only until it is revoked.
    pub async fn subscribe(
        &self,
        uri: &Uri,
        headers: &HeaderMap,
        gate: Option<Gate>,
    ) -> Result<http::Response<impl Stream<Item = Bytes> + Send + use<>>, Problem> {
        let filter = request::filter(uri, gate.as_ref())?;
        let last_seen = request::last_event_id(headers)?;
        let unavailable = |code, why| Problem::new(StatusCode::SERVICE_UNAVAILABLE, code, why);
        let mut seat = self.seats.share();
        if !seat.grow(1) {
            let why = format!("the feed has its limit of {MAX_SUBSCRIBERS} subscribers");
            return Err(unavailable("overloaded", why));
        }
        // Read before the response begins, so that whatever happens after that is delivered.
        let kept = self.store.read_bulk(Db::kept_events).await;
        let kept = kept.map_err(|error| unavailable("unavailable", error.to_string()))?;

        let subscriber = Subscriber::new(self.clone(), seat, gate, filter, last_seen, kept);
        let events = stream::unfold(subscriber, |mut subscriber| async {
            let text = subscriber.next().await?;
            Some((Bytes::from(text), subscriber))
        });
        // Some clients and proxies show nothing of a response until its body begins.
        let opening = stream::iter([Bytes::from_static(b": connected\n\n")]);

        let mut response = http::Response::new(opening.chain(events));
        let kind = HeaderValue::from_static("text/event-stream");
        response.headers_mut().insert(CONTENT_TYPE, kind);
        let no_store = HeaderValue::from_static("no-store");
        response.headers_mut().insert(CACHE_CONTROL, no_store);
        Ok(response)
    }
}
