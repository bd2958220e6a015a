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
const DEDUP_WINDOW: Duration = Duration::from_secs(60);

type LastAudited = HashMap<(TokenId, &'static str), Instant>;

#[derive(Default)]
pub struct AuditedReads(Mutex<LastAudited>);

impl AuditedReads {
    fn recent(&self) -> MutexGuard<'_, LastAudited> {
        let mut logged = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        logged.retain(|_, at| at.elapsed() < DEDUP_WINDOW);
        logged
    }
}

impl Admin {
    /// Call this before sending any data.
    pub(super) async fn audit_read(
        &self,
        by: &Grant,
        action: &'static str,
    ) -> Result<(), StoreError> {
        let key = (by.id.clone(), action);
        if !self.audited_reads.recent().contains_key(&key) {
            self.write_audit(by.clone(), action, None, json!({}))
                .await?;
            self.audited_reads.recent().insert(key, Instant::now());
        }
        Ok(())
    }
}
