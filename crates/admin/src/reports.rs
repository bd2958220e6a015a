//! `/v1/usage`, `/v1/stages`, `/v1/timeline`, `/v1/traces` and `/v1/doctor`.

use axum::Json;
use axum::extract::{Path, State};
use jiff::ZonedDateTime;
use menshen_diagnostics::{
    Checkup, Grouping, Minutes, Period, Tail, TailQuery, Timeline, Trace, Usage,
};
use menshen_exchange::problem::{bad_request, internal, not_found};
use menshen_exchange::{Problem, TraceId};
use menshen_metrics::{Kind, RetentionReason};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::input::Params;
use crate::{AdminState, NodeAdmin};

const MAX_TRACES: usize = 100;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ReportQuery {
    since: Option<String>,
    until: Option<String>,
    site: Option<String>,
    gate: Option<String>,
    /// Only for usage and the timeline; `model` and `origin` only for usage.
    by: Option<Grouping>,
    /// Only for traces.
    #[param(inline)]
    only: Option<TraceKind>,
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum TraceKind {
    Slow,
    Failed,
}

impl ReportQuery {
    fn resolve_site(mut self, admin: &NodeAdmin) -> Self {
        self.site = self.site.map(|host| admin.node.explainer.site_name(&host));
        self
    }

    fn period(&self, default_since: &str) -> Result<Period, Problem> {
        let since = self.since.as_deref().unwrap_or(default_since);
        Period::parse(since, self.until.as_deref(), &ZonedDateTime::now()).map_err(bad_request)
    }

    /// What to group by, and one name if the query selects a single subject.
    fn grouping(&self, default: Grouping) -> Result<(Grouping, Option<&str>), Problem> {
        if let (Some(by), None, None) = (self.by, &self.site, &self.gate) {
            return Ok((by, None));
        }
        Ok(match self.subject_filter()? {
            Some((Kind::Gate, name)) => (Grouping::Gate, Some(name)),
            Some((_, name)) => (Grouping::Site, Some(name)),
            None => (default, None),
        })
    }

    fn subject_filter(&self) -> Result<Option<(Kind, &str)>, Problem> {
        match (&self.site, &self.gate, self.by) {
            (None, None, None) => Ok(None),
            (Some(site), None, None) => Ok(Some((Kind::Site, site))),
            (None, Some(gate), None) => Ok(Some((Kind::Gate, gate))),
            _ => Err(bad_request(
                "give only one of `site`, `gate` and, for usage or the timeline, `by`",
            )),
        }
    }
}

pub(crate) async fn run_blocking<T: Send + 'static>(
    read: impl FnOnce() -> Result<anyhow::Result<T>, Problem> + Send + 'static,
) -> Result<Json<T>, Problem> {
    let outcome = tokio::task::spawn_blocking(read).await.map_err(internal)?;
    outcome?.map(Json).map_err(internal)
}

/// Report usage totals, tokens and 95th-percentile bandwidth
#[utoipa::path(get, path = "/v1/usage", params(ReportQuery), responses((status = 200, body = Usage)))]
pub async fn usage(
    State(admin): AdminState,
    Params(scope): Params<ReportQuery>,
) -> Result<Json<Usage>, Problem> {
    let scope = scope.resolve_site(&admin);
    run_blocking(move || {
        let period = scope.period(&ZonedDateTime::now().date().first_of_month().to_string())?;
        let (by, name) = scope.grouping(Grouping::Site)?;
        Ok(admin.node.telemetry.usage(period, by, name))
    })
    .await
}

/// Report each stage's latency percentiles by the minute
#[utoipa::path(get, path = "/v1/stages", params(ReportQuery), responses((status = 200, body = Minutes)))]
pub async fn stages(
    State(admin): AdminState,
    Params(scope): Params<ReportQuery>,
) -> Result<Json<Minutes>, Problem> {
    let scope = scope.resolve_site(&admin);
    run_blocking(move || {
        Ok(admin
            .node
            .telemetry
            .minutes(scope.period("1h")?, scope.subject_filter()?))
    })
    .await
}

