//! Reads what routing and limits need from a request's JSON, and edits it in place. Every byte that
//! is not edited reaches the origin as the client wrote it.

use std::borrow::Cow;
use std::fmt;
use std::hash::Hasher;
use std::ops::Range;

use bytes::Bytes;
use proxy_config::{MAX_MODEL_NAME, is_model_name};
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::estimate::prompt_tokens;

const MEMBERS: [&str; 19] = [
    "model",
    "stream",
    "stream_options",
    "background",
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "n",
    "prompt_cache_key",
    "messages",
    "system",
    "instructions",
    "input",
    "prompt",
    "tools",
    "fallbacks",
    "models",
    "previous_response_id",
    "conversation",
];
const MAX_STREAM_OPTIONS: usize = 4 << 10;
/// How much of each opening message tells one conversation from another.
const HASHED_BYTES: usize = 4 << 10;
/// How many messages, and parts of each, are looked at for that.
const HASHED_ITEMS: usize = 8;

#[derive(Debug, Default)]
pub struct Prompt {
    pub model: Option<String>,
    /// Those of its tools and fallbacks. One that cannot be told is `*`.
    pub other_models: Vec<String>,
    /// The id of the stored response or conversation that it continues.
    pub continues: Option<String>,
    /// Whether it needs that, a file or anything else that one account has stored.
    pub cites_stored: bool,
    pub is_stream: bool,
    /// The provider answers at once and generates afterwards, so no tokens are seen.
    pub is_background: bool,
    /// Over all choices, if the request sets a limit.
    pub max_output: Option<u64>,
    pub estimated_input: u64,
    model_span: Range<usize>,
    /// What to replace, and with what, to ask for usage. `None` if the client has asked already.
    usage_edit: Option<(Range<usize>, String)>,
}

impl Prompt {
    /// Feeds `conversation` what stays the same from one turn to the next. The error is for the
    /// client, and quotes nothing from the body.
    pub fn parse(body: &[u8], conversation: &mut impl Hasher) -> Result<Self, String> {
        let members: Members = serde_json::from_slice(body).map_err(|error| {
            match body.trim_ascii_start().starts_with(b"{") {
                true => format!("the body is not valid JSON: {error}"),
                false => "the body is not a JSON object".to_owned(),
            }
        })?;
        let span = |value: &RawValue| {
            let start = value.get().as_ptr().addr() - body.as_ptr().addr();
            start..start + value.get().len()
        };
        let model = members.read::<String>("model");
        if members.get("model").is_some() && !model.as_deref().is_some_and(is_model_name) {
            return Err(format!("model must be text of 1 to {MAX_MODEL_NAME} bytes"));
        }
        let limits = ["max_completion_tokens", "max_output_tokens", "max_tokens"];
        let max_output = limits.iter().filter_map(|it| members.read::<u32>(it)).max();
        let choices = members.read::<u8>("n").unwrap_or(1).max(1);
        let texts = [
            "messages",
            "system",
            "instructions",
            "input",
            "prompt",
            "tools",
        ];
        let texts = texts.iter().filter_map(|name| members.get(name));
        members.hash_conversation(conversation);
        let continues = members.continues();
        let cites = |name: &&str| memchr::memmem::find(body, name.as_bytes()).is_some();
        Ok(Self {
            cites_stored: continues.is_some()
                || ["file_id\"", "\"vector_store_ids\""].iter().any(cites),
            continues,
            other_models: members.other_models(),
            is_stream: members.read("stream") == Some(true),
            is_background: members
                .get("background")
                .is_some_and(|it| it.get() != "false"),
            max_output: max_output.map(|each| u64::from(each) * u64::from(choices)),
            estimated_input: texts.map(|text| prompt_tokens(text.get())).sum(),
            model_span: members.get("model").map(span).unwrap_or_default(),
            usage_edit: match members.raw("stream_options") {
                Some(options) => with_usage(options.get()).map(|text| (span(options), text)),
                None => members.raw("stream").map(span).map(|Range { end, .. }| {
                    (
                        end..end,
                        r#","stream_options":{"include_usage":true}"#.into(),
                    )
                }),
            },
            model,
        })
    }

