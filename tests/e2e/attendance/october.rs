//! October 2026's attendance in Shanghai and Berlin, against results calculated by hand.

use super::*;
use crate::fleet::support::{Nats, invite, restore, settle};

pub const SHANGHAI: (&str, &str) = ("default", "Asia/Shanghai");
const BERLIN: (&str, &str) = ("berlin", "Europe/Berlin");

const HOLIDAYS: &str = "BEGIN:VCALENDAR\r
BEGIN:VEVENT\r\nDTSTART;VALUE=DATE:20261001\r\nDTEND;VALUE=DATE:20261008\r\nSUMMARY:国庆节\r\nEND:VEVENT\r
BEGIN:VEVENT\r\nDTSTART;VALUE=DATE:20261010\r\nSUMMARY:国庆节 补班\r\nEND:VEVENT\r
END:VCALENDAR\r\n";
const LEAVE: &str =
    "id,type,from,to,half\nann,Annual,2026-10-09,,am\nann,sick,2026-10-12,2026-10-12,\n";

const BEFORE: &str = "
    campuses set north --time-zone Europe/Berlin
    zones set berlin --campus north
    gates add default --counts-attendance
    gates add berlin --zone berlin --counts-attendance
    calendars import default holidays.ics
    shifts set default --hours mon-fri~09:00-18:00 --break 12:00-13:00 --grace-minutes 5
    shifts set night --hours mon-fri~22:00-06:00 --break 30m~after~6h
    shifts set split --hours mon,tue~08:00-12:00,~13:30-17:30
    shifts set duty --hours 08:00-08:00 --rota 1~on,~2~off --rota-start 2026-10-21 --calendar none
    shifts set flex --hours mon-fri~07:00-20:00 --core 10:00-16:00 --daily-minutes 480 --break 30m~after~6h --break 15m~paid --calendar none
    people add ann --name Ann --groups sales --valid-from 2026-10-06 --valid-until 2026-10-16
    people add bo --name Bo --shift split --valid-from 2026-10-12 --valid-until 2026-10-17
    people add cem --name Cem --shift duty --campuses north --valid-from 2026-10-21 --valid-until 2026-10-27
    people add dora --name Dora --shift flex --campuses north --valid-from 2026-10-23 --valid-until 2026-10-26";

const PUNCHES: [&str; 4] = [
    "10-06T10:00> 10-06T15:00< 10-08T08:55> 10-09T04:30< 10-09T13:00> 10-09T18:00<
     10-10T08:55> 10-10T09:05< 10-10T17:55> 10-10T18:05< 10-11T10:00> 10-11T11:30<
     10-14T09:20> 10-15T21:55> 10-16T06:05< 10-16T22:10>",
    "10-12T07:58 10-12T12:02 10-12T15:00 10-12T17:35 10-17T08:00> 10-17T17:30<",
    "10-21T07:55 10-22T08:05 10-24T08:00> 10-25T08:00<",
    "10-23T07:30> 10-23T12:00< 10-23T12:10> 10-23T16:30< 10-26T10:20> 10-26T15:00<",
];

/// The last three take effect today.
const AFTER: &str = "
    people set ann --shift night --groups guards --from 2026-10-15 --confirm
    leave import leave.csv
    attendance correct ann 2026-10-14 --out 17:00 --note forgot
    rota swap bo 2026-10-13 --for 2026-10-17 --confirm
    shifts set default --hours 06:00-14:00 --break none
    people set cem --shift none --campuses default
    calendars set default --holidays 2099-01-01 --workdays 2099-01-03";

const FIELDS: &str = "date status due_minutes on_site_minutes worked_minutes late_minutes early_minutes short_minutes \
    leave_minutes overtime_minutes rest_day_overtime_minutes holiday_overtime_minutes";
const DAYS: &str = "
    ann  2026-10-06 present        0  300  240  0  0    0   0   0  0 240
    ann  2026-10-08 present      480 1175 1115  0  0    0   0 635  0   0
    ann  2026-10-09 present      480  300  300  0  0    0 180   0  0   0
    ann  2026-10-10 present      480   20   20  0  0  460   0   0  0   0
    ann  2026-10-11 present        0   90   90  0  0    0   0   0 90   0
    ann  2026-10-12 excused      480    0    0  0  0    0 480   0  0   0
    ann  2026-10-13 absent       480    0    0  0  0  480   0   0  0   0
    ann  2026-10-14 present      480  460  400 20 60   80   0   0  0   0
    ann  2026-10-15 present      450  490  460  0  0    0   0  10  0   0
    ann  2026-10-16 missing_out  450    0    0 10  0    0   0   0  0   0
    bo   2026-10-12 present      480  399  397 90  0   83   0   0  0   0
    bo   2026-10-17 present      480  570  480  0  0    0   0   0  0   0
    cem  2026-10-21 present     1440 1450 1450  0  0    0   0  10  0   0
    cem  2026-10-24 present     1500 1500 1500  0  0    0   0   0  0   0
    cem  2026-10-27 absent      1440    0    0  0  0 1440   0   0  0   0
    dora 2026-10-23 present      480  530  510  0  0    0   0  30  0   0
    dora 2026-10-26 present      480  280  280 20 60  200   0   0  0   0";

