//! Edits based on a stale version of a record.

use http::Method;
use serde_json::json;

use super::*;

#[tokio::test]
async fn an_edit_of_what_has_changed_or_gone_is_refused_and_creates_nothing() {
    let node = without_models().await;
    for line in [
        "people add ann --name Ann --cards 1",
        "zones set lab",
        "gates add door",
        "schedules set day --hours 8:00-9:00",
    ] {
        command(&node, line).await;
    }
    let admin = node.admin();
    for (method, path, edit, change, removal) in [
        (
            Method::PUT,
            "people/ann",
            json!({ "name": "A", "cards": ["1"] }),
            "people set ann --status blocked",
            "people erase ann",
        ),
        (
            Method::PUT,
            "zones/lab",
            json!({ "retries": 1 }),
            "zones set lab --retries 2",
            "zones delete lab",
        ),
        (
            Method::PATCH,
            "gates/door",
            json!({ "direction": "in" }),
            "gates set door --direction out",
            "gates revoke door",
        ),
        (
            Method::PUT,
            "schedules/day",
            json!({ "hours": ["7:00-9:00"] }),
            "schedules set day --hours 8:00-8:30",
            "schedules delete day",
        ),
    ] {
        let path = format!("/v1/{path}");
        let open = async || admin.with_header("if-match", admin.get(&path).await.header("etag"));
        let save = async |page: &Client| {
            page.call(method.clone(), &path, full(edit.to_string()))
                .await
                .status
        };

        let page = open().await;
        command(&node, change).await;
        assert_eq!(save(&page).await, 412, "{path}");
        assert_eq!(save(&open().await).await, 200, "{path}");

        let page = open().await;
        command(&node, removal).await;
        assert!(save(&page).await.is_client_error(), "{path}");
        assert_eq!(admin.get(&path).await.status, 404, "{path}");
    }
}
