//! Requests, responses and trailers as HEADERS frames (RFC 9114 §4.3).

use bytes::{Buf, Bytes};
use http::header::HOST;
use http::uri::{Parts, PathAndQuery, Scheme};
use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, Version};
use menshen_exchange::Head;

use super::frames::{FrameHeader, HEADERS};
use super::qpack;
use super::qpack::{FieldSection, Pseudo};

/// Most heads fit.
const INITIAL_CAPACITY: usize = 512;

/// The authority goes into `Host`, and the target is left as a path. `None` if it is malformed.
pub fn request(section: FieldSection) -> Option<http::Request<()>> {
    let [Some(method), scheme, authority, path, None] = section.pseudo else {
        return None;
    };
    let mut request = http::Request::new(());
    *request.version_mut() = Version::HTTP_3;
    *request.method_mut() = Method::from_bytes(method.as_bytes()).ok()?;
    match (scheme, path) {
        (Some(scheme), Some(path)) => {
            Scheme::try_from(scheme.as_bytes()).ok()?;
            let mut target = Parts::default();
            target.path_and_query = Some(
                PathAndQuery::try_from(path.as_bytes())
                    .ok()
                    .filter(|_| !path.is_empty())?,
            );
            *request.uri_mut() = Uri::from_parts(target).ok()?;
        }
        (None, None) if request.method() == Method::CONNECT => {}
        _ => return None,
    }
    let mut fields = section.fields;
    let host: &HeaderValue = match &authority {
        Some(authority) => fields
            .try_entry(HOST)
            .ok()?
            .or_try_insert_with(|| authority.clone())
            .ok()?,
        None => fields.get(HOST)?,
    };
    if host.is_empty() || authority.is_some_and(|authority| authority != host) {
        return None;
    }
    *request.headers_mut() = fields;
    Some(request)
}

pub fn response(section: FieldSection) -> Option<Head> {
    let [None, None, None, None, Some(status)] = section.pseudo else {
        return None;
    };
    let mut head = Head::default();
    *head.status_mut() = StatusCode::from_bytes(status.as_bytes()).ok()?;
    (*head.version_mut(), *head.headers_mut()) = (Version::HTTP_3, section.fields);
    Some(head)
}

pub fn trailers(section: FieldSection) -> Option<HeaderMap> {
    section
        .pseudo
        .iter()
        .all(Option::is_none)
        .then_some(section.fields)
}

pub fn encode_request(head: &http::Request<()>) -> Bytes {
    let target = head.uri();
    let authority = target
        .authority()
        .map(|authority| (Pseudo::Authority, authority.as_str()));
    let pseudo = [
        (Pseudo::Method, head.method().as_str()),
        (Pseudo::Scheme, target.scheme_str().unwrap_or("https")),
        (
            Pseudo::Path,
            target.path_and_query().map_or("/", PathAndQuery::as_str),
        ),
    ];
    frame(
        &Vec::from_iter(pseudo.into_iter().chain(authority)),
        head.headers(),
    )
}

pub fn encode_response(status: StatusCode, fields: &HeaderMap) -> Bytes {
    frame(&[(Pseudo::Status, status.as_str())], fields)
}

pub fn encode_trailers(fields: &HeaderMap) -> Bytes {
    frame(&[], fields)
}

fn frame(pseudo: &[(Pseudo, &str)], fields: &HeaderMap) -> Bytes {
    let mut bytes = Vec::with_capacity(INITIAL_CAPACITY);
    bytes.resize(FrameHeader::MAX_SIZE, 0);
    qpack::encode(&mut bytes, pseudo, fields);
    let prefix = FrameHeader::new(HEADERS, bytes.len() - FrameHeader::MAX_SIZE);
    let start = FrameHeader::MAX_SIZE - prefix.as_ref().len();
    bytes[start..FrameHeader::MAX_SIZE].copy_from_slice(prefix.as_ref());
    let mut frame = Bytes::from(bytes);
    frame.advance(start);
    frame
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(lines: &[u8]) -> Option<http::Request<()>> {
        request(FieldSection::decode(&[&[0, 0], lines].concat(), 1000).unwrap())
    }

    #[test]
    fn a_request_needs_a_method_a_scheme_a_path_and_one_host() {
        for valid in [
            &b"\xd1\xd7\xc1\x50\x01a"[..],
            b"\xd1\xd7\xc1\x24host\x01a",
            b"\xcf\x50\x01a",
        ] {
            assert_eq!(read(valid).unwrap().headers()[HOST], "a");
        }
        for invalid in [
            &b"\xd1\xd7\xc1"[..],
            b"\xd1\xd7\xc1\xc0",
            b"\xd1\xd7\x50\x01a",
            b"\xd1\xd7\x51\x00\x50\x01a",
            b"\xd1\xc1\x50\x01a",
            b"\xd7\xc1\x50\x01a",
            b"\xd1\x50\x01a",
            b"\xd1\xd7\xc1\xd9\x50\x01a",
            b"\xd1\xd7\xc1\x50\x01a\x24host\x01b",
        ] {
            assert!(read(invalid).is_none(), "{}", invalid.escape_ascii());
        }
    }
}
