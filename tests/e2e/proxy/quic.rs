//! Connections that change address, resume, or arrive in a flood.

use std::net::{SocketAddr, UdpSocket};
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use http::Method;
use http_body_util::BodyExt;
use tokio::sync::oneshot;

use super::bad_http3::{GET, POST, frame};
use crate::harness::*;

/// RFC 6335 §6.
/// Between the ports that s2n-quic blocks, as those of reflection attacks.
const USER: Range<u16> = 11_212..20_800;
const DYNAMIC: Range<u16> = 61_000..65_535;

fn socket(ip: &str, ports: Range<u16>) -> UdpSocket {
    // A port that came twice would be a path that the node already knows.
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    let first = std::process::id() as usize * 997;
    let port = || ports.start + ((first + NEXT.fetch_add(1, Relaxed)) % ports.len()) as u16;
    std::iter::repeat_with(|| UdpSocket::bind((ip, port())))
        .take(100)
        .find_map(Result::ok)
        .unwrap()
}

#[apply(both_quic_stacks)]
async fn a_connection_follows_its_client_from_port_to_port_on_any_number_of_workers(
    protocol: Protocol,
) {
    let origin = Origin::start().await.echoing();
    for workers in [1, 2, 4] {
        let node = Node::proxying(&origin).workers(workers).start().await;
        for moves in [[USER, USER], [USER, DYNAMIC], [DYNAMIC, USER]] {
            let client = node.client(protocol);
            client.get("/").await;
            for ports in moves {
                client.rebind(socket("127.0.0.1", ports));
                for _ in 0..7 {
                    assert_eq!(soon(client.post("/", "hello")).await.text(), "hello");
                }
            }
        }
        assert_eq!(node.metric("menshen_quic_migrations_total").await, 6);
    }
}

#[apply(both_quic_stacks)]
async fn an_upload_a_download_and_a_quiet_stream_survive_a_new_address(protocol: Protocol) {
    let (mut origin, node) = proxy_with(|it| it.workers(4)).await;
    let (client, bulk) = (node.client(protocol), noise(6 << 20));
    let (events, mut quiet) = origin.open_events(&client).await;
    let download = client.start_get("/");
    origin.next().await.respond_ok(bulk.clone());
    let download = download.await.unwrap().into_body();
    let _upload = client.start(Method::POST, "/", full(bulk.clone()));
    let mut upload = origin.next().await;
    // A burst of data could drop the path challenge, which s2n-quic does not send again.
    client.until_stalled().await;

    client.rebind(socket("127.0.0.2", USER));

    let (up, down) = tokio::join!(upload.read(), download.collect());
    assert!(up.unwrap() == bulk && down.unwrap().to_bytes() == bulk);
    events.send("still here").await;
    assert_eq!(next_chunk(&mut quiet).await, "still here");
    let _next = client.start_get("/");
    assert_eq!(origin.next().await.header("x-forwarded-for"), "127.0.0.2");
}

#[tokio::test]
async fn s2n_quic_asks_for_a_new_connection_before_its_paths_run_out() {
    let (mut origin, node) = proxy().await;
    let client = node.client(Protocol::H3S2n);
    let (events, mut body) = origin.open_events(&client).await;

    for rebinds in 1..=4 {
        client.rebind(socket("127.0.0.1", USER));
        node.metric_reaches("menshen_quic_migrations_total", rebinds)
            .await;
        events.send("tick").await;
        assert_eq!(next_chunk(&mut body).await, "tick");
        let refused = soon(client.fails("/%00")).await;
        assert_eq!(refused, rebinds >= 3);
    }

    soon(until(async || {
        client.rebind(socket("127.0.0.1", USER));
        node.metric("menshen_quic_migrations_refused_total{reason=\"path_limit\"}")
            .await
            > 0
    }))
    .await;
}

