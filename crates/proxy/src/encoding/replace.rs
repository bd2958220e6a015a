//! Rewrites literal text in one pass, with the same result wherever the body's chunks break.

use std::sync::Arc;

use aho_corasick::{AhoCorasick, MatchKind};
use async_compression::core::util::WriteBuffer;
use aws_lc_rs::digest::{Context, SHA256};
use menshen_exchange::Failure;
use proxy_config::Replacement;

use super::chunker::Flush;
use super::filter_body::{Filter, Input};

pub struct Rules {
    /// Sorted by `from`.
    rules: Vec<Replacement>,
    finder: AhoCorasick,
    longest: usize,
}

impl Rules {
    pub fn new(rules: &[Replacement]) -> Self {
        let mut rules = rules.to_vec();
        rules.sort_by(|a, b| a.from.cmp(&b.from));
        let finder = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(rules.iter().map(|rule| &rule.from))
            .expect("the config's limits are far under the automaton's");
        Self {
            longest: finder.max_pattern_len(),
            finder,
            rules,
        }
    }

    /// Differs for any other rules, and is the same in every process.
    pub fn digest(&self) -> String {
        let mut digest = Context::new(&SHA256);
        for text in self.rules.iter().flat_map(|rule| [&rule.from, &rule.to]) {
            digest.update(&(text.len() as u64).to_be_bytes());
            digest.update(text.as_bytes());
        }
        hex::encode(&digest.finish().as_ref()[..16])
    }

    /// The first offset, from `start` on, where a match may begin that needs more input.
    fn partial_match_start(&self, text: &[u8], start: usize) -> usize {
        let may_grow = |at: &usize| {
            let tail = &text[*at..];
            let after = self
                .rules
                .partition_point(|rule| rule.from.as_bytes() <= tail);
            let rule = self.rules.get(after);
            rule.is_some_and(|rule| rule.from.as_bytes().starts_with(tail))
        };
        let nearest = start.max(text.len().saturating_sub(self.longest));
        (nearest..text.len()).find(may_grow).unwrap_or(text.len())
    }

    /// Returns how much of `text` it consumed, and whether that is all it can consume.
    fn apply(&self, text: &[u8], is_last: bool, output: &mut WriteBuffer<'_>) -> (usize, bool) {
        let undecided = |start| match is_last {
            true => text.len(),
            false => self.partial_match_start(text, start),
        };
        let (mut used, mut limit) = (0, undecided(0));
        for found in self.finder.find_iter(text) {
            if found.start() >= limit {
                break;
            }
            used += output.copy_unwritten_from(&mut Input::new(&text[used..found.start()]));
            let to = self.rules[found.pattern().as_usize()].to.as_bytes();
            if used < found.start() || to.len() > output.capacity() - output.written_len() {
                return (used, false);
            }
            output.copy_unwritten_from(&mut Input::new(to));
            used = found.end();
            if used > limit {
                limit = undecided(used);
            }
        }
        used += output.copy_unwritten_from(&mut Input::new(&text[used..limit]));
        (used, used == limit)
    }
}

pub struct Replacer {
    rules: Arc<Rules>,
    /// Between chunks, this holds only the start of a possible match.
    pending: Vec<u8>,
}

impl Replacer {
    pub fn new(rules: Arc<Rules>) -> Self {
        Self {
            rules,
            pending: Vec::new(),
        }
    }
}

impl Filter for Replacer {
    fn step(
        &mut self,
        input: &mut Input<'_>,
        flush: Flush,
        output: &mut WriteBuffer<'_>,
    ) -> Result<bool, Failure> {
        self.pending.extend_from_slice(input.unwritten());
        input.advance(input.unwritten().len());
        let (used, done) = self
            .rules
            .apply(&self.pending, flush == Flush::Finish, output);
        self.pending = self.pending[used..].to_vec();
        Ok(done)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    fn rules<T: ToString>(pairs: impl IntoIterator<Item = (T, T)>) -> Arc<Rules> {
        let rule = |(from, to): (T, T)| Replacement {
            from: from.to_string(),
            to: to.to_string(),
        };
        Arc::new(Rules::new(&pairs.into_iter().map(rule).collect::<Vec<_>>()))
    }

    /// Uses an output buffer so small that it is often full.
    fn feed(replacer: &mut Replacer, chunk: &[u8], flush: Flush) -> String {
        let (mut input, mut text) = (Input::new(chunk), String::new());
        loop {
            let mut scratch = [0; 5];
            let mut output = WriteBuffer::new_initialized(&mut scratch);
            let done = replacer.step(&mut input, flush, &mut output).unwrap();
            text += str::from_utf8(output.written()).unwrap();
            if done {
                return text;
            }
        }
    }

    fn by_definition(rules: &BTreeMap<String, String>, mut text: &str) -> String {
        let mut result = String::new();
        while !text.is_empty() {
            let matching = rules.iter().filter(|(from, _)| text.starts_with(*from));
            let longest = matching.max_by_key(|(from, _)| from.len());
            let (used, put) = longest.map_or((1, &text[..1]), |(from, to)| (from.len(), to));
            result += put;
            text = &text[used..];
        }
        result
    }

    #[test]
    fn only_the_start_of_a_possible_match_waits() {
        let mut replacer = Replacer::new(rules([("http://a", "A")]));
        assert_eq!(feed(&mut replacer, b"to http://a", Flush::Sync), "to A");
        assert_eq!(feed(&mut replacer, b" or htt", Flush::Sync), " or ");
        assert_eq!(feed(&mut replacer, b"\n\n", Flush::Sync), "htt\n\n");
    }

    #[test]
    fn the_digest_follows_the_rules_but_not_their_order() {
        let digest = |pairs: &[(&str, &str)]| rules(pairs.iter().copied()).digest();
        assert_eq!(
            digest(&[("a", "b"), ("c", "d")]),
            digest(&[("c", "d"), ("a", "b")])
        );
        assert_ne!(digest(&[("ab", "c")]), digest(&[("a", "bc")]));
    }

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn chunk_borders_change_nothing(
            pairs in prop::collection::btree_map("[ab]{1,5}", "[abX]{0,5}", 1..5),
            chunks in prop::collection::vec("[aabbc]{0,9}", 0..12),
        ) {
            let mut replacer = Replacer::new(rules(&pairs));
            let mut result = String::new();
            for chunk in &chunks {
                result += &feed(&mut replacer, chunk.as_bytes(), Flush::Sync);
                prop_assert!(replacer.pending.len() < 5);
            }
            result += &feed(&mut replacer, b"", Flush::Finish);

            prop_assert_eq!(result, by_definition(&pairs, &chunks.concat()));
        }
    }
}
