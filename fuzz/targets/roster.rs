//! Any file is refused, or gives rows.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = menshen_people::roster::Roster::read(bytes, &Default::default());
});
