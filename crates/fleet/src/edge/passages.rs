//! Shares who has passed which gate with the campus's other edges, through the centre.

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::{sleep, timeout};

use super::{EdgeTasks, next_pong};
use crate::wire::{PING_INTERVAL, PassageCursor, RpcRequest, RpcResponse};

/// In a campus with anti-passback: how late an edge may learn of a passage elsewhere.
const PASSBACK_INTERVAL: Duration = Duration::from_millis(250);
/// Passages within this time share a request.
const BATCH_DELAY: Duration = Duration::from_millis(50);

impl EdgeTasks<'_> {
    pub(super) async fn exchange_passages(&self) {
        let (mut sent, mut cursor) = (0, PassageCursor::default());
        let (services, mut pongs) = (&self.edge.services, self.pongs.subscribe());
        let mut news = services.store.subscribe();
        loop {
            news.mark_unchanged();
            match self.exchange_page(&mut sent, &mut cursor).await {
                Ok(true) => continue,
                Ok(false) => {}
                // The heartbeat logs an outage, and shows when it is over.
                Err(error) => {
                    tracing::debug!("passages were not exchanged: {error:#}");
                    let _ = next_pong(&mut pongs).await;
                }
            }
            let snapshot = services.snapshot.load();
            let has_passback = snapshot
                .zones()
                .any(|it| it.anti_passback_minutes.get().is_some());
            drop(snapshot);
            sleep(BATCH_DELAY).await;
            let interval = if has_passback {
                PASSBACK_INTERVAL
            } else {
                PING_INTERVAL
            };
            let _ = timeout(interval - BATCH_DELAY, news.changed()).await;
        }
    }

    /// Returns whether either side has more.
    async fn exchange_page(&self, sent: &mut i64, cursor: &mut PassageCursor) -> Result<bool> {
        let (store, after) = (&self.edge.services.store, *sent);
        let own = store
            .read_bulk(move |db| db.passages_after(after, None))
            .await?;
        let request = RpcRequest::Passages(own.passages, *cursor);
        let RpcResponse::Passages(run, others) = self.rpc.request(request).await? else {
            bail!("the centre did not take them");
        };
        if !others.passages.is_empty() {
            store
                .write(move |db| db.merge_passages(others.passages, None))
                .await?;
        }
        let has_restarted = run != cursor.run && after > 0;
        *sent = if has_restarted { 0 } else { own.through };
        *cursor = PassageCursor {
            run,
            after: others.through,
        };
        Ok(has_restarted || own.has_more || others.has_more)
    }
}
