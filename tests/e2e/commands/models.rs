//! `menshen models`, against a local mock mirror.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tempfile::TempDir;

use crate::harness::raw::RawOrigin;
use crate::harness::*;

const DETECTOR: &str = "face_detection_yunet_2023mar.onnx";

fn original(name: &str) -> Vec<u8> {
    std::fs::read(test_data("models").join(name)).unwrap()
}

#[derive(Clone, Copy, PartialEq)]
enum Manner {
    Good,
    /// Breaks off each transfer that starts at the beginning.
    Flaky,
    IgnoresRanges,
    Tampers,
}

/// Its address, and the `Range` of each request for the detector.
async fn mirror(manner: Manner) -> (String, Arc<Mutex<Vec<String>>>) {
    let (mut origin, ranges) = (Origin::start().await, Arc::new(Mutex::new(Vec::new())));
    let (url, seen) = (format!("http://{}/files/", origin.address), ranges.clone());
    tokio::spawn(async move {
        loop {
            let mut visit = origin.wait().await;
            let name = visit.target().strip_prefix("/files/").unwrap().to_owned();
            let range = visit.header("range");
            let mut file = original(&name);
            let from = range
                .strip_prefix("bytes=")
                .map(|from| from.trim_end_matches('-').parse::<usize>().unwrap());
            if name == DETECTOR {
                seen.lock().unwrap().push(range);
                file[9] ^= u8::from(manner == Manner::Tampers);
            }
            match from.filter(|_| manner != Manner::IgnoresRanges) {
                Some(from) => {
                    let range = format!("bytes {from}-{}/{}", file.len() - 1, file.len());
                    visit.respond(
                        206,
                        &[("content-range", &range)],
                        full(file.split_off(from)),
                    );
                }
                None if manner == Manner::Flaky => {
                    let feed = visit.stream("application/octet-stream");
                    feed.send(file[..1000].to_vec()).await;
                    feed.flushed().await;
                    feed.abort().await;
                }
                None => visit.respond_ok(file),
            }
        }
    });
    (url, ranges)
}

async fn models(folder: &TempDir, words: &[&str]) -> Output {
    run(menshen(folder.path())
        .env("MENSHEN_MODELS", "here")
        .arg("models")
        .args(words))
    .await
}

fn detector(folder: &TempDir) -> PathBuf {
    folder.path().join("here").join(DETECTOR)
}

#[tokio::test]
async fn a_failed_pull_prints_each_address_and_hash() {
    let folder = TempDir::new().unwrap();
    let listed = models(&folder, &["list", "--json"]).await.json();
    let pulled = models(&folder, &["pull"]).await;

    assert_eq!(listed["files"].as_array().unwrap().len(), 6);
    for file in listed["files"].as_array().unwrap() {
        assert_eq!(file["state"], "missing");
        let lines = format!(
            "{}\n    sha256 {}",
            file["url"].as_str().unwrap(),
            file["sha256"].as_str().unwrap()
        );
        pulled.assert_fails_with(&lines);
    }
    assert_eq!(
        std::fs::read_dir(folder.path().join("here"))
            .unwrap()
            .count(),
        0
    );
}

#[tokio::test]
async fn a_mirror_that_never_answers_is_given_up_on() {
    let (folder, mute) = (TempDir::new().unwrap(), RawOrigin::start().await);
    let pulled = models(
        &folder,
        &["pull", "--mirror", &format!("http://{}", mute.address())],
    )
    .await;
    pulled.assert_fails_with("timeout");
}

#[tokio::test]
async fn downloads_go_through_the_proxy_that_the_environment_names() {
    let (folder, proxy) = (TempDir::new().unwrap(), RawOrigin::start().await);
    let mut command = menshen(folder.path());
    command.env("HTTPS_PROXY", format!("http://{}", proxy.address()));
    let _pull = command
        .args(["models", "pull", "--mirror", "https://127.0.0.1:1"])
        .spawn()
        .unwrap();

    assert!(proxy.next().await.1.starts_with("CONNECT 127.0.0.1:1 "));
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn a_broken_transfer_resumes_and_verify_finds_later_damage() {
    let (folder, (url, ranges)) = (TempDir::new().unwrap(), mirror(Manner::Flaky).await);
    assert!(models(&folder, &["pull", "--mirror", &url]).await.success);
    assert_eq!(*ranges.lock().unwrap(), ["", "bytes=1000-"]);
    assert!(models(&folder, &["verify"]).await.success);

    std::fs::write(detector(&folder), "damaged").unwrap();
    let output = models(&folder, &["verify"]).await;
    output.assert_fails_with(DETECTOR);
    assert!(models(&folder, &["pull", "--mirror", &url]).await.success);
    assert!(std::fs::read(detector(&folder)).unwrap() == original(DETECTOR));
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn a_partial_file_is_resumed_or_replaced_whatever_it_holds() {
    let start = original(DETECTOR)[..500].to_vec();
    for (manner, partial, asked) in [
        (Manner::Good, &start, &["bytes=500-"][..]),
        (Manner::IgnoresRanges, &start, &["bytes=500-"]),
        (Manner::Good, &vec![0; 500], &["bytes=500-", ""]),
        (Manner::Good, &vec![0; 1 << 20], &[""]),
    ] {
        let (folder, (url, ranges)) = (TempDir::new().unwrap(), mirror(manner).await);
        std::fs::create_dir(folder.path().join("here")).unwrap();
        std::fs::write(detector(&folder).with_added_extension("part"), partial).unwrap();

        assert!(models(&folder, &["pull", "--mirror", &url]).await.success);
        assert_eq!(*ranges.lock().unwrap(), asked);
    }
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn a_file_with_another_hash_is_not_kept() {
    let (folder, (url, _)) = (TempDir::new().unwrap(), mirror(Manner::Tampers).await);

    let output = models(&folder, &["pull", "--mirror", &url]).await;
    output.assert_fails_with("another hash");
    assert!(!detector(&folder).exists());
    assert_eq!(
        std::fs::read_dir(folder.path().join("here"))
            .unwrap()
            .count(),
        5
    );
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn serve_downloads_into_the_users_cache_once_and_refuses_a_corrupt_file_by_name() {
    let (url, ranges) = mirror(Manner::Good).await;
    let mut node = serve(&["--mirror", &url]).await;
    node.ready().await;
    node.restart().await;
    assert_eq!(ranges.lock().unwrap().len(), 1);

    let cache = node.path(".cache/menshen/models");
    std::fs::write(cache.join(DETECTOR), "damaged").unwrap();
    let named = serve(&["--models", cache.to_str().unwrap()]).await;
    named.wait_for_log(&format!("{DETECTOR} is corrupt")).await;
}
