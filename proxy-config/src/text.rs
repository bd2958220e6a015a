//! Reads a small text file however an editor saved it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs::{Encoding, GB18030, UTF_8};

/// Room for tens of thousands of sites, and a quick refusal of a file given by mistake.
const MAX_BYTES: u64 = 16 << 20;

/// Follows a byte order mark; without one, text that is not UTF-8 is GBK.
pub fn read_text(file: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(file)?
        .take(MAX_BYTES + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(io::Error::other("it is larger than 16 MiB"));
    }
    let decode = |encoding: &'static Encoding| {
        let (text, _, malformed) = encoding.decode(&bytes);
        (!malformed && !text.contains('\0')).then(|| text.into_owned())
    };
    decode(UTF_8)
        .or_else(|| decode(GB18030))
        .ok_or_else(|| io::Error::other("it is not text in a known encoding; save it as UTF-8"))
}
