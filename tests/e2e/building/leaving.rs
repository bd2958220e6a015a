//! When a visit begins and ends, and that anyone who entered can leave.

use jiff::Timestamp;

use super::*;

#[tokio::test]
async fn a_visitors_code_follows_the_visit_and_the_host() {
    let node = without_models().await;
    command(&node, "people add host --name Host").await;
    let door = gate(&node, "door --direction in").await;
    let invite =
        |id, until| format!("visitors add --id {id} --name V --host host --valid-until {until}");
    command(&node, &invite("later", format!("{}T18:00", day(30)))).await;
    assert_eq!(
        present(&door, &code_of(&node, "later").await, "").await,
        "not_yet_valid later"
    );

    let first_end = ahead(4);
    command(&node, &invite("now", first_end.to_string())).await;
    let code = code_of(&node, "now").await;
    command(
        &node,
        &format!("people set now --valid-until {}", ahead(600)),
    )
    .await;
    eventually(async || Timestamp::now() > first_end).await;
    assert_eq!(present(&door, &code, "").await, "matched now");

    for (line, reason) in [
        ("people set host --status blocked", "not_invited now"),
        ("people set host --status active", "matched now"),
        ("people erase host", "not_invited now"),
    ] {
        command(&node, line).await;
        assert_eq!(present(&door, &code, "").await, reason, "{line}");
    }
}

#[tokio::test]
async fn whoever_came_in_can_leave_and_a_visitor_is_erased_once_they_have() {
    let node = without_models().await;
    command(&node, "people add host --name Host --cards 1").await;
    command(&node, "people add out --name Outside --cards 3").await;
    let visit = format!("visitors add --host host --valid-until {}", ahead(600));
    command(&node, &format!("{visit} --id absent --name A")).await;
    command(&node, &format!("{visit} --id v --name V --cards 2")).await;
    let entrance = gate(&node, "a --direction in").await;
    let exit = gate(&node, "b --direction out").await;
    for (card, reason) in [("card=1", "matched host"), ("card=2", "matched v")] {
        assert_eq!(present(&entrance, card, "").await, reason);
    }

    for id in ["host", "out"] {
        command(&node, &format!("people set {id} --status suspended")).await;
    }
    command(&node, &format!("people set v --valid-until {}", ahead(-1))).await;
    // The visitor who never came shows when the clean-up has run.
    command(
        &node,
        &format!("people set absent --valid-until {}", ahead(-1)),
    )
    .await;
    let is_erased =
        async |id: &str| node.admin().get(&format!("/v1/people/{id}")).await.status == 404;
    eventually(async || is_erased("absent").await).await;

    for (gate, card, reason) in [
        (&entrance, "card=2", "expired v"),
        (&exit, "card=3", "suspended out"),
        (&exit, "card=1", "matched host"),
        (&exit, "card=1", "suspended host"),
        (&exit, "card=2", "matched v"),
    ] {
        assert_eq!(present(gate, card, "").await, reason);
    }
    eventually(async || is_erased("v").await).await;
}

#[tokio::test]
async fn a_campuss_doors_go_by_its_own_time_zone() {
    let node = without_models().await;
    let hour = jiff::tz::TimeZone::UTC.to_datetime(Timestamp::now()).hour();
    command(&node, "people add ann --name Ann --cards 1").await;
    command(
        &node,
        &format!("schedules set now --hours {hour}:00-{}:00", (hour + 2) % 24),
    )
    .await;
    command(&node, "zones set default --schedule now").await;
    let door = gate(&node, "door").await;

    for (zone, reason) in [
        ("Asia/Shanghai", "outside_schedule ann"),
        ("UTC", "matched ann"),
    ] {
        command(&node, &format!("campuses set default --time-zone {zone}")).await;
        assert_eq!(present(&door, "card=1", "").await, reason);
    }
    refuses(
        &node,
        "campuses set default --time-zone Asia/Shanghia",
        "not a known time zone",
    )
    .await;
}
