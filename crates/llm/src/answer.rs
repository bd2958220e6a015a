//! Follows an answer, streamed or not, for its first token, its end and its token counts.

use menshen_exchange::Tokens;
use menshen_exchange::sse::{Field, Lexer, Token};
use serde::Deserialize;

use crate::json_scanner::{Document, EventType, JsonScanner};

const DONE: &[u8] = b"[DONE]";

pub struct AnswerScanner {
    /// `None` for an answer that is one JSON document.
    lexer: Option<Lexer>,
    events: Events,
}

/// Reads a stream's events from its tokens.
#[derive(Default)]
pub(crate) struct Events {
    json: JsonScanner,
    /// How much of `[DONE]` the event's data has matched. `None` once it differs.
    done_matched: Option<usize>,
    has_data: bool,
    has_event: bool,
    has_token: bool,
    has_begun: bool,
    has_ended: bool,
    is_closed: bool,
    has_failed: bool,
    estimated_output: u64,
    reported: Usage,
    /// Whether the reported output is the final count.
    is_output_final: bool,
}

/// Every spelling of the four APIs. A count that does not fit is no real one.
#[derive(Default, Deserialize)]
struct Usage {
    prompt_tokens: Option<u32>,
    completion_tokens: Option<u32>,
    total_tokens: Option<u32>,
    input_tokens: Option<u32>,
    output_tokens: Option<u32>,
    prompt_tokens_details: Option<InputDetails>,
    input_tokens_details: Option<InputDetails>,
    cache_read_input_tokens: Option<u32>,
    cache_creation_input_tokens: Option<u32>,
    iterations: Option<Vec<Iteration>>,
}

/// One of the steps of Anthropic's answer.
#[derive(Deserialize)]
struct Iteration {
    r#type: Option<String>,
    input_tokens: Option<u32>,
    output_tokens: Option<u32>,
    cache_read_input_tokens: Option<u32>,
    cache_creation_input_tokens: Option<u32>,
}

#[derive(Default, Clone, Copy, Deserialize)]
struct InputDetails {
    cached_tokens: Option<u32>,
    cache_write_tokens: Option<u32>,
}

impl Usage {
    /// Streams report running totals, and a later event may leave some out.
    fn update(&mut self, later: Self) {
        macro_rules! update {
            ($($field:ident)+) => { *self = Self { $($field: later.$field.or(self.$field.take())),+ } };
        }
        update!(prompt_tokens completion_tokens total_tokens input_tokens output_tokens
            prompt_tokens_details input_tokens_details cache_read_input_tokens cache_creation_input_tokens iterations);
    }

