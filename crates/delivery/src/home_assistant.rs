//! The messages by which Home Assistant discovers each gate, as a device with a few entities.

use menshen_access::{Digest, GateId, Reason};
use proxy_config::{DECISIONS, Mqtt};
use serde_json::json;

use crate::topics::Topics;

/// A component, and an entity's id within its device.
type Entity = (&'static str, &'static str);

pub const DOOR: Entity = ("binary_sensor", "door");

/// A gate's id may have any character, and Home Assistant's ids may not.
fn device_id(node: &str, gate: &GateId) -> String {
    format!(
        "menshen_{}",
        hex::encode(&Digest::of([node.as_bytes(), gate.as_str().as_bytes()]).0[..8])
    )
}

pub fn topic(prefix: &str, node: &str, gate: &GateId, (component, entity): Entity) -> String {
    format!(
        "{prefix}/{component}/{}/{entity}/config",
        device_id(node, gate)
    )
}

/// Each entity's topic and payload.
pub fn entities(
    settings: &Mqtt,
    node: &str,
    gate: &GateId,
    has_contact: bool,
) -> Vec<(String, String)> {
    if settings.discovery.is_empty() {
        return Vec::new();
    }
    let (topics, id) = (Topics(&settings.topic), device_id(node, gate));
    let sensor = |name: &str, class: &str, value: &str| {
        let template = format!("{{{{ {value} }}}}");
        json!({ "name": name, "device_class": class, "state_topic": topics.of_gate(gate, "state"), "value_template": template })
    };
    let types = Vec::from_iter(DECISIONS.into_iter().chain(Reason::event_types().skip(1)));
    let mut all = vec![
        (
            ("event", "access"),
            json!({ "name": "Access", "state_topic": topics.of_gate(gate, "event"), "event_types": types }),
        ),
        (
            ("binary_sensor", "online"),
            sensor(
                "Online",
                "connectivity",
                "'ON' if value_json.online else 'OFF'",
            ),
        ),
        (
            ("binary_sensor", "alarm"),
            sensor(
                "Alarm",
                "safety",
                "None if not value_json.online else 'ON' if value_json.alarms else 'OFF'",
            ),
        ),
        (
            ("binary_sensor", "fault"),
            sensor(
                "Fault",
                "problem",
                "None if not value_json.online else 'ON' if value_json.failed else 'OFF'",
            ),
        ),
    ];
    if has_contact {
        all.push((
            DOOR,
            sensor(
                "Door",
                "door",
                "None if value_json.is_open is none else 'ON' if value_json.is_open else 'OFF'",
            ),
        ));
    }
    let each = all.into_iter().map(|(entity, mut config)| {
        config["unique_id"] = format!("{id}_{}", entity.1).into();
        config["availability_topic"] = topics.status().into();
        config["device"] = json!({ "identifiers": [id], "name": gate, "manufacturer": "Menshen", "model": "Gate" });
        (topic(&settings.discovery, node, gate, entity), config.to_string())
    });
    each.collect()
}