    /// Whether a chat stream would end without its token counts.
    pub fn omits_usage(&self) -> bool {
        self.is_stream && self.usage_edit.is_some()
    }

    /// The parts of the edited body, which share the memory of `body`.
    pub fn edit(&self, body: &Bytes, model: Option<&str>, ask_usage: bool) -> Vec<Bytes> {
        let renamed = model.map(|name| (self.model_span.clone(), Value::from(name).to_string()));
        let asked = self.usage_edit.clone().filter(|_| ask_usage);
        let mut edits = Vec::from_iter(renamed.into_iter().chain(asked));
        edits.sort_by_key(|(span, _)| span.start);
        let (mut parts, mut copied) = (Vec::new(), 0);
        for (span, text) in edits {
            parts.extend([body.slice(copied..span.start), text.into()]);
            copied = span.end;
        }
        parts.push(body.slice(copied..));
        parts
    }
}

/// `None` if the options ask for usage already, or are not ours to repair.
fn with_usage(options: &str) -> Option<String> {
    let options = Some(options).filter(|it| it.len() <= MAX_STREAM_OPTIONS)?;
    let options: Option<Map<String, Value>> = serde_json::from_str(options).ok()?;
    let mut options = options.unwrap_or_default();
    let before = options.insert("include_usage".into(), true.into());
    (before != Some(true.into())).then(|| Value::Object(options).to_string())
}

/// The top-level members that matter, in the order of [`MEMBERS`].
#[derive(Default)]
struct Members<'a>([Option<&'a RawValue>; MEMBERS.len()]);

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow, default)]
    role: Cow<'a, str>,
    #[serde(alias = "text")]
    content: Option<&'a RawValue>,
}

impl<'a> Members<'a> {
    fn raw(&self, name: &str) -> Option<&'a RawValue> {
        self.0[MEMBERS.iter().position(|it| *it == name)?]
    }

    fn get(&self, name: &str) -> Option<&'a RawValue> {
        self.raw(name).filter(|value| value.get() != "null")
    }

    fn read<T: Deserialize<'a>>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.get(name)?.get()).ok()
    }

    fn continues(&self) -> Option<String> {
        #[derive(Deserialize)]
        struct Conversation {
            id: String,
        }
        let id = self
            .read("previous_response_id")
            .or_else(|| self.read("conversation"));
        id.or_else(|| Some(self.read::<Conversation>("conversation")?.id))
    }

    /// Anthropic's advisor tool and `fallbacks`, OpenAI's image tool and OpenRouter's `models`.
    fn other_models(&self) -> Vec<String> {
        #[derive(Deserialize)]
        struct Item {
            model: Option<String>,
        }
        let of_items = |name| {
            Some(
                self.read::<Vec<Item>>(name)?
                    .into_iter()
                    .filter_map(|it| it.model)
                    .collect(),
            )
        };
        let lists = ["tools", "fallbacks", "models"]
            .into_iter()
            .filter(|name| self.get(name).is_some());
        let models = lists.map(|name| of_items(name).or_else(|| self.read::<Vec<String>>(name)));
        models
            .flat_map(|it| it.unwrap_or_else(|| vec!["*".into()]))
            .collect()
    }

    /// Only text is hashed, since clients move their `cache_control` marks with every turn.
    fn hash_conversation(&self, hasher: &mut impl Hasher) {
        let mut hash = |text: &RawValue| {
            let text = text.get().as_bytes();
            hasher.write(&text[..text.len().min(HASHED_BYTES)]);
        };
        if let Some(key) = self.get("prompt_cache_key") {
            return hash(key);
        }
        for message in self.read::<Opening>("messages").unwrap_or_default().0 {
            match message.content {
                Some(parts) if parts.get().starts_with('[') => {
                    let Opening(parts) = serde_json::from_str(parts.get()).unwrap_or_default();
                    parts.iter().filter_map(|it| it.content).for_each(&mut hash);
                }
                text => text.into_iter().for_each(&mut hash),
            }
            if message.role == "user" {
                break;
            }
        }
    }
}

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("an object")
    }

    /// Servers differ in which of two such members they take, and in whether case matters. Either
    /// would let a request show us one model and the origin another.
    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = map.next_entry::<String, _>()? {
            let known = MEMBERS.iter().position(|it| it.eq_ignore_ascii_case(&name));
            if let Some(index) = known
                && (MEMBERS[index] != name || self.0[index].replace(value).is_some())
            {
                let name = MEMBERS[index];
                return Err(Error::custom(format!(
                    "{name} must appear once, in lower case"
                )));
            }
        }
        Ok(self)
    }
}

