//! The event feed, as server-sent events. Each subscriber holds only its own cursor into the
//! journal, so one that stalls delays nobody.

mod page;
mod request;
mod subscriber;
mod tail;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use arc_swap::ArcSwap;
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http::header::{ACCESS_CONTROL_ALLOW_ORIGIN, CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, StatusCode, Uri};
use menshen_exchange::{Headers, Problem};
use menshen_recognition::LiveSnapshot;
use menshen_runtime::memory_budget::MemoryBudget;
use menshen_runtime::panic_guard::AbortOnPanic;
use menshen_store::{Db, Store};
use request::FeedRequest;
use subscriber::Subscriber;
use tail::Tail;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::auth::Caller;

const MAX_SUBSCRIBERS: usize = 10_000;

#[derive(Clone)]
pub struct Feed {
    store: Store,
    snapshot: LiveSnapshot,
    slots: MemoryBudget,
    tail: Arc<ArcSwap<Tail>>,
    /// Signalled for each new event or change in the store, and on a drain.
    changes: watch::Sender<()>,
    draining: CancellationToken,
}

impl Feed {
    pub fn new(store: Store, snapshot: LiveSnapshot) -> Self {
        Self {
            store,
            snapshot,
            slots: MemoryBudget::new(MAX_SUBSCRIBERS),
            tail: Arc::default(),
            changes: watch::Sender::default(),
            draining: CancellationToken::new(),
        }
    }

    /// Subscribers get no new events unless this runs.
    pub fn run(&self) -> impl Future<Output = ()> + use<> {
        Tail::follow(self.clone())
    }

    /// A feed whose subscribers are woken by a task on this worker. Woken from another thread, they
    /// would run one by one with a write each; this way those on one connection share a write.
    pub fn for_this_thread(&self) -> Self {
        let (mut source, changes) = (self.changes.subscribe(), watch::Sender::default());
        let own = Self {
            changes: changes.clone(),
            draining: self.draining.child_token(),
            ..self.clone()
        };
        tokio::task::spawn_local(async move {
            let _abort_on_panic = AbortOnPanic;
            while source.changed().await.is_ok() {
                changes.send_replace(());
            }
        });
        own
    }

    fn has_subscribers(&self) -> bool {
        self.slots.available() < MAX_SUBSCRIBERS
    }

    /// Ends every stream. Subscribers reconnect, and resume where they were.
    pub fn drain(&self) {
        self.draining.cancel();
        self.changes.send_replace(());
    }

    /// Signals changes as well as events.
    pub(super) fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Ready once the node drains.
    pub(super) async fn draining(&self) {
        self.draining.cancelled().await;
    }

    /// The caller sees their own zones only, and only until their token is revoked.
    pub async fn subscribe(
        &self,
        uri: &Uri,
        headers: &Headers,
        caller: Caller,
    ) -> Result<http::Response<impl Stream<Item = Bytes> + Send + use<>>, Problem> {
        authorize(&caller)?;
        let mut request = FeedRequest::parse(uri, headers, &caller)?;
        let unavailable = |code, why| Problem::new(StatusCode::SERVICE_UNAVAILABLE, code, why);
        let mut slot = match &caller {
            Caller::Gate(gate) => (self.slots).reservation_for(
                self.snapshot
                    .read(|now| now.gate_usage(gate.key, |it| &it.feeds)),
            ),
            Caller::Staff(_) => self.slots.reservation(),
        };
        if !slot.grow(1) {
            let why = format!("the feed has its limit of {MAX_SUBSCRIBERS} subscribers");
            return Err(unavailable("overloaded", why));
        }
        // Read before the response begins, so that whatever happens after that is delivered.
        let mut filter = request.filter;
        let read = self.store.read_bulk(move |db: &Db| {
            filter.gates = filter
                .gates
                .iter()
                .map(|it| db.resolve_gate_filter(it))
                .collect::<Result<_, _>>()?;
            filter.zones = filter
                .zones
                .iter()
                .map(|it| db.resolve_zone_filter(it))
                .collect::<Result<_, _>>()?;
            Ok((filter, db.event_range()?))
        });
        let retained;
        (request.filter, retained) = read.await.map_err(|error| match error {
            menshen_store::StoreError::Name(_) => error.into(),
            _ => unavailable("unavailable", error.to_string()),
        })?;

        let subscriber = Subscriber::new(
            self.clone(),
            slot,
            caller,
            request.filter,
            request.last_event_id,
            retained,
        );
        let events = stream::unfold(subscriber, |mut subscriber| async {
            Some((subscriber.next().await?, subscriber))
        });
        // Some clients and proxies show nothing of a response until its body begins.
        let opening = stream::iter([Bytes::from_static(b": connected\n\n")]);

        let mut response = http::Response::new(opening.chain(events));
        let kind = HeaderValue::from_static("text/event-stream");
        response.headers_mut().insert(CONTENT_TYPE, kind);
        let no_store = HeaderValue::from_static("no-store");
        response.headers_mut().insert(CACHE_CONTROL, no_store);
        // The ticket is the only credential, so a page from anywhere may use it.
        if request.has_ticket {
            let anywhere = HeaderValue::from_static("*");
            (response.headers_mut()).insert(ACCESS_CONTROL_ALLOW_ORIGIN, anywhere);
        }
        Ok(response)
    }
}

pub fn authorize(caller: &Caller) -> Result<(), Problem> {
    let detail = match caller {
        _ if caller.may_follow_events() => return Ok(()),
        Caller::Gate(_) => "this gate lacks the right \"events\"",
        Caller::Staff(_) => "this token's role may not follow events",
    };
    Err(Problem::new(StatusCode::FORBIDDEN, "forbidden", detail))
}
