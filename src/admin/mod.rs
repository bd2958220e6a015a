//! The admin API: the owner's routes for people, zones, gates and events.

mod gates;
mod input;
mod people;
mod problems;
mod purge;
mod zones;

use std::convert::Infallible;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use futures_util::StreamExt;
use http::header::CACHE_CONTROL;
use http::{HeaderMap, HeaderValue, StatusCode, Uri};
use tokio::sync::Semaphore;

use crate::auth::{Authenticator, Caller};
use crate::exchange::Problem;
use crate::gates::Feed;
use crate::people::Enroller;
use crate::proxy::cache::Storage;
use crate::store::Store;

/// Photos held in memory at once. Further uploads wait unread.
const UPLOADS: usize = 8;

struct Admin {
    store: Store,
    enroller: Enroller,
    feed: Feed,
    cache: Arc<Storage>,
    uploads: Semaphore,
}

type Shared = State<Arc<Admin>>;

pub fn routes(
    store: Store,
    enroller: Enroller,
    feed: Feed,
    cache: Arc<Storage>,
    auth: Authenticator,
) -> Router {
    let admin = Arc::new(Admin {
        store,
        enroller,
        feed,
        cache,
        uploads: Semaphore::new(UPLOADS),
    });
    let person = get(people::get).put(people::put).delete(people::erase);
    Router::new()
        .route("/v1/people", get(people::list))
        .route("/v1/people/{id}", person)
        .route("/v1/people/{id}/photos", post(people::add_photo))
        .route("/v1/zones", get(zones::list))
        .route("/v1/zones/{id}", get(zones::get).put(zones::put))
        .route("/v1/gates", get(gates::list).post(gates::add))
        .route("/v1/gates/{id}", delete(gates::revoke))
        .route("/v1/purge", post(purge::post))
        .route("/v1/events", get(events))
        .method_not_allowed_fallback(async || {
            let detail = "this route does not take that method; see the Allow header";
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", detail)
        })
        .fallback(async || problems::not_found("the admin API has no such route"))
        .layer(middleware::from_fn_with_state(auth, owner_only))
        .with_state(admin)
}

async fn owner_only(State(auth): State<Authenticator>, request: Request, next: Next) -> Response {
    let mut response = match auth.caller(request.headers()) {
        Ok(Caller::Owner) => next.run(request).await,
        Ok(Caller::Gate(_)) => {
            let detail = "this is a gate's token; the admin API takes the one in admin.token";
            IntoResponse::into_response(Problem::new(StatusCode::FORBIDDEN, "forbidden", detail))
        }
        Err(unauthorized) => unauthorized.into_response(),
    };
    let no_store = HeaderValue::from_static("no-store");
    response.headers_mut().insert(CACHE_CONTROL, no_store);
    response
}

async fn events(State(admin): Shared, uri: Uri, headers: HeaderMap) -> Result<Response, Problem> {
    let response = admin.feed.subscribe(&uri, &headers, None).await?;
    Ok(response.map(|events| Body::from_stream(events.map(Ok::<_, Infallible>))))
}

fn created_or_ok(is_new: bool) -> StatusCode {
    match is_new {
        true => StatusCode::CREATED,
        false => StatusCode::OK,
    }
}
