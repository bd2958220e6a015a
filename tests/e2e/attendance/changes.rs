//! A change to attendance settings applies only from its effective date.

use super::*;

const FIGURES: [&str; 7] = [
    "date",
    "status",
    "shift",
    "groups",
    "late_minutes",
    "due_minutes",
    "worked_minutes",
];

#[tokio::test]
async fn no_change_that_names_no_date_alters_a_past_day() {
    let office = Office::new().await;
    let node = &office.node;
    command(
        node,
        &format!("calendars set default --holidays {}", day(-4)),
    )
    .await;
    office.works(-6).await;
    office.works(-2).await;
    let before = office.week(&FIGURES).await;
    assert_eq!(
        office.week(&["status"]).await,
        ["present", "absent", "absent", "present"]
    );

    for line in [
        "shifts set default --hours 08:00-17:00 --break 12:00-13:00",
        "shifts set night --hours 22:00-06:00 --groups sales",
        "shifts set early --hours 05:00-13:00 --default",
        "people set ann --groups guards",
        "people set ann --shift night",
        "people import roster.csv --overwrite",
        "shifts delete default",
        "shifts set default --hours 12:00-13:00",
        &format!("calendars set default --holidays {}", day(200)),
        &format!("calendars set default --holidays {}", day(-3)),
        "campuses set default --time-zone Asia/Tokyo",
        &format!("people set ann --valid-from {}", day(30)),
    ] {
        node.write(
            "roster.csv",
            "id,name,department,shift\nann,Ann,finance,early\n",
        );
        command(node, line).await;
        assert_eq!(office.week(&FIGURES).await, before, "{line}");
    }
}

#[tokio::test]
async fn one_that_reaches_into_the_past_shows_its_days_first() {
    let (from, worked) = (day(-3), day(-2).to_string());
    for (line, late) in [
        (
            format!("shifts set default --hours 08:00-17:00 --from {from}"),
            55,
        ),
        (format!("people set ann --shift early --from {from}"), 115),
        (
            format!("people set ann --shift early --from {worked} --until {worked}"),
            115,
        ),
        (
            format!("shifts set early --groups sales --from {from}"),
            115,
        ),
        (
            format!("campuses set default --time-zone Etc/GMT-1 --from {from}"),
            55,
        ),
        (format!("rota set ann {worked} 08:30-17:00"), 25),
        (
            format!("calendars set default --holidays {worked} --from {from}"),
            0,
        ),
    ] {
        let office = Office::new().await;
        warns(
            &office.node,
            "shifts set early --hours 07:00-15:00",
            "--default",
        )
        .await;
        office.works(-6).await;
        office.works(-2).await;
        let before = office.week(&FIGURES).await;

        let refused = try_command(&office.node, &line).await;
        assert!(
            refused.expect_failure().contains("--confirm") && refused.stdout.contains(&worked),
            "{line}: {refused:?}"
        );
        assert_eq!(office.week(&FIGURES).await, before, "{line}");

        command(&office.node, &format!("{line} --confirm")).await;
        let after = office.week(&FIGURES).await;
        assert!(after[..3] == before[..3], "{line}: {after:?}");
        assert!(after[4] != before[4], "{line}: {after:?}");
        assert_eq!(
            office.week(&["late_minutes"]).await[4],
            late.to_string(),
            "{line}"
        );
    }
}

#[tokio::test]
async fn one_that_is_planned_waits_for_its_day_through_other_changes() {
    let office = Office::new().await;
    let (node, [first, second, third]) = (&office.node, [3, 4, 5].map(day));
    command(node, "people add bo --name Bo").await;
    command(node, "shifts set night --hours 22:00-06:00").await;

    command(
        node,
        &format!("shifts set default --hours 10:00-19:00 --from {second}"),
    )
    .await;
    command(
        node,
        "shifts set default --hours 08:00-17:00 --grace-minutes 9",
    )
    .await;
    command(
        node,
        &format!("people set ann --shift night --groups guards --from {third}"),
    )
    .await;
    command(node, &format!("rota swap ann {third} --with bo")).await;
    command(
        node,
        &format!("leave add ann {first} {third} --type annual --starts-midday"),
    )
    .await;

    let planned = json_of(node, &format!("rota list --from {first} --to {third}")).await;
    assert_eq!(
        columns(&planned, &["id", "hours"]),
        [
            "ann 08:00-17:00",
            "ann 10:00-19:00",
            "ann 10:00-19:00",
            "bo 08:00-17:00",
            "bo 10:00-19:00",
            "bo 22:00-06:00"
        ]
    );
    assert_eq!(
        json_of(node, "shifts history default").await[2]["shift"]["grace_minutes"],
        9
    );
    assert_eq!(
        json_of(node, "people show ann").await["groups"],
        json!(["sales"])
    );
    let report = json_of(
        node,
        &format!("attendance --person ann --from {first} --to {third}"),
    )
    .await;
    assert_eq!(
        report["people"][0]["totals"]["leave"]["annual"]["days"],
        2.5
    );
}

#[tokio::test]
async fn someone_who_comes_back_keeps_their_days_and_is_not_absent_between() {
    let office = Office::new().await;
    office.works(-6).await;

    let left = command(
        &office.node,
        &format!("people set ann --valid-until {}", day(-5)),
    )
    .await;
    assert!(left.stderr.contains("has altered"));
    command(
        &office.node,
        &format!("people set ann --valid-from {} --valid-until none", day(-2)),
    )
    .await;
    office.works(-2).await;

    let days = [(-6, "present"), (-5, "absent"), (-2, "present")]
        .map(|(it, status)| format!("{} {status} 540", day(it)));
    assert_eq!(office.week(&["date", "status", "due_minutes"]).await, days);
}
