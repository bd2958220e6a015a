//! Tests of the feed over a real store.

use std::pin::Pin;

use jiff::Timestamp;
use menshen_access::{Digest, Gate, Grant};
use menshen_exchange::headers::Name;
use menshen_store::testing::{YEAR, add_gate, attempt, open, record, write};
use tempfile::TempDir;
use tokio::time::Instant;

use super::subscriber::HEARTBEAT;
use super::*;

type Events = Pin<Box<dyn Stream<Item = Bytes>>>;

struct Setup {
    _folder: TempDir,
    feed: Feed,
    lobby: Gate,
    dock: Gate,
}

impl Setup {
    async fn new() -> Self {
        let setup = Self::without_news().await;
        tokio::spawn(setup.feed.run());
        setup
    }

    /// Does not run the tail: a paused clock would jump to its timer during each wait for the
    /// store's threads.
    async fn without_news() -> Self {
        let snapshot = LiveSnapshot::default();
        let (_folder, store) = open(snapshot.change_applier());
        let feed = Feed::new(store.clone(), snapshot);
        Self {
            _folder,
            lobby: write(&store, |db| add_gate(db, "lobby", "default")).await,
            dock: write(&store, |db| add_gate(db, "dock", "yard")).await,
            feed,
        }
    }

    async fn strangers_at(&self, gate: &Gate, count: usize, when: Timestamp) {
        let gate = gate.clone();
        write(&self.feed.store, move |db| {
            let stranger = attempt(db, &gate, None);
            (0..count).for_each(|_| drop(record(db, &stranger, when)));
        })
        .await;
    }

    async fn strangers(&self, gate: &Gate, count: usize) {
        self.strangers_at(gate, count, Timestamp::now()).await;
    }

    async fn try_subscribe(
        &self,
        query: &str,
        id: &str,
        gate: Option<&Gate>,
    ) -> Result<Events, u16> {
        let uri = format!("/v1/events?{query}").parse().unwrap();
        let headers = Headers::from_iter([(Name::from_static("last-event-id"), id)]);
        let owner = Caller::Staff(Grant::owner(Digest([0; 32])));
        let caller = gate.cloned().map_or(owner, Caller::Gate);
        match self.feed.subscribe(&uri, &headers, caller).await {
            Ok(response) => Ok(Box::pin(response.into_body().skip(1))),
            Err(problem) => Err(problem.into_response::<Bytes>().status().as_u16()),
        }
    }

    async fn subscribe(&self, query: &str, id: &str) -> Events {
        self.try_subscribe(query, id, None).await.unwrap()
    }
}

async fn text(events: &mut Events) -> String {
    String::from_utf8(events.next().await.unwrap().to_vec()).unwrap()
}

async fn ids_through(events: &mut Events, last: i64) -> Vec<i64> {
    let mut ids = Vec::new();
    while ids.last() < Some(&last) {
        let text = text(events).await;
        let lines = text.lines().filter_map(|line| line.strip_prefix("id: "));
        ids.extend(lines.map(|id| id.parse::<i64>().unwrap()));
    }
    ids
}

#[tokio::test]
async fn a_subscriber_gets_each_event_after_its_id_once_and_a_stalled_one_loses_none() {
    let setup = Setup::new().await;
    setup.strangers(&setup.lobby, 300).await;
    let mut stalled = setup.subscribe("", "0").await;
    let mut resumed = setup.subscribe("", "128").await;
    let mut live = setup.subscribe("", "").await;

    assert!(
        ids_through(&mut resumed, 300)
            .await
            .into_iter()
            .eq(129..=300)
    );
    setup.strangers(&setup.lobby, 2).await;

    assert_eq!(ids_through(&mut resumed, 302).await, [301, 302]);
    assert_eq!(ids_through(&mut live, 302).await, [301, 302]);
    assert!(ids_through(&mut stalled, 302).await.into_iter().eq(1..=302));
}

