//! Any header fields parse without a panic to a lifetime or none, and to a range inside the object.

#![no_main]

use std::time::{Duration, SystemTime};

use http::StatusCode;
use menshen_exchange::Headers;
use menshen_exchange::headers::Name;
use menshen_proxy::cache::policy::{Directives, Lifetime, VaryKey, conditions, generation_time};

/// The input has one line for each of these headers.
const FIELDS: [&str; 14] = [
    "cache-control",
    "range",
    "content-range",
    "age",
    "date",
    "expires",
    "etag",
    "if-none-match",
    "if-range",
    "last-modified",
    "if-modified-since",
    "vary",
    "cdn-cache-control",
    "pragma",
];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let lines = FIELDS
        .iter()
        .cycle()
        .zip(bytes.split(|byte| *byte == b'\n'))
        .take(100);
    let fields = lines.filter(|(_, value)| !value.is_empty());
    let fields = Headers::from_iter(fields.map(|(name, value)| (Name::from_static(name), value)));
    let (now, rules) = (
        SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000),
        Default::default(),
    );

    if let Some(lifetime) = Lifetime::from_response(
        StatusCode::OK,
        &fields,
        generation_time(&fields, now, now),
        &rules,
    ) {
        assert!(!Directives::from_response(&fields).forbid_storing(StatusCode::OK));
        lifetime.at(now, &Directives::from_request(&fields));
        assert!(lifetime.ttl(now + Duration::from_secs(9)) <= lifetime.ttl(now));
    }
    assert!(VaryKey::new(&fields, &fields, &rules).is_none_or(|it| it.matches(&fields, &fields)));
    conditions::is_not_modified(&fields, &fields);
    for length in [0, 1, 1000, u64::MAX] {
        let range =
            conditions::ByteRange::for_stored(&fields, &fields).and_then(|it| it.resolve(length));
        assert!(range.is_none_or(|range| range.start < range.end && range.end <= length));
    }
    let told = conditions::content_range(&fields);
    assert!(told.is_none_or(|(range, length)| range.start < range.end && range.end <= length));
});
