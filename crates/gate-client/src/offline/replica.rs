//! The gate's offline replica of its zone's people and rules, in the same kind of store as a
//! node's.

use std::path::{Path, PathBuf};

use anyhow::Result;
use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};
use menshen_access::Faces;
use menshen_gate_protocol::wire::{GateConfig, WatchItem};
use menshen_recognition::LiveSnapshot;
use menshen_store::fleet::ReplicaState;
use menshen_store::{Store, StoreError, StoreSettings};

pub const PREFIX: &str = "copy-";

#[derive(Clone)]
pub struct Replica {
    pub store: Store,
    pub snapshot: LiveSnapshot,
    pub folder: PathBuf,
}

impl Replica {
    /// Blocks. Without `key_file`, the key is in the replica's folder and is deleted with it.
    pub fn open(
        folder: PathBuf,
        key_file: Option<&Path>,
        gate_config: &GateConfig,
    ) -> Result<Self> {
        // The config that the first release saved has no offsets.
        let named = menshen_gate_protocol::utc_offsets::zone(&gate_config.offsets)
            .or_else(|| TimeZone::get(gate_config.time_zone.as_ref()?).ok());
        let time_zone = named.map_or_else(
            || Offset::from_seconds(gate_config.utc_offset).map(TimeZone::fixed),
            Ok,
        )?;
        let key_file = key_file.map_or_else(|| folder.join("key"), Path::to_owned);
        std::fs::create_dir_all(&folder)?;
        let snapshot = LiveSnapshot::default();
        let store = Store::open(
            StoreSettings::for_gate_replica(&folder, key_file, time_zone),
            snapshot.change_applier(),
        )?;
        Ok(Self {
            store,
            snapshot,
            folder,
        })
    }

    pub async fn apply(
        &self,
        items: Vec<WatchItem>,
        gate_config: &GateConfig,
    ) -> Result<(), StoreError> {
        let records = Vec::from_iter(items.into_iter().map(|it| it.into_record(gate_config)));
        let (fresh_at, code_key) = (Some(Timestamp::UNIX_EPOCH), gate_config.code_key.clone());
        let state = ReplicaState {
            fresh_at,
            faces: Faces::Everywhere,
            code_key,
            time_zone: None,
            archived: [i64::MAX; 4],
        };
        self.store
            .write(move |db| db.put_replica_state(&state))
            .await?;
        self.store.apply(&gate_config.zone.campus, records).await
    }
}
