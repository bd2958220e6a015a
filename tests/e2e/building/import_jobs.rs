//! An import as a job on the node.

use http::Method;
use serde_json::json;

use super::roles::{holder, status};
use super::*;
use crate::recognition::photos::*;

async fn draft(client: &Client, roster: String, files: &str) -> (String, Value) {
    let path = format!(
        "/v1/imports/{}",
        client.post("/v1/imports", roster).await.json()["id"]
            .as_str()
            .unwrap()
    );
    let preview = client
        .post(&format!("{path}/preview"), files.to_owned())
        .await
        .json();
    (path, preview)
}

async fn latest(client: &Client) -> Value {
    client.get("/v1/imports").await.json()["imports"][0].clone()
}

#[tokio::test]
async fn a_job_says_what_came_of_every_photo_and_is_its_authors_alone() {
    let node = Node::with_models(Models::Synthetic).start().await;
    let hr = holder(&node, "hr --role enroller").await;
    let roster = "id,name,consent\nann,Ann,yes\nbo,Bo,yes\ncy,Cy,no\ndi,Di,yes\n".to_owned();
    let (path, preview) = draft(
        &hr,
        roster,
        "notes.txt\nbo.jpg\nx/ann.jpg\ncy.jpg\nzed.jpg\ndi.jpg",
    )
    .await;
    assert_eq!(preview["unused_photos"], json!(["cy.jpg", "zed.jpg"]));
    assert_eq!(
        hr.post(&format!("{path}/preview"), "ann.jpg").await.status,
        409
    );
    for (file, photo) in [(1, "no picture".into()), (2, drawing(ANN, 1))] {
        assert_eq!(
            hr.call(
                Method::PUT,
                &format!("{path}/photos?file={file}"),
                full(photo)
            )
            .await
            .status,
            204
        );
    }
    assert_eq!(json_of(&node, "people list").await, json!([]));
    let other = holder(&node, "other --role operator").await;
    assert_eq!(other.get(&path).await.status, 404);

    assert_eq!(hr.post(&format!("{path}/start"), "").await.status, 202);
    assert_eq!(hr.post(&format!("{path}/start"), "").await.status, 409);
    until(async || latest(&hr).await["state"] == "done").await;

    let (summary, details) = (latest(&hr).await, hr.get(&path).await.json());
    assert_eq!(
        ["rows_done", "photos_enrolled", "photos_refused"].map(|it| summary[it].clone()),
        [4, 1, 2]
    );
    let photos = details["photos"].as_array().unwrap().iter();
    let outcomes = Vec::from_iter(
        photos.map(|it| json!([it["name"], it["is_enrolled"], it["problem"].is_string()])),
    );
    assert_eq!(
        outcomes,
        [
            json!(["x/ann.jpg", true, false]),
            json!(["bo.jpg", false, true]),
            json!(["di.jpg", false, true])
        ]
    );
    let faceless = hr.get("/v1/people?without_face=true").await.json();
    assert_eq!(
        Vec::from_iter(
            faceless["people"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| &it["id"])
        ),
        ["bo", "cy", "di"]
    );
    assert!(latest(&other).await.is_null());
    assert_eq!(status(&hr, &path.replace("/v1/", "DELETE "), "").await, 204);
    assert_eq!(hr.get(&path).await.status, 404);
}

#[tokio::test]
async fn a_job_that_a_restart_cuts_short_says_so() {
    let mut node = without_models().await;
    let rows = String::from_iter((0..20_000).map(|it| format!("p{it},Person {it}\n")));
    let id = node
        .admin()
        .post("/v1/imports", format!("id,name\n{rows}"))
        .await
        .json()["id"]
        .take();
    node.admin()
        .post(&format!("/v1/imports/{}/start", id.as_str().unwrap()), "")
        .await;
    until(async || latest(&node.admin()).await["rows_done"] != 0).await;

    node.kill().await;
    node.restart_unready().await;

    let summary = latest(&node.admin()).await;
    assert_eq!(
        [&summary["state"], &summary["problem"]],
        ["stopped", "the node restarted"]
    );
}
