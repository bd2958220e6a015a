//! What a route does besides proxying.

mod access;
mod error_pages;
mod files;
mod guards;
mod patterns;
mod secrets;
mod sessions;
mod shaping;
mod signed;
mod variables;

use http::Method;

use crate::harness::*;

/// The head that the origin gets, and the reply when it answers with these fields.
async fn through(
    client: &Client,
    path: &str,
    origin: &mut Origin,
    fields: &[(&str, &str)],
) -> (http::request::Parts, Reply) {
    let response = client.start_get(path);
    let mut visit = origin.next().await;
    visit.respond(200, fields, full("from the origin"));
    (visit.head, reply_to(response).await)
}

fn route(path: &str, keys: &str) -> String {
    format!("[[site.route]]\npath = \"{path}\"\n{keys}")
}

/// The key, and the line for the config.
async fn api_key(name: &str) -> (String, String) {
    let made = run(menshen(&std::env::temp_dir()).args(["api-key", name, "--json"]))
        .await
        .json();
    (
        made["key"].as_str().unwrap().into(),
        format!("api_keys.{name} = {}", made["hash"]),
    )
}
