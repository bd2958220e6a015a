//! Every route, grouped by who may call it. The router and the OpenAPI document are built from
//! this.

use std::sync::Arc;

use axum::middleware::from_fn_with_state;
use menshen_access::Role::{Auditor, Enroller, Guard, Operator, Subscriber};
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter};
use utoipa_axum::routes;

use super::*;
use crate::auth::{RoutePolicy, authorise};

const ANY_STAFF: RoutePolicy =
    RoutePolicy::allow(&[Operator, Enroller, Guard, Auditor, Subscriber]);
const VIEW: RoutePolicy = RoutePolicy::allow(&[Operator, Enroller, Auditor]);
const VIEW_WITH_GUARDS: RoutePolicy = RoutePolicy::allow(&[Operator, Enroller, Guard, Auditor]);
const RECEIVE_VISITORS: RoutePolicy = RoutePolicy::allow(&[Operator, Enroller, Guard]);
const WATCH: RoutePolicy = RoutePolicy::allow(&[Operator, Guard, Auditor]);
const GUARD: RoutePolicy = RoutePolicy::allow(&[Operator, Guard]);
const ENROL: RoutePolicy = RoutePolicy::allow(&[Operator, Enroller]);
const REVIEW: RoutePolicy = RoutePolicy::allow(&[Operator, Auditor]);
const OPERATE: RoutePolicy = RoutePolicy::allow(&[Operator]);
const FOLLOW: RoutePolicy = RoutePolicy::allow(&[Operator, Guard, Auditor, Subscriber]);
const AUDIT: RoutePolicy = RoutePolicy::allow(&[Auditor]);
const OWNER_ONLY: RoutePolicy = RoutePolicy::allow(&[]);

/// The routes that need no token.
pub fn public() -> OpenApiRouter<Arc<Admin>> {
    let routes = [
        routes!(session::open),
        routes!(oidc::methods),
        routes!(oidc::start),
    ];
    routes.into_iter().fold(
        OpenApiRouter::new(),
        |router, (schemas, mut paths, methods)| {
            openapi::complete_operations(&mut paths, ANY_STAFF);
            router.routes((schemas, paths, methods))
        },
    )
}

