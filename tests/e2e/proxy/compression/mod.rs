//! Routes with `compress` and `replace`.

mod cached;
mod edge;
mod faults;
mod passing;
mod replace;

use std::io::{Read, Write};

use bytes::Bytes;
use http::Method;

use crate::harness::*;

const CODINGS: [&str; 3] = ["gzip", "br", "zstd"];
const TEXT: (&str, &str) = ("content-type", "text/html; charset=utf-8");

fn page() -> Bytes {
    let lines = (0..4000).map(|number| format!("line {number} of a page\n"));
    lines.collect::<String>().into()
}

fn pack(coding: &str, plain: &[u8]) -> Bytes {
    let mut packed = Vec::new();
    packer(coding, &mut packed).write_all(plain).unwrap();
    packed.into()
}

/// Dropping it ends the compressed stream.
fn packer<'a>(coding: &str, into: impl Write + 'a) -> Box<dyn Write + 'a> {
    match coding {
        "gzip" => Box::new(flate2::write::GzEncoder::new(
            into,
            flate2::Compression::fast(),
        )),
        "br" => Box::new(brotli::CompressorWriter::new(into, 4096, 2, 20)),
        _ => Box::new(zstd::Encoder::new(into, 1).unwrap().auto_finish()),
    }
}

/// The body, decoded as its own head says.
fn unpacked(reply: &Reply) -> Bytes {
    let (packed, mut plain) = (&reply.body[..], Vec::new());
    let mut reader: Box<dyn Read> = match reply.header("content-encoding") {
        "" => Box::new(packed),
        "gzip" => Box::new(flate2::read::GzDecoder::new(packed)),
        "br" => Box::new(brotli::Decompressor::new(packed, 4096)),
        "zstd" => Box::new(zstd::Decoder::new(packed).unwrap()),
        other => panic!("an unknown coding: {other}"),
    };
    reader.read_to_end(&mut plain).unwrap();
    plain.into()
}

/// A node with one route, and the origin behind it.
struct Scene {
    origin: Origin,
    node: Node,
    client: Client,
}

impl Scene {
    async fn new(protocol: Protocol, keys: &str) -> Self {
        let (origin, node) = proxy_with(|it| it.route(keys)).await;
        let client = node.client(protocol);
        Self {
            origin,
            node,
            client,
        }
    }

    async fn compressing(protocol: Protocol) -> Self {
        Self::new(protocol, "compress = true").await
    }

    /// Sends a request. The test then plays the origin, and awaits the reply.
    fn ask(
        &self,
        method: Method,
        fields: &[(&'static str, &str)],
    ) -> impl Future<Output = Result<Reply, Error>> + use<> {
        let add =
            |client: Client, (name, value): &(&'static str, &str)| client.with_header(name, value);
        let client = fields.iter().fold(self.client.clone(), add);
        let response = client.start(method, "/", empty());
        async { Reply::read(response.await?).await }
    }

    /// Answers the next request, and returns the codings that it offered.
    async fn answer(
        &mut self,
        status: u16,
        fields: &[(&str, &str)],
        body: impl Into<Bytes>,
    ) -> String {
        let mut visit = self.origin.next().await;
        visit.respond(status, fields, full(body));
        visit.header("accept-encoding")
    }

    /// What a client that takes `codings` gets of this 200.
    async fn get(
        &mut self,
        codings: &str,
        fields: &[(&str, &str)],
        body: impl Into<Bytes>,
    ) -> Reply {
        let reply = self.ask(Method::GET, &[("accept-encoding", codings)]);
        self.answer(200, fields, body).await;
        reply.await.unwrap()
    }

    /// A 200 whose body the test feeds.
    async fn open(
        &mut self,
        codings: &str,
        fields: &[(&str, &str)],
    ) -> (BodySender, http::Response<Body>) {
        let client = self.client.with_header("accept-encoding", codings);
        let (response, (feed, body)) = (client.start_get("/"), feed());
        self.origin.respond(200, fields, body).await;
        (feed, soon(response).await.unwrap())
    }
}
