//! Reads text files, up to a size limit. `encoding_rs` does the decoding.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};

/// Fits tens of thousands of sites, but rejects a wrong file quickly.
const MAX_BYTES: u64 = 16 << 20;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {line} is not {encoding} text")]
pub struct DecodeTextError {
    line: usize,
    encoding: &'static str,
}

/// A byte order mark overrides `encoding`. Malformed bytes and NULs are errors.
pub fn decode_text(bytes: &[u8], encoding: &'static Encoding) -> Result<String, DecodeTextError> {
    let (text, encoding, is_malformed) = encoding.decode(bytes);
    match text.find(|c| c == '\0' || is_malformed && c == char::REPLACEMENT_CHARACTER) {
        None => Ok(text.into_owned()),
        Some(at) => Err(DecodeTextError {
            line: text[..at].replace("\r\n", "\n").split(['\r', '\n']).count(),
            encoding: encoding.name(),
        }),
    }
}

pub fn read_bytes(file: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(file)?
        .take(MAX_BYTES + 1)
        .read_to_end(&mut bytes)?;
    match bytes.len() as u64 > MAX_BYTES {
        true => Err(io::Error::other("it is larger than 16 MiB")),
        false => Ok(bytes),
    }
}

pub fn read_text(file: &Path) -> io::Result<String> {
    decode_text(&read_bytes(file)?, UTF_8)
        .map_err(|error| io::Error::other(format!("{error}; save the file as UTF-8")))
}
