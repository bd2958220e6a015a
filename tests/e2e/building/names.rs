//! Names must refer to existing records, however they are typed.

use super::*;

#[tokio::test]
async fn a_name_that_refers_to_nothing_is_refused_with_the_nearest() {
    let node = without_models().await;
    command(&node, "gates add lobby").await;
    command(&node, "schedules set day --hours 08:00-18:00").await;
    for (line, notice) in [
        (
            "people add 1 --name T --groups contractors",
            "the group \"contractors\" is new",
        ),
        (
            "zones set lab --campus north",
            "the campus \"north\" is new",
        ),
    ] {
        warns(&node, line, notice).await;
    }
    let state = async || {
        [
            json_of(&node, "zones list").await,
            json_of(&node, "people list").await,
        ]
    };
    let before = state().await;

    for (line, cause) in [
        ("zones set Lab --liveness strict", "\"lab\""),
        (
            "zones set default --group-schedules contractor=day",
            "did you mean \"contractors\"?",
        ),
        (
            "zones set default --groups Contractors",
            "did you mean \"contractors\"?",
        ),
        ("zones set default --schedule dya", "did you mean \"day\"?"),
        (
            "zones set default --anti-passback-minutes 720",
            "needs a direction on gate \"lobby\"",
        ),
        ("zones set east --campus nroth", "is nearly \"north\""),
        (
            "shifts set night --hours 22:00-06:00 --groups contractor",
            "did you mean \"contractors\"?",
        ),
        (
            "attendance --group contractor",
            "did you mean \"contractors\"?",
        ),
        (
            "people list --group cleaners",
            "there is no group \"cleaners\"",
        ),
        ("events --gate loby", "did you mean \"lobby\"?"),
        ("events --zone defualt", "did you mean \"default\"?"),
        (
            "people add 2 --name X --campuses nrth",
            "did you mean \"north\"?",
        ),
        (
            "people add 2 --name X --groups contractor",
            "is nearly \"contractors\"",
        ),
        ("gates add side --zone lbb", "did you mean \"lab\"?"),
        (
            "tokens add t --role auditor --zones labs",
            "did you mean \"lab\"?",
        ),
    ] {
        refuses(&node, line, cause).await;
    }
    let feed = get(&node, "events?gate=loby").await;
    assert_eq!(feed["code"], "unknown_gate");
    assert_eq!(feed["nearest"], "lobby");
    assert_eq!(state().await, before);

    command(&node, "people groups --add contractor").await;
    command(&node, "people add 2 --name X --groups contractor").await;
    refuses(&node, "people groups --delete contractor", "\"2\" is in").await;
}

#[tokio::test]
async fn names_that_look_the_same_are_the_same() {
    let node = without_models().await;
    command(
        &node,
        "people add 0012 --name Zoë --groups R&D --valid-from 15-Jan-20",
    )
    .await;
    command(&node, "gates add east-1").await;
    node.write("r.csv", "id,name,card\n００１２,Zoe\u{308},７");

    command(&node, "people import r.csv").await;
    command(&node, "people set 0\u{200b}012 --groups Ｒ＆Ｄ").await;
    command(&node, "zones set ｄｅｆａｕｌｔ --groups R＆D").await;

    let people = json_of(&node, "people list").await;
    assert_eq!(
        columns(&people, &["id", "groups", "cards", "valid_from"]),
        [r#"0012 ["R&D"] ["7"] 2020-01-15"#]
    );
    assert_eq!(
        columns_of(&node, "zones list", &["id", "groups"]).await,
        [r#"default ["R&D"]"#]
    );
    refuses(&node, "gates add east‑１", "gate_exists").await;
}
