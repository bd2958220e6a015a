//! The stage of a route with `parents`, below its cache: a miss goes to the parent that the URL's hash
//! chooses, and to the origin only if no parent can answer it.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use http::{Method, StatusCode};
use http_body::Body as _;
use jiff::Timestamp;
use menshen_exchange::headers::names::{
    AGE, CACHE_CONTROL, CACHE_STATUS, CDN_LOOP, HOST, PROXY_STATUS, VIA, X_FORWARDED_HOST,
};
use menshen_exchange::headers::{
    Name, Value, accepts_event_stream, is_connection_auth, list_items,
};
use menshen_exchange::{
    Body, Caller, Failure, Fetch, Fetching, Headers, Request, RequestHead, Response,
};
use menshen_runtime::log::Throttle;
use proxy_config::{Auth, Route, Upstream};

use crate::auth::UrlSigner;
use crate::cache::{Storage, without_port};
use crate::meter::OriginMeter;
use crate::upstream::{OriginChoice, hash};

/// Names the list of parents that a request has been through, so that a fleet can share one config.
pub const TIER: Name = Name::from_static("menshen-tier");
/// For a link that is signed again. It allows for the parent's clock.
const LINK_SECONDS: i64 = 600;

pub struct Parents {
    parents: OriginMeter,
    origins: Rc<dyn Fetch>,
    storage: Arc<Storage>,
    tier: String,
    /// A bit for each parent that has turned out to be this node.
    own: Cell<u64>,
    signer: Option<UrlSigner>,
    /// Whether this node rewrites bodies, so that a parent must not do it first.
    has_replace: bool,
    log: Throttle,
}

fn host(head: &RequestHead) -> &str {
    head.headers
        .get(HOST)
        .and_then(Value::to_str)
        .unwrap_or_default()
}

impl Parents {
    pub fn new(
        route: &Route,
        settings: &Upstream,
        parents: OriginMeter,
        origins: Rc<dyn Fetch>,
        storage: &Arc<Storage>,
    ) -> Self {
        storage.purge_times.keep_on_disk();
        let mut names = Vec::from_iter(
            parents
                .origins
                .settings()
                .origins()
                .map(ToString::to_string),
        );
        names.sort();
        Self {
            tier: format!("{:016x}", hash(names.join(" ").as_bytes())),
            parents,
            origins,
            storage: storage.clone(),
            own: 0.into(),
            signer: match &route.auth {
                Some(Auth::Signed(secrets)) => Some(UrlSigner::new(&secrets.0)),
                _ => None,
            },
            has_replace: !settings.replace.is_empty(),
            log: Throttle::default(),
        }
    }

    fn request_for(&self, parent: usize, head: &RequestHead, max_age: Option<Duration>) -> Request {
        let mut request = Request::from_parts(head.clone(), Body::empty());
        request.extensions_mut().insert(OriginChoice {
            first: parent,
            allowed: 1 << parent,
        });
        let host = host(head);
        let expires = Timestamp::now().as_second() + LINK_SECONDS;
        if let Some(Ok(signed)) = self
            .signer
            .as_ref()
            .map(|it| it.sign(host, &head.uri, expires).parse())
        {
            *request.uri_mut() = signed;
        }
        let headers = request.headers_mut();
        headers.append(TIER, &self.tier);
        // It is in a parent's cache key, with a port that may differ from edge to edge.
        if headers.get(X_FORWARDED_HOST).is_some_and(|it| it == host) {
            headers.remove(X_FORWARDED_HOST);
        }
        if let Some(age) = max_age {
            headers.insert(CACHE_CONTROL, format!("max-age={}", age.as_secs()));
        }
        headers.extend(self.has_replace.then_some((CACHE_CONTROL, "no-transform")));
        request
    }

