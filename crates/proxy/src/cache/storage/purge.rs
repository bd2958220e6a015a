//! Purging and invalidation: removes objects, or marks them stale.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::SystemTime;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tokio::sync::mpsc;

use super::Storage;
use super::disk::Disk;
use super::purge_epoch::url_of;
use crate::cache::key::{Key, host_of, without_port};
use crate::cache::object::{BodyId, Object};

/// What a browser percent-encodes in a URL, besides non-ASCII characters.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ');

/// Invalidations queued for the new process. When the queue is full, responses to writes wait.
const WRITE_QUEUE_SIZE: usize = 1024;

#[derive(Debug, Clone, PartialEq)]
pub enum PurgeTarget {
    KeyPrefix(Vec<u8>),
    Tag(Vec<u8>),
}

impl PurgeTarget {
    /// The scheme and port are ignored.
    pub fn url(url: &str) -> Result<Self, &'static str> {
        Ok(Self::KeyPrefix([key_prefix(url)?, b"\n".to_vec()].concat()))
    }

    pub fn prefix(prefix: &str) -> Result<Self, &'static str> {
        key_prefix(prefix).map(Self::KeyPrefix)
    }

    pub fn tag(tag: &str) -> Result<Self, &'static str> {
        match tag.trim() {
            "" => Err("the tag is empty"),
            tag if tag.contains(',') => Err("give one tag at a time"),
            tag => Ok(Self::Tag(tag.into())),
        }
    }

    pub(super) fn matches(&self, key: &Key, object: &Object) -> bool {
        match self {
            Self::KeyPrefix(start) => key.bytes().starts_with(start),
            Self::Tag(tag) => object.head.tags().any(|has| has == tag),
        }
    }

    fn scope(&self) -> &[u8] {
        match self {
            Self::KeyPrefix(start) if start.ends_with(b"\n") => url_of(start),
            Self::KeyPrefix(start) => host_of(start),
            Self::Tag(tag) => tag,
        }
    }
}

fn key_prefix(url: &str) -> Result<Vec<u8>, &'static str> {
    const INVALID: &str = "write the whole URL, as in https://example.com/page";
    let (scheme, rest) = url.trim().split_once("://").ok_or(INVALID)?;
    let rest = rest.split('#').next().unwrap_or_default();
    let (authority, target) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let host = without_port(authority).to_ascii_lowercase();
    if host.is_empty()
        || !host.is_ascii()
        || host.contains(['*', '@', ' '])
        || !["http", "https"].contains(&&*scheme.to_ascii_lowercase())
    {
        return Err(INVALID);
    }
    let slash = if target.starts_with('/') { "" } else { "/" };
    Ok(format!("{host}{slash}{}", utf8_percent_encode(target, ESCAPED)).into())
}

#[derive(Debug, Clone)]
pub struct Purge {
    pub target: PurgeTarget,
    /// Mark the objects stale from this moment, instead of removing them.
    pub soft: Option<SystemTime>,
}

impl Purge {
    pub fn everything() -> Self {
        Self {
            target: PurgeTarget::KeyPrefix(Vec::new()),
            soft: None,
        }
    }
}

/// A request to purge cached responses by URL, URL prefix or tag.
#[derive(Clone, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PurgeOrder {
    url: Option<String>,
    prefix: Option<String>,
    tag: Option<String>,
    #[serde(default)]
    soft: bool,
}

impl PurgeOrder {
    pub fn to_purge(&self) -> Result<Purge, &'static str> {
        let target = match (&self.url, &self.prefix, &self.tag) {
            (Some(url), None, None) => PurgeTarget::url(url),
            (None, Some(prefix), None) => PurgeTarget::prefix(prefix),
            (None, None, Some(tag)) => PurgeTarget::tag(tag),
            _ => Err("give one of \"url\", \"prefix\" and \"tag\""),
        };
        Ok(Purge {
            target: target?,
            soft: self.soft.then(SystemTime::now),
        })
    }

    pub fn size(&self) -> usize {
        [&self.url, &self.prefix, &self.tag]
            .into_iter()
            .flatten()
            .map(String::len)
            .sum()
    }
}

