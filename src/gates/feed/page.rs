//! A run of events as the text of an event stream.

use bytes::Bytes;
use serde_json::json;

use crate::gates::answer::{Published, json};
use crate::store::{Db, Event, EventFilter, EventNumber, Reason, StoreError};

pub struct Page {
    pieces: Vec<Bytes>,
    /// The id of its last piece.
    pub last_id: Option<EventNumber>,
    /// Everything up to here is in it or was filtered out.
    pub through: EventNumber,
    /// Nothing is known to follow it.
    pub is_last: bool,
}

pub fn encode(event: &Event, with_ran: bool) -> Bytes {
    message(
        event.number,
        match event.reason {
            Reason::GateQuiet | Reason::RepeatedSpoofs => event.reason.as_str(),
            _ => "decision",
        },
        &json(&Published::of(event, with_ran)),
    )
}

fn message(id: EventNumber, kind: &str, data: &str) -> Bytes {
    format!("id: {}\nevent: {kind}\ndata: {data}\n\n", id.0).into()
}

impl Page {
    /// Events taken at a time, which is all the memory that a stalled subscriber holds.
    pub const EVENTS: usize = 128;

    pub fn after(place: EventNumber) -> Self {
        Self {
            pieces: Vec::new(),
            last_id: None,
            through: place,
            is_last: true,
        }
    }

    pub fn read(
        db: &Db,
        place: EventNumber,
        filter: &EventFilter,
        with_ran: bool,
    ) -> Result<Self, StoreError> {
        let (kept, mut page) = (db.kept_events()?, Self::after(place));
        // An id beyond the last is from another store, or from before a restore.
        let known = (kept.expired..=kept.last).contains(&place);
        let after = if known { place } else { kept.expired };
        if !known {
            let reason = if place < after {
                "expired"
            } else {
                "unknown_id"
            };
            page.push(
                after,
                message(after, "gap", &json!({ "reason": reason }).to_string()),
            );
        }
        page.through = (kept.last).min(EventNumber(after.0.saturating_add(Self::EVENTS as i64)));
        page.is_last = page.through == kept.last;
        for event in db.events(after, page.through, filter)? {
            page.push(event.number, encode(&event, with_ran));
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
