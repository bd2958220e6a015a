//! Removes the usage chunk from a chat stream whose client did not ask for it. That chunk has no
//! choices, and so would break a client that reads `choices[0]`.

use bytes::Bytes;

use crate::AnswerScanner;

/// A longer event is not the usage chunk, so it is passed on unfinished.
const MAX_HELD: usize = 16 << 10;

#[derive(Default)]
pub struct UsageFilter {
    /// The unfinished event.
    held: Vec<u8>,
    is_passing: bool,
}

impl UsageFilter {
    /// Feeds the scanner, and returns what to send on.
    pub fn feed(&mut self, scanner: &mut AnswerScanner, bytes: &[u8]) -> Bytes {
        let (mut out, mut event_start) = (std::mem::take(&mut self.held), 0);
        out.reserve(bytes.len());
        scanner.feed_and_watch(bytes, |token, is_usage_only| {
            out.extend_from_slice(token.text());
            if let Some(is_usage_only) = is_usage_only {
                if !std::mem::take(&mut self.is_passing) && is_usage_only {
                    out.truncate(event_start);
                }
                event_start = out.len();
            }
        });
        self.is_passing |= out.len() - event_start > MAX_HELD;
        if !self.is_passing {
            self.held.extend(out.drain(event_start..));
        }
        out.into()
    }

    /// What is left when the stream ends inside an event.
    pub fn finish(self) -> Bytes {
        self.held.into()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn only_the_chunk_without_choices_is_removed(size in 0..40_000usize, step in 1..3000usize) {
            let usage = r#""usage":{"prompt_tokens":3,"completion_tokens":2}"#;
            let before = format!(":\n\ndata: {{\"choices\":[{{\"text\":\"{}\"}}],{usage}}}\n\n", "x".repeat(size));
            let stream = format!("{before}data: {{\"choices\":[],{usage}}}\n\ndata: [DONE]\n");
            let (mut filter, mut scanner) = (UsageFilter::default(), AnswerScanner::new(true));

            let mut sent = Vec::from_iter(stream.as_bytes().chunks(step).map(|it| filter.feed(&mut scanner, it)));
            sent.push(filter.finish());

            prop_assert!(sent.concat() == (before + "data: [DONE]\n").as_bytes());
            prop_assert_eq!(scanner.finish(0).total(), 5);
        }
    }
}
