//! Nobody is reported absent on a day whose punches are unavailable.

use super::*;
use crate::fleet::support::{Nats, Pair, invite, settle, swipe};

#[tokio::test]
async fn days_before_a_person_or_a_counting_gate_are_not_absences() {
    let office = Office::new().await;
    let node = &office.node;
    office.works(-4).await;
    command(node, "people add bo --name Bo").await;
    assert_eq!(
        office.week(&["status", "doubt"]).await,
        [
            "unknown no_gate",
            "unknown no_gate",
            "present null",
            "absent null",
            "absent null"
        ]
    );
    let report = json_of(
        node,
        &format!("attendance --from {} --to {}", day(-6), day(-2)),
    )
    .await;
    assert_eq!(report["people"][1]["days"], json!([]));
    assert!(
        report["people"][1]["remark"]
            .as_str()
            .unwrap()
            .starts_with("not due before")
    );

    let store = node.store();
    store
        .execute(
            "UPDATE counting_periods SET since = since - 9 * 86400000",
            [],
        )
        .unwrap();
    assert_eq!(
        office.week(&["doubt"]).await,
        ["not_enrolled", "not_enrolled", "null", "null", "null"]
    );

    command(node, "gates set clock --purpose access").await;
    let line = format!("attendance --from {} --to {}", day(0), day(2));
    warns(node, &line, "--counts-attendance").await;
}

#[tokio::test]
async fn an_edge_that_is_cut_off_is_named_and_its_punches_outlast_a_reuse_of_their_gates_id() {
    let mut pair = Pair::new().await;
    commands(
        &pair.centre,
        "gates set lobby --counts-attendance\nshifts set default --hours 09:00-18:00",
    )
    .await;
    pair.settle().await;
    pair.nats.kill().await;
    assert_eq!(swipe(&pair.gate(), "7").await, "matched bob");

    eventually(async || {
        command(&pair.centre, "attendance")
            .await
            .stderr
            .contains("edge \"one\"")
    })
    .await;
    let line = format!("attendance close {}", day(0).strftime("%Y-%m"));
    refuses(&pair.centre, &line, "edge \"one\"").await;
    commands(
        &pair.centre,
        "gates revoke lobby\nzones set far --campus north\ngates add lobby --zone far",
    )
    .await;
    pair.nats.start().await;

    eventually(async || {
        !command(&pair.centre, "attendance")
            .await
            .stderr
            .contains("edge")
    })
    .await;
    assert_eq!(
        columns_of(&pair.centre, "events", &["gate", "attendance"]).await,
        ["lobby true"]
    );
}

#[tokio::test]
async fn a_campus_takes_its_first_edges_time_zone_and_an_edge_with_none_takes_the_campuss() {
    let nats = Nats::single().await;
    let centre = nats
        .node("centre", "centre")
        .env("TZ", "Asia/Shanghai")
        .start()
        .await;
    commands(
        &centre,
        "zones set far --campus north\npeople add ann --name Ann --campuses default,north",
    )
    .await;
    let mut edges = Vec::new();
    for (campus, time_zone) in [("default", "UTC"), ("north", "Europe/Berlin")] {
        let token = invite(&centre, campus, campus).await;
        edges.push(
            nats.edge_with(campus, &token)
                .env("TZ", time_zone)
                .start()
                .await,
        );
    }
    eventually(async || {
        columns_of(&centre, "campuses list", &["time_zone"]).await
            == ["Asia/Shanghai", "Europe/Berlin"]
    })
    .await;
    settle(&centre).await;

    for (edge, zone, offset) in [
        (&edges[0], "default", "+08:00"),
        (&edges[1], "far", "+01:00"),
    ] {
        for node in [edge, &centre] {
            let checked = json_of(
                node,
                &format!("people check ann --zone {zone} --at 2099-01-05T09:00"),
            )
            .await;
            let at: jiff::Timestamp = checked["at"].as_str().unwrap().parse().unwrap();
            assert_eq!(at, format!("2099-01-05T09:00{offset}").parse().unwrap());
        }
    }
}
