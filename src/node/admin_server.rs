//! What the admin address answers: health, metrics, the admin API and the console.

use std::cell::LazyCell;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use futures_util::future::LocalBoxFuture;
use http_body::Body as _;
use http_body_util::{BodyExt, StreamBody};
use proxy_config::Limits;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tower_service::Service;

use super::kin::Kin;
use super::services::Services;
use crate::admin::{OverTls, may_scrape};
use crate::exchange::fields::expects_continue;
use crate::exchange::{Body, Caller, Failure, Handler, Pace, Problem, Request, Response};
use crate::fleet::Fleet;
use crate::net::tls::Certificates;
use crate::proxy::SideDoor;

pub struct Control {
    routes: Router,
    /// Made at its first use, so that no other node lists it in usage and metrics.
    side_door: LazyCell<SideDoor, Box<dyn FnOnce() -> SideDoor>>,
    limits: Limits,
    kin: Kin,
}

impl Control {
    pub fn new(
        services: Services,
        stop: CancellationToken,
        limits: Limits,
        kin: Kin,
        certificates: Arc<Certificates>,
    ) -> Self {
        let telemetry = services.telemetry.clone();
        let (api, auth) = (services.admin_routes(), services.auth.clone());
        let (gates, its_telemetry) = (services.gate_api(), telemetry.clone());
        // A site that a rollout adds is no reason to take the node's other traffic away.
        let was_certified = Arc::new(AtomicBool::new(false));
        let obstacle = move || match &services.fleet {
            _ if stop.is_cancelled() => Some(("draining", "the node is stopping")),
            _ if !services.is_ready() => Some((
                "no_models",
                "recognition has no models yet; the log says why",
            )),
            Fleet::Edge(edge) => edge.obstacle().or_else(|| {
                let is_certified = !certificates.awaits_centre();
                let was_certified = was_certified.fetch_or(is_certified, Ordering::Relaxed);
                (!is_certified && !was_certified).then_some((
                    "not_synced",
                    "this edge has yet to get its certificates from the centre",
                ))
            }),
            _ => None,
        };
        let ready = move || {
            let not_ready =
                |(code, detail)| Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, code, detail));
            std::future::ready(obstacle().map_or(Ok("ready\n"), not_ready))
        };
        let scrape = move |request: axum::extract::Request| {
            let text = may_scrape(&auth, &request).map(|()| telemetry.scrape());
            std::future::ready(
                text.map(|text| ([(CONTENT_TYPE, "text/plain; version=0.0.4")], text)),
            )
        };
        let wrong_method = async || {
            Problem::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "method_not_allowed",
                "use GET",
            )
        };
        let routes = Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(ready))
            .route("/metrics", get(scrape))
            .method_not_allowed_fallback(wrong_method)
            .fallback_service(api);
        Self {
            routes,
            side_door: LazyCell::new(Box::new(move || SideDoor::new(gates, &its_telemetry))),
            limits,
            kin,
        }
    }

    /// axum wants a body that may change threads, so it reads ours through a channel. A frame is
    /// read only when asked for, so an upload that is refused on its head is never invited.
    async fn call(&self, request: Request, caller: &Caller) -> Response {
        let (mut head, mut body) = request.into_parts();
        if caller.tls {
            head.extensions.insert(OverTls);
        }
        let may_change = !head.method.is_safe();
        let mut pace = Pace::of_request(&body, &self.limits);
        let mut uninvited = expects_continue(&head.headers);
        let (ask, mut asked) = mpsc::channel::<oneshot::Sender<_>>(1);
        let remote = match body.is_end_stream() {
            true => axum::body::Body::empty(),
            false => axum::body::Body::new(StreamBody::new(futures_util::stream::unfold(
                ask,
                async |ask| {
                    let (reply, frame) = oneshot::channel();
                    ask.send(reply).await.ok()?;
                    Some((
                        frame.await.unwrap_or(Some(Err(Failure::ClientAborted)))?,
                        ask,
                    ))
                },
            ))),
        };
        let feed = async {
            while let Some(reply) = asked.recv().await {
                if std::mem::take(&mut uninvited) {
                    caller.send_continue();
                }
                let _ = reply.send(poll_fn(|cx| pace.poll_body(cx, &mut body)).await);
            }
            std::future::pending().await
        };
        let Ok(response) = tokio::select! {
            response = self.routes.clone().call(http::Request::from_parts(head, remote)) => response,
            never = feed => never,
        };
        if may_change && response.status().is_success() {
            self.kin.agree().await;
        }
        response.map(|body| Body::new(body.map_err(|_| Failure::OriginAborted)))
    }
}

impl Handler for Control {
    fn handle<'a>(&'a self, request: Request, caller: &'a Caller) -> LocalBoxFuture<'a, Response> {
        match request.uri().path() {
            "/v1/recognize" => Box::pin(self.side_door.recognize(request, caller, &self.limits)),
            _ => Box::pin(self.call(request, caller)),
        }
    }
}
