//! Any ONNX file loads, or is rejected with an error that names it. libFuzzer also reports the
//! panics that the engine catches.

#![no_main]

use std::sync::LazyLock;

use models::internals::load_embedder;
use models::{Alignment, Channels, EmbedderSpec};

static FILE: LazyLock<tempfile::NamedTempFile> =
    LazyLock::new(|| tempfile::NamedTempFile::new().unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    std::fs::write(FILE.path(), bytes).unwrap();
    let spec = EmbedderSpec {
        file: FILE.path().to_owned(),
        alignment: Alignment::ArcFace,
        channels: Channels::Rgb,
        mean: 0.0,
        std: 1.0,
    };
    if let Err(error) = load_embedder(&spec) {
        assert!(
            error.to_string().contains(&*spec.file.to_string_lossy()),
            "{error}"
        );
    }
});
