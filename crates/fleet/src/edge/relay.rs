//! An edge's part in resumable streams: it asks other nodes through the centre, and answers them.

use anyhow::{Result, bail};
use async_nats::{Client, Message};
use futures_util::StreamExt;
use menshen_proxy::resume::{FleetCall, Query, Reply};

use super::{Edge, EdgeTasks, next_pong};
use crate::relay_link::{MAX_QUERIES, RelayLink, edge_inbox};

pub(super) type SharedLink = std::cell::RefCell<Option<std::rc::Rc<RelayLink>>>;

impl Edge {
    /// Serves this edge's own clients, even while the centre is out of reach.
    pub(super) async fn forward_queries(&self, link: &SharedLink) {
        let each = async |(query, reply): FleetCall| {
            let link = link.borrow().clone();
            let _ = reply.send(match link {
                Some(link) => link.ask(query).await,
                None => Reply::Unreachable,
            });
        };
        self.services
            .relay
            .connect_fleet()
            .for_each_concurrent(MAX_QUERIES, each)
            .await;
    }
}

impl EdgeTasks<'_> {
    pub(super) async fn relay_streams(&self, client: &Client, link: &SharedLink) -> Result<()> {
        let (relay, own) = (
            &self.edge.services.relay,
            (&self.identity.campus, self.identity.serial),
        );
        let answer = async |query| match query {
            Query::Stream(stream, action) => relay.answer(stream, action).await,
            _ => Reply::Gone,
        };
        let each = async |message: Message| {
            let link = link.borrow().clone();
            if let Some(link) = link
                && let Err(error) = link.answer(message, answer).await
            {
                tracing::debug!("cannot answer a query about a stream: {error:#}");
            }
        };
        let messages = client.subscribe(edge_inbox(own.0, own.1)).await?;
        let renewing = async {
            let mut pongs = self.pongs.subscribe();
            pongs.mark_changed();
            loop {
                if let Ok(pong) = next_pong(&mut pongs).await {
                    link.replace(
                        pong.relay_key
                            .and_then(|key| RelayLink::new(client, own, key, false)),
                    );
                }
            }
        };
        tokio::select! {
            () = messages.for_each_concurrent(MAX_QUERIES, each) => bail!("the subscription ended"),
            never = renewing => never,
        }
    }
}
