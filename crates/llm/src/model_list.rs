//! The list of models, in one form that both OpenAI's and Anthropic's SDKs read.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ModelEntry {
    pub id: String,
    /// Whatever else the origin says of it.
    #[serde(flatten)]
    details: Map<String, Value>,
}

impl ModelEntry {
    pub fn named(id: String) -> Self {
        Self {
            id,
            details: Map::new(),
        }
    }

    /// Adds the members that either SDK requires.
    pub fn render(mut self) -> Value {
        for (name, value) in [
            ("object", json!("model")),
            ("created", json!(0)),
            ("owned_by", json!("system")),
            ("type", json!("model")),
            ("display_name", json!(self.id)),
            ("created_at", json!(Timestamp::UNIX_EPOCH)),
        ] {
            self.details.entry(name).or_insert(value);
        }
        json!(self)
    }
}

pub fn parse_model_list(json: &[u8]) -> Option<Vec<ModelEntry>> {
    #[derive(Deserialize)]
    struct List {
        data: Vec<ModelEntry>,
    }
    serde_json::from_slice(json).ok().map(|List { data }| data)
}

pub fn render_model_list(models: Vec<ModelEntry>) -> Value {
    let [first, last] = [models.first(), models.last()].map(|it| it.map(|it| it.id.clone()));
    let data = Vec::from_iter(models.into_iter().map(ModelEntry::render));
    json!({ "object": "list", "data": data, "has_more": false, "first_id": first, "last_id": last })
}
