//! Differential test: random requests get the same responses through a node as from the origin.

use bytes::Bytes;
use fastrand::Rng;
use http::Method;

use crate::harness::*;

const MODIFIED: &str = "Sun, 09 Sep 2001 01:46:40 GMT";
const COMPARED: [&str; 7] = [
    "content-type",
    "content-range",
    "content-disposition",
    "etag",
    "location",
    "set-cookie",
    "x-echo",
];

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// A path is the seed of its resource. Only validators, ranges and credentials change the answer.
async fn serve(mut origin: Origin) {
    loop {
        let mut visit = origin.wait().await;
        tokio::spawn(async move {
            let mut rng = Rng::with_seed(visit.head.uri.path()[1..].parse().unwrap());
            let mut content = noise(pick(&mut rng, &[0, 1, 900, 70_000, 1_300_000]));
            let mut status = pick(
                &mut rng,
                &[200, 200, 200, 200, 200, 301, 302, 404, 410, 500],
            );
            let lifetime = pick(
                &mut rng,
                &[
                    "max-age=600",
                    "max-age=600",
                    "no-cache",
                    "private",
                    "Max-Age=\"600\", immutable",
                ],
            );
            let odd = pick(
                &mut rng,
                &[
                    ("content-disposition", "attachment; filename=\"a b\""),
                    ("set-cookie", "a=1"),
                    ("location", "https://other.test/?a=%2f"),
                    ("vary", "Accept"),
                ],
            );
            let (is_chunked, is_early) = (rng.u8(..3) == 0, rng.bool());
            let silence = pick(&mut rng, &[0, 0, 0, 0, 0, 15]);
            stay_silent_for(silence).await;
            let mut fields = vec![
                ("cache-control", lifetime.to_owned()),
                (odd.0, odd.1.into()),
                ("content-type", "application/pdf".into()),
            ];

            let who = visit.header("x-api-key") + &visit.header("cookie");
            if !who.is_empty() {
                fields.push(("x-echo", who));
            }
            if visit.head.method == Method::POST {
                content = if is_early {
                    Bytes::new()
                } else {
                    visit.read().await.unwrap()
                };
            } else if status == 200 {
                fields.extend(
                    [
                        ("etag", "\"1\""),
                        ("last-modified", MODIFIED),
                        ("accept-ranges", "bytes"),
                    ]
                    .map(|(name, value)| (name, value.into())),
                );
                let range = visit.header("range");
                let range = range
                    .strip_prefix("bytes=")
                    .and_then(|it| it.split_once('-'));
                if visit.header("if-none-match").contains("\"1\"")
                    || visit.header("if-modified-since") == MODIFIED
                {
                    return visit.respond(
                        304,
                        &[("etag", "\"1\""), ("cache-control", lifetime)],
                        empty(),
                    );
                } else if let Some((first, last)) = range.filter(|_| {
                    visit.header("if-range") != "\"0\"" && visit.head.method == Method::GET
                }) {
                    let length = content.len();
                    let part = match (first.parse::<usize>(), last.parse::<usize>()) {
                        (Ok(first), last) => {
                            first..last.map_or(length, |it| length.min(it.saturating_add(1)))
                        }
                        (_, suffix) => length.saturating_sub(suffix.unwrap())..length,
                    };
                    if part.is_empty() {
                        return visit.respond(
                            416,
                            &[("content-range", &format!("bytes */{length}"))],
                            empty(),
                        );
                    }
                    fields.push((
                        "content-range",
                        format!("bytes {}-{}/{length}", part.start, part.end - 1),
                    ));
                    (status, content) = (206, content.slice(part));
                }
            }
            let fields = Vec::from_iter(fields.iter().map(|(name, value)| (*name, &value[..])));
            if !is_chunked {
                return visit.respond(status, &fields, full(content));
            }
            let (feed, body) = feed();
            visit.respond(status, &fields, body);
            for piece in content.chunks(50_000) {
                feed.send(content.slice_ref(piece)).await;
                if piece.as_ptr() == content.as_ptr() {
                    stay_silent_for(silence).await;
                }
            }
        });
    }
}

