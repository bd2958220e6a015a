//! Request and response bodies that a test streams chunk by chunk, and buffered responses.

use bytes::Bytes;
use http::{HeaderMap, Response, StatusCode};
use http_body::Frame;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Empty, Full, StreamBody};
use tokio::sync::mpsc;

pub type Error = Box<dyn std::error::Error + Send + Sync>;
pub type Body = UnsyncBoxBody<Bytes, Error>;

pub fn empty() -> Body {
    Empty::new().map_err(Error::from).boxed_unsync()
}

pub fn full(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(Error::from).boxed_unsync()
}

/// The body ends cleanly when the sender is dropped.
pub fn feed() -> (BodySender, Body) {
    let (sender, mut receiver) = mpsc::channel(1);
    let frames = futures_util::stream::poll_fn(move |cx| receiver.poll_recv(cx));
    (BodySender(sender), StreamBody::new(frames).boxed_unsync())
}

pub struct BodySender(mpsc::Sender<Result<Frame<Bytes>, Error>>);

impl BodySender {
    /// Returns `false` if the reader has gone.
    pub async fn send(&self, data: impl Into<Bytes>) -> bool {
        self.frame(Ok(Frame::data(data.into()))).await
    }

    pub async fn frame(&self, frame: Result<Frame<Bytes>, Error>) -> bool {
        self.0.send(frame).await.is_ok()
    }

    pub async fn send_trailer(self, name: &'static str, value: &str) {
        let trailers = HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]);
        self.frame(Ok(Frame::trailers(trailers))).await;
    }

    /// Resolves once the connection has taken every frame sent. The connection runs on the test's
    /// thread, so by then it has also written them.
    pub async fn flushed(&self) {
        let _ = self.0.reserve().await;
    }

    pub async fn abort(self) {
        self.frame(Err("aborted by the test".into())).await;
    }

    /// Resolves when the reader has gone.
    pub async fn cancelled(&self) {
        self.0.closed().await;
    }
}

/// The next bytes, as text.
pub async fn next_chunk(body: &mut Body) -> String {
    let frame = super::soon(body.frame())
        .await
        .expect("the body ended")
        .expect("the body was cut off");
    String::from_utf8(frame.into_data().unwrap().into()).unwrap()
}

#[derive(Debug)]
pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub trailers: HeaderMap,
}

impl Reply {
    pub async fn read(response: Response<Body>) -> Result<Self, Error> {
        let (head, body) = response.into_parts();
        let body = body.collect().await?;
        let trailers = body.trailers().cloned().unwrap_or_default();
        Ok(Self {
            status: head.status,
            headers: head.headers,
            body: body.to_bytes(),
            trailers,
        })
    }

    /// Empty if the header is missing.
    pub fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .map_or("", |value| value.to_str().unwrap())
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    /// The status and `code` of a problem document, as in "404 no_route".
    pub fn problem(&self) -> String {
        let content_type = self.header("content-type");
        assert_eq!(content_type, "application/problem+json", "{self:?}");
        let (status, problem) = (self.status.as_u16(), self.json());
        format!("{status} {}", problem["code"].as_str().unwrap())
    }
}

/// The whole response to a request that was started.
pub async fn reply_to(request: impl Future<Output = Result<Response<Body>, Error>>) -> Reply {
    Reply::read(request.await.unwrap()).await.unwrap()
}
