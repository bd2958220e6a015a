//! Thresholds calibrated on a campus's own people, and the doctor's findings about them.

use bytes::Bytes;
use serde_json::json;

use super::photos::*;
use super::support::*;
use crate::harness::*;

fn one_region() -> Vec<Bytes> {
    let list = String::from_utf8(read_data("inputs/one-region.txt").into()).unwrap();
    let first = |line: &str| {
        if line.starts_with("staff") {
            "/1.jpg"
        } else {
            ""
        }
    };
    list.lines()
        .map(|line| read_data(format!("faces/{line}{}", first(line))))
        .collect()
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn nobody_from_one_region_is_admitted_as_someone_from_its_other_half() {
    let photos = one_region();
    let (first, second) = photos.split_at(photos.len() / 2);
    for (staff, strangers) in [(first, second), (second, first)] {
        let building = Building::new(Protocol::H2).await;
        for (number, photo) in staff.iter().enumerate() {
            add_person(&building.node, &format!("p{number}")).await;
            add_photo(&building.node, &format!("p{number}"), photo.clone()).await;
        }
        let gate = building.gate();

        for photo in strangers {
            assert!(!decide(&gate, photo.clone()).await.starts_with("allow"));
        }
        let zone = get(&building.node, "recognition").await["zones"][0].take();
        let number = |name: &str| zone[name].as_f64().unwrap();
        assert_eq!(
            json!([zone["fitted"], zone["false_accept_target"]]),
            json!([true, 0.0001])
        );
        assert!(number("people") > 30.0, "{zone}");
        assert!(number("expected_false_accepts") < 0.000_101, "{zone}");
    }
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn people_who_resemble_each_other_raise_the_threshold_and_are_named_in_pairs() {
    let building = Building::new(Protocol::H2).await;
    let (node, admin) = (&building.node, building.node.admin());
    prints(node, "doctor", "1 in 10000").await;
    // Eight families of three, each of whom is another photo of one face.
    for (family, number) in (100..108).flat_map(|family| [1, 2, 3].map(|number| (family, number))) {
        let id = format!("f{family}-{number}");
        add_person(node, &id).await;
        admin
            .post(
                &format!("/v1/people/{id}/photos?twin=true"),
                photo(&format!("00{family}"), number),
            )
            .await;
    }

    let (answer, threshold) = super::migration::judged(node, &building.gate(), photo(ANN, 1)).await;

    let report = admin.get("/v1/recognition").await.json();
    let own = report["zones"][0]["model_threshold"].as_f64().unwrap();
    assert!(answer == "allow ann", "{answer} {threshold} {report}");
    assert!(threshold > own + 0.1, "{answer} {threshold} {report}");
    let findings = json_of(node, "doctor").await["findings"].to_string();
    assert!(findings.contains("raised_threshold"), "{findings}");

    for id in (100..107).flat_map(|family| [2, 3].map(|number| format!("f{family}-{number}"))) {
        delete(&admin, &format!("/v1/people/{id}")).await;
    }
    let pairs = admin.get("/v1/recognition").await.json()["look_alikes"].take();
    let is_last_family = |it: &serde_json::Value| {
        ["person", "other"]
            .iter()
            .all(|who| it[who]["id"].as_str().unwrap().starts_with("f107"))
    };
    assert!(
        pairs[1].is_object() && pairs.as_array().unwrap().iter().all(is_last_family),
        "{pairs}"
    );
    prints(node, "doctor", "Give both a card").await;
}

#[tokio::test]
#[cfg_attr(not(test_data), ignore = "needs MENSHEN_TEST_DATA")]
async fn nobody_who_is_blocked_gets_in_under_a_new_id() {
    let building = Building::new(Protocol::H2).await;
    let (node, gate) = (&building.node, building.gate());
    let mut refused = 0;
    for number in 100..140 {
        let (old, new) = (format!("00{number}"), format!("new-{number}"));
        add_person(node, &old).await;
        let path = format!("/v1/people/{old}/photos?twin=true");
        assert_eq!(node.admin().post(&path, photo(&old, 1)).await.status, 201);
        command(node, &format!("people set {old} --status blocked")).await;
        add_person(node, &new).await;

        let path = format!("/v1/people/{new}/photos");
        let again = node.admin().post(&path, photo(&old, 2)).await;

        refused += usize::from(again.json()["code"] == "duplicate_face");
        let answer = decide(&gate, photo(&old, 3)).await;
        assert!(!answer.starts_with("allow"), "{old}: {answer}");
    }
    assert!(refused >= 39, "{refused}");
}
