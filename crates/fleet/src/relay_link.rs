//! Carries queries about resumable streams between the centre and one edge, in either direction.
//! NATS stores none of them, and sees only ciphertext.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_nats::connection::State;
use async_nats::{Client, Message, Request};
use menshen_access::CampusId;
use menshen_proxy::resume::{Action, POLL_TIME, Query, Reply};
use menshen_store::{Key, random};
use tokio::time::Instant;

use crate::bus;
use crate::wire::PING_INTERVAL;

/// Each relayed stream has one query open at a time.
pub const MAX_QUERIES: usize = 20_000;
/// A request waits for this before it goes to its origin.
const CLAIM_TIMEOUT: Duration = Duration::from_secs(1);
const SUBJECT_MARK: &str = "relay-";
const REPLY_MARK: &str = "reply-";

/// Each heartbeat renews it, so it lapses for a peer that has gone or been revoked.
pub struct RelayLink {
    client: Client,
    campus: CampusId,
    serial: u32,
    key: Key,
    is_centre: bool,
    renewed: Instant,
}

/// Whether a message on this subject is a query or a reply, and so no RPC request.
pub fn is_relayed(subject: &str) -> bool {
    let last = subject.rsplit('.').next().unwrap_or_default();
    last.starts_with(SUBJECT_MARK) || last.starts_with(REPLY_MARK)
}

/// The edge that sent a message on this subject, if the message is a query.
pub fn sender_of(subject: &str) -> Option<u32> {
    subject
        .rsplit('.')
        .next()?
        .strip_prefix(SUBJECT_MARK)?
        .parse()
        .ok()
}

/// Where an edge hears queries. Both this and the way back are within what its campus may use.
pub fn edge_inbox(campus: &CampusId, serial: u32) -> String {
    format!("{}.{SUBJECT_MARK}{serial}", bus::inbox(campus))
}

fn centre_inbox(campus: &CampusId, serial: u32) -> String {
    format!(
        "menshen.ask.{}.{SUBJECT_MARK}{serial}",
        bus::campus_token(campus)
    )
}

impl RelayLink {
    pub fn new(
        client: &Client,
        (campus, serial): (&CampusId, u32),
        key: [u8; 32],
        is_centre: bool,
    ) -> Option<Rc<Self>> {
        Some(Rc::new(Self {
            client: client.clone(),
            campus: campus.clone(),
            serial,
            key: Key::new(&key).ok()?,
            is_centre,
            renewed: Instant::now(),
        }))
    }

    pub fn is_alive(&self) -> bool {
        self.renewed.elapsed() < 4 * PING_INTERVAL
            && self.client.connection_state() == State::Connected
    }

    pub async fn ask(&self, query: Query) -> Reply {
        self.try_ask(query).await.unwrap_or(Reply::Unreachable)
    }

    async fn try_ask(&self, query: Query) -> Result<Reply> {
        ensure!(self.is_alive(), "the other side has not been heard");
        let hops = if self.is_centre { 1 } else { 2 };
        let timeout = match query {
            Query::Stream(_, Action::Head | Action::Read { .. }) => POLL_TIME + hops * bus::TIMEOUT,
            Query::Stream(..) => hops * bus::TIMEOUT,
            _ => CLAIM_TIMEOUT,
        };
        let subject = match self.is_centre {
            true => edge_inbox(&self.campus, self.serial),
            false => centre_inbox(&self.campus, self.serial),
        };
        let nonce = random::<16>()?;
        let plain = rmp_serde::to_vec_named(&(nonce, query))?;
        let sealed = self
            .key
            .seal("relay query", &[self.is_centre.into()], &plain)?;
        let request = Request::new().payload(sealed.into()).timeout(Some(timeout));
        // An edge may publish only to its campus's subjects, so its replies go to one of those.
        let campus = bus::campus_token(&self.campus);
        let request = match self.is_centre {
            true => request.inbox(format!(
                "menshen.ask.{campus}.{REPLY_MARK}{}",
                hex::encode(nonce)
            )),
            false => request,
        };
        let reply = self.client.send_request(subject, request).await?;
        Ok(rmp_serde::from_slice(&self.key.open(
            "relay reply",
            &nonce,
            &reply.payload,
        )?)?)
    }

    pub async fn answer(
        &self,
        message: Message,
        answer: impl AsyncFnOnce(Query) -> Reply,
    ) -> Result<()> {
        let to = message.reply.context("it asks for no reply")?;
        // Otherwise an edge could make the centre publish to subjects forbidden to that edge.
        ensure!(
            !self.is_centre || to.starts_with(&(bus::inbox(&self.campus) + ".")),
            "the reply would not go to that campus"
        );
        let plain = self
            .key
            .open("relay query", &[(!self.is_centre).into()], &message.payload)?;
        let (nonce, query): ([u8; 16], Query) = rmp_serde::from_slice(&plain)?;
        let plain = rmp_serde::to_vec_named(&answer(query).await)?;
        let sealed = self.key.seal("relay reply", &nonce, &plain)?;
        Ok(self.client.publish(to, sealed.into()).await?)
    }
}
