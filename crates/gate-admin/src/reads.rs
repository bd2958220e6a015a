//! Audits bulk reads of personal data.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use menshen_access::{Grant, TokenId};
use menshen_store::StoreError;
use serde_json::json;

use crate::Admin;

/// A token's reads of one kind within this window share an audit entry, which covers further pages
/// and console refreshes.
const COVERS: Duration = Duration::from_secs(60);

type Logged = HashMap<(TokenId, &'static str), Instant>;

#[derive(Default)]
pub struct Reads(Mutex<Logged>);

impl Reads {
    fn recent(&self) -> MutexGuard<'_, Logged> {
        let mut logged = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        logged.retain(|_, at| at.elapsed() < COVERS);
        logged
    }
}

impl Admin {
    /// Call this before sending any data.
    pub(super) async fn log_read(
        &self,
        by: &Grant,
        action: &'static str,
    ) -> Result<(), StoreError> {
        let key = (by.id.clone(), action);
        if !self.reads.recent().contains_key(&key) {
            self.log(by.clone(), action, None, json!({})).await?;
            self.reads.recent().insert(key, Instant::now());
        }
        Ok(())
    }
}