#[tokio::test]
async fn an_expired_or_unknown_id_gets_a_gap_and_then_all_that_is_kept() {
    let setup = Setup::new().await;
    let long_ago = Timestamp::now() - 2 * YEAR;
    setup.strangers_at(&setup.lobby, 3, long_ago).await;
    setup.strangers(&setup.lobby, 1).await;
    let retained = || setup.feed.store.read(Db::event_range);
    while retained().await.unwrap().expired.0 < 3 {
        tokio::time::sleep(HEARTBEAT / 1000).await;
    }

    for (id, gap) in [
        ("2", Some("expired")),
        ("9", Some("unknown_id")),
        ("3", None),
        ("0", None),
    ] {
        let text = text(&mut setup.subscribe("", id).await).await;
        let (before, _) = text.split_once("id: 4\nevent: decision\n").unwrap();
        match gap {
            None => assert_eq!(before, ""),
            Some(reason) => {
                let data = before.strip_prefix("id: 3\nevent: gap\ndata: ").unwrap();
                let data: serde_json::Value = serde_json::from_str(data).unwrap();
                assert_eq!(data, serde_json::json!({ "reason": reason }));
            }
        }
    }
}

#[tokio::test]
async fn filters_combine_and_a_wrong_request_is_refused() {
    let setup = Setup::new().await;
    for gate in [&setup.lobby, &setup.dock, &setup.lobby, &setup.dock] {
        setup.strangers(gate, 1).await;
    }

    for (query, expected) in [
        ("gate=dock", &[2, 4][..]),
        ("zone=yard&decision=deny&decision=retry", &[2, 4]),
        ("gate=dock&gate=lobby", &[1, 2, 3, 4]),
    ] {
        let mut events = setup.subscribe(query, "0").await;
        assert_eq!(ids_through(&mut events, 4).await, expected);
    }
    for (query, id) in [("gates=a", ""), ("decision=yes", ""), ("", "x"), ("", "-1")] {
        assert_eq!(setup.try_subscribe(query, id, None).await.err(), Some(400));
    }
}

#[tokio::test]
async fn a_gate_sees_its_own_zone_until_it_is_revoked() {
    let setup = Setup::new().await;
    let dock = Some(&setup.dock);
    let elsewhere = setup.try_subscribe("zone=default", "", dock).await;
    assert_eq!(elsewhere.err(), Some(403));
    let mut events = setup.try_subscribe("", "", dock).await.unwrap();

    setup.strangers(&setup.lobby, 1).await;
    setup.strangers(&setup.dock, 1).await;
    assert_eq!(ids_through(&mut events, 2).await, [2]);

    let id = setup.dock.id.clone();
    write(&setup.feed.store, move |db| db.revoke_gate(&id).unwrap()).await;
    assert_eq!(events.next().await, None);
}

#[tokio::test(start_paused = true)]
async fn a_quiet_stream_has_heartbeats_that_move_its_id_on_until_the_drain() {
    let setup = Setup::without_news().await;
    setup.strangers(&setup.lobby, 2).await;
    let start = Instant::now();
    let mut events = setup.subscribe("decision=allow", "1").await;

    assert_eq!(text(&mut events).await, ": heartbeat\n\nid: 2\n\n");
    assert_eq!(text(&mut events).await, ": heartbeat\n\n");
    assert_eq!(start.elapsed().as_secs(), 2 * HEARTBEAT.as_secs());

    setup.feed.drain();
    assert_eq!(events.next().await, None);
}

#[tokio::test]
async fn subscribers_that_keep_up_share_one_encoding_and_keep_their_filters() {
    let setup = Setup::new().await;
    let mut all = [
        setup.subscribe("", "0").await,
        setup
            .subscribe("gate=lobby&zone=default&decision=deny", "0")
            .await,
    ];
    let mut dock = setup.subscribe("gate=dock", "0").await;
    setup.strangers(&setup.lobby, 1).await;
    setup.strangers(&setup.dock, 1).await;
    ids_through(&mut all[0], 2).await;
    ids_through(&mut all[1], 1).await;
    ids_through(&mut dock, 2).await;

    setup.strangers(&setup.lobby, 1).await;
    let (first, second) = (all[0].next().await.unwrap(), all[1].next().await.unwrap());
    assert!(first.starts_with(b"id: 3\n"));
    assert_eq!(first.as_ptr(), second.as_ptr());
    setup.strangers(&setup.dock, 1).await;
    assert_eq!(ids_through(&mut dock, 4).await, [4]);
}
