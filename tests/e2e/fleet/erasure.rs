//! The data held on a person, and that erasure removes it from every file, log and stream.

use std::io::Read;

use super::*;
use crate::gate::support::{Device, url};

const ID: &str = "E-7731905";
const NAME: &str = "Annabelle~Quixote";
const CARD: &str = "98765432101";

#[tokio::test]
async fn an_archive_has_all_of_a_person_and_an_erasure_leaves_nothing() {
    let pair = Pair::with(Models::Synthetic).await;
    let (centre, edge) = (&pair.centre, &pair.edge);
    centre.write("a.jpg", drawing(ANN, 1));
    command(
        centre,
        &format!("people add {ID} --name {NAME} --cards {CARD} --consent a.jpg"),
    )
    .await;
    command(
        centre,
        &format!("attendance correct {ID} 2026-01-05 --excused --note influenza"),
    )
    .await;
    let phone = json_of(centre, &format!("phones add {ID} --remote")).await;
    let token = add_gate(centre, json!({ "id": "door", "rights": ["offline"] })).await;
    pair.settle().await;
    let device = Device::new(&[url(edge)], &centre.ca(), &token, "");
    device.sync().await;
    let handset = pair
        .gate()
        .bearer(phone["token"].as_str().unwrap())
        .with_header("idempotency-key", "1");
    assert_eq!(
        decide(&handset, drawing(ANN, 2)).await,
        format!("allow {ID}")
    );
    assert_eq!(swipe(&pair.gate(), CARD).await, format!("matched {ID}"));
    eventually(async || events(centre).await.len() == 2).await;

    command(centre, &format!("people archive {ID} --out her.zip")).await;
    let mut zip =
        zip::ZipArchive::new(std::fs::File::open(centre.path("her.zip")).unwrap()).unwrap();
    let mut whole = Vec::new();
    for index in 0..zip.len() {
        zip.by_index(index)
            .unwrap()
            .read_to_end(&mut whole)
            .unwrap();
    }
    let name = NAME.replace('~', " ");
    let traces = [
        ID,
        &name,
        CARD,
        "influenza",
        phone["id"].as_str().unwrap(),
        "JFIF",
    ];
    for trace in traces.iter().chain(&["\"lobby\"", "person.add", "vector"]) {
        assert!(
            memchr::memmem::find(&whole, trace.as_bytes()).is_some(),
            "{trace}"
        );
    }

    let stream = pair
        .nats
        .jetstream()
        .await
        .get_stream("MENSHEN_DOWN_default")
        .await
        .unwrap();
    let mut records = Vec::new();
    for sequence in 1..=stream.cached_info().state.last_sequence {
        records.extend(
            stream
                .get_raw_message(sequence)
                .await
                .ok()
                .map(|it| it.payload),
        );
    }
    // Only a record with a template is so long.
    records.retain(|it| it.len() > 1200);
    assert!(!records.is_empty() && records.iter().all(|it| pair.nats.holds(&it[100..200])));

    command(centre, &format!("people erase {ID}")).await;
    pair.settle().await;
    device.sync().await;
    for file in ["a.jpg", "her.zip"] {
        std::fs::remove_file(centre.path(file)).unwrap();
    }
    let Pair {
        mut centre,
        mut edge,
        nats,
        ..
    } = pair;
    assert!(records.iter().all(|it| !nats.holds(&it[100..200])));
    // Flushes everything that is buffered in memory.
    for node in [&mut edge, &mut centre] {
        node.terminate().await;
        node.exit_status().await;
    }
    for trace in traces {
        let folders = [centre.path(""), edge.path(""), device.path("")];
        let found = folders.map(|it| files_with(&it, trace.as_bytes())).concat();
        let found = Vec::from_iter(found.iter().filter(|it| !it.ends_with("menshen")));
        assert!(found.is_empty(), "{trace}: {found:?}");
        assert!(!nats.holds(trace.as_bytes()), "{trace}: {found:?}");
    }
}
