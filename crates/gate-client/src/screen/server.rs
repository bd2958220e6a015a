//! Serves the screen's page, its events and the camera's picture, on a thread of its own.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::{CONTENT_TYPE, HOST};
use http::{Request, Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use super::Page;

const MAX_CONNECTIONS: usize = 32;
const PICTURE_SIDE: u32 = 960;
const PICTURE_QUALITY: u8 = 75;
/// An older frame is not shown as if it were live.
const MAX_PICTURE_AGE: Duration = Duration::from_secs(15);
const FILES: [(&str, &str, &str); 4] = [
    (
        "/",
        "text/html; charset=utf-8",
        include_str!("../../screen/index.html"),
    ),
    (
        "/screen.css",
        "text/css",
        include_str!("../../screen/screen.css"),
    ),
    (
        "/screen.js",
        "text/javascript",
        include_str!("../../screen/screen.js"),
    ),
    (
        "/words.js",
        "text/javascript",
        include_str!("../../screen/words.js"),
    ),
];
/// No other site that the kiosk's browser opens may embed or read anything from here.
const HEADERS: [(&str, &str); 4] = [
    ("cache-control", "no-store"),
    (
        "content-security-policy",
        "default-src 'self'; frame-ancestors 'none'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
];

type Body = UnsyncBoxBody<Bytes, Infallible>;

pub fn start(address: SocketAddr, page: Arc<Page>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(1)
        .build()?;
    let listener = runtime
        .block_on(TcpListener::bind(address))
        .with_context(|| format!("cannot serve the screen on {address}"))?;
    tracing::info!("the screen is at http://{}/", listener.local_addr()?);
    let serve = async move {
        let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(permit) = permits.clone().acquire_owned().await {
            let Ok((socket, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let (page, _) = (page.clone(), socket.set_nodelay(true));
            tokio::spawn(async move {
                let service = service_fn(|request| respond(request, page.clone()));
                let _ = http1::Builder::new()
                    .timer(TokioTimer::new())
                    .serve_connection(TokioIo::new(socket), service)
                    .await;
                drop(permit);
            });
        }
    };
    std::thread::Builder::new()
        .name("screen".into())
        .spawn(move || runtime.block_on(serve))?;
    Ok(())
}

/// Another site can point a name of its own at loopback.
fn names_loopback<B>(request: &Request<B>) -> bool {
    let authority = request
        .headers()
        .get(HOST)
        .and_then(|it| http::uri::Authority::try_from(it.as_bytes()).ok());
    authority.is_some_and(|it| {
        it.host() == "localhost"
            || it
                .host()
                .trim_matches(['[', ']'])
                .parse()
                .is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}

async fn respond<B>(request: Request<B>, page: Arc<Page>) -> http::Result<Response<Body>> {
    let response = HEADERS
        .into_iter()
        .fold(Response::builder(), |it, (name, value)| {
            it.header(name, value)
        });
    let full = |bytes: Bytes| Full::new(bytes).boxed_unsync();
    match request.uri().path() {
        _ if !names_loopback(&request) => response
            .status(StatusCode::FORBIDDEN)
            .body(full("Open it as localhost.\n".into())),
        "/events" => response
            .header(CONTENT_TYPE, "text/event-stream")
            .body(events(&page)),
        "/picture" => match tokio::task::spawn_blocking(move || picture(&page)).await {
            Ok(Some((jpeg, is_moving))) => response
                .header(CONTENT_TYPE, "image/jpeg")
                .header("is-moving", u16::from(is_moving))
                .body(full(jpeg.into())),
            _ => response
                .status(StatusCode::NO_CONTENT)
                .body(Body::default()),
        },
        path => match FILES.iter().find(|(own, ..)| *own == path) {
            Some((_, kind, text)) => response
                .header(CONTENT_TYPE, *kind)
                .body(full(Bytes::from_static(text.as_bytes()))),
            None => response.status(StatusCode::NOT_FOUND).body(Body::default()),
        },
    }
}

fn picture(page: &Page) -> Option<(Vec<u8>, bool)> {
    let (frame, is_moving) =
        page.picture.as_ref()?().filter(|(it, _)| it.received_at.elapsed() < MAX_PICTURE_AGE)?;
    Some((
        frame
            .image()
            .ok()?
            .shrink_to(PICTURE_SIDE)
            .encode_jpeg(PICTURE_QUALITY)
            .ok()?,
        is_moving,
    ))
}

fn events(page: &Page) -> Body {
    let mut view = page.screen.view.subscribe();
    view.mark_changed();
    let first = format!(
        "retry: 500\nevent: settings\ndata: {}\n\n",
        json!({ "language": page.language })
    );
    let rest = stream::unfold(
        (view, page.screen.results.subscribe()),
        async |(mut view, mut results)| {
            let text = tokio::select! {
                Ok(()) = view.changed() => format!("event: view\ndata: {}\n\n", json!(*view.borrow_and_update())),
                result = results.recv() => result.map_or(":\n\n".to_owned(), |it| format!("event: result\ndata: {it}\n\n")),
            };
            Some((text, (view, results)))
        },
    );
    let all = stream::iter([first])
        .chain(rest)
        .map(|text| Ok(hyper::body::Frame::data(text.into())));
    StreamBody::new(all).boxed_unsync()
}
