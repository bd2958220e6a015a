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
use http::{HeaderMap, HeaderValue, StatusCode, Uri};
use menshen_exchange::Problem;
use menshen_recognition::LiveSnapshot;
use menshen_runtime::memory_budget::Allowance;
use menshen_runtime::panic_guard::Vital;
use menshen_store::{Db, Store};
use request::Wish;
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
    seats: Allowance,
    tail: Arc<ArcSwap<Tail>>,
    /// Signalled for each new event or change in the store, and on a drain.
    bell: watch::Sender<()>,
    draining: CancellationToken,
}

impl Feed {
    pub fn new(store: Store, snapshot: LiveSnapshot) -> Self {
        Self {
            store,
            snapshot,
            seats: Allowance::new(MAX_SUBSCRIBERS),
            tail: Arc::default(),
            bell: watch::Sender::default(),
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
        let (mut heard, bell) = (self.bell.subscribe(), watch::Sender::default());
        let own = Self {
            bell: bell.clone(),
            draining: self.draining.child_token(),
            ..self.clone()
        };
        tokio::task::spawn_local(async move {
            let _vital = Vital;
            while heard.changed().await.is_ok() {
                bell.send_replace(());
            }
        });
        own
    }

    fn has_subscribers(&self) -> bool {
        self.seats.left() < MAX_SUBSCRIBERS
    }

    /// Ends every stream. Subscribers reconnect, and resume where they were.
    pub fn end(&self) {
        self.draining.cancel();
        self.bell.send_replace(());
    }

    /// Signals changes as well as events.
    pub(super) fn bell(&self) -> watch::Receiver<()> {
        self.bell.subscribe()
    }

    /// Ready once the node drains.
    pub(super) async fn ended(&self) {
        self.draining.cancelled().await;
    }

    /// The caller sees their own zones only, and only until their token is revoked.
    pub async fn subscribe(
        &self,
        uri: &Uri,
        headers: &HeaderMap,
        caller: Caller,
    ) -> Result<http::Response<impl Stream<Item = Bytes> + Send + use<>>, Problem> {
        admit(&caller)?;
        let mut wish = Wish::of(uri, headers, &caller)?;
        let unavailable = |code, why| Problem::new(StatusCode::SERVICE_UNAVAILABLE, code, why);
        let mut seat = match &caller {
            Caller::Gate(gate) => (self.seats).share_of(
                self.snapshot
                    .read(|now| now.holding(gate.key, |it| &it.feeds)),
            ),
            Caller::Staff(_) => self.seats.share(),
        };
        if !seat.grow(1) {
            let why = format!("the feed has its limit of {MAX_SUBSCRIBERS} subscribers");
            return Err(unavailable("overloaded", why));
        }
        // Read before the response begins, so that whatever happens after that is delivered.
        let mut filter = wish.filter;
        let read = self.store.read_bulk(move |db: &Db| {
            filter.gates = filter
                .gates
                .iter()
                .map(|it| db.gate_of_events(it))
                .collect::<Result<_, _>>()?;
            filter.zones = filter
                .zones
                .iter()
                .map(|it| db.zone_of_events(it))
                .collect::<Result<_, _>>()?;
            Ok((filter, db.kept_events()?))
        });
        let kept;
        (wish.filter, kept) = read.await.map_err(|error| match error {
            menshen_store::StoreError::Name(_) => error.into(),
            _ => unavailable("unavailable", error.to_string()),
        })?;

        let subscriber = Subscriber::new(
            self.clone(),
            seat,
            caller,
            wish.filter,
            wish.last_seen,
            kept,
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
        if wish.has_ticket {
            let anywhere = HeaderValue::from_static("*");
            (response.headers_mut()).insert(ACCESS_CONTROL_ALLOW_ORIGIN, anywhere);
        }
        Ok(response)
    }
}

pub fn admit(caller: &Caller) -> Result<(), Problem> {
    let detail = match caller {
        _ if caller.may_follow_events() => return Ok(()),
        Caller::Gate(_) => "this gate lacks the right \"events\"",
        Caller::Staff(_) => "this token's role may not follow events",
    };
    Err(Problem::new(StatusCode::FORBIDDEN, "forbidden", detail))
}
