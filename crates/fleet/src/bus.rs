//! The NATS connection, and the stream and subject names that `deploy/nats.conf` grants per campus.

use std::time::Duration;

use anyhow::{Result, anyhow};
use async_nats::connection::State;
use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::{Client, ConnectOptions, RequestErrorKind};
use bytes::Bytes;
use menshen_access::{CampusId, Digest};

pub const UPLOAD_STREAM: &str = "MENSHEN_UP";
pub const MODELS_BUCKET: &str = "MENSHEN_MODELS";
/// Records that may revoke rights also go in the `first` lane, so they never queue behind an
/// import.
pub const LANES: [&str; 2] = ["first", "all"];
pub const TIMEOUT: Duration = Duration::from_secs(3);
/// A connection or consumer that misses three heartbeats is considered dead.
const HEARTBEAT: Duration = Duration::from_secs(2);

/// Encodes a campus id so that it is safe as one subject token and in a stream name.
pub fn campus_token(campus: &CampusId) -> String {
    let id = campus.as_str();
    let is_plain = id
        .bytes()
        .all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it));
    match is_plain && id.len() <= 64 && !id.starts_with("x-") {
        true => id.to_owned(),
        false => format!("x-{}", hex::encode(&Digest::of([id.as_bytes()]).0[..8])),
    }
}

pub fn replication_stream(campus: &CampusId) -> String {
    format!("MENSHEN_DOWN_{}", campus_token(campus))
}

pub fn lane(campus: &CampusId, lane: &str, rest: &str) -> String {
    format!("menshen.down.{}.{lane}.{rest}", campus_token(campus))
}

/// `verb` is `join`, `ask` or `up`.
pub fn edge_subject(verb: &str, campus: &CampusId, serial: u32) -> String {
    format!("menshen.{verb}.{}.{serial}", campus_token(campus))
}

pub fn parse_serial(subject: &str) -> Option<u32> {
    subject.rsplit('.').next()?.parse().ok()
}

pub fn inbox(campus: &CampusId) -> String {
    format!("_INBOX_{}", campus_token(campus))
}

/// After the first successful connection, the client reconnects automatically and indefinitely.
pub async fn connect(settings: &proxy_config::Fleet, inbox: &str) -> Result<Client> {
    let mut options = ConnectOptions::new()
        .name("menshen")
        .custom_inbox_prefix(inbox)
        .ping_interval(HEARTBEAT)
        .connection_timeout(TIMEOUT)
        .request_timeout(Some(TIMEOUT))
        .ignore_discovered_servers()
        .reconnect_delay_callback(|attempts| {
            Duration::from_millis(fastrand::u64(..=(100 * attempts as u64).min(2000)))
        });
    if let Some(ca) = &settings.nats_ca {
        options = options.add_root_certificates(ca.clone()).require_tls(true);
    }
    if let Some((user, password)) = &settings.nats_login {
        options = options.user_and_password(user.clone(), password.0.clone());
    }
    Ok(options.connect(&settings.nats).await?)
}

pub fn jetstream(client: &Client) -> async_nats::jetstream::Context {
    let mut context = async_nats::jetstream::new(client.clone());
    context.set_timeout(TIMEOUT);
    context
}

/// The stream yields an error if the server or the consumer disappears.
pub async fn messages(consumer: &PullConsumer, batch_size: usize) -> Result<pull::Stream> {
    let stream = consumer
        .stream()
        .max_messages_per_batch(batch_size)
        .heartbeat(HEARTBEAT);
    Ok(stream.expires(5 * HEARTBEAT).messages().await?)
}

pub async fn request(client: &Client, subject: String, sealed: Bytes) -> Result<Bytes> {
    // Otherwise the client would queue the request and send a stale backlog when NATS returns.
    anyhow::ensure!(
        client.connection_state() == State::Connected,
        "NATS is out of reach"
    );
    let result = tokio::time::timeout(TIMEOUT, client.request(subject, sealed)).await;
    match result {
        Ok(Ok(answer)) => Ok(answer.payload),
        Ok(Err(error)) if error.kind() == RequestErrorKind::NoResponders => {
            Err(anyhow!("no centre is connected to NATS"))
        }
        Ok(Err(error)) if error.kind() != RequestErrorKind::TimedOut => Err(error.into()),
        _ => Err(anyhow!(
            "no answer came: the centre is out of reach, it does not know this edge or runs another release, or nats_user is another campus's"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_campus_can_name_anothers_subjects() {
        let of = |id: &str| campus_token(&id.parse().unwrap());
        assert_eq!(of("north_2-B"), "north_2-B");
        for odd in ["a.b", "*", ">", "a b", "上海", "a/b", &"a".repeat(65)] {
            let campus_token = of(odd);
            assert!(campus_token.len() == 18);
            assert!(campus_token[2..].bytes().all(|it| it.is_ascii_hexdigit()));
            assert_ne!(of(&campus_token), campus_token);
        }
    }
}
