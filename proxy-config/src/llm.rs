//! The settings of a route in front of an LLM API, and the models that each of its origins has.

use toml::de::DeValue;
use wildmatch::WildMatch;

use crate::InvalidValue;
use crate::section::Section;
use crate::value::{Value, quoted};

pub(crate) const PAGE: &str = "llm.md";
pub const MAX_MODEL_NAME: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Llm {
    /// `None` asks only for keys that have a token limit.
    pub include_usage: Option<bool>,
    /// Whether a conversation stays on one origin. A `balance` that is written out replaces this.
    pub affinity: bool,
}

impl Llm {
    pub(crate) fn read(route: &mut Section<'_>) -> Option<Self> {
        let is_llm = route
            .key("llm", "Counts tokens, and chooses origins by model.")
            .doc_link(PAGE)
            .get_or(false);
        let include_usage = route
            .key(
                "include_usage",
                "Asks for the token counts of a chat stream whose client did not.",
            )
            .describe_default("For keys with token limits")
            .doc_link("llm.md#tokens")
            .get();
        if include_usage.is_some() && !is_llm {
            route.reject("include_usage", "it needs llm = true", "add that");
        }
        is_llm.then(|| Self {
            include_usage,
            affinity: !route.has("balance"),
        })
    }
}

/// A model's name, in which `*` stands for any text and `?` for one character.
#[derive(Debug, Clone, PartialEq)]
pub struct ModelPattern(WildMatch);

impl ModelPattern {
    pub fn new(text: &str) -> Result<Self, InvalidValue> {
        let text = text.trim();
        match is_model_name(text) {
            true => Ok(Self(WildMatch::new(text))),
            false => Err(InvalidValue::new(
                format!("{text:?} cannot name a model"),
                format!("use 1 to {MAX_MODEL_NAME} characters, like \"gpt-*\""),
            )),
        }
    }

    pub fn matches(&self, model: &str) -> bool {
        self.0.matches(model)
    }

    /// The one name that it matches, if it has no wildcard.
    pub fn exact(&self) -> Option<String> {
        Some(self.0.pattern()).filter(|text| !text.contains(['*', '?']))
    }
}

impl Value for ModelPattern {
    const EXAMPLE: &str = "\"gpt-*\"";

    fn read(value: &DeValue<'_>) -> Result<Self, InvalidValue> {
        Self::new(quoted::<Self>("a model's name", value)?)
    }
}

pub fn is_model_name(text: &str) -> bool {
    (1..=MAX_MODEL_NAME).contains(&text.len()) && !text.contains(char::is_control)
}

/// The models of one origin. With neither patterns nor names, it has every model.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct OriginModels {
    pub patterns: Vec<ModelPattern>,
    /// The name that clients use, and the origin's own.
    pub names: Vec<(String, String)>,
}

impl OriginModels {
    pub fn has_all(&self) -> bool {
        self.patterns.is_empty() && self.names.is_empty()
    }

    pub fn has(&self, model: &str) -> bool {
        self.has_all()
            || self.own_name(model).is_some()
            || self.patterns.iter().any(|it| it.matches(model))
    }

    pub(crate) fn are_all_claude(&self) -> bool {
        let patterns = self.patterns.iter().map(|it| it.0.pattern());
        (patterns.chain(self.names.iter().map(|(_, own)| own.clone())))
            .all(|it| it.starts_with("claude"))
    }

    pub fn own_name(&self, model: &str) -> Option<&str> {
        let found = self.names.iter().find(|(public, _)| public == model);
        found.map(|(_, own)| &**own)
    }

    /// The models that the config spells out in full.
    pub fn listed(&self) -> impl Iterator<Item = String> {
        let renamed = self.names.iter().map(|(public, _)| public.clone());
        renamed.chain(self.patterns.iter().filter_map(ModelPattern::exact))
    }

    /// Whether only the origin can say which models it has.
    pub fn is_open_ended(&self) -> bool {
        self.has_all() || self.patterns.iter().any(|it| it.exact().is_none())
    }

    pub(crate) fn read(origin: &mut Section<'_>) -> Self {
        let patterns = origin
            .key("models", "The models that it has; `*` matches any text.")
            .describe_default("All")
            .doc_link("llm.md#models")
            .list();
        let names = origin
            .key("model_names", "Its own name for each of these models.")
            .doc_link("llm.md#models")
            .entries("{ \"gpt-4o\" = \"our-deployment\" }", |public, own, _| {
                let advice = "put a name with a dot in quotes, like \"gpt-4.1\" = \"ours\"";
                let own = own.as_str().filter(|own| is_model_name(own));
                let own = own.filter(|_| is_model_name(public));
                let problem = format!("{public} has no model's name as its value");
                let own = own.ok_or_else(|| InvalidValue::new(problem, advice))?;
                Ok((public.to_owned(), own.to_owned()))
            });
        Self { patterns, names }
    }
}
