//! `menshen tour`.

use std::process::Stdio;

use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::Command;

use crate::harness::*;

fn tour(folder: &TempDir) -> Command {
    let mut command = menshen(folder.path());
    command.arg("tour").env("TMPDIR", folder.path());
    command
}

fn is_empty(folder: &TempDir) -> bool {
    folder.path().read_dir().unwrap().next().is_none()
}

#[tokio::test]
async fn every_step_passes_and_nothing_is_left_behind() {
    let folder = TempDir::new().unwrap();

    let output = run(tour(&folder).arg("--json")).await;

    assert!(output.success, "{output:?}");
    let steps = output
        .stdout
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    let passed: Vec<_> = steps
        .filter(|step| step["passed"] == true)
        .map(|step| step["step"].clone())
        .collect();
    assert_eq!(passed, ["quiet_stream", "migration", "stale_hit", "gzip"]);
    assert!(is_empty(&folder));
}

#[tokio::test]
async fn a_tour_that_is_stopped_stops_its_node() {
    let folder = TempDir::new().unwrap();
    let mut tour = tour(&folder)
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(tour.stdout.take().unwrap()).lines();
    let first = within(60, lines.next_line()).await.unwrap().unwrap();
    let (address, _) = first
        .split_once("https://")
        .unwrap()
        .1
        .split_once(',')
        .unwrap();
    assert!(TcpStream::connect(address).await.is_ok() && !is_empty(&folder));

    let pid = tour.id().unwrap().to_string();
    run(Command::new("sh").args(["-c", "kill -TERM $0", &pid])).await;

    assert!(!soon(tour.wait()).await.unwrap().success());
    assert!(TcpStream::connect(address).await.is_err() && is_empty(&folder));
}
