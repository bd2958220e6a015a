//! The parts of a stored object: its slices, and its renditions (compressed or rewritten copies).
//! They need no freshness or purging of their own, since they are only found by the object's id.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use menshen_exchange::{Body, Failure, Renditions};

use super::purge_epoch::url_of;
use super::{Address, Entry, Storage};
use crate::cache::fill::Fill;
use crate::cache::key::Key;
use crate::cache::object::{BodyId, Content};
use crate::cache::singleflight::{Lead, Role};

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

type PartLead = Lead<(BodyId, Box<str>), Result<Content, Failure>>;

impl Storage {
    pub async fn has_part(&self, id: BodyId, part: Part<'_>) -> bool {
        let on_disk = async || self.disk()?.part(id, &part.name()).await;
        self.memory.contains_key(&Address::Part(id, part.name())) || on_disk().await.is_some()
    }

    /// Tries memory, then a fill in progress, then the disk, and finally calls `make`.
    pub async fn part(
        self: &Arc<Self>,
        id: BodyId,
        part: Part<'_>,
        make: impl AsyncFnOnce() -> Result<Body, Failure>,
    ) -> Result<Content, Failure> {
        let name = part.name();
        let address = Address::Part(id, name.clone());
        let kept = || match self.memory.get(&address)? {
            Entry::Part(bytes) => Some(Content::Whole(bytes)),
            Entry::Url(_) => None,
        };
        let lead = loop {
            if let Some(content) = kept() {
                return Ok(content);
            }
            match self.part_flights.join((id, name.clone())) {
                Role::Leader(lead) => break lead,
                Role::Follower(flight) => {
                    if let Some(result) = flight.result().await {
                        return result.clone();
                    }
                }
            }
        };
        // The previous flight may have finished since the lookup.
        if let Some(content) = kept() {
            return Ok(content);
        }
        if let Some(disk) = self.disk()
            && let Some(bytes) = disk.part(id, &name).await
            && let Some(bytes) = self.counted(bytes)
        {
            self.remember(address, bytes.clone());
            lead.publish(Ok(Content::Whole(bytes.clone())));
            return Ok(Content::Whole(bytes));
        }

        let body = make()
            .await
            .inspect_err(|failure| lead.publish(Err(failure.clone())))?;
        Ok(self.fill_part(id, part, body, Some(lead)))
    }

    /// Starts reading `body`, and stores it if there is memory for it.
    pub fn fill_part(
        self: &Arc<Self>,
        id: BodyId,
        part: Part<'_>,
        body: Body,
        lead: Option<PartLead>,
    ) -> Content {
        let ((fill, arriving), name) = (Fill::new(body), part.name());
        let memory = self.reserve(arriving.length.unwrap_or(0) as usize);
        lead.iter()
            .for_each(|lead| lead.publish(Ok(Content::Arriving(arriving.clone()))));
        // A slice enters memory only on its second read, so that one download cannot flush the
        // cache.
        let (storage, disk_first) = (self.clone(), matches!(part, Part::Slice(_)));
        self.fill(
            fill,
            memory.unwrap_or_else(|| self.bodies.share()),
            move |bytes| {
                let queued = storage
                    .disk()
                    .is_some_and(|disk| disk.put_part(id, &name, &bytes));
                if !(queued && disk_first) {
                    storage.remember(Address::Part(id, name), bytes);
                }
                drop(lead);
            },
        );
        Content::Arriving(arriving)
    }

    fn remember(&self, address: Address, bytes: Bytes) {
        let size = bytes.len();
        self.memory.insert(address, Entry::Part(bytes));
        self.settle(size);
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

    fn get_or_make(
        &self,
        name: &str,
        make: Box<dyn FnOnce() -> Body>,
    ) -> LocalBoxFuture<'static, Body> {
        let (storage, id, name) = (self.storage.clone(), self.id, name.to_owned());
        Box::pin(async move {
            let content = storage
                .part(id, Part::Rendition(&name), async || Ok(make()))
                .await;
            content.map_or_else(Body::failed, |content| content.read(None))
        })
    }
}
