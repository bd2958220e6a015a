//! `/v1/traffic`: the proxy's state, and its counts since the node started.

use std::collections::HashMap;

use axum::Json;
use axum::extract::State;
use jiff::Timestamp;
use menshen_diagnostics::RouteTraffic;
use menshen_exchange::Problem;
use menshen_metrics::families::*;
use menshen_metrics::{Count, Kind, Metrics, RecordSink};
use menshen_proxy::upstream::upstream_name;
use proxy_config::{Config, Service};
use serde::Serialize;
use utoipa::ToSchema;

use crate::reports::run_blocking;
use crate::{AdminState, NodeHandles};

#[derive(Serialize, ToSchema)]
pub struct Traffic {
    sites: Vec<SiteTraffic>,
    routes: Vec<RouteTraffic>,
    /// Every origin and parent in the config.
    origins: Vec<OriginState>,
    uplinks: Vec<UplinkState>,
    certificates: Vec<CertificateState>,
    cache: CacheState,
    quic_migrations: i64,
}

#[derive(Serialize, ToSchema)]
struct SiteTraffic {
    site: String,
    requests: u64,
    http1: u64,
    http2: u64,
    http3: u64,
    /// With a status of 500 or more.
    errors: u64,
    bytes_out: u64,
    origin_bytes: u64,
    cache_hits: u64,
    cache_stale: u64,
    cache_misses: u64,
    cache_bypasses: u64,
    streams_open: u64,
    streams_completed: u64,
    /// Those that a client closed do not count.
    streams_broken: u64,
    /// An upper bound.
    p95_ms: Option<f64>,
}

#[derive(Serialize, ToSchema)]
struct OriginState {
    site: String,
    route: String,
    origin: String,
    /// It is a node of the cache's upper tier.
    is_parent: bool,
    /// Null without a health check.
    is_healthy: Option<bool>,
}

#[derive(Serialize, ToSchema)]
struct UplinkState {
    uplink: String,
    origin: String,
    is_up: bool,
    is_in_use: bool,
    round_trip_ms: f64,
    loss_percent: i64,
}

#[derive(Serialize, ToSchema)]
struct CertificateState {
    site: String,
    expires_at: Timestamp,
    is_renewal_failing: bool,
}

#[derive(Serialize, ToSchema)]
struct CacheState {
    /// Whether any route caches.
    is_used: bool,
    memory_bytes: u64,
    /// The part of `cache.memory` that holds responses.
    memory_limit: u64,
    /// Zero if there is no disk tier.
    disk_limit: usize,
}

/// Show traffic by site, route and origin, and the state of origins, certificates and the cache
#[utoipa::path(get, path = "/v1/traffic", responses((status = 200, body = Traffic)))]
pub async fn get(State(admin): AdminState) -> Result<Json<Traffic>, Problem> {
    run_blocking(move || Ok(Ok(collect(&admin.node)))).await
}

fn collect(node: &NodeHandles) -> Traffic {
    let (routes, metrics, config) = (
        node.telemetry.route_traffic(),
        node.telemetry.metrics(),
        node.explainer.config(),
    );
    let (memory_bytes, memory_limit) = node.cache.memory_use();
    let is_used = config.uses_cache();
    Traffic {
        sites: sites(node),
        routes,
        origins: origins(&config, metrics),
        uplinks: uplinks(metrics),
        certificates: certificates(metrics),
        cache: CacheState {
            is_used,
            memory_bytes,
            memory_limit,
            disk_limit: if is_used { config.cache.disk } else { 0 },
        },
        quic_migrations: metrics.read(MIGRATIONS).iter().map(|it| it.1).sum(),
    }
}

fn by_labels(metrics: &Metrics, family: Family) -> HashMap<Vec<String>, i64> {
    metrics.read(family).into_iter().collect()
}

fn sites(node: &NodeHandles) -> Vec<SiteTraffic> {
    let p95 = HashMap::<_, _>::from_iter(node.telemetry.metrics().percentiles(REQUEST_TIME, 95));
    let totals = node.telemetry.usage_counters().totals().into_iter();
    let sites = totals
        .filter(|(subject, _)| subject.kind == Kind::Site)
        .map(|(subject, counts)| {
            let count = |which: Count| counts[which as usize];
            SiteTraffic {
                site: subject.name.clone(),
                requests: count(Count::Requests),
                http1: count(Count::Http1),
                http2: count(Count::Http2),
                http3: count(Count::Http3),
                errors: count(Count::Status5xx),
                bytes_out: count(Count::BytesOut),
                origin_bytes: count(Count::OriginBytes),
                cache_hits: count(Count::CacheHits),
                cache_stale: count(Count::CacheStale),
                cache_misses: count(Count::CacheMisses),
                cache_bypasses: count(Count::CacheBypasses),
                streams_open: count(Count::StreamsOpen),
                streams_completed: count(Count::Completed),
                streams_broken: count(Count::Stalled)
                    + count(Count::TimedOut)
                    + count(Count::Failed),
                p95_ms: p95
                    .get(std::slice::from_ref(&subject.name))
                    .and_then(|it| Some((*it)? as f64 / 1e3)),
            }
        });
    sites.collect()
}

fn origins(config: &Config, metrics: &Metrics) -> Vec<OriginState> {
    let (health, mut all) = (by_labels(metrics, ORIGIN_HEALTHY), Vec::new());
    for (site, route) in config
        .sites
        .iter()
        .flat_map(|site| site.routes.iter().map(move |it| (site, it)))
    {
        let Service::Proxy(upstream) = &route.service else {
            continue;
        };
        let parents = upstream
            .parents
            .iter()
            .flat_map(|it| it.origins())
            .map(|it| (it, true));
        all.extend(upstream.origins().map(|it| (it, false)).chain(parents).map(
            |(origin, is_parent)| {
                let labels = vec![upstream_name(site, route), origin.to_string()];
                OriginState {
                    site: site.name(),
                    route: route.name(),
                    origin: origin.to_string(),
                    is_parent,
                    is_healthy: health.get(&labels).map(|it| *it > 0),
                }
            },
        ));
    }
    all
}

fn uplinks(metrics: &Metrics) -> Vec<UplinkState> {
    let others = [UPLINK_IN_USE, UPLINK_ROUND_TRIP, UPLINK_LOSS].map(|it| by_labels(metrics, it));
    let states = metrics
        .read(UPLINK_UP)
        .into_iter()
        .filter_map(|(labels, up)| {
            let [in_use, micros, loss_percent] = others
                .each_ref()
                .map(|it| it.get(&labels).copied().unwrap_or(0));
            let [origin, uplink, _] = labels.try_into().ok()?;
            Some(UplinkState {
                uplink,
                origin,
                is_up: up > 0,
                is_in_use: in_use > 0,
                round_trip_ms: micros as f64 / 1e3,
                loss_percent,
            })
        });
    states.collect()
}

fn certificates(metrics: &Metrics) -> Vec<CertificateState> {
    let failing = by_labels(metrics, RENEWAL_FAILING);
    let states = metrics
        .read(CERTIFICATE_EXPIRY)
        .into_iter()
        .map(|(labels, micros)| CertificateState {
            is_renewal_failing: failing.get(&labels).is_some_and(|it| *it > 0),
            site: labels.concat(),
            expires_at: Timestamp::from_microsecond(micros).unwrap_or_default(),
        });
    states.collect()
}