/// The first few items of a list of messages or parts.
#[derive(Default)]
struct Opening<'a>(Vec<Message<'a>>);

impl<'de> Deserialize<'de> for Opening<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for Opening<'de> {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<&RawValue>()? {
            if self.0.len() < HASHED_ITEMS {
                self.0.extend(serde_json::from_str(item.get()).ok());
            }
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use std::hash::DefaultHasher;

    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn parse(body: &str) -> Result<(Prompt, u64), String> {
        let mut hasher = DefaultHasher::new();
        Prompt::parse(body.as_bytes(), &mut hasher).map(|it| (it, hasher.finish()))
    }

    #[test]
    fn a_second_spelling_of_the_model_is_refused() {
        for body in [
            r#"{"model":"a","model":"b"}"#,
            r#"{"model":"a","MODEL":"b"}"#,
            r#"{"model":"a","mod\u0065l":"b"}"#,
        ] {
            assert!(parse(body).unwrap_err().contains("model must appear once"));
        }
    }

    #[test]
    fn a_conversation_keeps_its_hash_as_it_grows_and_its_cache_marks_move() {
        let hash = |messages| {
            parse(&json!({ "messages": messages }).to_string())
                .unwrap()
                .1
        };
        let marked = json!([{ "type": "text", "text": "Hi", "cache_control": {} }]);
        let turn = |role, content: Value| json!({ "role": role, "content": content });

        let first = hash(json!([turn("user", marked.clone())]));

        let later = [
            turn("user", "Hi".into()),
            turn("assistant", "Yes?".into()),
            turn("user", marked),
        ];
        assert_eq!(hash(json!(later)), first);
        assert_ne!(hash(json!([turn("user", "Ho".into())])), first);
    }

    #[test]
    fn an_image_is_estimated_by_count_and_text_by_length() {
        let estimate = |text: String| {
            parse(&json!({ "input": text }).to_string())
                .unwrap()
                .0
                .estimated_input
        };
        assert_eq!(estimate("word".repeat(5000)), 5000);
        assert_eq!(estimate("门神".repeat(50)), 100);
        assert_eq!(
            estimate(format!("data:image/png;base64,{}", "iVB0".repeat(500_000))),
            1000
        );
    }

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn an_edit_changes_the_model_and_the_options_and_nothing_else(
            members in Just(vec![r#""model" : "a\"b""#, r#""stream":true"#, r#""x":{"model":1}"#]).prop_shuffle(),
            options in r#"(,"stream_options": (null|\{\}|\{"include_usage":(true|false),"y":2\}))?"#,
            name in "\\PC{1,8}",
        ) {
            let body = Bytes::from(format!(" {{{}{options}}} ", members.join(" , ")));
            let (prompt, _) = parse(str::from_utf8(&body).unwrap()).unwrap();

            let edited = prompt.edit(&body, Some(&name), true).concat();

            let mut expected: Value = serde_json::from_slice(&body).unwrap();
            prop_assert_eq!(prompt.omits_usage(), expected["stream_options"]["include_usage"] != true);
            expected["model"] = name.into();
            expected["stream_options"]["include_usage"] = true.into();
            prop_assert_eq!(serde_json::from_slice::<Value>(&edited).unwrap(), expected);
            prop_assert_eq!(prompt.edit(&body, None, false).concat(), body);
        }
    }
}
