//! The edge's encrypted RPC client for its centre.

use anyhow::{Context, Result};
use async_nats::Client;
use menshen_store::random;

use super::joining::Identity;
use crate::bus;
use crate::crypto::{Channel, Label, Secrets};
use crate::wire::{Answer, Ask, Batch};

pub struct Line {
    client: Client,
    pub jetstream: async_nats::jetstream::Context,
    channel: Channel,
    asks: String,
    batches: String,
}

impl Line {
    pub fn new(client: &Client, secrets: &Secrets, identity: &Identity) -> Result<Self> {
        let subject = |verb| bus::from_edge(verb, &identity.campus, identity.serial);
        Ok(Self {
            client: client.clone(),
            jetstream: bus::jetstream(client),
            channel: secrets.channel(&identity.centre, identity.serial)?,
            asks: subject("ask"),
            batches: subject("up"),
        })
    }

    pub async fn ask(&self, ask: Ask) -> Result<Answer> {
        let nonce = random::<16>()?;
        let sealed = self.channel.seal(Label::Request, &(nonce, ask))?;
        let answer = bus::request(&self.client, self.asks.clone(), sealed).await?;
        self.channel.open(Label::Response(&nonce), &answer).context("the answer is not the centre's")
    }

    pub async fn send(&self, batch: &Batch) -> Result<()> {
        let sealed = self.channel.seal(Label::Batch, batch)?;
        self.jetstream
            .publish(self.batches.clone(), sealed)
            .await?
            .await?;
        Ok(())
    }

    pub fn max_payload(&self) -> usize {
        self.client.max_payload()
    }
}
