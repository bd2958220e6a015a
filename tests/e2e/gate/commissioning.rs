//! Adding gates in bulk from a spreadsheet.

use super::*;

#[tokio::test]
async fn forty_gates_get_their_files_and_one_mistake_adds_none() {
    let node = office(Node::with_models(Models::None)).await;
    let rows =
        String::from_iter((1..40).map(|it| format!("{it:03};default;In;\"offline;events\";-\r\n")));
    let file = format!(
        "Gates of the east wing\r\nID;Zone;Direction;Rights;Readers\r\n{rows}../东门;;;;\r\n"
    );
    let line = format!(
        "gates provision g.csv --node {} --ca data/ca.pem --out out",
        url(&node)
    );
    node.write(
        "g.csv",
        file.replace("039;default", "039;typo")
            .replace("001;default;In", "001;default;up"),
    );
    let refused = try_command(&node, &line).await;
    assert!(
        ["cell C3", "cell B41"]
            .iter()
            .all(|it| refused.expect_failure().contains(it))
            && !node.path("out").exists(),
        "{refused:?}"
    );

    node.write(
        "g.csv",
        encoding_rs::GBK.encode(&format!("```\n{file}\n```")).0,
    );
    refuses(&node, &line, "--encoding").await;
    let line = format!("{line} --encoding gbk");
    assert_eq!(
        json_of(&node, &line).await["added"]
            .as_array()
            .unwrap()
            .len(),
        40
    );
    assert_eq!(json_of(&node, &line).await["added"], json!([]));

    assert_eq!(std::fs::read_dir(node.path("out")).unwrap().count(), 40);
    assert!(node.path("out/007/menshen-gate.service").exists());
    let swiped =
        run(menshen(&node.path("")).args(["gate", "--config", "out/007/gate.toml", "--card", "7"]))
            .await;
    assert_eq!(told(&swiped.json()), "allow bob");
    assert_eq!(
        columns_of(&node, "events", &["gate", "direction"]).await,
        ["007 in"]
    );
}
