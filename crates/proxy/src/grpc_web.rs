//! The stage of a route with `grpc_web`: it turns a browser's call into gRPC, and moves the answer's
//! trailers into its body.

use std::rc::Rc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::TryStreamExt;
use futures_util::future::ready;
use http::{Method, Version};
use http_body::Frame;
use http_body_util::{BodyStream, StreamBody};
use menshen_exchange::headers::GrpcKind;
use menshen_exchange::headers::names::{CONTENT_LENGTH, CONTENT_TYPE, GRPC_STATUS, TE, TRAILER};
use menshen_exchange::{
    Body, Caller, ErrorFormat, Failure, Fetch, Fetching, Headers, Request, RequestContext, Response,
};

const TRAILERS_FLAG: u8 = 0x80;

pub struct GrpcWeb(pub Rc<dyn Fetch>);

/// Whether the call is in base64, and what follows in its media type, such as `+proto`.
fn variant(request: &Request) -> Option<(bool, String)> {
    let kind = request
        .headers()
        .get(CONTENT_TYPE)?
        .to_str()?
        .split(';')
        .next()?
        .trim()
        .to_ascii_lowercase();
    let rest = kind
        .strip_prefix("application/grpc-web")
        .filter(|_| request.method() == Method::POST)?;
    let format = rest.strip_prefix("-text");
    Some((format.is_some(), format.unwrap_or(rest).to_owned()))
}

/// Decodes base64 that arrives in any pieces, with padding after each message.
#[derive(Default)]
pub struct TextDecoder(Vec<u8>);

impl TextDecoder {
    pub fn feed(&mut self, text: &[u8]) -> Result<Bytes, Failure> {
        self.0
            .extend(text.iter().filter(|byte| !byte.is_ascii_whitespace()));
        let (whole, mut bytes) = (self.0.len() / 4 * 4, Vec::new());
        let (groups, _) = self.0.as_chunks::<4>();
        for run in groups.split_inclusive(|group| group[3] == b'=') {
            (BASE64_STANDARD.decode_vec(run.as_flattened(), &mut bytes))
                .map_err(|_| Failure::Malformed("the call is not base64"))?;
        }
        self.0.drain(..whole);
        Ok(bytes.into())
    }
}

fn note_status(fields: &Headers, context: &RequestContext) {
    let status = fields
        .get(GRPC_STATUS)
        .and_then(|it| it.to_str()?.parse().ok());
    context.grpc_status.update(|earlier| status.or(earlier));
}

fn into_web(
    mut response: Response,
    is_text: bool,
    format: &str,
    context: Rc<RequestContext>,
) -> Response {
    let headers = response.headers_mut();
    note_status(headers, &context);
    headers.insert(
        CONTENT_TYPE,
        format!(
            "application/grpc-web{}{format}",
            if is_text { "-text" } else { "" }
        ),
    );
    headers.remove(CONTENT_LENGTH);
    headers.remove(TRAILER);
    let convert = move |frame: Frame<Bytes>| {
        let bytes = frame.into_data().unwrap_or_else(|frame| {
            let (trailers, mut block) = (
                Headers::from(&frame.into_trailers().unwrap_or_default()),
                Vec::new(),
            );
            note_status(&trailers, &context);
            trailers.write_http1(&mut block);
            [
                &[TRAILERS_FLAG][..],
                &(block.len() as u32).to_be_bytes(),
                &block,
            ]
            .concat()
            .into()
        });
        Frame::data(if is_text {
            BASE64_STANDARD.encode(bytes).into()
        } else {
            bytes
        })
    };
    response.map(|body| Body::new(StreamBody::new(BodyStream::new(body).map_ok(convert))))
}

impl Fetch for GrpcWeb {
    fn fetch<'a>(&'a self, mut request: Request, caller: &'a Caller) -> Fetching<'a> {
        let Some((is_text, format)) = variant(&request) else {
            return self.0.fetch(request, caller);
        };
        request.head.version = Version::HTTP_2;
        let headers = request.headers_mut();
        headers.insert(CONTENT_TYPE, format!("application/grpc{format}"));
        headers.insert(TE, "trailers");
        headers.remove(CONTENT_LENGTH);
        if is_text {
            let mut decoder = TextDecoder::default();
            let decode = move |frame: Frame<Bytes>| {
                ready(
                    decoder
                        .feed(&frame.into_data().unwrap_or_default())
                        .map(Frame::data),
                )
            };
            request = request
                .map(|body| Body::new(StreamBody::new(BodyStream::new(body).and_then(decode))));
        }
        Fetching::new(async move {
            let response = match self.0.fetch(request, caller).await {
                Ok(response)
                    if GrpcKind::from_headers(response.headers()) != Some(GrpcKind::Native) =>
                {
                    return Ok(response);
                }
                Ok(response) => ErrorFormat::Grpc.wrap_body_errors(response),
                Err(failure) => ErrorFormat::Grpc.render(&failure),
            };
            Ok(into_web(response, is_text, &format, caller.context.clone()))
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn padded_messages_decode_however_they_are_split(messages in any::<Vec<Vec<u8>>>(), step in 1..40usize) {
            let text = String::from_iter(messages.iter().map(|it| BASE64_STANDARD.encode(it)));
            let mut decoder = TextDecoder::default();
            let decoded = Vec::from_iter(text.as_bytes().chunks(step).flat_map(|it| decoder.feed(it).unwrap()));
            prop_assert_eq!(decoded, messages.concat());
        }
    }
}