/// Report percentiles and time per stage in at most 289 steps, for all gates by default
#[utoipa::path(get, path = "/v1/timeline", params(ReportQuery), responses((status = 200, body = Timeline)))]
pub async fn timeline(
    State(admin): AdminState,
    Params(scope): Params<ReportQuery>,
) -> Result<Json<Timeline>, Problem> {
    let scope = scope.resolve_site(&admin);
    run_blocking(move || {
        let (by, name) = scope.grouping(Grouping::Gate)?;
        let by = (by.kind()).ok_or_else(|| bad_request("the timeline is by site, gate or key"))?;
        Ok(admin
            .node
            .telemetry
            .timeline(scope.period("24h")?, by, name))
    })
    .await
}

#[derive(Serialize, ToSchema)]
pub struct Traces {
    traces: Vec<Trace>,
}

/// List slow and failed requests
#[utoipa::path(get, path = "/v1/traces", params(ReportQuery), responses((status = 200, body = Traces)))]
pub async fn traces(
    State(admin): AdminState,
    Params(scope): Params<ReportQuery>,
) -> Result<Json<Traces>, Problem> {
    let scope = scope.resolve_site(&admin);
    let only = scope.only.map(|it| match it {
        TraceKind::Slow => RetentionReason::Slow,
        TraceKind::Failed => RetentionReason::Failed,
    });
    let list = move || {
        Ok(admin.node.telemetry.traces(
            scope.period("14d")?,
            scope.subject_filter()?,
            only,
            MAX_TRACES,
        ))
    };
    let Json(traces) = run_blocking(list).await?;
    Ok(Json(Traces { traces }))
}

/// List the requests that have ended since an earlier call
#[utoipa::path(get, path = "/v1/tail", params(TailQuery), responses((status = 200, body = Tail)))]
pub async fn tail(
    State(admin): AdminState,
    Params(mut query): Params<TailQuery>,
) -> Result<Json<Tail>, Problem> {
    if !query.has_valid_status() {
        return Err(bad_request("write the status like 404, 5xx or 429,5xx"));
    }
    query.site = query.site.map(|host| admin.node.explainer.site_name(&host));
    run_blocking(move || Ok(Ok(admin.node.telemetry.tail(&query)))).await
}

/// The latest request with a trace id, and earlier ones with the same id, such as a gate's retries.
#[derive(Serialize, ToSchema)]
pub struct Requests {
    #[serde(flatten)]
    latest: Trace,
    earlier: Vec<Trace>,
}

/// Show one request, stage by stage
#[utoipa::path(get, path = "/v1/traces/{id}", responses((status = 200, body = Requests)))]
pub async fn trace(
    State(admin): AdminState,
    id: Result<Path<String>, axum::extract::rejection::PathRejection>,
) -> Result<Json<Requests>, Problem> {
    let id: TraceId = id.map_err(bad_request)?.parse().map_err(bad_request)?;
    let mut found = run_blocking(move || Ok(admin.node.telemetry.trace(id)))
        .await?
        .0
        .into_iter();
    let latest = found.next().ok_or_else(|| {
        not_found(
            "this node has no finished request with that id; it keeps slow and failed ones for \
             14 days, gates' attempts for a day, and of the rest only the last few thousand; a crash loses the last 2 s",
        )
    })?;
    let earlier = found.collect();
    Ok(Json(Requests { latest, earlier }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PeriodQuery {
    since: Option<String>,
    until: Option<String>,
}

/// Report where request time goes, and what to change
#[utoipa::path(get, path = "/v1/doctor", params(PeriodQuery), responses((status = 200, body = Checkup)))]
pub async fn doctor(
    State(admin): AdminState,
    Params(when): Params<PeriodQuery>,
) -> Result<Json<Checkup>, Problem> {
    let hooks = admin.hooks.clone();
    let mut checkup: Json<Checkup> = run_blocking(move || {
        let since = when.since.as_deref().unwrap_or("1h");
        let period = Period::parse(since, when.until.as_deref(), &ZonedDateTime::now());
        Ok(admin.node.telemetry.checkup(period.map_err(bad_request)?))
    })
    .await?;
    hooks.add_findings(&mut checkup).await?;
    Ok(checkup)
}
