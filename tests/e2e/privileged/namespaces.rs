//! A client that really changes network: from one namespace to another, with the old link gone.

use std::fs::File;
use std::net::UdpSocket;
use std::os::fd::AsFd;
use std::process::Command;

use http::Method;
use http_body_util::BodyExt;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::harness::*;

/// The node's address. It is on neither link, so replies must choose it as their source.
const SERVICE: &str = "198.18.0.1";

pub struct Namespace(String);

impl Namespace {
    pub fn new() -> Self {
        let namespace = Self(format!("menshen-{:08x}", fastrand::u32(..)));
        assert!(
            Command::new("ip")
                .args(["netns", "add", &namespace.0])
                .status()
                .unwrap()
                .success()
        );
        namespace.ip("link set lo up");
        namespace
    }

    pub fn ip(&self, words: &str) {
        let status = Command::new("ip")
            .args(["-n", &self.0])
            .args(words.split(' '))
            .status();
        assert!(status.unwrap().success(), "ip {words}");
    }

    /// Moves this thread, and so the sockets and processes that it makes.
    pub fn enter(&self) {
        let file = File::open(format!("/run/netns/{}", self.0)).unwrap();
        move_into_link_name_space(file.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
    }

    /// A network of one client, `{subnet}.2`, linked to this one.
    pub fn attach(&self, link: &str, subnet: &str) -> Self {
        let client = Self::new();
        self.link(link, &client, "uplink", subnet);
        client.ip(&format!("route add default via {subnet}.1"));
        client
    }

    /// This end is `{subnet}.1`, and the other `{subnet}.2`.
    pub fn link(&self, name: &str, other: &Self, its_name: &str, subnet: &str) {
        self.ip(&format!(
            "link add {name} type veth peer name {its_name} netns {}",
            other.0
        ));
        for (side, link, host) in [(self, name, 1), (other, its_name, 2)] {
            side.ip(&format!("address add {subnet}.{host}/24 dev {link}"));
            side.ip(&format!("link set {link} up"));
        }
    }

    pub fn socket(&self) -> UdpSocket {
        let bind = || {
            self.enter();
            UdpSocket::bind("0.0.0.0:0").unwrap()
        };
        std::thread::scope(|scope| scope.spawn(bind).join().unwrap())
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = Command::new("ip")
            .args(["netns", "delete", &self.0])
            .status();
    }
}

struct Town {
    node: Node,
    origin: Origin,
    client: Client,
    wifi: Namespace,
    cellular: Namespace,
    _pop: Namespace,
}

impl Town {
    /// With the client connected over Wi-Fi.
    async fn new(protocol: Protocol, cellular_subnet: &str) -> Self {
        let pop = Namespace::new();
        pop.ip(&format!("address add {SERVICE}/32 dev lo"));
        let wifi = pop.attach("wifi", "192.168.1");
        let cellular = pop.attach("cellular", cellular_subnet);
        pop.enter();
        let (origin, node) = proxy_with(|it| it.bind("0.0.0.0").workers(4)).await;
        let address = format!("{SERVICE}:{}", node.address(protocol).port())
            .parse()
            .unwrap();
        let client = node.client_at(protocol, address);
        soon(client.connect_from(wifi.socket())).await;
        Self {
            node,
            origin,
            client,
            wifi,
            cellular,
            _pop: pop,
        }
    }

    fn leave_wifi(&self) {
        self.wifi.ip("link set uplink down");
        self.client.rebind(self.cellular.socket());
    }

    async fn carries_on(mut self, cellular_subnet: &str) {
        let (client, bulk) = (self.client.clone(), noise(12 << 20));
        let quiet = client.start_get("/");
        let events = self.origin.next().await.stream("text/event-stream");
        let mut quiet = quiet.await.unwrap().into_body();
        let download = client.start_get("/");
        self.origin.next().await.respond_ok(bulk.clone());
        let download = download.await.unwrap().into_body();
        let _upload = client.start(Method::POST, "/", full(bulk.clone()));
        let mut upload = self.origin.next().await;

        // Both transfers are running at full speed when the link goes.
        let mut received = 0;
        let download = download.map_frame(|frame| {
            let before = received;
            received += frame.data_ref().unwrap().len();
            if before < 4 << 20 && received >= 4 << 20 {
                self.leave_wifi();
            }
            frame
        });
        let (up, down) = within(60, async {
            tokio::join!(upload.read(), download.collect())
        })
        .await;
        assert!(up.unwrap() == bulk && down.unwrap().to_bytes() == bulk);
        events.send("still here").await;
        assert_eq!(next_chunk(&mut quiet).await, "still here");

        let _next = client.start_get("/");
        assert_eq!(
            self.origin.next().await.header("x-forwarded-for"),
            format!("{cellular_subnet}.2")
        );
        assert_eq!(self.node.metric("menshen_quic_migrations_total").await, 1);
    }
}

#[apply(both_quic_stacks)]
#[ignore = "needs the right to make network namespaces"]
async fn transfers_and_a_quiet_stream_survive_a_move_between_private_networks(protocol: Protocol) {
    Town::new(protocol, "10.5.0")
        .await
        .carries_on("10.5.0")
        .await;
}

#[tokio::test]
#[ignore = "needs the right to make network namespaces"]
async fn quinn_follows_a_move_to_a_public_address() {
    // Any address outside the private and reserved ranges. It exists only inside the namespaces.
    Town::new(Protocol::H3, "11.5.0")
        .await
        .carries_on("11.5.0")
        .await;
}

#[tokio::test]
#[ignore = "needs the right to make network namespaces"]
async fn s2n_quic_refuses_a_move_to_a_public_address_and_counts_it() {
    let mut town = Town::new(Protocol::H3S2n, "11.5.0").await;
    let _response = town.client.start_get("/");
    let _visit = town.origin.next().await;
    town.client.round_trip().await;

    town.leave_wifi();
    let refusals = "menshen_quic_migrations_refused_total{reason=\"ip_scope_changed\"}";
    soon(until(async || town.node.metric(refusals).await > 0)).await;
}
