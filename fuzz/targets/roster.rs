//! Any roster file is rejected or parses into rows, without a panic.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = menshen_people::roster::Roster::read(bytes, &Default::default());
});