    /// Never returns a copy from before this node's last purge of it. So the tiers may be purged in
    /// any order, and an edge's purge refreshes its parent too. `None` leaves it to the origin.
    async fn ask(
        &self,
        parent: usize,
        head: &RequestHead,
        url: &str,
        caller: &Caller,
    ) -> Result<Option<Response>, Failure> {
        let mut max_age = self.storage.purge_times.since_purge(url, &Headers::new());
        for _ in 0..2 {
            let mut response = self
                .parents
                .fetch(self.request_for(parent, head, max_age), caller)
                .await?;
            if self.is_refusal(parent, &response, head, caller) {
                return Ok(None);
            }
            let age = response
                .headers()
                .get(AGE)
                .and_then(|it| it.to_str()?.parse::<u64>().ok());
            max_age = self
                .storage
                .purge_times
                .since_purge(url, response.headers());
            if age
                .zip(max_age)
                .is_none_or(|(age, max)| age < max.as_secs())
            {
                self.name_hop(parent, response.headers_mut());
                return Ok(Some(response));
            }
        }
        Ok(None)
    }

    /// Whether the response is the parent's own error, and not the origin's.
    fn is_refusal(
        &self,
        parent: usize,
        response: &Response,
        head: &RequestHead,
        caller: &Caller,
    ) -> bool {
        let status = response.headers().get(PROXY_STATUS).and_then(Value::to_str);
        let Some(cause) = status.and_then(|it| it.strip_prefix("menshen; ")) else {
            return false;
        };
        let is_first_hop =
            [VIA, CDN_LOOP].map(|it| list_items(&head.headers, it).count()) == [1, 1];
        if response.status() == StatusCode::LOOP_DETECTED && is_first_hop {
            self.own.update(|own| own | 1 << parent);
        } else if self.log.allows() {
            let (parent, trace_id) = (
                &self.parents.origins.settings().members[parent].origin,
                caller.context.trace_id(),
            );
            tracing::warn!(%parent, %trace_id, "a parent gave {}, so the origin is asked: {cause}", response.status());
        }
        true
    }

    /// Every node calls itself `menshen` in `Cache-Status`, so the parent's entry gets its address.
    fn name_hop(&self, parent: usize, headers: &mut Headers) {
        let name = self.parents.origins.settings().members[parent]
            .origin
            .authority();
        let mut entries = Vec::from_iter(
            headers
                .get_all(CACHE_STATUS)
                .filter_map(Value::to_str)
                .map(str::to_owned),
        );
        if let Some(last) = entries.last_mut().filter(|it| it.starts_with("menshen;")) {
            last.replace_range(.."menshen".len(), &format!("\"{name}\""));
            headers.insert(CACHE_STATUS, entries.join(", "));
        }
    }

    async fn run(&self, request: Request, caller: &Caller) -> Result<Response, Failure> {
        let head = &request.head;
        let host = host(head);
        let url = format!("{}{}", without_port(host).to_ascii_lowercase(), head.uri);
        let mut tried = 0;
        while let Some(parent) =
            self.parents
                .origins
                .choose(head, caller, tried, Some(hash(url.as_bytes())))
            && self.own.get() & 1 << parent == 0
        {
            match self.ask(parent, head, &url, caller).await {
                Ok(Some(response)) => return Ok(response),
                Ok(None) => break,
                // The origin itself is slow, and another wait would only double that.
                Err(failure @ Failure::ResponseTimeout(_)) => return Err(failure),
                Err(_) => tried |= 1 << parent,
            }
        }
        self.origins.fetch(request, caller).await
    }
}

impl Fetch for Parents {
    fn fetch<'a>(&'a self, mut request: Request, caller: &'a Caller) -> Fetching<'a> {
        let headers = request.headers();
        let may_be_stored = matches!(*request.method(), Method::GET | Method::HEAD)
            && request.body().is_end_stream()
            && !(caller.websocket
                || caller.has_connection_auth()
                || is_connection_auth(headers)
                || accepts_event_stream(headers));
        if may_be_stored && headers.get_all(TIER).all(|it| it != self.tier) {
            return Fetching::new(self.run(request, caller));
        }
        request.headers_mut().remove(TIER);
        self.origins.fetch(request, caller)
    }
}
