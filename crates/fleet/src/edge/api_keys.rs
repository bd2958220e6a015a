//! Keeps an edge's API keys the same as the centre's, and exchanges what they have spent.

use anyhow::{Result, bail};
use tokio::task::spawn_blocking;

use super::EdgeTasks;
use crate::wire::{Pong, RpcRequest, RpcResponse};

impl EdgeTasks<'_> {
    pub(super) async fn apply_api_keys(&self, pong: &Pong) -> Result<()> {
        let keys = self.edge.services.keys.clone();
        if keys.is_saved() && keys.table().file.as_ref().map(|(_, hash)| *hash) == pong.api_keys {
            return Ok(());
        }
        let text = match pong.api_keys {
            None => None,
            Some(_) => match self.rpc.request(RpcRequest::ApiKeys).await? {
                RpcResponse::Text(text) => Some(text),
                RpcResponse::Refused(why) => bail!("it says: {why}"),
                _ => bail!("it did not send them"),
            },
        };
        spawn_blocking(move || keys.replace(text)).await?
    }

    pub(super) async fn exchange_spending(&self, pong: &Pong) -> Result<()> {
        if pong.api_keys.is_none() {
            return Ok(());
        }
        let [reading, writing] = [(); 2].map(|()| self.edge.services.telemetry.clone());
        let own = spawn_blocking(move || reading.own_spending()).await??;
        match self
            .rpc
            .request(RpcRequest::Spending(self.identity.first_serial, own))
            .await?
        {
            RpcResponse::Spending(others) => {
                spawn_blocking(move || writing.set_fleet_spending(&others)).await?
            }
            _ => bail!("the centre did not take it"),
        }
    }
}
