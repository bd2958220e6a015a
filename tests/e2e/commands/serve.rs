//! `menshen serve` with no config, and with no models.

use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::harness::*;
use crate::recognition::support::{new_gate, recognize};

#[apply(every_protocol)]
async fn with_no_origin_the_front_page_says_welcome(protocol: Protocol) {
    let node = serve(&[]).await;
    let client = node.client(protocol);

    let page = client.get("/").await;
    assert_contains(page.text(), "Menshen is running");
    assert!(page.header("content-type").starts_with("text/html"));
    assert_eq!(client.get("/other").await.problem(), "404 no_route");
}

#[apply(every_protocol)]
async fn without_its_models_a_node_says_so_proxies_and_answers_fallback(protocol: Protocol) {
    let origin = Origin::start().await.echoing();
    let node = serve(&["--origin", &format!("http://{}", origin.address)]).await;
    node.wait_for_log("--models DIR").await;
    assert!(
        node.log()
            .contains("http://127.0.0.1:1/face_detection_yunet_2023mar.onnx\n    sha256 8f2383e4")
    );

    assert_eq!(
        node.client(protocol).post("/app", "proxied").await.text(),
        "proxied"
    );
    let gate = new_gate(&node, protocol, serde_json::json!({ "id": "lobby" })).await;
    let reply = recognize(&gate, "frame").await;
    assert_eq!(reply.status, 503);
    assert_eq!(reply.json()["decision"].as_str(), Some("fallback"));

    assert_eq!(node.anonymous_admin().get("/healthz").await.status, 200);
    assert_eq!(
        node.anonymous_admin().get("/readyz").await.problem(),
        "503 no_models"
    );
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn the_log_names_the_precision_in_use() {
    let node = Node::with_gates().recognition("precision = 'f32'");
    node.start().await.wait_for_log(" kernels in f32").await;
}

#[tokio::test]
async fn the_first_start_makes_private_secrets_and_later_ones_keep_them() {
    let (_origin, mut node) = proxy().await;
    let secrets = |node: &Node| {
        ["ca.pem", "ca.key", "admin.token"]
            .map(|name| std::fs::read(node.path("data").join(name)).unwrap())
    };
    let mode = |name| node.path(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(
        ["data", "data/ca.key", "data/admin.token"].map(mode),
        [0o700, 0o600, 0o600]
    );

    let before = secrets(&node);
    node.restart().await;
    assert_eq!(secrets(&node), before);
}

#[tokio::test]
async fn a_second_node_does_not_share_the_first_ones_port() {
    let (origin, node) = proxy_with(|it| it.workers(2)).await;
    let folder = TempDir::new().unwrap();
    let taken = node.address(Protocol::H1).to_string();
    let config = format!(
        "workers = 2\nadmin.address = \"127.0.0.1:0\"\n[[listener]]\naddress = {taken:?}\n[[site]]\nhosts = [\"*\"]\n{}",
        origin.route("/")
    );
    std::fs::write(folder.path().join("a.toml"), config).unwrap();

    let second = soon(run(
        menshen(folder.path()).args(["serve", "--config", "a.toml"])
    ))
    .await;
    assert!(
        second
            .expect_failure()
            .starts_with(&format!("error: cannot listen on {taken}: ")),
        "{second:?}"
    );
    assert!(!folder.path().join("data").exists());
}

#[tokio::test]
async fn the_admin_api_speaks_tls_anywhere_but_on_loopback() {
    let node = Node::serve(
        TempDir::new().unwrap(),
        &["--listen", "127.0.0.1:0", "--admin", "0.0.0.0:0"],
    )
    .await;
    let address = ([127, 0, 0, 1], node.admin_address().port()).into();

    let plain = Client::new(Protocol::H1, address, None);
    assert_eq!(plain.get("/healthz").await.status, 400);
    assert_eq!(
        node.client_at(Protocol::H2, address)
            .get("/healthz")
            .await
            .status,
        200
    );
    command(&node, "gates list").await;
}

#[tokio::test]
async fn the_printed_gate_command_names_the_host_that_has_the_gates() {
    let folder = TempDir::new().unwrap();
    let example = include_str!("../../../proxy-config/examples/gates.toml");
    std::fs::write(
        folder.path().join("a.toml"),
        example.replace("[::]:8443", "127.0.0.1:0"),
    )
    .unwrap();
    let mut command = menshen(folder.path());
    command.args(["serve", "--config", "a.toml", "--admin", "127.0.0.1:0"]);
    let mut node = command
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();

    let mut lines = BufReader::new(node.stdout.take().unwrap()).lines();
    let mut line = String::new();
    while !line.contains(" gate --node ") {
        line = within(60, lines.next_line()).await.unwrap().unwrap();
    }
    assert!(
        line.contains("--node https://gates.example.test:"),
        "{line}"
    );
}
