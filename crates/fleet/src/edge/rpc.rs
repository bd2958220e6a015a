//! The edge's encrypted RPC client for its centre.

use anyhow::{Context, Result};
use async_nats::Client;
use menshen_store::random;

use super::joining::Identity;
use crate::bus;
use crate::crypto::{Channel, Label, NodeKeys};
use crate::wire::{Batch, RpcRequest, RpcResponse};

pub struct RpcClient {
    client: Client,
    pub jetstream: async_nats::jetstream::Context,
    channel: Channel,
    request_subject: String,
    upload_subject: String,
}

impl RpcClient {
    pub fn new(client: &Client, secrets: &NodeKeys, identity: &Identity) -> Result<Self> {
        let subject = |verb| bus::edge_subject(verb, &identity.campus, identity.serial);
        Ok(Self {
            client: client.clone(),
            jetstream: bus::jetstream(client),
            channel: secrets.channel(&identity.centre, identity.serial)?,
            request_subject: subject("ask"),
            upload_subject: subject("up"),
        })
    }

    pub async fn request(&self, request: RpcRequest) -> Result<RpcResponse> {
        let nonce = random::<16>()?;
        let sealed = self.channel.seal(Label::Request, &(nonce, request))?;
        let response = bus::request(&self.client, self.request_subject.clone(), sealed).await?;
        self.channel
            .open(Label::Response(&nonce), &response)
            .context("the answer is not the centre's")
    }

    pub async fn upload(&self, batch: &Batch) -> Result<()> {
        let sealed = self.channel.seal(Label::Batch, batch)?;
        self.jetstream
            .publish(self.upload_subject.clone(), sealed)
            .await?
            .await?;
        Ok(())
    }

    pub fn max_payload(&self) -> usize {
        self.client.max_payload()
    }
}