    /// Sums over the steps that the answer's own counts leave out.
    fn uncounted(&self, field: fn(&Iteration) -> Option<u32>) -> u64 {
        let steps = self.iterations.iter().flatten();
        let apart = steps
            .filter(|it| matches!(it.r#type.as_deref(), Some("compaction" | "advisor_message")));
        apart.filter_map(field).map(u64::from).sum()
    }

    fn output(&self) -> Option<u32> {
        // Embeddings report only the prompt and the total.
        let rest = || self.total_tokens?.checked_sub(self.prompt_tokens?);
        self.completion_tokens.or(self.output_tokens).or_else(rest)
    }
}

impl Events {
    /// At the end of an event, returns whether it held usage and nothing for the user.
    #[inline]
    pub fn read(&mut self, token: Token<'_>) -> Option<bool> {
        match token {
            Token::Name(Field::Data, _) if !self.has_data => {
                (self.has_data, self.done_matched) = (true, Some(0));
            }
            Token::Value(Field::Data, bytes) => {
                self.done_matched = self.done_matched.and_then(|at| {
                    let bytes = bytes.trim_ascii();
                    DONE[at..].starts_with(bytes).then_some(at + bytes.len())
                });
                self.json.feed(bytes);
            }
            Token::Blank => return Some(std::mem::take(&mut self.has_data) && self.end_event()),
            _ => {}
        }
        None
    }

    fn end_event(&mut self) -> bool {
        let event = self.json.finish();
        // Events with a type repeat the whole text when a part of it is done.
        let text = match event.kind {
            EventType::Absent => event.text,
            _ => event.delta,
        };
        self.has_event = true;
        self.has_begun |= event.kind == EventType::PartStart;
        self.has_token |= text.tokens() > 0;
        self.estimated_output += text.tokens();
        self.has_failed |= event.kind == EventType::Error;
        self.is_closed |= event.kind == EventType::Last || self.done_matched == Some(DONE.len());
        self.has_ended |= self.is_closed || event.has_finish_reason;
        // Some servers send a running count with every chunk.
        self.is_output_final &= text.tokens() == 0;
        self.read_usage(&event) && event.kind == EventType::Absent && !event.has_choice
    }

    fn read_usage(&mut self, document: &Document) -> bool {
        let usage = Some(&document.usage).filter(|it| !it.is_empty());
        let Some(usage) = usage.and_then(|it| serde_json::from_slice::<Usage>(it).ok()) else {
            return false;
        };
        self.is_output_final |=
            usage.output().is_some() && document.kind != EventType::MessageStart;
        self.reported.update(usage);
        true
    }
}

impl AnswerScanner {
    pub fn new(is_stream: bool) -> Self {
        Self {
            lexer: is_stream.then(Lexer::default),
            events: Events::default(),
        }
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.feed_and_watch(bytes, |_, _| {});
    }

    /// `watch` gets each token of a stream, with what [`Events::read`] made of it.
    pub(crate) fn feed_and_watch(
        &mut self,
        bytes: &[u8],
        mut watch: impl FnMut(Token<'_>, Option<bool>),
    ) {
        match &mut self.lexer {
            Some(lexer) => lexer.feed(bytes, |token| watch(token, self.events.read(token))),
            None => self.events.json.feed(bytes),
        }
    }

    /// Whether any event has arrived. A comment is none.
    pub fn has_event(&self) -> bool {
        self.events.has_event
    }

    /// Whether text, reasoning or a tool's arguments have arrived.
    pub fn has_token(&self) -> bool {
        self.events.has_token
    }

    /// Whether the model is at work, although it may show nothing yet.
    pub fn has_begun(&self) -> bool {
        self.events.has_begun
    }

    /// Whether the stream's very last event has arrived, so that no usage can follow.
    pub fn is_closed(&self) -> bool {
        self.events.is_closed
    }

    /// Whether the stream has said that the text is complete.
    pub fn has_ended(&self) -> bool {
        self.events.has_ended
    }

    /// Whether a stream has sent text, but neither an end nor final counts.
    pub fn is_cut_short(&self) -> bool {
        self.events.has_token && !self.events.has_ended && !self.events.is_output_final
    }

    /// Whether the provider has reported all of the output.
    pub fn is_output_final(&self) -> bool {
        self.events.is_output_final
    }

    /// Whether the stream has reported an error.
    pub fn has_failed(&self) -> bool {
        self.events.has_failed
    }

    /// Call this once, when no more will be fed. What the provider has not reported is estimated.
    pub fn finish(&mut self, estimated_input: u64) -> Tokens {
        let events = &mut self.events;
        if self.lexer.is_some() {
            events.read(Token::Blank);
        } else {
            let document = events.json.finish();
            events.estimated_output = document.text.tokens();
            events.read_usage(&document);
        }
        let (usage, count) = (&events.reported, |it: Option<u32>| it.map_or(0, u64::from));
        let details = usage.prompt_tokens_details.or(usage.input_tokens_details);
        let details = details.unwrap_or_default();
        // Anthropic's count leaves out what its cache held or took. OpenAI's includes it.
        let apart = count(usage.cache_read_input_tokens) + count(usage.cache_creation_input_tokens);
        let input = (usage.prompt_tokens.map(u64::from))
            .or(usage.input_tokens.map(|it| u64::from(it) + apart));
        let guessed_output = match events.is_output_final {
            true => 0,
            false => events
                .estimated_output
                .saturating_sub(count(usage.output())),
        };
        let read = usage.uncounted(|it| it.cache_read_input_tokens);
        let written = usage.uncounted(|it| it.cache_creation_input_tokens);
        Tokens {
            input: input.unwrap_or(estimated_input)
                + usage.uncounted(|it| it.input_tokens)
                + read
                + written,
            output: count(usage.output()) + usage.uncounted(|it| it.output_tokens) + guessed_output,
            cached: count(details.cached_tokens.or(usage.cache_read_input_tokens)) + read,
            cache_write: count(
                details
                    .cache_write_tokens
                    .or(usage.cache_creation_input_tokens),
            ) + written,
            estimated: input.map_or(estimated_input, |_| 0) + guessed_output,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    fn scan(is_stream: bool, text: &str, step: usize) -> (Tokens, AnswerScanner) {
        let mut scanner = AnswerScanner::new(is_stream);
        text.as_bytes().chunks(step).for_each(|it| scanner.feed(it));
        (scanner.finish(50), scanner)
    }

    fn stream(events: &[Value]) -> String {
        let event = |data| format!(": \"{{\r\nevent: x\r\ndata: {data}\r\n\r\n");
        events.iter().map(event).collect()
    }

    fn tokens([input, output, cached, cache_write, estimated]: [u64; 5]) -> Tokens {
        Tokens {
            input,
            output,
            cached,
            cache_write,
            estimated,
        }
    }

    fn anthropic(text: &str) -> [Value; 4] {
        let usage = json!({ "input_tokens": 5, "output_tokens": 1, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 2 });
        [
            json!({ "type": "message_start", "message": { "content": [], "usage": usage } }),
            json!({ "type": "content_block_delta", "delta": { "type": "text_delta", "text": text } }),
            json!({ "type": "message_delta", "usage": { "output_tokens": 7, "input_tokens": null } }),
            json!({ "type": "message_stop" }),
        ]
    }

    #[test]
    fn a_stream_that_is_cut_keeps_the_figures_it_had_and_marks_the_rest() {
        let (found, scanner) = scan(true, &stream(&anthropic("twelve bytes")[..2]), 3);
        assert_eq!(found, tokens([27, 3, 20, 2, 2]));
        assert!(scanner.has_token() && !scanner.has_ended());

        let chunk = json!({ "choices": [{ "delta": { "content": "a" } }], "usage": null });
        let (found, scanner) = scan(
            true,
            &(stream(&[chunk.clone(), chunk]) + "data: [DONE]\n\n"),
            2,
        );
        assert_eq!(found, tokens([50, 2, 0, 0, 52]));
        assert!(scanner.has_ended());
    }

    #[test]
    fn compaction_and_an_advisor_are_added_and_the_answers_own_steps_are_not() {
        let step = |kind, input| json!({ "type": kind, "input_tokens": input, "output_tokens": 100, "cache_read_input_tokens": 1 });
        let mut steps = vec![step("compaction", 1000), step("advisor_message", 500)];
        steps.extend(vec![step("message", 10); 200]);
        let usage = json!({ "input_tokens": 10, "output_tokens": 5, "iterations": steps });

        let (found, _) = scan(false, &json!({ "usage": usage }).to_string(), 7);

        assert_eq!(found, tokens([1512, 205, 2, 0, 0]));
    }

    #[test]
    fn a_role_or_a_ping_is_no_token_and_an_error_is_noticed() {
        let role = json!({ "choices": [{ "delta": { "role": "assistant", "content": "" } }], "error": null });
        let created =
            json!({ "type": "response.created", "response": { "tools": [{ "text": "x" }] } });
        let (_, scanner) = scan(
            true,
            &stream(&[role, created, json!({ "type": "ping" })]),
            5,
        );
        assert!(scanner.has_event() && !scanner.has_token() && !scanner.has_failed());
        assert!(!scanner.has_begun());
        let thinking =
            json!({ "type": "response.output_item.added", "item": { "type": "reasoning" } });
        assert!(scan(true, &stream(&[thinking]), 5).1.has_begun());

        let (_, scanner) = scan(
            true,
            &stream(&[json!({ "error": { "message": "busy" } })]),
            5,
        );
        assert!(scanner.has_failed());
    }

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn the_providers_figures_are_found_in_any_split_whatever_the_model_wrote(
            text in r#"("usage":\{"output_tokens":9\}|\\|"|\{|\}|门|\n|data: ){1,8}"#,
            step in 1..40usize,
        ) {
            let decoy = json!({ "usage": { "input_tokens": 999, "output_tokens": 999 } });
            let chat = json!({ "prompt_tokens": 27, "completion_tokens": 7, "prompt_tokens_details": { "cached_tokens": 20 } });
            let responses = json!({ "input_tokens": 27, "output_tokens": 7, "input_tokens_details": { "cached_tokens": 20 } });
            let answers = [
                (true, stream(&anthropic(&text)), [27, 7, 20, 2, 0]),
                (true, stream(&[json!({ "choices": [{ "delta": { "content": text } }] }), json!({ "choices": [], "usage": chat })]), [27, 7, 20, 0, 0]),
                (true, stream(&[json!({ "type": "response.completed", "response": { "usage": responses, "x": decoy, "y": text } })]), [27, 7, 20, 0, 0]),
                (false, format!("{:#}", json!({ "a": text, "usage": chat, "z": [decoy] })), [27, 7, 20, 0, 0]),
                (false, json!({ "data": [0.5], "usage": { "prompt_tokens": 27, "total_tokens": 27 } }).to_string(), [27, 0, 0, 0, 0]),
            ];
            for (is_stream, answer, expected) in answers {
                prop_assert_eq!(scan(is_stream, &answer, step).0, tokens(expected), "{}", answer);
            }
        }

        #[test]
        fn no_bytes_make_it_panic(text in r#"(data:|\n|\{|\}|\[|\]|"|\\|:|,|"usage"|DONE|9|é){0,60}"#, step in 1..9usize) {
            for is_stream in [true, false] {
                prop_assert_eq!(scan(is_stream, &text, step).0.input, 50);
            }
        }
    }
}