/// The comparable parts of a response. Servers may differ in all but the status of a 304 or 416.
fn result(reply: Reply) -> (u16, Vec<String>, usize, u64) {
    let (status, mut sum) = (reply.status.as_u16(), std::hash::DefaultHasher::new());
    if [304, 416].contains(&status) {
        return (status, Vec::new(), 0, 0);
    }
    std::hash::Hasher::write(&mut sum, &reply.body);
    let fields = COMPARED.map(|name| reply.header(name).to_owned());
    (
        status,
        fields.into(),
        reply.body.len(),
        std::hash::Hasher::finish(&sum),
    )
}

async fn through_node(protocol: Protocol, keys: &str) {
    let (origin, node) =
        proxy_with(|it| it.route(keys).top_level("cache.memory = \"16MiB\"")).await;
    compare(
        origin,
        node.client(protocol),
        protocol as u64,
        keys.contains("cache"),
    )
    .await;
}

async fn compare(origin: Origin, proxied: Client, seed: u64, is_cached: bool) {
    let direct = Client::new(Protocol::H1, origin.address, None);
    let _origin = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(serve(origin)));
    let mut rng = Rng::with_seed(seed);

    for step in 0..400 {
        let mut path = format!("/{}", rng.u8(..50));
        let method = pick(
            &mut rng,
            &[
                &Method::GET,
                &Method::GET,
                &Method::GET,
                &Method::GET,
                &Method::HEAD,
                &Method::POST,
            ],
        );
        let fields = pick::<&[(&str, &str)]>(
            &mut rng,
            &[
                &[],
                &[],
                &[],
                &[("range", "bytes=0-")],
                &[("range", "bytes=0-0")],
                &[("range", "bytes=-500")],
                &[("range", "bytes=800-1100000")],
                &[("range", "bytes=5-9"), ("if-range", "\"0\"")],
                &[("range", "bytes=5-9"), ("if-range", "\"1\"")],
                &[("if-none-match", "\"0\", W/\"1\"")],
                &[("if-none-match", "\"0\"")],
                &[("if-modified-since", MODIFIED)],
                &[("cache-control", "max-age=0")],
                &[("cookie", "id=alice")],
                &[("x-api-key", "bob")],
            ],
        );
        path += pick(&mut rng, &["", "", "", "?", "?a=%2F&b"]);
        let with = |client: &Client| {
            fields.iter().fold(client.clone(), |client, (name, value)| {
                client.with_header(name, value)
            })
        };
        if rng.u8(..10) == 0 {
            drop(soon(with(&proxied).with_new_connection().start_get(&path)).await);
        }
        let ask = async |client: Client| {
            let body = if method == Method::POST {
                full(noise(3000))
            } else {
                empty()
            };
            result(soon(client.call(method.clone(), &path, body)).await)
        };

        let ours = ask(with(&proxied)).await;
        let mut theirs = ask(with(&direct).with_new_connection()).await;
        // A miss fetches the full response to store it. If it is uncacheable, the client gets it.
        if is_cached && (ours.0, theirs.0) == (200, 304) {
            theirs = ask(direct.with_new_connection()).await;
        }
        assert_eq!(ours, theirs, "step {step}: {method} {path} {fields:?}");
    }
}

#[apply(every_protocol)]
async fn without_the_cache(protocol: Protocol) {
    through_node(protocol, "").await;
}

#[apply(every_protocol)]
async fn with_the_cache(protocol: Protocol) {
    through_node(protocol, "cache = true\ncompress = true").await;
}

/// Runs the same requests through the peer proxy, to check that the test's expectations are fair.
#[tokio::test]
#[ignore = "needs nginx"]
async fn through_nginx() {
    let folder = tempfile::TempDir::new().unwrap();
    for seed in 0..4 {
        let origin = Origin::start().await;
        let address = std::net::TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap();
        let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|it| format!("{it}_temp_path {it};"));
        let config = format!(
            "daemon off; master_process off; pid pid; events {{}} http {{ access_log off; {} server {{ listen {address}; \
             location / {{ proxy_pass http://{}; proxy_http_version 1.1; }} }} }}",
            paths.concat(),
            origin.address
        );
        std::fs::write(folder.path().join("nginx.conf"), config).unwrap();
        let mut nginx = tokio::process::Command::new("nginx");
        nginx
            .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
            .arg(folder.path());
        let _nginx = nginx.kill_on_drop(true).spawn().unwrap();
        eventually(async || tokio::net::TcpStream::connect(address).await.is_ok()).await;

        compare(
            origin,
            Client::new(Protocol::H1, address, None),
            seed,
            false,
        )
        .await;
    }
}
