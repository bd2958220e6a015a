//! Carries tonic's client over any of our protocols.

use http::Method;
use http_body_util::BodyExt;
use tonic::codegen::{BoxFuture, Service};

use super::{Body, Client, Error};

pub struct Transport(pub Client);

impl Service<http::Request<tonic::body::Body>> for Transport {
    type Response = http::Response<Body>;
    type Error = Error;
    type Future = BoxFuture<Self::Response, Error>;

    fn poll_ready(&mut self, _: &mut std::task::Context<'_>) -> std::task::Poll<Result<(), Error>> {
        Ok(()).into()
    }

    fn call(&mut self, request: http::Request<tonic::body::Body>) -> Self::Future {
        let (head, body) = request.into_parts();
        let known = ["content-type", "te", "grpc-timeout"].into_iter();
        let fields =
            known.filter_map(|name| Some((name, head.headers.get(name)?.to_str().unwrap())));
        let client = fields.fold(self.0.clone(), |client, (name, value)| {
            client.with_header(name, value)
        });
        Box::pin(client.start(
            Method::POST,
            head.uri.path(),
            body.map_err(Error::from).boxed_unsync(),
        ))
    }
}
