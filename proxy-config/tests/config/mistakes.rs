//! Each kind of mistake gets its line, its column and a suggestion.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{SITE, parse};

#[track_caller]
fn assert_reported(text: &str, place: (usize, usize), suggestion: &str) {
    let mistakes = parse(text).unwrap_err();
    assert_eq!(mistakes.len(), 1, "{mistakes:?}");
    assert_eq!(
        (mistakes[0].line, mistakes[0].column),
        place,
        "{}",
        mistakes[0]
    );
    assert!(
        mistakes[0].suggestion.contains(suggestion),
        "{}",
        mistakes[0]
    );
}

#[test]
fn a_wrong_key_is_matched_to_the_right_one_or_to_its_table() {
    assert_reported(
        &format!("{SITE}  read_timout = \"1s\""),
        (6, 3),
        "\"read_timeout\"",
    );
    assert_reported(&format!("{SITE}workers = 2"), (6, 1), "at the top level");
    assert_reported(&format!("zzz = 1\n{SITE}"), (1, 1), "data_dir");
    assert_reported(&SITE.replace("origins", "origin"), (5, 1), "\"origins\"");
}

#[test]
fn a_route_that_cannot_work_or_would_be_unsafe_is_shown_one_that_can() {
    for (line, column, suggestion) in [
        ("balance = \"latancy\"", 11, "\"latency\""),
        ("uplinks = [\"telecom\"]", 11, "[[uplink]]"),
        ("health_check = \"healthz\"", 16, "\"/healthz\""),
        ("rewrite = \"v2\"", 11, "slash"),
        ("api_keys.shop = \"msn_secret\"", 17, "menshen api-key shop"),
        ("request_headers.set.host = \"a\"", 28, "origin_host"),
        ("request_headers.set.a = \"b\\r\\nc: d\"", 25, "line breaks"),
        (
            "request_headers.set.a = { env = \"MENSHEN_UNSET\" }",
            25,
            "set it",
        ),
        (
            "response_headers.remove = [\"content-length\"]",
            27,
            "leave it out",
        ),
        (
            "cors = { origins = [\"*\"], credentials = true }",
            41,
            "list the origins",
        ),
        ("forward_auth.url = \"check\"", 20, "http://"),
    ] {
        let text = format!("{SITE}{line}");
        assert_reported(&text, (6, column), suggestion);
        assert!(
            !parse(&text).unwrap_err()[0]
                .to_string()
                .contains("msn_secret")
        );
    }
    let acme = SITE.replace("hosts", "tls = \"acme\"\nhosts");
    assert_reported(&acme, (2, 7), "agree_to_terms");
    assert_reported(
        &format!("acme.agree_to_terms = true\n{acme}"),
        (3, 7),
        "list each name",
    );
}

#[test]
fn a_limit_that_cannot_work_is_shown_one_that_can() {
    for (line, column, suggestion) in [
        ("rate_limit = { burst = 5 }", 14, "per_second = 100"),
        ("rate_limit = { per_second = 0 }", 29, "one a day"),
        (
            "rate_limit = { per_second = 0.001, burst = 9000 }",
            44,
            "lower it",
        ),
        (
            "rate_limit = { per_second = 1, by = 'clients' }",
            37,
            "\"client\"",
        ),
        (
            "rate_limit = { per_second = 1, by = 'header:' }",
            37,
            "header:x-api-key",
        ),
        ("stream_limit = [{ max = 0 }]", 25, "use 1 to"),
        ("bandwidth_limit = { per_second = '10Mbit' }", 34, "MiB"),
        (
            "bandwidth_limit = { per_second = '10Mb' }",
            34,
            "give bytes",
        ),
    ] {
        assert_reported(&format!("{SITE}{line}"), (6, column), suggestion);
    }
}

#[test]
fn a_schedule_that_cannot_work_is_shown_one_that_can() {
    for (line, column, suggestion) in [
        ("order = 'fifo'", 9, "\"arrival\""),
        ("precision = 'fp32'", 13, "\"f32\""),
        ("batch_size = 65", 14, "1 to 64"),
        ("batch_wait = 5", 14, "\"500ms\""),
        ("access_deadline = '0s'", 19, "\"1ms\" to \"1m\""),
        ("repeat_cache = '4m'", 16, "\"0s\" to \"3m\""),
    ] {
        assert_reported(
            &format!("{SITE}[recognition]\n{line}"),
            (7, column),
            suggestion,
        );
    }
}

