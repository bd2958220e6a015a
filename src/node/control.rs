//! What the admin address answers: health and metrics without a token, and the admin API.

use std::future::poll_fn;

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

use super::services::Services;
use crate::exchange::fields::expects_continue;
use crate::exchange::{Body, Caller, Failure, Handler, Pace, Problem, Request, Response};
use crate::telemetry::Metrics;

pub struct Control {
    routes: Router,
    limits: Limits,
}

impl Control {
    pub fn new(
        services: Services,
        metrics: Metrics,
        stop: CancellationToken,
        limits: Limits,
    ) -> Self {
        let api = services.admin_routes();
        let ready = move || {
            let not_ready =
                |code, detail| Problem::new(StatusCode::SERVICE_UNAVAILABLE, code, detail);
            std::future::ready(match (stop.is_cancelled(), services.is_ready()) {
                (true, _) => Err(not_ready("draining", "the node is stopping")),
                (_, false) => Err(not_ready(
                    "no_models",
                    "recognition has no models yet; the log says why",
                )),
                _ => Ok("ready\n"),
            })
        };
        let scrape = move || {
            std::future::ready((
                [(CONTENT_TYPE, "text/plain; version=0.0.4")],
                metrics.render(),
            ))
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
        Self { routes, limits }
    }

    /// axum wants a body that may change threads, so it reads ours through a channel. A frame is
    /// read only when asked for, so an upload that is refused on its head is never invited.
    async fn call(&self, request: Request, caller: &Caller) -> Response {
        let (head, mut body) = request.into_parts();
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
        response.map(|body| Body::new(body.map_err(|_| Failure::OriginAborted)))
    }
}

impl Handler for Control {
    fn handle<'a>(&'a self, request: Request, caller: &'a Caller) -> LocalBoxFuture<'a, Response> {
        Box::pin(self.call(request, caller))
    }
}
