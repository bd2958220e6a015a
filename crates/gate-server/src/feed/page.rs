//! A page of events, encoded as server-sent events.

use bytes::Bytes;
use menshen_store::{Db, Event, EventFilter, EventNumber, StoreError};
use serde_json::json;

use crate::response::{PublishedEvent, json};

pub struct Page {
    pieces: Vec<Bytes>,
    /// The id of its last message.
    pub last_id: Option<EventNumber>,
    /// Everything up to here is in it or was filtered out.
    pub through: EventNumber,
    /// No later event is known.
    pub is_last: bool,
}

pub fn encode(event: &Event, with_details: bool) -> Bytes {
    message(
        event.number,
        event.reason.event_type(),
        &json(&PublishedEvent::from_event(event, with_details)),
    )
}

fn message(id: EventNumber, kind: &str, data: &str) -> Bytes {
    format!("id: {}\nevent: {kind}\ndata: {data}\n\n", id.0).into()
}

impl Page {
    /// The events per page, which bounds the memory that a stalled subscriber holds.
    pub const EVENTS: usize = 128;

    pub fn after(cursor: EventNumber) -> Self {
        Self {
            pieces: Vec::new(),
            last_id: None,
            through: cursor,
            is_last: true,
        }
    }

    pub fn read(
        db: &Db,
        cursor: EventNumber,
        filter: &EventFilter,
        with_details: bool,
    ) -> Result<Self, StoreError> {
        let (retained, mut page) = (db.event_range()?, Self::after(cursor));
        let skipped = db.next_gap(cursor)?.filter(|(start, _)| *start <= cursor);
        let (after, reason) = match skipped {
            Some((_, end)) => (end.max(retained.expired), Some("restored")),
            None if cursor < retained.expired => (retained.expired, Some("expired")),
            // The cursor is from another store.
            None if cursor > retained.last => (retained.expired, Some("unknown_id")),
            None => (cursor, None),
        };
        if let Some(reason) = reason {
            let data = json!({ "reason": reason }).to_string();
            page.push(after, message(after, "gap", &data));
        }
        let end = db
            .next_gap(after)?
            .map_or(retained.last, |(start, _)| start.max(after));
        page.through = end.min(EventNumber(after.0.saturating_add(Self::EVENTS as i64)));
        page.is_last = page.through == retained.last;
        for event in db.events(after, page.through, filter)? {
            page.push(event.number, encode(&event, with_details));
        }
        Ok(page)
    }

    pub fn push(&mut self, id: EventNumber, text: Bytes) {
        self.pieces.push(text);
        self.last_id = Some(id);
    }

    /// One event is shared, not copied.
    pub fn into_text(mut self) -> Option<Bytes> {
        match self.pieces.len() {
            0 | 1 => self.pieces.pop(),
            _ => Some(self.pieces.concat().into()),
        }
    }
}
