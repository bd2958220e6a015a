//! `menshen reload` and SIGHUP.

use std::os::unix::net::UnixDatagram;

use rustix::process::Signal;

use super::*;
use crate::harness::tls::Identity;

#[apply(every_protocol)]
async fn open_connections_get_the_new_routes_and_streams_end_on_the_old(protocol: Protocol) {
    let mut origin = Origin::start().await;
    let node = node_with(&origin).workers(2).start().await;
    let client = node.client(protocol);
    let stream = Open::stream(&client, &mut origin).await;

    node.edit_config("\"/events\"", "\"/other\"");
    let printed = node.reload("\"one\"", "\"two\"").await;
    let expected = "Reloaded:\n  changed route / of site *: reply\n  added route /other of site *\n  removed route /events of site *\n";
    assert_eq!(printed, expected);
    assert_eq!(client.get("/events").await.text(), "two");
    stream.ends_whole().await;
    assert_eq!(node.reload("", "").await, "Reloaded. Nothing changed.\n");
}

#[tokio::test]
async fn a_config_that_cannot_be_taken_whole_is_refused_with_its_reason_and_changes_nothing() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let free = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let listeners = format!(
        "[[listener]]\naddress = \"{free}\"\n[[listener]]\naddress = \"{}\"\n[[site]]",
        taken.local_addr().unwrap()
    );
    let node = Node::routing("reply = \"one\"")
        .file("cert.pem", Identity::new("a").cert)
        .file("key.pem", Identity::new("a").key);
    let node = node.start().await;
    node.edit_config("\"one\"", "\"two\"");

    for (from, to, reason) in [
        ("reply", "replay", "menshen.toml:19:1: unknown key"),
        (
            "workers = 1",
            "workers = 2",
            "a change of workers; use `menshen upgrade`",
        ),
        (
            "hosts",
            "tls = { cert = \"cert.pem\", key = \"key.pem\" }\nhosts",
            "is not the key of",
        ),
        ("[[site]]", &listeners, "Address already in use"),
    ] {
        node.edit_config(from, to);
        refuses(&node, "reload", reason).await;
        assert_eq!(node.h3().get("/").await.text(), "one");
        node.edit_config(to, from);
    }
    std::net::UdpSocket::bind(free).unwrap();
    assert_eq!(
        node.metric("menshen_changes_total{kind=\"reload\",outcome=\"refused\"}")
            .await,
        4
    );
}

#[tokio::test]
async fn pools_the_cache_limits_and_counters_carry_over() {
    let mut origin = Origin::start().await;
    let node = Node::proxying(&origin).route("cache = true\nread_timeout = \"11s\"");
    let node = node
        .route("rate_limit = { per_second = 0.001, burst = 3 }")
        .start()
        .await;
    let client = node.h2();
    let mut fetch = async |path| {
        let response = client.start_get(path);
        origin
            .respond(200, &[("cache-control", "max-age=60")], full("kept"))
            .await;
        reply_to(response).await;
    };
    fetch("/first").await;

    assert!(node.reload("11s", "12s").await.contains(": read_timeout"));
    fetch("/second").await;
    assert_contains(client.get("/first").await.header("cache-status"), "hit");
    assert_eq!(client.get("/first").await.status, 429);
    node.reload("12s", "13s").await;
    assert_eq!(origin.connections(), 1);
    assert_eq!(node.metric("menshen_requests_total").await, 4);
    assert_eq!(node.metric("menshen_limited_total").await, 1);
}

