//! The answers that one worker holds, and which of them give way when memory is short.

use std::cell::RefCell;
use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use menshen_metrics::{Counter, Metrics, RESUME_EVICTIONS, RESUMES};
use tokio::task::spawn_local;
use tokio::time::Instant;

use super::Relay;
use super::binding::Binding;
use super::id::StreamId;
use super::protocol::Reply;
use super::recording::{Recording, Terms};
use crate::shared_memory::Owner;

#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    /// It has a reader, or it has ended and its client has yet to fetch the rest.
    Needed,
    /// The origin is still sending, and nobody is reading.
    Unread,
    /// All of it had been sent by this time. It is kept in case the end was lost on the way.
    Finished(Instant),
}

/// `None` sorts before an owner's real entries.
type FinishedEntry = (Owner, Option<(Instant, StreamId)>);

pub struct Recordings {
    pub(super) relay: Arc<Relay>,
    worker: u8,
    all: RefCell<HashMap<StreamId, Rc<Recording>>>,
    unread: RefCell<HashMap<Owner, usize>>,
    /// Each owner's, oldest first.
    finished: RefCell<BTreeSet<FinishedEntry>>,
    pub(super) evictions: Counter,
    pub(super) outcomes: Outcomes,
}

/// What became of requests for an earlier answer.
pub(super) struct Outcomes {
    pub resumed: Counter,
    pub joined: Counter,
    pub expired: Counter,
    pub unreachable: Counter,
}

impl Recordings {
    /// Call this on the worker's thread.
    pub fn start(relay: &Arc<Relay>, worker: usize, metrics: &Metrics) -> Rc<Self> {
        let counter = |outcome| metrics.counter(RESUMES, &[("outcome", outcome)]);
        let this = Rc::new(Self {
            relay: relay.clone(),
            worker: worker as u8,
            all: RefCell::default(),
            unread: RefCell::default(),
            finished: RefCell::default(),
            evictions: metrics.counter(RESUME_EVICTIONS, &[]),
            outcomes: Outcomes {
                resumed: counter("resumed"),
                joined: counter("joined"),
                expired: counter("expired"),
                unreachable: counter("unreachable"),
            },
        });
        if let Some(inbox) = relay.inbox(worker) {
            let this = Rc::downgrade(&this);
            spawn_local(async move {
                while let Ok((stream, action, reply)) = inbox.recv().await {
                    match Weak::upgrade(&this).and_then(|it| it.get(stream)) {
                        Some(it) => drop(spawn_local(async move {
                            drop(reply.send(it.act(action, false).await))
                        })),
                        None => drop(reply.send(Reply::Gone)),
                    }
                }
            });
        }
        this
    }

    pub fn is_empty(&self) -> bool {
        self.all.borrow().is_empty()
    }

    pub(super) fn get(&self, stream: StreamId) -> Option<Rc<Recording>> {
        self.all.borrow().get(&stream).cloned()
    }

    /// The caller must run the recording or remove it.
    pub(super) fn add(self: &Rc<Self>, binding: Binding, terms: Terms) -> Rc<Recording> {
        let id = StreamId::generate(self.relay.node(), self.worker);
        let recording = Rc::new(Recording::new(id, self, binding, terms));
        self.all.borrow_mut().insert(id, recording.clone());
        recording
    }

    pub(super) fn release_join_key(&self, recording: &Recording) {
        if let Some(key) = &recording.terms.join_key {
            self.relay.release(key, recording.id);
        }
    }

    pub(super) fn forget(&self, recording: &Recording, standing: &mut Standing) {
        self.set_standing(recording, standing, Standing::Needed);
        self.release_join_key(recording);
        self.all.borrow_mut().remove(&recording.id);
    }

    /// Returns false if the owner has too many unread answers to have this one too.
    pub(super) fn set_standing(
        &self,
        recording: &Recording,
        standing: &mut Standing,
        new: Standing,
    ) -> bool {
        let (owner, id) = (recording.terms.owner, recording.id);
        let (mut unread, mut finished) = (self.unread.borrow_mut(), self.finished.borrow_mut());
        match std::mem::replace(standing, new) {
            Standing::Needed => {}
            Standing::Finished(at) => _ = finished.remove(&(owner, Some((at, id)))),
            Standing::Unread => {
                if let Entry::Occupied(count) = unread.entry(owner).and_modify(|it| *it -= 1)
                    && *count.get() == 0
                {
                    count.remove();
                }
            }
        }
        match new {
            Standing::Needed => {}
            Standing::Finished(at) => _ = finished.insert((owner, Some((at, id)))),
            Standing::Unread => {
                let count = unread.entry(owner).or_default();
                *count += 1;
                return *count <= recording.terms.max_unread;
            }
        }
        true
    }

    /// Removes the owner's oldest finished answer, if there is one.
    pub(super) fn evict_finished(&self, owner: Owner) -> bool {
        let oldest = self
            .finished
            .borrow()
            .range((owner, None)..)
            .next()
            .copied();
        let oldest = oldest.filter(|(of, _)| *of == owner);
        let Some(recording) = oldest.and_then(|(_, entry)| self.get(entry?.1)) else {
            return false;
        };
        recording.remove();
        self.evictions.increment();
        true
    }
}
