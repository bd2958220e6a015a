//! A closed month never changes.

use super::october::{SHANGHAI, agrees, lone_node, restore_in};
use super::*;

async fn adjustments(node: &Node, name: &str) -> Vec<String> {
    let report = month(node, &format!("{name} --person ann")).await;
    columns(
        &report["people"][0]["adjustments"],
        &["date", "was", "is", "worked_minutes", "leave_minutes"],
    )
}

#[tokio::test]
async fn what_comes_late_is_an_adjustment_once_and_goes_back_if_the_month_is_reopened() {
    let node = lone_node().await;
    command(&node, "attendance close 2026-10").await;

    record(&node, &keys(&node)[0], SHANGHAI, "10-17T06:00<");
    command(&node, "leave add ann 2026-10-13 --type sick").await;

    agrees(&node).await;
    let late = [
        "2026-10-13 absent excused 0 480",
        "2026-10-16 missing_out present 440 0",
    ];
    assert_eq!(adjustments(&node, "2026-11").await, late);
    assert!(
        node.admin()
            .get("/v1/attendance?month=2026-11&format=csv")
            .await
            .text()
            .contains("\"2026-10-16\",\"adjustment\"")
    );

    command(&node, "attendance close 2026-11").await;
    command(
        &node,
        "attendance correct ann 2026-10-16 --out 05:00 --note left~early",
    )
    .await;
    assert_eq!(adjustments(&node, "2026-11").await, late);
    assert_eq!(
        adjustments(&node, "2026-12").await,
        ["2026-10-16 present present -60 0"]
    );

    refuses(&node, "attendance reopen 2026-10 --note audit", "2026-11").await;
    command(&node, "attendance reopen 2026-11 --note audit").await;
    assert_eq!(
        adjustments(&node, "2026-11").await,
        [late[0], "2026-10-16 missing_out present 380 0"]
    );
    command(&node, "attendance reopen 2026-10 --note audit").await;
    assert_eq!(adjustments(&node, "2026-11").await, [""; 0]);
    assert_eq!(
        month(&node, "2026-10").await["people"][0]["totals"]["worked_minutes"],
        2625 + 380
    );
    let actions = columns_of(&node, "audit list", &["action"]).await;
    assert_eq!(actions.iter().filter(|it| *it == "month.reopen").count(), 2);
}

#[tokio::test]
async fn it_outlasts_its_events_a_change_of_its_rules_and_a_restore() {
    let mut node = lone_node().await;
    command(&node, "attendance close 2026-10").await;
    command(
        &node,
        "shifts set split --hours 10:00-11:00 --from 2026-10-01 --confirm",
    )
    .await;

    let store = node.store();
    store
        .execute("UPDATE events SET recorded_at = 0", [])
        .unwrap();
    node.edit_config("3650d", "2d");
    node.restart_unready().await;
    command(&node, "retention --confirm").await;
    eventually(async || {
        json_of(&node, "events --since 2026-10-01").await == json!([])
            && json_of(&node, "leave list --month 2026-10").await == json!([])
    })
    .await;

    agrees(&node).await;
    agrees(&restore_in("UTC", &node).await).await;
    assert_eq!(adjustments(&node, "2026-11").await, [""; 0]);
    refuses(&node, "attendance reopen 2026-10 --note no", "expired").await;
}

#[tokio::test]
async fn a_leavers_hours_can_wait_for_the_closing_and_an_erasure_leaves_its_totals() {
    let node = lone_node().await;
    command(&node, "people set ann --cards 7").await;
    command(&node, "people erase ann --keep-hours").await;
    assert_eq!(json_of(&node, "people show ann").await["cards"], json!([]));
    agrees(&node).await;

    command(&node, "attendance close 2026-10").await;
    assert!(!try_command(&node, "people show ann").await.success);
    assert_eq!(json_of(&node, "people receipts ann").await[0]["events"], 16);
    assert_eq!(
        month(&node, "2026-10 --person ann").await["people"][0]["name"],
        "Ann"
    );
    agrees(&node).await;

    warns(&node, "people erase bo", "closed 2026-10").await;
    command(&node, "people erase ann").await;
    let report = month(&node, "2026-10").await;
    let people = report["people"].as_array().unwrap();
    let worked = people
        .iter()
        .map(|it| it["totals"]["worked_minutes"].as_i64().unwrap());
    assert_eq!(Vec::from_iter(worked), [2950, 790, 2625, 877]);
    assert!(
        !["Ann", "Bo", "sick"]
            .iter()
            .any(|it| report.to_string().contains(it))
    );
}

#[tokio::test]
async fn a_month_that_is_not_over_is_closed_only_by_force_and_an_erasure_says_what_goes() {
    let office = Office::new().await;
    let (node, this) = (&office.node, day(0).strftime("%Y-%m").to_string());
    present(&office.clock, "card=7", "").await;

    refuses(node, &format!("attendance close {this}"), "is not over").await;
    assert_eq!(json_of(node, "attendance months").await, json!([]));
    command(node, &format!("attendance close {this} --force")).await;
    warns(node, "attendance", "it was not over").await;
    command(node, &format!("attendance reopen {this} --note early")).await;

    warns(
        node,
        "people erase ann",
        &format!("attendance in {this}, with 1 punches"),
    )
    .await;
}

#[tokio::test]
async fn a_restore_keeps_the_attendance_of_someone_who_joined_after_the_backup() {
    let mut office = Office::new().await;
    commands(
        &office.node,
        "people erase ann --yes\nbackup b.bak\ngates add side",
    )
    .await;
    let add = format!(
        "people add ann --name Ann --cards 7 --valid-from {}",
        day(-6)
    );
    command(&office.node, &add).await;
    command(&office.node, "people add bo --name Bo").await;
    command(
        &office.node,
        &format!("leave add ann {} --type sick", day(-3)),
    )
    .await;
    office.works(-4).await;
    let fields = ["status", "worked_minutes", "leave_minutes"];
    let before = office.week(&fields).await;
    assert!(
        before.contains(&"present 550 0".into()) && before.contains(&"excused 0 540".into()),
        "{before:?}"
    );
    let node = &mut office.node;
    node.stop().await;
    std::fs::rename(node.path("data"), node.path("old")).unwrap();

    let restored = offline(
        node,
        "restore b.bak --config menshen.toml --later old --json",
    )
    .await;
    node.restart_unready().await;

    assert_eq!(restored.json()["incomplete_people"], json!(["ann", "bo"]));
    assert_eq!(restored.json()["missing_gates"], json!(["side"]));
    assert_eq!(json_of(node, "people show ann").await["cards"], json!([]));
    assert_eq!(office.week(&fields).await, before);
}