#[apply(every_protocol)]
async fn a_listener_comes_goes_without_breaking_its_stream_and_comes_back(protocol: Protocol) {
    let mut origin = Origin::start().await;
    let node = node_with(&origin).workers(2).start().await;
    let stack = if protocol == Protocol::H3S2n {
        "s2n-quic"
    } else {
        "quinn"
    };
    let listener = |address: &str| {
        format!("[[listener]]\nquic = \"{stack}\"\naddress = \"{address}\"\n[[site]]")
    };
    let printed = node.reload("[[site]]", &listener("127.0.0.1:0")).await;
    let address = printed.trim().rsplit(' ').next().unwrap();
    let client = node.client_at(protocol, address.parse().unwrap());
    let mut stream = Open::stream(&client, &mut origin).await;

    let printed = node.reload(&listener("127.0.0.1:0"), "[[site]]").await;
    assert!(printed.contains(&format!("removed listener {address}")));
    assert!(soon(client.with_new_connection().fails("/")).await);
    stream.flows().await;
    node.reload("[[site]]", &listener(address)).await;
    assert_eq!(client.with_new_connection().get("/").await.text(), "one");

    node.reload(&listener(address), "[[site]]").await;
    stream.ends_whole().await;
    eventually(async || std::net::UdpSocket::bind(address).is_ok()).await;
}

#[apply(every_protocol)]
async fn changed_certificate_files_are_taken_and_a_half_written_pair_is_not(protocol: Protocol) {
    let (old, new) = (Identity::new("localhost"), Identity::new("localhost"));
    let node = Node::with_sites(
        "[[site]]\nhosts = [\"*\"]\ntls = { cert = \"cert.pem\", key = \"key.pem\" }",
    )
    .route("[[site.route]]\npath = \"/\"\nreply = \"\"")
    .file("old.pem", &old.cert)
    .file("cert.pem", &old.cert)
    .file("key.pem", &old.key)
    .start()
    .await;
    let serves = async |file| {
        let client = Client::new(protocol, node.address(protocol), Some(node.path(file)));
        !client.fails("/").await
    };

    node.write("cert.pem", &new.cert);
    node.metric_reaches("menshen_certificate_renewal_failing", 1)
        .await;
    assert!(serves("old.pem").await);
    node.write("key.pem", &new.key);
    node.metric_reaches("menshen_certificate_renewal_failing", 0)
        .await;
    assert!(serves("cert.pem").await && !serves("old.pem").await);
}

#[tokio::test]
async fn signals_do_the_same_and_systemd_hears_of_each_step() {
    let folder = tempfile::TempDir::new().unwrap();
    let (path, mut heard) = (folder.path().join("notify"), [0; 256]);
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(ms(30_000))).unwrap();
    let mut hears = |start: &str| {
        let length = systemd.recv(&mut heard).unwrap();
        let text = str::from_utf8(&heard[..length]).unwrap();
        text.strip_prefix(start)
            .unwrap_or_else(|| panic!("{text}"))
            .to_owned()
    };
    let node = Node::routing("reply = \"one\"").env("NOTIFY_SOCKET", path.to_str().unwrap());
    let mut node = node.start().await;
    hears("READY=1");

    node.edit_config("\"one\"", "\"two\"");
    node.signal(Signal::HUP);
    hears("RELOADING=1\nMONOTONIC_USEC=");
    hears("READY=1");
    assert_eq!(node.h3().get("/").await.text(), "two");

    node.signal(Signal::USR2);
    hears("RELOADING=1");
    node.track_upgraded_process(
        hears("MAINPID=")
            .strip_suffix("\nREADY=1\n")
            .unwrap()
            .parse()
            .unwrap(),
    );
    assert!(node.exit_status().await.success());
    assert_eq!(node.h3().get("/").await.text(), "two");
    node.terminate().await;
    hears("STOPPING=1");
}

#[tokio::test]
async fn the_log_level_changes_while_the_node_runs() {
    let node = Node::routing("reply = 'ok'").start().await;
    let level = async |words: &[&str]| {
        node.run(&[&["log-level", "--json"], words].concat())
            .await
            .json()["level"]
            .clone()
    };
    assert_eq!(level(&[]).await, "info");
    node.reload("'ok'", "'second'").await;

    assert_eq!(level(&["DEBUG"]).await, "debug");
    node.reload("'second'", "'third'").await;

    node.wait_for_log("DEBUG reload: every worker has the new routes")
        .await;
    assert_eq!(node.log().matches("the config is valid").count(), 1);
    assert_eq!(level(&["warn"]).await, "warn");
    refuses(&node, "log-level loud", "possible values").await;
}