impl Storage {
    /// Blocks until the purge is on disk. Returns the number of objects purged, or `None` if
    /// another process has taken over.
    pub fn purge(&self, purge: &Purge) -> Option<usize> {
        let (purging, mut purged) = (self.purge_lock.lock(), HashSet::new());
        if self.handed_over.load(Ordering::SeqCst) {
            return None;
        }
        let on_disk = self.purge_both_tiers(purge, &mut purged, |disk| disk.purge(purge.clone()));
        self.purge_times.save();
        drop(purging);
        purged.extend(
            on_disk
                .and_then(|done| done.blocking_recv().ok())
                .unwrap_or_default(),
        );
        Some(purged.len())
    }

    /// Blocks. A process that has been replaced still answers on its open connections, and does not
    /// learn what its successor purges.
    pub fn empty_if_handed_over(&self) {
        if self.handed_over.load(Ordering::SeqCst) {
            self.purge_memory(&Purge::everything(), &mut HashSet::new());
        }
    }

    /// The URL of each write from now on, for as long as the receiver lives.
    pub fn subscribe_to_writes(&self) -> mpsc::Receiver<String> {
        let (sender, receiver) = mpsc::channel(WRITE_QUEUE_SIZE);
        self.write_subscriber.store(Some(sender.into()));
        receiver
    }

    /// Invalidates the URL here, and in any process that has taken over.
    pub async fn invalidate_after_write(&self, url: String) {
        self.invalidate_url(&url);
        if let Some(subscriber) = self.write_subscriber.load_full() {
            let _ = subscriber.send(url).await;
        }
    }

    /// Removes every response for this URL, including those in flight. It does not block.
    pub fn invalidate_url(&self, url: &str) {
        let purge = Purge {
            target: PurgeTarget::KeyPrefix(format!("{url}\n").into()),
            soft: None,
        };
        self.purge_both_tiers(&purge, &mut HashSet::new(), |disk| {
            disk.invalidate(purge.clone())
        });
    }

    /// The first memory pass waits for inserts in progress, so that their disk writes are queued
    /// before the purge. The second removes whatever was loaded from disk in between.
    fn purge_both_tiers<T>(
        &self,
        purge: &Purge,
        purged: &mut HashSet<BodyId>,
        purge_disk: impl FnOnce(&Disk) -> T,
    ) -> Option<T> {
        self.purge_memory(purge, purged);
        let result = purge_disk(&*self.disk()?);
        self.purge_memory(purge, purged);
        Some(result)
    }

    fn purge_memory(&self, purge: &Purge, purged: &mut HashSet<BodyId>) {
        self.purge_times.record(purge.target.scope());
        self.purges.record(purge.target.scope());
        std::sync::atomic::fence(Ordering::SeqCst);
        for key in self.index.keys(&purge.target) {
            self.update_slot(&key, |slot| {
                slot.variants.retain_mut(|object| {
                    if !purge.target.matches(&key, object) {
                        return true;
                    }
                    purged.insert(object.head.id);
                    if let Some(moment) = purge.soft {
                        Arc::make_mut(object).lifetime = object.lifetime.expired_at(moment);
                    }
                    purge.soft.is_some()
                });
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_read_as_a_browser_would_send_it() {
        let keys = |text: &str| Ok(PurgeTarget::KeyPrefix(text.into()));
        assert_eq!(
            PurgeTarget::url(" HTTPS://A.test:8443/门 x?q#top"),
            keys("a.test/%E9%97%A8%20x?q\n")
        );
        assert_eq!(PurgeTarget::url("http://[::1]?q"), keys("[::1]/?q\n"));
        assert_eq!(PurgeTarget::prefix("https://a.test"), keys("a.test/"));
        for invalid in [
            "/page",
            "a.test/page",
            "https:///page",
            "ftp://a.test/",
            "https://*.test/",
        ] {
            assert!(PurgeTarget::url(invalid).is_err(), "{invalid}");
        }
    }
}
