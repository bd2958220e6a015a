//! Active health checks: periodically requests a route's `health_check` path from one origin.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use menshen_exchange::headers::names::{HOST, USER_AGENT};
use menshen_exchange::{Caller, Failure, Request, Response};
use menshen_metrics::{Metrics, ORIGIN_HEALTHY};
use proxy_config::{GRPC_HEALTH_PATH, HealthCheck, Limits};
use tokio::time::{sleep, timeout};

use super::grpc_health;
use crate::upstream::{Target, Upstream};

/// A longer body is left unread, which closes its connection.
const MAX_BODY: usize = 64 << 10;

pub struct HealthChecker {
    pub route: String,
    /// The `Host` to send, in place of a client's.
    pub host: String,
    pub settings: proxy_config::Upstream,
    pub check: HealthCheck,
    pub target: Arc<Target>,
}

impl HealthChecker {
    pub fn is_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.target, &other.target)
            && (&self.host, &self.settings) == (&other.host, &other.settings)
    }

    pub async fn run(&self, limits: Limits, metrics: &Metrics) {
        let (route, origin) = (&self.route, self.target.network_path.key.origin.to_string());
        let gauge = metrics.gauge(ORIGIN_HEALTHY, &[("route", route), ("origin", &origin)]);
        let upstream = Upstream::for_health_check(&self.settings, &self.target, limits);
        let (healthy, mut streak) = (&self.target.healthy, 0);
        loop {
            let was_healthy = healthy.load(Ordering::Relaxed);
            gauge.set(was_healthy.into());
            let late = format!("no answer within {:?}", self.check.timeout);
            let probed = timeout(self.check.timeout, self.probe(&upstream)).await;
            let verdict = probed.unwrap_or(Some(Err(late)));
            streak = match &verdict {
                Some(verdict) if verdict.is_ok() != was_healthy => streak + 1,
                _ => 0,
            };
            match verdict {
                Some(Ok(())) if streak >= self.check.rise => {
                    tracing::info!(route, origin, "the origin passes its health check again");
                    (streak, _) = (0, healthy.swap(true, Ordering::Relaxed));
                }
                Some(Err(cause)) if streak >= self.check.fall => {
                    tracing::warn!(route, origin, "the origin fails its health check: {cause}");
                    (streak, _) = (0, healthy.swap(false, Ordering::Relaxed));
                }
                _ => {}
            }
            gauge.set(healthy.load(Ordering::Relaxed).into());
            // Jitter keeps many nodes and routes from checking in step.
            sleep(self.check.interval.mul_f64(0.9 + 0.2 * fastrand::f64())).await;
        }
    }

    /// `None` if the fault was the node's own.
    async fn probe(&self, upstream: &Upstream) -> Option<Result<(), String>> {
        let mut request = Request::default();
        *request.uri_mut() = self.check.path.clone().into();
        let headers = request.headers_mut();
        headers.insert(HOST, &self.host);
        headers.insert(USER_AGENT, "menshen-health-check");
        for (name, value) in &self.settings.request_headers.set {
            headers.insert(name, value);
        }
        let is_grpc = self.check.path == GRPC_HEALTH_PATH;
        if is_grpc {
            grpc_health::ask(&mut request, &self.check.service);
        }
        let caller = Caller::new((Ipv4Addr::LOCALHOST, 0).into(), false);
        Some(match upstream.fetch(request, &caller).await {
            Ok(Response { head, body }) => {
                let (status, body) = (head.status, body.collect_up_to(MAX_BODY).await);
                if is_grpc {
                    return Some(grpc_health::verdict(&head, &body.unwrap_or_default()));
                }
                let passes = status.is_success() || status.is_redirection();
                passes.then_some(()).ok_or(format!("it answered {status}"))
            }
            Err(Failure::OutOfDescriptors) => return None,
            Err(Failure::Tls { cause }) => Err(cause),
            Err(failure) => Err(failure.to_string()),
        })
    }
}
