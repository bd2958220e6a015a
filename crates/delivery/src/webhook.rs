//! Posts events one at a time, signed as Standard Webhooks describes.

use std::time::Duration;

use anyhow::{Result, anyhow};
use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;
use menshen_store::{Event, local_time};
use proxy_config::Webhook;
use serde_json::json;
use tokio::task::spawn_blocking;

use crate::destination::{Destination, RetryAfter};
use crate::message::{data, message_id};

const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(600);
/// A response is read only so that its connection can be used again.
const MAX_RESPONSE: u64 = 64 << 10;

/// Returns only with a failure.
pub async fn deliver(settings: &Webhook, to: &Destination) -> Result<()> {
    let ca = settings.ca.clone();
    let agent =
        spawn_blocking(move || menshen_net::tls::blocking_client(ca.as_deref(), TIMEOUT)).await??;
    let key = hmac::Key::new(hmac::HMAC_SHA256, &settings.key());
    loop {
        let mut page = to.next_page().await?;
        while let Some(event) = page.events.first().cloned() {
            let (agent, url, key) = (agent.clone(), settings.url.0.clone(), key.clone());
            spawn_blocking(move || post(&agent, &url, &key, &event)).await??;
            if !to.confirm(&mut page, 1) {
                break;
            }
        }
    }
}

fn post(agent: &ureq::Agent, url: &str, key: &hmac::Key, event: &Event) -> Result<()> {
    let body = json!({ "type": event.reason.event_type(), "timestamp": local_time(event.captured_at, 3), "data": data(event) }).to_string();
    let (id, now) = (message_id(event), Timestamp::now().as_second());
    let signature = hmac::sign(key, format!("{id}.{now}.{body}").as_bytes());
    let mut response = agent
        .post(url)
        .content_type("application/json")
        .header("webhook-id", id)
        .header("webhook-timestamp", now)
        .header(
            "webhook-signature",
            format!("v1,{}", STANDARD.encode(signature)),
        )
        .send(body)?;
    if response.status().is_success() {
        let _ = response
            .body_mut()
            .with_config()
            .limit(MAX_RESPONSE)
            .read_to_vec();
        return Ok(());
    }
    let refusal = anyhow!(
        "it answered {} to event {}",
        response.status(),
        event.number.0
    );
    let asked = response
        .headers()
        .get("retry-after")
        .and_then(|it| it.to_str().ok()?.parse().ok());
    Err(match asked {
        Some(seconds) => refusal.context(RetryAfter(
            Duration::from_secs(seconds).min(MAX_RETRY_AFTER),
        )),
        None => refusal,
    })
}
