//! Joining a fleet as an edge, and wiping the campus's data after revocation.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;

use anyhow::{Context, Result, bail, ensure};
use async_nats::Client;
use menshen_access::CampusId;
use menshen_net::tls::{AUTHORITY_FILES, FLEET_FOLDER};
use menshen_runtime::files::{read_secret, write_atomic};
use menshen_store::{Db, StoreError};
use serde::{Deserialize, Serialize};

use super::{Edge, EdgeTasks};
use crate::crypto::Label;
use crate::wire::{JoinResponse, JoinToken};
use crate::{FleetServices, bus};

const IDENTITY_KEY: &str = "identity";
const CA_FILE: &str = AUTHORITY_FILES[0];

#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    pub serial: u32,
    pub first_serial: u32,
    pub campus: CampusId,
    pub centre: [u8; 32],
    pub signer: Vec<u8>,
    authority: String,
    /// The campus key from the latest pong.
    pub key: Option<[u8; 32]>,
    pub revoked: bool,
}

/// The state at startup: an identity, an unused join token, or both.
pub struct JoinState {
    pub campus: CampusId,
    pub identity: Option<Identity>,
    join_token: Option<JoinToken>,
}

impl JoinState {
    pub async fn load(settings: &proxy_config::Fleet, services: &FleetServices) -> Result<Self> {
        let folder = services.authority.data_dir.join(FLEET_FOLDER);
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder)?;
        let identity: Option<Identity> = services.store.read(|db| db.kv_get(IDENTITY_KEY)).await?;
        // Backups omit the CA file, so this store was restored and may hold people revoked since.
        if let Some(own) = identity.as_ref().filter(|_| !folder.join(CA_FILE).exists()) {
            services.store.write(Db::mark_replica_stale).await?;
            write_atomic(&folder.join(CA_FILE), &own.authority, 0o644)?;
        }
        let mut join_token = None;
        if let Some(file) = &settings.join_token_file {
            let token = read_secret(file)?.filter(|token| !token.is_empty());
            let read = token.map(|token| JoinToken::decode(&token)).transpose();
            join_token = read.with_context(|| format!("cannot use {}", file.display()))?;
        }
        let campus = match (&identity, &join_token) {
            (Some(own), Some(new)) => {
                ensure!(
                    (&own.campus, own.centre) == (&new.campus, new.centre),
                    "the join token is for another campus or centre than this edge's data; use an empty data_dir"
                );
                own.campus.clone()
            }
            (Some(own), None) => own.campus.clone(),
            (None, Some(new)) => {
                let serial = new.serial;
                ensure!(
                    services
                        .store
                        .write(move |db| db.become_edge(serial))
                        .await?,
                    "this node has people, gates or events of its own, which an edge cannot; use an empty data_dir"
                );
                new.campus.clone()
            }
            (None, None) => bail!(
                "this edge has not joined yet; put the token from `menshen nodes add` in the file that fleet.join_token_file names"
            ),
        };
        let join_token =
            join_token.filter(|new| identity.as_ref().is_none_or(|own| own.serial != new.serial));
        Ok(Self {
            campus,
            identity,
            join_token,
        })
    }
}

impl Edge {
    /// An edge that has joined before keeps its identity, unless a new token is accepted.
    pub(super) async fn join(&self, client: &Client) -> Result<Identity> {
        let JoinState {
            identity,
            join_token,
            ..
        } = &self.join_state;
        let Some(join_token) = join_token else {
            return identity.clone().context("it has no join token");
        };
        match (self.send_join_request(client, join_token).await, identity) {
            (Err(error), Some(own)) if !own.revoked => {
                tracing::error!(
                    "the new join token was not taken, so the edge stays who it was until its next start: {error:#}"
                );
                Ok(own.clone())
            }
            (joined, _) => joined,
        }
    }

    async fn send_join_request(&self, client: &Client, join_token: &JoinToken) -> Result<Identity> {
        let JoinToken {
            serial,
            campus,
            secret,
            centre,
        } = join_token.clone();
        let sealed = self.keys.seal_join(&centre, serial, &secret)?;
        let answer =
            bus::request(client, bus::edge_subject("join", &campus, serial), sealed).await?;
        let welcome: Result<JoinResponse, String> = self
            .keys
            .channel(&centre, serial)?
            .open(Label::JoinResponse, &answer)?;
        let JoinResponse {
            id,
            signer,
            authority,
        } = welcome.map_err(anyhow::Error::msg)?;
        let folder = self.services.authority.data_dir.join(FLEET_FOLDER);
        write_atomic(&folder.join(CA_FILE), &authority, 0o644)?;

        let first_serial = self
            .join_state
            .identity
            .as_ref()
            .map_or(serial, |own| own.first_serial);
        let identity = Identity {
            serial,
            first_serial,
            campus,
            centre,
            signer,
            authority,
            key: None,
            revoked: false,
        };
        let kept = identity.clone();
        self.services
            .store
            .write(move |db| db.kv_put(IDENTITY_KEY, &kept))
            .await?;
        tracing::info!("joined the fleet as {id}, of campus {}", identity.campus);
        Ok(identity)
    }
}

impl Identity {
    pub fn update(db: &Db, change: impl FnOnce(&mut Self)) -> Result<(), StoreError> {
        let mut identity = db
            .kv_get(IDENTITY_KEY)?
            .ok_or(StoreError::Damaged("identity"))?;
        change(&mut identity);
        db.kv_put(IDENTITY_KEY, &identity)
    }
}

impl EdgeTasks<'_> {
    pub(super) async fn wipe(&self) -> Result<()> {
        let store = &self.edge.services.store;
        self.edge
            .services
            .has_synced
            .store(false, std::sync::atomic::Ordering::Relaxed);
        store
            .write(|db| Identity::update(db, |it| (it.revoked, it.key) = (true, None)))
            .await?;
        while store.write(Db::wipe_batch).await? {}
        Ok(())
    }
}