pub fn all(node: &Arc<NodeAdmin>) -> OpenApiRouter<Arc<Admin>> {
    let node_routes = group(REVIEW.node_wide(), menshen_admin::report_routes())
        .merge(group(OPERATE.node_wide(), menshen_admin::operator_routes()))
        .merge(group(OWNER_ONLY, menshen_admin::owner_routes()));
    node_routes
        .with_state(node.clone())
        .merge(group(
            ANY_STAFF,
            [
                routes!(session::get),
                routes!(session::close),
                routes!(session::link),
            ],
        ))
        .merge(group(
            VIEW_WITH_GUARDS,
            [
                routes!(people::list),
                routes!(people::get),
                routes!(access::check),
                routes!(campuses::list),
                routes!(zones::list),
                routes!(zones::get),
            ],
        ))
        .merge(group(
            RECEIVE_VISITORS,
            [
                routes!(people::invite),
                routes!(people::end_visit),
                routes!(access::issue_code),
                routes!(access::revoke_codes),
            ],
        ))
        .merge(group(
            WATCH,
            [
                routes!(gates::list),
                routes!(gates::get),
                routes!(events::search),
                routes!(muster::get),
                routes!(visits::list),
                routes!(alarms::list),
            ],
        ))
        .merge(group(
            GUARD,
            [
                routes!(doors::order),
                routes!(access::reset_passback),
                routes!(doors::lock_down_zone),
                routes!(alarms::acknowledge),
                routes!(faces::get),
            ],
        ))
        .merge(group(
            VIEW,
            [
                routes!(groups::list),
                routes!(rules::schedules::list),
                routes!(rules::schedules::get),
                routes!(rules::calendars::list),
                routes!(rules::calendars::get),
                routes!(attendance::shifts::list),
                routes!(attendance::shifts::get),
                routes!(attendance::shifts::history),
                routes!(history::get),
            ],
        ))
        .merge(group(
            ENROL,
            [
                routes!(people::put),
                routes!(people::discard),
                routes!(photos::check),
                routes!(photos::add),
                routes!(photos::replace),
                routes!(photos::delete),
                routes!(photos::delete_learned),
                routes!(roster::import),
                routes!(roster::headings),
                routes!(imports::list, imports::create),
                routes!(imports::get, imports::stop),
                routes!(imports::preview),
                routes!(imports::upload),
                routes!(imports::start),
                routes!(phones::add),
                routes!(phones::revoke),
            ],
        ))
        .merge(group(
            REVIEW,
            [
                routes!(roster::export),
                routes!(phones::list),
                routes!(attempts::list),
                routes!(attempts::get),
                routes!(events::export),
                routes!(attendance::report::report),
                routes!(attendance::corrections::corrections),
                routes!(attendance::leave::list),
                routes!(attendance::rota::list),
                routes!(attendance::months::list),
            ],
        ))
        .merge(group(
            REVIEW.node_wide(),
            [
                routes!(erasure::receipts),
                routes!(deliveries::list),
                routes!(recognition::get),
                routes!(safeguards::clock),
                routes!(safeguards::retention),
                routes!(nodes::list),
                routes!(changes::list),
                routes!(rollout::get),
                routes!(embedder::get),
            ],
        ))
        .merge(group(
            OPERATE,
            [
                routes!(erasure::erase),
                routes!(erasure::preview),
                routes!(erasure::keep_hours),
                routes!(archive::export),
                routes!(zones::put),
                routes!(gates::add),
                routes!(gates::change),
                routes!(gates::revoke),
                routes!(doors::code),
                routes!(certificates::issue),
                routes!(certificates::revoke),
                routes!(attempts::image),
                routes!(attempts::delete),
                routes!(attendance::corrections::correct),
                routes!(attendance::leave::add),
                routes!(attendance::leave::cancel),
                routes!(attendance::rota::set),
                routes!(attendance::rota::swap),
                routes!(attendance::imports::leave),
                routes!(attendance::imports::rota),
            ],
        ))
        .merge(group(
            OPERATE.node_wide(),
            [
                routes!(zones::delete),
                routes!(deliveries::seek),
                routes!(groups::add),
                routes!(groups::delete),
                routes!(safeguards::confirm_clock),
                routes!(rules::put_schedule),
                routes!(rules::schedules::delete),
                routes!(attendance::calendars::put),
                routes!(attendance::imports::holidays),
                routes!(rules::calendars::delete),
                routes!(attendance::shifts::put),
                routes!(attendance::shifts::delete),
                routes!(attendance::months::close),
                routes!(attendance::months::reopen),
            ],
        ))
        .merge(group(
            FOLLOW,
            [routes!(events::follow), routes!(events::ticket)],
        ))
        .merge(group(
            AUDIT.node_wide(),
            [routes!(audit::list), routes!(audit::verify)],
        ))
        .merge(group(
            OWNER_ONLY,
            [
                routes!(tokens::list),
                routes!(tokens::add),
                routes!(tokens::revoke),
                routes!(backup::download),
                routes!(backup::kept::list, backup::kept::make),
                routes!(backup::kept::download, backup::kept::delete),
                routes!(backup::kept::schedule, backup::kept::unschedule),
                routes!(safeguards::confirm_retention),
                routes!(nodes::add),
                routes!(nodes::revoke),
                routes!(nodes::allow),
                routes!(campuses::put),
                routes!(rollout::start),
                routes!(rollout::stop),
                routes!(embedder::upload),
                routes!(embedder::upgrade),
                routes!(embedder::roll_back),
            ],
        ))
}

fn group<S: Clone + Send + Sync + 'static, const N: usize>(
    allowed: RoutePolicy,
    routes: [UtoipaMethodRouter<S>; N],
) -> OpenApiRouter<S> {
    let add = |router: OpenApiRouter<_>, (schemas, mut paths, methods): UtoipaMethodRouter<_>| {
        openapi::complete_operations(&mut paths, allowed);
        let guarded = methods.route_layer(from_fn_with_state(allowed, authorise));
        router.routes((schemas, paths, guarded))
    };
    routes.into_iter().fold(OpenApiRouter::new(), add)
}