fn with_files(setup: NodeBuilder) -> NodeBuilder {
    setup
        .file("holidays.ics", HOLIDAYS)
        .file("leave.csv", LEAVE)
}

fn punch(keys: &[Vec<u8>], [shanghai, berlin]: [&Node; 2]) {
    for ((key, punches), (node, place)) in keys.iter().zip(PUNCHES).zip([
        (shanghai, SHANGHAI),
        (shanghai, SHANGHAI),
        (berlin, BERLIN),
        (berlin, BERLIN),
    ]) {
        record(node, key, place, punches);
    }
}

pub async fn lone_node() -> Node {
    let node = with_files(gates_in(SHANGHAI.1)).start_unready().await;
    commands(&node, BEFORE).await;
    punch(&keys(&node), [&node; 2]);
    commands(&node, AFTER).await;
    node
}

async fn days(node: &Node, flags: &str) -> Vec<String> {
    let report = month(node, &format!("2026-10{flags}")).await;
    let fields = Vec::from_iter(FIELDS.split_whitespace());
    let people = report["people"].as_array().unwrap().iter();
    let rows = |person: &Value| {
        Vec::from_iter(
            columns(&person["days"], &fields)
                .iter()
                .map(|it| format!("{} {it}", person["id"].as_str().unwrap())),
        )
    };
    people.flat_map(rows).collect()
}

pub async fn agrees(node: &Node) {
    let expected = Vec::from_iter(
        DAYS.trim()
            .lines()
            .map(|it| Vec::from_iter(it.split_whitespace()).join(" ")),
    );
    assert_eq!(days(node, "").await, expected);
    assert_eq!(days(node, " --campus north").await, expected[12..]);
    assert_eq!(days(node, " --group sales").await, expected[..8]);

    let people = &month(node, "2026-10").await["people"];
    let totals = [
        "days_due",
        "days_present",
        "days_excused",
        "days_absent",
        "worked_minutes",
        "overtime_minutes",
    ];
    assert_eq!(
        columns(&json!([people[0]["totals"]]), &totals),
        ["8 8 1 1 2625 645"]
    );
    let leave = json!({ "annual": { "days": 0.5, "minutes": 180 }, "sick": { "days": 1.0, "minutes": 480 } });
    assert_eq!(people[0]["totals"]["leave"], leave);
    assert_eq!(
        columns(&json!([people[2]["days"][1]]), &["first_in", "last_out"]),
        ["2026-10-24T08:00:00+02:00 2026-10-25T08:00:00+01:00"]
    );
}

pub async fn restore_in(time_zone: &str, node: &Node) -> Node {
    command(node, "backup backup").await;
    let [backup, key] =
        ["backup", "data/master.key"].map(|it| std::fs::read(node.path(it)).unwrap());
    let mut other = gates_in(time_zone)
        .file("backup", backup)
        .start_unready()
        .await;
    other.write("data/master.key", key);
    restore(&mut other, "backup").await;
    other
}

#[tokio::test]
async fn on_a_lone_node_and_after_a_restore_under_another_time_zone() {
    let node = lone_node().await;
    agrees(&node).await;

    agrees(&restore_in("America/Los_Angeles", &node).await).await;
}

#[tokio::test]
async fn on_a_centre_whose_edges_have_the_punches() {
    let nats = Nats::single().await;
    let setup = nats
        .node("centre", "centre")
        .recognition("event_retention = '3650d'");
    let centre = with_files(setup.env("TZ", SHANGHAI.1)).start().await;
    commands(&centre, BEFORE).await;
    let mut edges = Vec::new();
    for campus in ["default", "north"] {
        let token = invite(&centre, campus, campus).await;
        edges.push(
            nats.edge_with(campus, &token)
                .env("TZ", "UTC")
                .start()
                .await,
        );
    }
    settle(&centre).await;

    punch(&keys(&centre), [&edges[0], &edges[1]]);
    let count = PUNCHES.iter().flat_map(|it| it.split_whitespace()).count();
    eventually(async || rows_of(&centre, "events --since 2026-10-01").await.len() == count).await;
    commands(&centre, AFTER).await;

    agrees(&centre).await;
}

#[tokio::test]
async fn punches_stay_on_the_campus_that_their_zone_was_on() {
    let node = lone_node().await;
    command(
        &node,
        "people set dora --campuses default,north --from 2026-10-01 --confirm",
    )
    .await;

    for line in [
        "zones set berlin --campus default",
        "gates set berlin --zone default",
        "zones delete berlin",
    ] {
        command(&node, line).await;
        let report = month(&node, "2026-10 --person dora").await;
        assert_eq!(
            columns(&report["people"][0]["days"], &["campus", "late_minutes"]),
            ["north 0", "north 20"],
            "{line}"
        );
    }
}
