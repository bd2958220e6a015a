//! The shipped examples, and the defaults.

use std::path::{Path, PathBuf};
use std::time::Duration;

use proxy_config::{Config, HostMap, OriginProtocol};

use crate::{SITE, first_upstream, parse};

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("examples")
}

fn example(name: &str) -> Config {
    Config::load(&folder().join(name)).unwrap()
}

#[test]
fn every_example_is_valid_and_has_no_warning() {
    let files: Vec<_> = folder()
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    assert!(files.len() >= 4);
    for file in files {
        assert_eq!(Config::load(&file).unwrap().warnings(), [""; 0], "{file:?}");
    }
}

#[test]
fn the_examples_mean_what_they_say() {
    let gates = example("gates.toml");
    assert!(gates.serves_gates() && !example("site.toml").serves_gates());
    assert_eq!(gates.recognition.models, Some(folder().join("models")));
    assert_eq!(
        HostMap::new(&gates.sites).find_site("Visitors.example.test."),
        Some(1)
    );
    assert_eq!(
        first_upstream(&example("grpc.toml")).protocol,
        OriginProtocol::Auto
    );
    assert_eq!(
        first_upstream(&example("llm-api.toml")).response_timeout,
        Duration::from_secs(600)
    );
}

#[test]
fn a_streams_window_is_300_seconds_unless_the_read_timeout_is_longer() {
    for (line, seconds) in [
        ("", 300),
        ("read_timeout = \"1s\"", 300),
        ("read_timeout = \"1h\"", 3600),
    ] {
        let config = parse(&format!("{SITE}{line}")).unwrap();
        assert_eq!(
            first_upstream(&config).stream_idle_timeout,
            Duration::from_secs(seconds)
        );
    }
}

#[test]
fn gates_on_an_open_listener_without_tls_are_warned_of() {
    let gates = SITE.replace(
        "origins = [\"http://127.0.0.1:3000\"]",
        "service = \"gates\"",
    );
    let config = parse(&format!(
        "[[listener]]\naddress = \"0.0.0.0:80\"\ntls = false\n{gates}"
    ))
    .unwrap();
    assert!(config.warnings()[0].contains("in the clear"));
}

#[test]
fn a_rewrite_that_would_lose_a_slash_is_warned_of() {
    let warnings = |to| {
        parse(&format!("{SITE}\nrewrite = '{to}'"))
            .unwrap()
            .warnings()
    };
    assert!(warnings("/v2")[0].contains("slash"));
    assert!(warnings("/v2/").is_empty());
}
