//! An event as other systems get it.

use menshen_gate_server::PublishedEvent;
use menshen_store::Event;
use serde_json::{Value, json};

/// It is the same at every try, so that a receiver can drop a repeat.
pub fn message_id(event: &Event) -> String {
    format!("evt_{}", hex::encode(event.id))
}

/// As a subscriber sees it, with its id in the event feed.
pub fn data(event: &Event) -> Value {
    let mut data = json!(PublishedEvent::from_event(event, false));
    data["id"] = event.number.0.to_string().into();
    data
}