#[apply(both_quic_stacks)]
async fn a_client_that_vanishes_is_found_by_keep_alive(protocol: Protocol) {
    let (mut origin, node) = proxy_with(|it| it.limit("keep_alive = \"500ms\"")).await;
    let client = node.client(protocol);
    let response = client.start_get("/");
    let events = origin.next().await.stream("text/event-stream");
    let _body = response.await.unwrap();

    // A connected socket hears only its peer, and this one's own packets go to a closed port.
    let deaf = socket("127.0.0.1", USER);
    deaf.connect("127.0.0.1:1").unwrap();
    deaf.set_nonblocking(true).unwrap();
    socket2::SockRef::from(&deaf)
        .shutdown(std::net::Shutdown::Both)
        .unwrap();
    client.rebind(deaf);
    soon(events.cancelled()).await;
}

#[apply(both_quic_stacks)]
async fn bbr_carries_a_download(protocol: Protocol) {
    let (origin, node) = proxy_with(|it| it.listener("congestion = \"bbr\"")).await;
    let _origin = origin.echoing();

    assert!(node.client(protocol).post("/", noise(2 << 20)).await.body == noise(2 << 20));
}

#[tokio::test]
async fn a_session_resumes_on_any_worker_with_early_data_for_safe_methods_only() {
    let mut origin = Origin::start().await;
    let node = Node::proxying(&origin).route("early_data = true");
    let node = node.workers(4).start().await;
    let address = node.address(Protocol::H3);
    let config = tls::client_config(&node.ca(), "h3");
    let (_endpoint, first) = quic::dial(address, "localhost", config.clone());
    let _first = first.await.unwrap();

    // Each stays open, for its tickets to arrive.
    let mut connections = Vec::new();
    for (count, head) in (1..).zip([GET, POST].repeat(4)) {
        let (connection, accepted, release) = resume(address, &config).await;
        connections.push(connection.clone());
        let (mut send, mut receive) = connection.open_bi().await.unwrap();
        send.write_all(&frame(1, head)).await.unwrap();
        send.finish().unwrap();

        if head == GET {
            let visit = origin.next().await;
            assert_eq!(visit.header("early-data"), "1");
            visit.respond_ok("safe");
        } else {
            node.metric_reaches("menshen_requests_total", count).await;
        }
        drop(release);
        assert!(soon(accepted).await);
        let reply = soon(receive.read_to_end(9999)).await.unwrap();
        assert!(String::from_utf8_lossy(&reply).contains(if head == GET {
            "safe"
        } else {
            "\"status\":425"
        }));
    }
    assert!(!origin.has_pending_request());
}

#[tokio::test]
async fn early_data_waits_for_the_handshake_unless_its_origin_understands_it() {
    let (mut origin, node) = proxy().await;
    let address = node.address(Protocol::H3);
    let config = tls::client_config(&node.ca(), "h3");
    let (_endpoint, first) = quic::dial(address, "localhost", config.clone());
    let _first = first.await.unwrap();
    let (connection, _, release) = resume(address, &config).await;
    let (mut send, _receive) = connection.open_bi().await.unwrap();
    send.write_all(&frame(1, GET)).await.unwrap();
    send.finish().unwrap();

    node.metric_reaches("menshen_requests_total", 1).await;
    let _later = node.h3().start_get("/later");
    let later = origin.next().await;
    assert_eq!(later.target(), "/later");
    assert!(!origin.has_pending_request());
    drop(release);
    assert_eq!(origin.next().await.header("early-data"), "");
}

#[apply(both_quic_stacks)]
async fn a_client_hello_that_arrives_in_pieces_is_served(protocol: Protocol) {
    let origin = Origin::start().await.echoing();
    let node = Node::proxying(&origin).start().await;
    let (relay, release) = relay(node.address(protocol), 30).await;
    drop(release);
    // As large as a post-quantum key share makes it.
    let mut config = (*tls::client_config(&node.ca(), "h3")).clone();
    config.alpn_protocols.extend(vec![vec![b'x'; 200]; 8]);

    let (_endpoint, connecting) = quic::dial(relay, "localhost", config.into());
    let (mut send, mut receive) = connecting.await.unwrap().open_bi().await.unwrap();
    send.write_all(&frame(1, GET)).await.unwrap();
    send.finish().unwrap();
    soon(receive.read_to_end(9999)).await.unwrap();
    assert_eq!(origin.connections(), 1);
}

