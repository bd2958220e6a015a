//! Origins that are resolved through DNS.

use std::sync::{Arc, Mutex};

use tokio::net::UdpSocket;
use tokio_util::task::AbortOnDropHandle;

use super::*;

/// Gives every name the address 127.0.0.N for a second, or else fails for IPv4 alone once it has
/// given one. It counts the queries for it.
async fn dns_server(state: Arc<Mutex<(Option<u8>, usize)>>, socket: UdpSocket) {
    let (mut query, mut has_answered) = ([0; 512], false);
    while let Ok((_, asker)) = socket.recv_from(&mut query).await {
        let question = 12 + query[12..].iter().position(|byte| *byte == 0).unwrap() + 5;
        let (mut reply, is_for_ipv4) = (query[..question].to_vec(), query[question - 3] == 1);
        state.lock().unwrap().1 += usize::from(is_for_ipv4);
        let host = state.lock().unwrap().0;
        has_answered |= host.is_some();
        let answer = match (host, is_for_ipv4) {
            (Some(host), true) => Some(vec![0, 1, 0, 1, 0, 0, 0, 1, 0, 4, 127, 0, 0, host]),
            (None, false) if has_answered => {
                Some([&[0, 28, 0, 1, 0, 0, 0, 1, 0, 16][..], &1u128.to_be_bytes()].concat())
            }
            _ => None,
        };
        let server_failure = if host.is_none() && answer.is_none() {
            2
        } else {
            0
        };
        reply[2..12].copy_from_slice(&[
            0x81,
            0x80 | server_failure,
            0,
            1,
            0,
            answer.is_some().into(),
            0,
            0,
            0,
            0,
        ]);
        reply.extend(
            answer
                .into_iter()
                .flat_map(|record| [vec![0xc0, 12], record].concat()),
        );
        socket.send_to(&reply, asker).await.unwrap();
    }
}

#[tokio::test]
async fn a_name_is_followed_by_its_ttl_and_its_last_answer_outlasts_the_dns_server() {
    let a = NamedOrigin::start("a").await;
    let _b = NamedOrigin::start_at(&format!("127.0.0.2:{}", a.address.port()), "b").await;
    let state = Arc::new(Mutex::new((None, 0)));
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let node = Node::routing(&format!(
        "origins = [\"http://app.test:{}\"]",
        a.address.port()
    ))
    .top_level(&format!(
        "dns_servers = [\"{}\"]",
        socket.local_addr().unwrap()
    ));
    let _server = AbortOnDropHandle::new(tokio::spawn(dns_server(state.clone(), socket)));
    let node = node.start().await;
    let client = node.h2();
    assert_contains(client.get("/").await.header("proxy-status"), "dns_error");

    // The connection to the old address is in use all the while.
    for (host, name) in [(1, "a"), (2, "b")] {
        state.lock().unwrap().0 = Some(host);
        eventually(async || client.get("/").await.text() == name).await;
    }

    // No request is sent that could trigger a lookup.
    *state.lock().unwrap() = (None, 0);
    eventually(async || {
        state.lock().unwrap().1 > 0 && node.log().matches("cannot resolve").count() == 2
    })
    .await;
    node.reload("origins", "origin_protocol = \"h1\"\norigins")
        .await;
    assert_eq!(client.get("/").await.text(), "b");
}

#[tokio::test]
async fn a_name_may_have_an_underscore() {
    let app = NamedOrigin::start("app").await;
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let node = Node::routing(&format!(
        "origins = [\"http://my_app.test:{}\"]",
        app.address.port()
    ));
    let node = node.top_level(&format!(
        "dns_servers = [\"{}\"]",
        socket.local_addr().unwrap()
    ));
    let _server = AbortOnDropHandle::new(tokio::spawn(dns_server(
        Arc::new(Mutex::new((Some(1), 0))),
        socket,
    )));

    assert_eq!(node.start().await.h2().get("/").await.text(), "app");
}