#[test]
fn a_wrong_type_or_range_is_shown_a_right_value() {
    assert_reported(
        &format!("workers = \"2\"\n{SITE}"),
        (1, 11),
        "without quotes",
    );
    assert_reported(&format!("workers = 0\n{SITE}"), (1, 11), "1 to 256");
    assert_reported(
        &format!("limits.head_size = \"big\"\n{SITE}"),
        (1, 20),
        "KiB",
    );
    assert_reported(
        &format!("{SITE}origin_protocol = \"H2\""),
        (6, 19),
        "\"h2\"",
    );
    assert_reported(&SITE.replace("[\"*\"]", "\"*\""), (2, 9), "square brackets");
    assert_reported(
        &format!("[listener]\naddress = \"[::]:1\"\n{SITE}"),
        (1, 1),
        "[[listener]]",
    );
}

#[test]
fn a_wrong_duration_is_shown_its_units() {
    for wrong in [
        "10",
        "\"10\"",
        "\"soon\"",
        "\"0s\"",
        "\"-1s\"",
        "\"999years\"",
    ] {
        assert_reported(&format!("{SITE}read_timeout = {wrong}"), (6, 16), "\"10s\"");
    }
}

#[test]
fn a_wrong_address_is_told_what_it_lacks() {
    for (wrong, suggestion) in [
        ("127.0.0.1", "add a port"),
        (":443", "[::]:443"),
        ("https://127.0.0.1:1", "scheme"),
        ("127.0.0.1:99999", "65535"),
        ("127.0.0.1:9901", "a port of its own"),
    ] {
        assert_reported(
            &format!("[[listener]]\naddress = \"{wrong}\"\n{SITE}"),
            (2, 11),
            suggestion,
        );
    }
    for (wrong, suggestion) in [
        ("127.0.0.1:3000", "http://"),
        ("http://a/b", "path"),
        ("ws://a", "WebSocket"),
        ("http://a:0", "port"),
    ] {
        assert_reported(
            &SITE.replace("http://127.0.0.1:3000", wrong),
            (5, 12),
            suggestion,
        );
    }
}

#[test]
fn settings_that_contradict_each_other_are_refused() {
    assert_reported(&format!("{SITE}cache_ttl = \"1m\""), (3, 1), "cache = true");
    assert_reported(&format!("{SITE}{SITE}"), (7, 9), "one site");
    assert_reported(
        &format!("{SITE}origin_protocol = \"h3\""),
        (6, 19),
        "https://",
    );
    assert_reported(&format!("{SITE}service = \"gates\""), (5, 11), "two routes");
    assert_reported(
        &format!("[[listener]]\naddress = \"[::]:1\"\ntls = false\nquic = \"quinn\"\n{SITE}"),
        (4, 8),
        "remove",
    );
}

#[test]
fn bad_syntax_is_placed_by_characters_and_a_password_is_not_repeated() {
    assert_reported(
        &format!("data_dir = “门神”\n{SITE}"),
        (1, 12),
        "plain quotes",
    );
    assert_reported(
        &format!("recognition = {{ models = \"门神\", threads = 0 }}\n{SITE}"),
        (1, 42),
        "1 to",
    );
    assert!(
        !format!(
            "{:?}",
            parse(&SITE.replace("//", "//me:hunter2@")).unwrap_err()
        )
        .contains("hunter2")
    );
}

#[test]
fn deep_nesting_is_refused_without_overflowing_the_stack() {
    assert!(parse(&format!("a = {}", "[".repeat(100_000))).is_err());
    assert!(parse(&format!("{} = 1", ["a"; 100_000].join("."))).is_err());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_damaged_config_is_read_or_faulted_inside_its_text(at in 0..400usize, cut in 0..8usize, insert in "[\\[\\]\"=.\n门a1-]{0,4}") {
        let mut text = include_str!("../../examples/gates.toml").to_owned();
        text.replace_range(at..at + cut, &insert);

        let lines: Vec<_> = text.split('\n').collect();
        for mistake in parse(&text).err().unwrap_or_default() {
            prop_assert!(mistake.column <= lines[mistake.line - 1].chars().count() + 1);
            prop_assert!(!mistake.problem.is_empty() && !mistake.suggestion.is_empty());
        }
    }
}
