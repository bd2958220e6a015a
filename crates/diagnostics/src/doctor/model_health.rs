//! How each model is doing at each origin.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::TokenUsage;
use crate::history::generations::GenerationLine;

#[derive(Clone, Serialize, Deserialize, utoipa::ToSchema)]
pub struct ModelHealth {
    pub model: String,
    pub origin: String,
    #[serde(flatten)]
    pub usage: TokenUsage,
}

/// The busiest first.
pub fn gather(lines: &[GenerationLine]) -> Vec<ModelHealth> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for line in lines {
        groups
            .entry((&line.labels.model, &line.labels.origin))
            .or_default()
            .push(line);
    }
    let mut all = Vec::from_iter(
        groups
            .into_iter()
            .map(|((model, origin), lines)| ModelHealth {
                model: model.clone(),
                origin: origin.clone(),
                usage: TokenUsage::sum(lines),
            }),
    );
    all.sort_by_key(|it| Reverse(it.usage.generations + it.usage.failed_over));
    all
}
