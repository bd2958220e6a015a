//! The access log and the exporter, which write in the background and never hold a request up.

use std::fs;

use tokio::process::Command;

use super::*;

async fn lines(node: &Node, file: &str, count: usize) -> Vec<Value> {
    let text = eventually(async || {
        let text = fs::read_to_string(node.path(file)).ok()?;
        (text.matches('\n').count() == count).then_some(text)
    });
    let text = text.await;
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[tokio::test]
async fn the_access_log_names_the_client_behind_a_trusted_proxy_only() {
    for (trusted, logged) in [("127.0.0.0/8", "203.0.113.7"), ("10.0.0.0/8", "127.0.0.1")] {
        let node = Node::routing("reply = 'ok'")
            .top_level("telemetry.access_log = \"access.log\"")
            .top_level(&format!("trusted_proxies = ['{trusted}']"))
            .start()
            .await;
        let mut wire = node.connect_raw().await;
        wire.send("GET / HTTP/1.1\r\nHost: a.test\r\nX-Forwarded-For: 203.0.113.7\r\n\r\n")
            .await;
        wire.read_head().await;

        assert_eq!(lines(&node, "access.log", 1).await[0]["client"], logged);
    }
}

#[tokio::test]
async fn the_access_log_is_json_without_secrets_and_follows_a_rotation() {
    let (origin, node) =
        proxy_with(|it| it.top_level("telemetry.access_log = \"access.log\"")).await;
    let _origin = origin.echoing();
    let mut wire = node.connect_raw().await;
    wire.send(
        "POST http://user:secret@a.test/\"x\\?token=secret HTTP/1.1\r\nHost: a.test\r\n\
         Authorization: Bearer secret\r\nCookie: secret\r\nContent-Length: 6\r\n\r\nsecret",
    )
    .await;
    wire.read_head().await;
    let line = lines(&node, "access.log", 1).await.remove(0);
    assert_eq!(line["host"], "a.test");
    assert_eq!(line["path"], "/\"x\\");
    assert_eq!(line["client"], "127.0.0.1");
    assert!(!line.to_string().contains("secret"), "{line}");

    fs::rename(node.path("access.log"), node.path("access.log.1")).unwrap();
    let reply = node.h3().post("/next", "12345").await;
    let line = lines(&node, "access.log", 1).await.remove(0);
    assert_eq!([&line["path"], &line["protocol"]], ["/next", "HTTP/3"]);
    assert_eq!(line["status"], 200);
    assert_eq!(line["bytes_in"], 5);
    assert_eq!(&line["bytes_out"], reply.body.len());
}

#[tokio::test]
async fn a_blocked_log_drops_and_counts_while_requests_and_usage_go_on() {
    const REQUESTS: usize = 18_000;
    let folder = tempfile::tempdir().unwrap();
    let pipe = folder.path().join("pipe");
    assert!(run(Command::new("mkfifo").arg(&pipe)).await.success);
    let _never_read = fs::File::options()
        .read(true)
        .write(true)
        .open(&pipe)
        .unwrap();
    let site = "[[site]]\nhosts = [\"*\"]\n[[site.route]]\npath = \"/x/\"\norigins = [\"http://127.0.0.1:1\"]";
    let mut node = Node::with_sites(site)
        .top_level(&format!("telemetry.access_log = {pipe:?}"))
        .start()
        .await;

    let mut wire = node.connect_raw().await;
    for _ in 0..REQUESTS / 50 {
        wire.send(
            "HEAD / HTTP/1.1\r\nHost: a\r\n\r\n".repeat(49) + "GET / HTTP/1.1\r\nHost: a\r\n\r\n",
        )
        .await;
        let mut read = Vec::new();
        while read.last() != Some(&b'}') {
            soon(tokio::io::AsyncReadExt::read_buf(&mut wire.0, &mut read))
                .await
                .unwrap();
        }
    }
    eventually(async || {
        (node
            .metric("menshen_telemetry_dropped_total{output=\"access_log\"}")
            .await
            > 0)
        .then_some(())
    })
    .await;
    assert_eq!(usage(&node).await["requests"], REQUESTS);
    node.stop().await;
}

#[tokio::test]
async fn a_log_that_cannot_be_opened_stops_the_start_with_its_name() {
    let folder = tempfile::tempdir().unwrap();
    let config = "admin.address = \"127.0.0.1:0\"\ntelemetry.access_log = \"no/such.log\"\n\
        [[listener]]\naddress = \"127.0.0.1:0\"\n\
        [[site]]\nhosts = [\"*\"]\n[[site.route]]\npath = \"/\"\norigins = [\"http://127.0.0.1:1\"]";
    fs::write(folder.path().join("menshen.toml"), config).unwrap();
    let output = run(menshen(folder.path()).args(["serve", "--config", "menshen.toml"])).await;
    output.assert_fails_with("no/such.log (telemetry.access_log)");
}

#[tokio::test]
async fn only_sampled_traces_are_exported_and_a_busy_collector_is_tried_again() {
    let (origin, mut collector) = (Origin::start().await.echoing(), Origin::start().await);
    let otlp = format!(
        "telemetry.otlp = {{ url = \"http://{}\", sample = 0 }}",
        collector.address
    );
    let node = Node::proxying(&origin)
        .top_level(&otlp)
        .top_level("telemetry.slow = \"1m\"")
        .start()
        .await;
    node.h2().get("/unsampled").await;
    traced(&node.h2()).get("/sampled").await;

    let mut bodies = Vec::new();
    for status in [503, 400] {
        let mut visit = collector.next().await;
        assert_eq!(visit.target(), "/v1/traces");
        bodies.push(String::from_utf8_lossy(&visit.read().await.unwrap()).into_owned());
        visit.respond(status, &[], empty());
    }
    assert_eq!(bodies[0], bodies[1]);
    assert!(bodies[0].contains("/sampled") && !bodies[0].contains("/unsampled"));
    reaches(&node, "menshen_telemetry_dropped_total{output=\"otlp\"}", 1).await;
    node.wait_for_log("the collector answered 400").await;
}

#[tokio::test]
async fn a_collectors_retry_after_is_obeyed_and_its_rejected_spans_are_counted() {
    const THREE_REJECTED: &[u8] = &[0x0a, 2, 0x08, 3];
    let (origin, mut collector) = (Origin::start().await.echoing(), Origin::start().await);
    let otlp = format!("telemetry.otlp.url = \"http://{}\"", collector.address);
    let node = Node::proxying(&origin).top_level(&otlp).start().await;
    traced(&node.h2()).get("/").await;

    let mut visit = collector.next().await;
    let refused = std::time::Instant::now();
    visit.respond(429, &[("retry-after", "3")], empty());
    collector.next().await.respond_ok(THREE_REJECTED);

    assert!(refused.elapsed() >= ms(3000));
    reaches(&node, "menshen_telemetry_dropped_total{output=\"otlp\"}", 3).await;
}
