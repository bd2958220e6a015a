//! Serves the admin address: health, metrics, the admin API and the console.

use std::cell::LazyCell;
use std::future::poll_fn;
use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use futures_util::future::LocalBoxFuture;
use http_body::Body as _;
use http_body_util::{BodyExt, StreamBody};
use menshen_admin::OverTls;
use menshen_exchange::headers::expects_continue;
use menshen_exchange::{Body, BodyTimeout, Caller, Failure, Handler, Problem, Request, Response};
use menshen_net::tls::Certificates;
use menshen_proxy::AdminGateApi;
use proxy_config::Limits;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tower_service::Service;

use super::Plugin;
use super::services::Services;
use super::upgrade_ipc::PeerProcesses;

type Lazy<T> = LazyCell<T, Box<dyn FnOnce() -> T>>;

pub struct AdminServer {
    routes: Router,
    /// Created on first use, so that nodes which never use it omit it from usage and metrics.
    admin_gate_api: Option<Lazy<AdminGateApi>>,
    limits: Limits,
    peers: PeerProcesses,
}

impl AdminServer {
    pub fn new(
        services: Services,
        stop: CancellationToken,
        limits: Limits,
        peers: PeerProcesses,
        certificates: Arc<Certificates>,
    ) -> Self {
        let telemetry = services.telemetry.clone();
        let (doors, api) = (services.doors.clone(), services.doors.admin_routes());
        let admin_gate_api = (doors.local_service()).map(|gates| {
            let telemetry = telemetry.clone();
            LazyCell::new(
                Box::new(move || AdminGateApi::new(gates, &telemetry)) as Box<dyn FnOnce() -> _>
            )
        });
        let not_ready_reason = move || match stop.is_cancelled() {
            true => Some(("draining", "the node is stopping")),
            false => services.doors.why_not_ready(&certificates),
        };
        let ready = move || {
            let not_ready =
                |(code, detail)| Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, code, detail));
            std::future::ready(not_ready_reason().map_or(Ok("ready\n"), not_ready))
        };
        let scrape = move |request: axum::extract::Request| {
            let text = doors.may_scrape(&request).map(|()| telemetry.scrape());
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
            admin_gate_api,
            limits,
            peers,
        }
    }

    /// axum needs a `Send` body, so it reads ours through a channel. Frames are read on demand, so
    /// an upload that is rejected on its headers never gets `100 Continue`.
    async fn call(&self, request: Request, caller: &Caller) -> Response {
        let (mut head, mut body) = request.into_parts();
        if caller.tls {
            head.extensions.insert(OverTls);
        }
        let may_change = !head.method.is_safe();
        let mut body_timeout = BodyTimeout::for_request(&body, &self.limits);
        let mut owes_continue = expects_continue(&head.headers);
        let (frame_requests, mut frame_demand) = mpsc::channel::<oneshot::Sender<_>>(1);
        let remote = match body.is_end_stream() {
            true => axum::body::Body::empty(),
            false => axum::body::Body::new(StreamBody::new(futures_util::stream::unfold(
                frame_requests,
                async |frame_requests| {
                    let (reply, frame) = oneshot::channel();
                    frame_requests.send(reply).await.ok()?;
                    Some((
                        frame.await.unwrap_or(Some(Err(Failure::ClientAborted)))?,
                        frame_requests,
                    ))
                },
            ))),
        };
        let feed = async {
            while let Some(reply) = frame_demand.recv().await {
                if std::mem::take(&mut owes_continue) {
                    caller.send_continue();
                }
                let _ = reply.send(poll_fn(|cx| body_timeout.poll_body(cx, &mut body)).await);
            }
            std::future::pending().await
        };
        let Ok(response) = tokio::select! {
            response = self.routes.clone().call(head.into_http(remote)) => response,
            never = feed => never,
        };
        if may_change && response.status().is_success() {
            self.peers.sync().await;
        }
        response
            .map(|body| Body::new(body.map_err(|_| Failure::OriginAborted)))
            .into()
    }
}

impl Handler for AdminServer {
    fn handle<'a>(&'a self, request: Request, caller: &'a Caller) -> LocalBoxFuture<'a, Response> {
        match (&self.admin_gate_api, request.uri().path()) {
            (Some(gates), "/v1/recognize") => {
                Box::pin(gates.recognize(request, caller, &self.limits))
            }
            _ => Box::pin(self.call(request, caller)),
        }
    }
}
