//! Parses an attempt's frames or vector from a request body: raw bytes, multipart or JSON.

use std::convert::Infallible;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_PAD_INDIFFERENT, URL_SAFE_PAD_INDIFFERENT};
use bytes::Bytes;
use futures_util::{FutureExt, stream};
use menshen_access::{Fingerprint, Template};
use menshen_recognition::BadImage;
use serde::Deserialize;

use crate::{Evidence, GateError};

pub const MAX_FRAMES: usize = 16;
/// Frames and other fields together.
pub const MAX_PARTS: usize = 64;

/// Detects the format from the content, since devices declare any type or none. No image format
/// starts like JSON or a multipart body.
pub fn parse_body(body: Bytes, content_type: Option<&str>) -> Result<Evidence, GateError> {
    let text = body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&body);
    let text = text.trim_ascii_start();
    let boundary = content_type.and_then(|kind| multer::parse_boundary(kind).ok());
    let starts_with_boundary = |boundary: &String| {
        let mut lines = text[..text.len().min(1024)].split(|byte| *byte == b'\n');
        lines.any(|line| line.starts_with(format!("--{boundary}").as_bytes()))
    };
    let frames = if text.starts_with(b"{") {
        match from_json(text)? {
            Evidence::Frames(frames) => frames,
            vector => return Ok(vector),
        }
    } else if let Some(boundary) = boundary.filter(starts_with_boundary) {
        // All of the body is here, so the parser never has to wait.
        let parsed = from_multipart(body, boundary).now_or_never();
        parsed.unwrap_or_else(|| Err(bad_request("the multipart body is cut short")))?
    } else if text.starts_with(b"--") {
        return Err(bad_request(
            "the body looks like multipart, but Content-Type does not name its boundary",
        ));
    } else {
        vec![body]
    };
    match frames.len() {
        0 => Err(bad_request(
            "the body has no frame; send each as a file part, or in JSON as \"image\"",
        )),
        1..=MAX_FRAMES => Ok(Evidence::Frames(frames)),
        _ => Err(too_many_frames()),
    }
}

fn bad_request(detail: impl Into<String>) -> GateError {
    GateError::BadRequest(detail.into())
}

pub fn too_many_frames() -> GateError {
    let limit = format!("an attempt has at most {MAX_FRAMES} frames, and {MAX_PARTS} parts");
    BadImage::TooLarge(limit).into()
}

async fn from_multipart(body: Bytes, boundary: String) -> Result<Vec<Bytes>, GateError> {
    let malformed =
        |error: multer::Error| bad_request(format!("the multipart body is malformed: {error}"));
    let mut parts = multer::Multipart::new(stream::iter([Ok::<_, Infallible>(body)]), boundary);
    let mut frames = Vec::new();
    while let Some(part) = parts.next_field().await.map_err(malformed)? {
        if part.index() == MAX_PARTS {
            return Err(too_many_frames());
        }
        let is_file = part.file_name().is_some() || part.name() == Some("image");
        let bytes = part.bytes().await.map_err(malformed)?;
        // Other form fields are text, and an image is never valid UTF-8.
        if is_file || str::from_utf8(&bytes).is_err() {
            frames.push(bytes);
        }
    }
    Ok(frames)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct JsonBody {
    image: Option<String>,
    #[serde(default, deserialize_with = "deserialize_frames")]
    images: Vec<String>,
    vector: Option<Vec<f32>>,
    model: Option<String>,
    nonce: Option<String>,
    #[serde(default)]
    liveness: Vec<f32>,
}

/// Keeps one frame past the limit and skips the rest, so a list of millions costs no memory.
fn deserialize_frames<'de, D: serde::Deserializer<'de>>(list: D) -> Result<Vec<String>, D::Error> {
    struct List;

    impl<'de> serde::de::Visitor<'de> for List {
        type Value = Vec<String>;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("a list of images in base64")
        }

        fn visit_seq<A: serde::de::SeqAccess<'de>>(
            self,
            mut list: A,
        ) -> Result<Self::Value, A::Error> {
            let mut frames = Vec::new();
            while let Some(frame) = list.next_element()? {
                if frames.len() <= MAX_FRAMES {
                    frames.push(frame);
                }
            }
            Ok(frames)
        }
    }

    list.deserialize_seq(List)
}

fn from_json(text: &[u8]) -> Result<Evidence, GateError> {
    let json: JsonBody = serde_json::from_slice(text).map_err(|error| {
        // The parser quotes a value of the wrong type, which here could be a whole image.
        bad_request(format!(
            "the JSON body is wrong: {:.200}",
            error.to_string()
        ))
    })?;
    let frames: Vec<_> = json.image.into_iter().chain(json.images).collect();
    match (json.vector, json.model, json.nonce) {
        (None, None, None) => {
            let frames = frames.iter().map(|frame| from_base64(frame));
            frames.collect::<Result<_, _>>().map(Evidence::Frames)
        }
        (Some(vector), Some(model), Some(nonce)) if frames.is_empty() => {
            let (model, vector) = (Fingerprint(model), vector.into());
            let template = Template { model, vector };
            Ok(Evidence::Vector {
                template,
                nonce,
                liveness: json.liveness,
            })
        }
        _ => Err(bad_request(
            "send either images, or all of \"vector\", \"model\" and \"nonce\"",
        )),
    }
}

