//! Tests the filters on a real codec pool, and the encoding stage over a fake cache.

use futures_util::future::LocalBoxFuture;
use std::cell::Cell;
use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use menshen_exchange::Renditions;
use menshen_exchange::headers::names::{CONTENT_ENCODING, CONTENT_TYPE};
use proxy_config::{Config, Service};

use super::accept::Coding;
use super::codec::{CORRUPT, Decoder, Encoder, EncoderScope};
use super::filter_body::FilterContext;
use super::pool::CHUNK_SIZE;
use super::*;

fn filters() -> Rc<FilterContext> {
    Rc::new(FilterContext {
        pool: CodecPool::start().unwrap(),
        origins: String::new(),
        log: Default::default(),
    })
}

/// Compresses to about half, so that a codec's input and output both span several chunks.
fn text(length: usize) -> Bytes {
    let mut random = fastrand::Rng::with_seed(1);
    (0..length).map(|_| random.u8(b'a'..b'q')).collect()
}

fn in_chunks(bytes: &[u8], size: usize) -> Body {
    let chunks: Vec<_> = bytes.chunks(size).map(Bytes::copy_from_slice).collect();
    Body::stream(stream::iter(chunks))
}

async fn collect_body(body: Body) -> Result<Bytes, Failure> {
    Ok(body.collect().await?.to_bytes())
}

fn encoded(filters: &Rc<FilterContext>, coding: Coding, body: Body) -> Body {
    filters.filter(body, Encoder::new(coding, EncoderScope::Cached))
}

#[tokio::test]
async fn each_coding_comes_back_whole_at_any_size_and_chunking() {
    let filters = filters();
    for coding in Coding::ALL {
        for length in [
            0,
            1,
            CHUNK_SIZE - 1,
            CHUNK_SIZE,
            2 * CHUNK_SIZE,
            3 * CHUNK_SIZE + 1,
        ] {
            for plain in [text(length), vec![b'a'; length].into()] {
                let packed = encoded(&filters, coding, in_chunks(&plain, 5000));
                let packed = collect_body(packed).await.unwrap();
                for size in [packed.len() / 50 + 1, packed.len()] {
                    let body = filters.filter(in_chunks(&packed, size), Decoder::new(coding));
                    assert!(
                        collect_body(body).await.unwrap() == plain,
                        "{coding:?} {length} {size}"
                    );
                }
            }
        }
    }
}

#[tokio::test]
async fn a_body_cut_anywhere_or_followed_by_rubbish_fails() {
    let filters = filters();
    for coding in Coding::ALL {
        let packed = collect_body(encoded(&filters, coding, text(200).into()))
            .await
            .unwrap();
        let cut = (1..packed.len()).map(|length| packed.slice(..length));
        for bad in cut.chain([[&packed, &b"rubbish"[..]].concat().into()]) {
            let body = filters.filter(bad.clone().into(), Decoder::new(coding));
            assert_eq!(
                collect_body(body).await,
                Err(CORRUPT),
                "{coding:?} {}",
                bad.len()
            );
        }
    }
}

#[tokio::test]
async fn gzip_members_and_zstd_frames_follow_each_other() {
    let filters = filters();
    for coding in [Coding::Gzip, Coding::Zstd] {
        let one = collect_body(encoded(&filters, coding, text(50).into()))
            .await
            .unwrap();
        for size in [1, one.len(), 1000] {
            let body = filters.filter(in_chunks(&one.repeat(2), size), Decoder::new(coding));
            assert_eq!(collect_body(body).await.unwrap(), text(50).repeat(2));
        }
        let second_cut = in_chunks(&one.repeat(2)[..one.len() + 12], 1000);
        let body = filters.filter(second_cut, Decoder::new(coding));
        assert_eq!(collect_body(body).await, Err(CORRUPT));
    }
}

#[tokio::test]
async fn all_that_came_before_a_silence_gets_through_both_codecs() {
    let filters = filters();
    for coding in Coding::ALL {
        for length in [1, CHUNK_SIZE, 3 * CHUNK_SIZE + 1] {
            for plain in [text(length), vec![b'a'; length].into()] {
                let silent = Body::stream(stream::iter([plain]).chain(stream::pending()));
                let mut body =
                    filters.filter(encoded(&filters, coding, silent), Decoder::new(coding));
                let mut received = 0;
                while received < length {
                    let frame = tokio::time::timeout(Duration::from_secs(60), body.frame()).await;
                    let frame =
                        frame.unwrap_or_else(|_| panic!("{coding:?} held some of {length}"));
                    received += frame.unwrap().unwrap().into_data().unwrap().len();
                }
            }
        }
    }
}

