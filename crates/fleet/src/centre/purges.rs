//! A log of recent cache purges, for edges that have not applied them yet.

use std::collections::VecDeque;

use jiff::Timestamp;
use menshen_proxy::cache::PurgeOrder;
use menshen_store::{Db, StoreError};
use serde::{Deserialize, Serialize};

use super::Centre;

/// An edge that has missed more than this empties its whole cache.
const MAX_ENTRIES: usize = 1000;
/// A page must fit one NATS message, and one purge can be up to 64 KiB.
const MAX_PAGE_BYTES: usize = 128 << 10;

#[derive(Clone, Serialize, Deserialize)]
struct Entry {
    /// Taken from the clock, so that numbers keep rising after the centre is restored from a
    /// backup.
    number: i64,
    slot: usize,
    order: PurgeOrder,
}

#[derive(Default)]
pub struct PurgeLog(VecDeque<Entry>);

impl PurgeLog {
    pub fn load(db: &Db) -> Result<Self, StoreError> {
        let mut entries: Vec<Entry> = db.kv_list("purge")?;
        entries.sort_by_key(|entry| entry.number);
        Ok(Self(entries.into()))
    }

    pub fn after(&self, done: i64) -> Vec<(i64, Option<PurgeOrder>)> {
        let (start, mut bytes) = (self.0.partition_point(|entry| entry.number <= done), 0);
        if start == 0 && self.0.len() == MAX_ENTRIES {
            return Vec::from_iter(self.0.back().map(|last| (last.number, None)));
        }
        let page = self.0.range(start..).take_while(|entry| {
            let fits = bytes < MAX_PAGE_BYTES;
            bytes += 64 + entry.order.size();
            fits
        });
        page.map(|entry| (entry.number, Some(entry.order.clone())))
            .collect()
    }

    fn next_entry(&self, order: PurgeOrder) -> Entry {
        let (number, slot) = self.0.back().map_or((0, 0), |last| {
            (last.number + 1, (last.slot + 1) % MAX_ENTRIES)
        });
        Entry {
            number: number.max(Timestamp::now().as_microsecond()),
            slot,
            order,
        }
    }

    fn push(&mut self, entry: Entry) {
        self.0.push_back(entry);
        self.0.drain(..self.0.len().saturating_sub(MAX_ENTRIES));
    }
}

impl Centre {
    pub async fn purge(&self, order: PurgeOrder) -> Result<(), StoreError> {
        let mut purges = self.purges.lock().await;
        let entry = purges.next_entry(order);
        purges.push(entry.clone());
        self.services
            .store
            .write(move |db| db.kv_put(&format!("purge/{}", entry.slot), &entry))
            .await
    }

    pub async fn last_purge(&self) -> i64 {
        self.purges
            .lock()
            .await
            .0
            .back()
            .map_or(0, |last| last.number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edge_that_has_missed_too_many_purges_everything() {
        let (mut purges, mut numbers) = (PurgeLog::default(), Vec::new());
        for _ in 0..MAX_ENTRIES + 2 {
            let entry = purges.next_entry(serde_json::from_str(r#"{"tag": "t"}"#).unwrap());
            numbers.push(entry.number);
            purges.push(entry);
        }
        let last = numbers[MAX_ENTRIES + 1];

        assert!(matches!(purges.after(numbers[0])[..], [(number, None)] if number == last));
        assert_eq!(
            purges
                .after(numbers[2])
                .iter()
                .filter(|(_, order)| order.is_some())
                .count(),
            MAX_ENTRIES - 1
        );
        assert!(purges.after(last).is_empty());
    }
}