/// Either alphabet, with or without padding, line breaks or a `data:` prefix.
fn from_base64(text: &str) -> Result<Bytes, GateError> {
    let text = text.split_once(";base64,").map_or(text, |(_, data)| data);
    let compact: String = text.split_ascii_whitespace().collect();
    let alphabet = match compact.contains(['-', '_']) {
        true => URL_SAFE_PAD_INDIFFERENT,
        false => STANDARD_PAD_INDIFFERENT,
    };
    let frame = alphabet.decode(compact).map(Bytes::from);
    frame.map_err(|error| BadImage::Unreadable(format!("the image is not base64: {error}")).into())
}

#[cfg(test)]
mod tests {
    use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
    use serde_json::json;

    use super::*;

    const MULTIPART: Option<&str> = Some("multipart/form-data; boundary=cut");

    fn parse_body(body: Bytes, content_type: Option<&str>) -> Result<Vec<Bytes>, GateError> {
        super::parse_body(body, content_type).map(|evidence| match evidence {
            Evidence::Frames(frames) => frames,
            _ => Vec::new(),
        })
    }

    fn multipart(frames: &[Vec<u8>]) -> Vec<u8> {
        let head = "--cut\r\nContent-Disposition: form-data; name=";
        let mut body = format!("{head}\"note\"\r\n\r\nnot a frame\r\n").into_bytes();
        for frame in frames {
            body.extend(format!("{head}\"any\"; filename=\"f.jpg\"\r\n\r\n").bytes());
            body.extend(frame.iter().chain(b"\r\n"));
        }
        [&body[..], b"--cut--\r\n"].concat()
    }

    fn error_text(body: impl Into<Bytes>, content_type: Option<&str>) -> String {
        format!("{:?}", parse_body(body.into(), content_type).unwrap_err())
    }

    #[test]
    fn any_frames_survive_every_wrapping() {
        let mut rng = fastrand::Rng::with_seed(1);
        for count in 1..=MAX_FRAMES {
            let mut frame = || (0..rng.usize(..300)).map(|_| rng.u8(..)).collect();
            let frames: Vec<Vec<u8>> = (0..count).map(|_| frame()).collect();
            let encode = |(index, frame): (usize, &Vec<u8>)| match index % 3 {
                0 => STANDARD.encode(frame).replace('A', "\r\nA"),
                1 => URL_SAFE_NO_PAD.encode(frame),
                _ => format!("data:image/jpeg;base64,{}", STANDARD.encode(frame)),
            };
            let images: Vec<_> = frames.iter().enumerate().map(encode).collect();
            let json = format!("\u{feff}\r\n{}", json!({ "images": images }));

            assert_eq!(parse_body(json.into(), None).unwrap(), frames);
            assert_eq!(
                parse_body(multipart(&frames).into(), MULTIPART).unwrap(),
                frames
            );
        }
    }

    #[test]
    fn image_bytes_are_one_frame_whatever_their_declared_type() {
        let jpeg = Bytes::from_static(b"\xff\xd8\xff\xe0 and so on");
        for kind in [None, Some("application/json"), Some("?"), MULTIPART] {
            assert_eq!(parse_body(jpeg.clone(), kind).unwrap(), [&jpeg[..]]);
        }
    }

    #[test]
    fn a_part_with_no_file_name_is_a_frame_unless_it_is_text() {
        let body = b"--cut\r\nA: b\r\n\r\ntext\r\n--cut\r\nA: b\r\n\r\n\xff\xd8\r\n--cut--";
        let frames = parse_body(Bytes::from_static(body), MULTIPART).unwrap();
        assert_eq!(frames, [&b"\xff\xd8"[..]]);
    }

    #[test]
    fn a_wrong_body_is_refused_with_its_cause() {
        let too_many_frames = vec![vec![1]; MAX_FRAMES + 1];
        let long_list = json!({ "images": vec![""; 1000] }).to_string();
        for (error_text, cause) in [
            (error_text("{}", None), "no frame"),
            (
                error_text(r#"{"photo": ""}"#, None),
                "unknown field `photo`",
            ),
            (error_text(r#"{"image": "*"}"#, None), "not base64"),
            (error_text(r#"{"vector": [1]}"#, None), "or all of"),
            (error_text(long_list, None), "at most 16 frames"),
            (error_text(multipart(&[]), MULTIPART), "no frame"),
            (
                error_text(multipart(&too_many_frames), MULTIPART),
                "at most 16",
            ),
            (
                error_text(multipart(&too_many_frames), None),
                "name its boundary",
            ),
        ] {
            assert!(error_text.contains(cause), "{error_text}");
        }
    }

    #[test]
    fn a_multipart_body_cut_anywhere_is_refused() {
        let body = multipart(&[vec![1; 20], vec![2; 20]]);
        for length in 2..body.len() - "\r\n".len() {
            let cut = Bytes::copy_from_slice(&body[..length]);
            assert!(parse_body(cut, MULTIPART).is_err(), "{length}");
        }
    }

    #[test]
    fn a_damaged_body_gives_no_more_frames_than_parts_and_never_panics() {
        let mut rng = fastrand::Rng::with_seed(2);
        let json = json!({ "images": ["AAAA", "BBBB"] }).to_string();
        for whole in [multipart(&[vec![1; 9], vec![2; 9]]), json.into_bytes()] {
            for _ in 0..2_000 {
                let mut body = whole.clone();
                for _ in 0..rng.usize(1..4) {
                    body[rng.usize(..whole.len())] = rng.u8(..);
                }
                assert!(parse_body(body.into(), MULTIPART).map_or(0, |frames| frames.len()) <= 3);
            }
        }
    }
}
