//! The MQTT topics under a node's prefix.

use menshen_access::GateId;
use percent_encoding::percent_encode_byte;

pub struct Topics<'a>(pub &'a str);

impl Topics<'_> {
    pub fn status(&self) -> String {
        format!("{}/status", self.0)
    }

    /// `leaf` is `event` or `state`. What has a meaning in a topic is percent-encoded.
    pub fn of_gate(&self, gate: &GateId, leaf: &str) -> String {
        let level = gate.as_str().chars().map(|c| match c {
            '/' | '+' | '#' | '%' => percent_encode_byte(c as u8).to_owned(),
            _ => c.to_string(),
        });
        format!("{}/gates/{}/{leaf}", self.0, String::from_iter(level))
    }
}
