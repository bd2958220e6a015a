//! The cache, seen from clients and from an origin.

mod collapsing;
mod cookies;
mod disk;
mod freshness;
mod hot;
mod large;
mod parents;
mod privacy;
mod purging;
mod readers;
mod stale;
mod transparency;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use http::Method;

use crate::harness::*;

pub const FRESH: (&str, &str) = ("cache-control", "max-age=600");

pub fn caching(origin: &Origin) -> NodeBuilder {
    Node::proxying(origin).route("cache = true")
}

async fn caching_proxy() -> (Origin, Node) {
    proxy_with(|it| it.route("cache = true")).await
}

/// A GET that must reach the origin, which answers with these fields and this text. The client must
/// get that text, unless it has the object already.
pub async fn miss(
    client: &Client,
    origin: &mut Origin,
    path: &str,
    headers: &[(&str, &str)],
    text: &str,
) -> Reply {
    let response = client.start_get(path);
    origin.respond(200, headers, full(text.to_owned())).await;
    let reply = reply_to(soon(response)).await;
    assert!(reply.status == 304 || reply.text() == text, "{reply:?}");
    reply
}

/// A GET that must not reach the origin.
pub async fn hit(client: &Client, path: &str) -> Reply {
    let reply = soon(client.get(path)).await;
    assert!(
        reply.header("cache-status").starts_with("menshen; hit"),
        "{path}: {reply:?}"
    );
    reply
}

/// Polls until the response is this text, to wait for background work.
pub async fn becomes(client: &Client, path: &str, text: &str) {
    soon(until(async || client.get(path).await.text() == text)).await;
}

/// An origin of files that serves ranges. A path is its file's length, and anything after a `?`.
pub struct Files {
    /// The `Range` of each request.
    ranges: Arc<Mutex<Vec<String>>>,
    pub version: Arc<AtomicUsize>,
}

impl Files {
    pub fn byte(version: usize, offset: u64) -> u8 {
        (offset % 251) as u8 ^ (offset >> 20) as u8 ^ version as u8
    }

    pub fn bytes(version: usize, range: std::ops::Range<u64>) -> Vec<u8> {
        range.map(|offset| Self::byte(version, offset)).collect()
    }

    pub fn serve(mut origin: Origin) -> Self {
        let files = Self {
            ranges: Arc::default(),
            version: Arc::default(),
        };
        let (ranges, version) = (files.ranges.clone(), files.version.clone());
        tokio::spawn(async move {
            loop {
                let mut visit = origin.wait().await;
                ranges.lock().unwrap().push(visit.header("range"));
                let length: u64 = visit.target()[1..]
                    .split('?')
                    .next()
                    .unwrap()
                    .parse()
                    .unwrap();
                let version = version.load(Ordering::SeqCst);
                let tag = format!("\"{version}\"");
                let asked = visit.header("range");
                let asked = asked
                    .strip_prefix("bytes=")
                    .and_then(|range| range.split_once('-'));
                let asked = asked.filter(|_| ["", &tag].contains(&&*visit.header("if-range")));
                let range = asked.map_or(0..length, |(first, last)| {
                    first.parse().unwrap()
                        ..length.min(last.parse::<u64>().map_or(length, |it| it + 1))
                });
                let size = range.end.saturating_sub(range.start).to_string();
                let part = format!("bytes {}-{}/{length}", range.start, range.end - 1);
                let headers = [
                    FRESH,
                    ("etag", &tag),
                    ("accept-ranges", "bytes"),
                    ("content-length", &size),
                    ("content-range", &part),
                ];
                let (feed, body) = feed();
                match asked {
                    Some(_) if range.is_empty() => visit.respond(416, &[], empty()),
                    Some(_) => visit.respond(206, &headers, body),
                    None => visit.respond(200, &headers[..4], body),
                }
                tokio::spawn(async move {
                    for start in range.clone().step_by(1 << 18) {
                        if !feed
                            .send(Self::bytes(
                                version,
                                start..range.end.min(start + (1 << 18)),
                            ))
                            .await
                        {
                            break;
                        }
                    }
                });
            }
        });
        files
    }

    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.ranges.lock().unwrap())
    }
}