/// Once a ticket has come, a connection for early data, whose handshake ends when the sender is dropped.
async fn resume(
    server: SocketAddr,
    config: &std::sync::Arc<rustls::ClientConfig>,
) -> (
    quinn::Connection,
    quinn::ZeroRttAccepted,
    oneshot::Sender<()>,
) {
    soon(poll(async || {
        let (relay, release) = relay(server, 0).await;
        let (_endpoint, connecting) = quic::dial(relay, "localhost", config.clone());
        let (connection, accepted) = connecting.into_0rtt().ok()?;
        Some((connection, accepted, release))
    }))
    .await
}

/// Passes a client's packets on, `gap` milliseconds apart, and the server's only once the sender is dropped.
async fn relay(server: SocketAddr, gap: u64) -> (SocketAddr, oneshot::Sender<()>) {
    let bind = async || tokio::net::UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let (front, back) = (bind().await, bind().await);
    let (address, (release, released)) = (front.local_addr().unwrap(), oneshot::channel());
    tokio::spawn(async move {
        let client = front.peek_sender().await.unwrap();
        let pass = async |from: &tokio::net::UdpSocket, via: &tokio::net::UdpSocket, to, gap| {
            let mut packet = [0; 2048];
            while let Ok(length) = from.recv(&mut packet).await {
                let _ = via.send_to(&packet[..length], to).await;
                if gap > 0 {
                    pace(gap).await;
                }
            }
        };
        tokio::join!(pass(&front, &back, server, gap), async {
            let _ = released.await;
            pass(&back, &front, client, 0).await;
        });
    });
    (address, release)
}

#[apply(both_quic_stacks)]
async fn under_a_handshake_flood_new_clients_prove_their_address_and_get_in(protocol: Protocol) {
    let (origin, node) = proxy_with(|it| it.limit("head_timeout = \"2m\"")).await;
    let _origin = origin.echoing();
    let (relay, _never_released) = relay(node.address(protocol), 0).await;
    let config =
        quinn::crypto::rustls::QuicClientConfig::try_from(tls::client_config(&node.ca(), "h3"));
    let config = quinn::ClientConfig::new(std::sync::Arc::new(config.unwrap()));
    let flooder = quinn::Endpoint::client(([127, 0, 0, 1], 0).into()).unwrap();

    let mut unfinished = Vec::new();
    while node.metric("menshen_quic_retries_total").await == 0 {
        assert!(unfinished.len() < 1000);
        unfinished.extend((0..16).map(|_| {
            flooder
                .connect_with(config.clone(), relay, "localhost")
                .unwrap()
        }));
        pace(20).await;
    }
    assert!(unfinished.len() > 256);
    assert_eq!(node.client(protocol).post("/", "in").await.text(), "in");
}

#[apply(both_quic_stacks)]
async fn a_restarted_node_tells_an_old_connection_at_once(protocol: Protocol) {
    let origin = Origin::start().await.echoing();
    let mut node = Node::proxying(&origin).workers(2).start().await;
    let client = node.client(protocol);
    client.get("/").await;

    node.pin_ports();
    node.restart().await;
    assert!(soon(client.fails("/")).await);
}

#[apply(both_quic_stacks)]
async fn an_upload_through_loss_arrives_whole(protocol: Protocol) {
    let (mut origin, node) = proxy().await;
    let mut rng = fastrand::Rng::with_seed(3);
    let relay = udp_relay(node.address(protocol), move |_| {
        (rng.u8(..100) >= 3).then_some(0)
    })
    .await;
    let client = node.client_at(protocol, relay);

    let _response = client.start(Method::POST, "/", full(noise(2 << 20)));

    assert!(origin.next().await.read().await.unwrap() == noise(2 << 20));
}