#[tokio::test]
async fn a_body_is_read_no_further_than_its_reader_asks() {
    let (filters, pulled) = (filters(), Rc::new(Cell::new(0)));
    let (chunk, count) = (text(CHUNK_SIZE), pulled.clone());
    let endless = stream::repeat(chunk).inspect(move |_| count.set(count.get() + 1));
    let mut body = encoded(&filters, Coding::Gzip, Body::stream(endless));

    body.frame().await.unwrap().unwrap();
    tokio::time::sleep(Duration::from_millis(100)).await;

    assert_eq!(pulled.get(), 1);
}

/// A fake cached object that stores its renditions.
#[derive(Default)]
struct Object {
    renditions: Arc<Mutex<HashMap<String, Bytes>>>,
}

impl Renditions for Object {
    fn discard(&self) {
        self.renditions.lock().unwrap().clear();
    }

    fn get_or_create(
        &self,
        name: &str,
        make: Box<dyn FnOnce() -> Body>,
    ) -> LocalBoxFuture<'static, Body> {
        let (kept, name) = (self.renditions.clone(), name.to_owned());
        Box::pin(async move {
            let found = kept.lock().unwrap().get(&name).cloned();
            let bytes = match found {
                Some(bytes) => bytes,
                None => collect_body(make()).await.unwrap(),
            };
            kept.lock().unwrap().insert(name, bytes.clone());
            bytes.into()
        })
    }
}

struct Inner(Option<Arc<Object>>);

impl Fetch for Inner {
    fn fetch<'a>(&'a self, request: Request, _: &'a Caller) -> Fetching<'a> {
        let length = if request.method() == Method::HEAD {
            0
        } else {
            4000
        };
        let mut response = Response::new(text(length).into());
        response.headers_mut().insert(CONTENT_TYPE, "text/plain");
        response.head.renditions = self.0.clone().map(|it| it as _);
        Fetching::ready(response)
    }
}

fn stage(object: Option<&Arc<Object>>, keys: &str) -> Encoding {
    let config = format!(
        "[[site]]\nhosts = ['*']\n[[site.route]]\npath = '/'\norigins = ['http://127.0.0.1:1']\n{keys}"
    );
    let config = Config::parse(&config, Path::new(".")).unwrap();
    let Service::Proxy(settings) = &config.sites[0].routes[0].service else {
        unreachable!()
    };
    Encoding::new(
        Rc::new(Inner(object.cloned())),
        settings,
        &CodecPool::start().unwrap(),
    )
}

async fn send(stage: &Encoding, method: Method, codings: &str) -> Response {
    let request = http::Request::builder()
        .method(method)
        .header("accept-encoding", codings);
    let caller = Caller::new(([127, 0, 0, 1], 1).into(), true);
    stage
        .fetch(request.body(Body::empty()).unwrap().into(), &caller)
        .await
        .unwrap()
}

#[tokio::test]
async fn a_stored_object_has_one_rendition_for_each_coding_and_set_of_rules() {
    let object = Arc::new(Object::default());
    let count = || object.renditions.lock().unwrap().len();
    let compressing = stage(Some(&object), "compress = true");

    send(&compressing, Method::HEAD, "gzip").await;
    send(&compressing, Method::GET, "identity").await;
    assert_eq!(count(), 0);
    for codings in ["gzip", "gzip, br;q=0.5", "br"] {
        send(&compressing, Method::GET, codings).await;
    }
    assert_eq!(count(), 2);

    for to in ["1", "2", "1"] {
        let rules = format!("replace = [{{ from = 'a', to = '{to}' }}]");
        let response = send(&stage(Some(&object), &rules), Method::GET, "gzip").await;
        let expected = str::from_utf8(&text(4000)).unwrap().replace('a', to);
        assert_eq!(collect_body(response.into_body()).await.unwrap(), expected);
    }
    assert_eq!(count(), 4);
}

#[tokio::test]
async fn with_too_many_private_encoders_the_next_client_gets_plain_text() {
    let (stage, mut unread) = (stage(None, "compress = true"), Vec::new());
    let is_coded = |response: &Response| response.headers().contains_key(CONTENT_ENCODING);
    for _ in 0..256 {
        unread.push(send(&stage, Method::GET, "gzip").await);
    }
    assert!(unread.iter().all(is_coded));

    let flush = send(&stage, Method::GET, "gzip").await;
    assert!(!is_coded(&flush));
    assert_eq!(collect_body(flush.into_body()).await.unwrap(), text(4000));

    unread.pop();
    assert!(is_coded(&send(&stage, Method::GET, "gzip").await));
}
