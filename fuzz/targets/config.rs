//! Any text parses as a config, or gives an error that points to one of its lines.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Err(mistakes) = proxy_config::Config::parse(text, "/nowhere".as_ref()) {
        let lines = 1..=text.split('\n').count();
        assert!(
            !mistakes.is_empty() && mistakes.iter().all(|mistake| lines.contains(&mistake.line))
        );
    }
});
