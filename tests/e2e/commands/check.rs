//! `menshen check`.

use serde_json::json;
use tempfile::TempDir;

use crate::harness::tls::Identity;
use crate::harness::*;

const SITE: &str = "[[site]]\nhosts = [\"*\"]\n";
const ROUTE: &str = "[[site.route]]\npath = \"/\"\norigins = [\"http://127.0.0.1:3000\"]\n";

async fn check(files: &[(&str, &str)], flags: &[&str]) -> Output {
    let folder = TempDir::new().unwrap();
    for (name, text) in files {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    run(menshen(folder.path()).args(["check", "a.toml"]).args(flags)).await
}

#[tokio::test]
async fn every_mistake_gets_its_place_and_a_suggestion() {
    let config = format!("wokers = 2\n{SITE}{ROUTE}read_timeout = 10\n");

    let output = check(&[("a.toml", &config)], &[]).await;
    let lines: Vec<_> = output.expect_failure().lines().collect();
    assert!(lines[0].contains("a.toml:1:1: "), "{lines:?}");
    assert!(lines[0].contains("workers"), "{lines:?}");
    assert!(lines[1].starts_with("a.toml:7:16: "), "{lines:?}");
    assert!(lines[1].contains("\"10s\""), "{lines:?}");

    let output = check(&[("a.toml", &config)], &["--json"]).await;
    let (report, second) = (output.json(), &output.json()["errors"][1]);
    assert!(!output.success && report["valid"] == false);
    assert_eq!(second["line"], json!(7));
    assert_eq!(second["column"], json!(16));
}

#[tokio::test]
async fn a_missing_file_is_named() {
    assert!(
        check(&[], &[])
            .await
            .expect_failure()
            .starts_with("error: cannot read a.toml: ")
    );
}

#[tokio::test]
async fn an_access_log_needs_its_folder() {
    let config = format!("[telemetry]\naccess_log = 'logs/access.log'\n{SITE}{ROUTE}");
    let checked = check(&[("a.toml", &config)], &[]).await;
    checked.assert_fails_with("logs (telemetry.access_log)");
}

#[tokio::test]
async fn a_time_zone_must_be_known() {
    let config = format!("[recognition]\ntime_zone = 'Asia/Shangai'\n{SITE}{ROUTE}");
    let checked = check(&[("a.toml", &config)], &[]).await;
    checked.assert_fails_with("not a known time zone");
}

#[tokio::test]
#[cfg(not(feature = "wgpu"))]
async fn a_build_without_gpu_support_refuses_the_device() {
    let folder = TempDir::new().unwrap();
    let config = format!("[recognition]\ndevice = 'gpu'\n{SITE}{ROUTE}");
    std::fs::write(folder.path().join("a.toml"), config).unwrap();

    for words in [&["check"][..], &["serve", "--config"]] {
        let output = run(menshen(folder.path()).args(words).arg("a.toml")).await;
        let said = output.expect_failure();
        assert!(said.contains("--features wgpu") && said.contains("recognition.device"));
    }
}

#[tokio::test]
async fn a_certificate_must_match_its_key() {
    let config = format!("{SITE}tls = {{ cert = \"cert.pem\", key = \"key.pem\" }}\n{ROUTE}");
    let (ours, other) = (Identity::new("a.test"), Identity::new("a.test"));
    let with = async |cert: &str, key: &str| {
        check(
            &[("a.toml", &config), ("cert.pem", cert), ("key.pem", key)],
            &[],
        )
        .await
    };

    assert_eq!(
        with(&ours.cert, &ours.key).await.stdout,
        "a.toml is valid\n"
    );
    let output = with(&ours.cert, &other.key).await;
    output.assert_fails_with("key.pem is not the key of");
    let output = with(&ours.key, &ours.cert).await;
    output.assert_fails_with("cert.pem holds no PEM certificate");
}

#[tokio::test]
async fn a_retention_of_minutes_is_refused() {
    for key in [
        "recognition.event_retention",
        "recognition.audit_retention",
        "recognition.expired_people_retention",
        "telemetry.usage_retention",
    ] {
        let config = format!("{key} = \"13m\"\n{SITE}{ROUTE}");

        let output = check(&[("a.toml", &config)], &[]).await;

        output.assert_fails_with("13m is under a day");
    }
}

#[tokio::test]
async fn a_mistyped_time_zone_in_the_environment_is_refused() {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("a.toml"), format!("{SITE}{ROUTE}")).unwrap();
    let under = async |zone: &str, words: &[&str]| {
        run(menshen(folder.path()).args(words).env("TZ", zone)).await
    };

    for words in [&["check", "a.toml"][..], &["serve", "--config", "a.toml"]] {
        let output = under("Asia/Shanghi", words).await;
        output.assert_fails_with("TZ: \"Asia/Shanghi\" is not a known");
    }
    for zone in ["Asia/Shanghai", "CST-8", ""] {
        assert!(under(zone, &["check", "a.toml"]).await.success, "{zone}");
    }
}
