//! The parts of a stored object: its slices, and its renditions (compressed or rewritten copies).
//! They need no freshness or purging of their own, since they are only found by the object's id.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use menshen_exchange::{Body, Failure, Renditions};

use super::purge_epoch::url_of;
use super::{Entry, EntryKey, Storage};
use crate::cache::fill::Fill;
use crate::cache::key::Key;
use crate::cache::object::{BodyId, Content};
use crate::cache::singleflight::{Leader, Role};

#[derive(Clone, Copy)]
pub enum Part<'a> {
    Slice(u64),
    Rendition(&'a str),
}

impl Part<'_> {
    fn name(self) -> Box<str> {
        match self {
            Self::Slice(index) => format!("slice {index}").into(),
            Self::Rendition(name) => format!("as {name}").into(),
        }
    }
}

type PartLeader = Leader<(BodyId, Box<str>), Result<Content, Failure>>;

impl Storage {
    pub async fn has_part(&self, id: BodyId, part: Part<'_>) -> bool {
        let on_disk = async || self.disk()?.part(id, &part.name()).await;
        self.memory.contains_key(&EntryKey::Part(id, part.name())) || on_disk().await.is_some()
    }

    /// Tries memory, then a fill in progress, then the disk, and finally calls `make`.
    pub async fn get_or_fill_part(
        self: &Arc<Self>,
        id: BodyId,
        part: Part<'_>,
        make: impl AsyncFnOnce() -> Result<Body, Failure>,
    ) -> Result<Content, Failure> {
        let name = part.name();
        let entry_key = EntryKey::Part(id, name.clone());
        let in_memory = || match self.memory.get(&entry_key)? {
            Entry::Part(bytes) => Some(Content::Complete(bytes)),
            Entry::Url(_) => None,
        };
        let leader = loop {
            if let Some(content) = in_memory() {
                return Ok(content);
            }
            match self.part_flights.join((id, name.clone())) {
                Role::Leader(leader) => break leader,
                Role::Follower(flight) => {
                    if let Some(result) = flight.result().await {
                        return result.clone();
                    }
                }
            }
        };
        // The previous flight may have finished since the lookup.
        if let Some(content) = in_memory() {
            return Ok(content);
        }
        if let Some(disk) = self.disk()
            && let Some(bytes) = disk.part(id, &name).await
            && let Some(bytes) = self.charge_to_budget(bytes)
        {
            self.put_part_in_memory(entry_key, bytes.clone());
            leader.publish(Ok(Content::Complete(bytes.clone())));
            return Ok(Content::Complete(bytes));
        }

        let body = make()
            .await
            .inspect_err(|failure| leader.publish(Err(failure.clone())))?;
        Ok(self.fill_part(id, part, body, Some(leader)))
    }

    /// Starts reading `body`, and stores it if there is memory for it.
    pub fn fill_part(
        self: &Arc<Self>,
        id: BodyId,
        part: Part<'_>,
        body: Body,
        leader: Option<PartLeader>,
    ) -> Content {
        let ((fill, in_flight), name) = (Fill::new(body), part.name());
        let memory = self.reserve(in_flight.length.unwrap_or(0) as usize);
        leader
            .iter()
            .for_each(|leader| leader.publish(Ok(Content::InFlight(in_flight.clone()))));
        // A slice enters memory only on its second read, so that one download cannot flush the
        // cache.
        let (storage, disk_first) = (self.clone(), matches!(part, Part::Slice(_)));
        self.fill(
            fill,
            memory.unwrap_or_else(|| self.body_budget.reservation()),
            move |bytes| {
                let queued = storage
                    .disk()
                    .is_some_and(|disk| disk.put_part(id, &name, &bytes));
                if !(queued && disk_first) {
                    storage.put_part_in_memory(EntryKey::Part(id, name), bytes);
                }
                drop(leader);
            },
        );
        Content::InFlight(in_flight)
    }

    fn put_part_in_memory(&self, entry_key: EntryKey, bytes: Bytes) {
        let size = bytes.len();
        self.memory.insert(entry_key, Entry::Part(bytes));
        self.evict_if_large(size);
    }
}

/// Gives the encoding stage access to one object's renditions.
pub struct StoredBody {
    pub storage: Arc<Storage>,
    pub key: Key,
    pub id: BodyId,
}

impl Renditions for StoredBody {
    /// Invalidates the URL, since that also stops an unfinished fill from being stored.
    fn discard(&self) {
        self.storage
            .invalidate_url(&String::from_utf8_lossy(url_of(self.key.bytes())));
    }

    fn get_or_create(
        &self,
        name: &str,
        make: Box<dyn FnOnce() -> Body>,
    ) -> LocalBoxFuture<'static, Body> {
        let (storage, id, name) = (self.storage.clone(), self.id, name.to_owned());
        Box::pin(async move {
            let content = storage
                .get_or_fill_part(id, Part::Rendition(&name), async || Ok(make()))
                .await;
            content.map_or_else(Body::failed, |content| content.read(None))
        })
    }
}
