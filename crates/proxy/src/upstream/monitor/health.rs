//! Active health checks: periodically requests a route's `health_check` path from one origin.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use http::HeaderValue;
use http::header::{HOST, USER_AGENT};
use menshen_exchange::{Caller, Failure, Fetch, Request};
use menshen_metrics::{Metrics, ORIGIN_HEALTHY};
use proxy_config::{HealthCheck, Limits};
use tokio::time::{sleep, timeout};

use crate::upstream::{Target, Upstream};

/// A longer body is left unread, which closes its connection.
const READ_BODY: usize = 64 << 10;

pub struct Checkup {
    pub route: String,
    /// The `Host` to send, in place of a client's.
    pub host: String,
    pub settings: proxy_config::Upstream,
    pub check: HealthCheck,
    pub target: Arc<Target>,
}

impl Checkup {
    pub fn is_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.target, &other.target)
            && (&self.host, &self.settings) == (&other.host, &other.settings)
    }

    pub async fn keep_checking(&self, limits: Limits, metrics: &Metrics) {
        let (route, origin) = (&self.route, self.target.way.key.origin.to_string());
        let gauge = metrics.gauge(ORIGIN_HEALTHY, &[("route", route), ("origin", &origin)]);
        let upstream = Upstream::for_checks(&self.settings, &self.target, limits);
        let (healthy, mut dissent) = (&self.target.healthy, 0);
        loop {
            let was_healthy = healthy.load(Ordering::Relaxed);
            gauge.set(was_healthy.into());
            let late = format!("no answer within {:?}", self.check.timeout);
            let asked = timeout(self.check.timeout, self.ask(&upstream)).await;
            let verdict = asked.unwrap_or(Some(Err(late)));
            dissent = match &verdict {
                Some(verdict) if verdict.is_ok() != was_healthy => dissent + 1,
                _ => 0,
            };
            match verdict {
                Some(Ok(())) if dissent >= self.check.rise => {
                    tracing::info!(route, origin, "the origin passes its health check again");
                    (dissent, _) = (0, healthy.swap(true, Ordering::Relaxed));
                }
                Some(Err(cause)) if dissent >= self.check.fall => {
                    tracing::warn!(route, origin, "the origin fails its health check: {cause}");
                    (dissent, _) = (0, healthy.swap(false, Ordering::Relaxed));
                }
                _ => {}
            }
            gauge.set(healthy.load(Ordering::Relaxed).into());
            // Jitter keeps many nodes and routes from checking in step.
            sleep(self.check.every.mul_f64(0.9 + 0.2 * fastrand::f64())).await;
        }
    }

    /// `None` if the fault was the node's own.
    async fn ask(&self, upstream: &Upstream) -> Option<Result<(), String>> {
        let mut request = Request::default();
        *request.uri_mut() = self.check.path.clone().into();
        let headers = request.headers_mut();
        headers.insert(HOST, HeaderValue::try_from(&self.host).ok()?);
        headers.insert(USER_AGENT, HeaderValue::from_static("menshen-health-check"));
        for (name, value) in &self.settings.request_headers.set {
            headers.insert(name, value.clone());
        }
        let caller = Caller::new((Ipv4Addr::LOCALHOST, 0).into(), false);
        Some(match upstream.fetch(request, &caller).await {
            Ok(response) => {
                let status = response.status();
                let _ = response.into_body().collect_up_to(READ_BODY).await;
                let passes = status.is_success() || status.is_redirection();
                passes.then_some(()).ok_or(format!("it answered {status}"))
            }
            Err(Failure::Exhausted) => return None,
            Err(Failure::Tls { cause }) => Err(cause),
            Err(failure) => Err(failure.to_string()),
        })
    }
}
