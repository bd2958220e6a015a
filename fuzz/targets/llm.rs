//! An answer's tokens, and what is left of it without its usage chunk, do not depend on how it is
//! split into chunks. A prompt that parses still parses after the proxy's edits.

#![no_main]

use std::hash::DefaultHasher;

use bytes::Bytes;
use menshen_llm::{AnswerScanner, Prompt, UsageFilter};

libfuzzer_sys::fuzz_target!(|input: (u8, bool, &[u8])| {
    let (step, is_stream, bytes) = (usize::from(input.0) + 1, input.1, input.2);
    let scan = |step: usize| {
        let (mut scanner, mut filter) = (AnswerScanner::new(is_stream), UsageFilter::default());
        let mut sent = Vec::from_iter(bytes.chunks(step).map(|it| filter.feed(&mut scanner, it)));
        sent.push(filter.finish());
        (scanner.finish(1), sent.concat())
    };
    assert_eq!(scan(step), scan(usize::MAX));

    let parse = |body: &[u8]| Prompt::parse(body, &mut DefaultHasher::new());
    if let Ok(prompt) = parse(bytes) {
        let model = prompt.model.as_ref().map(|_| "other");
        let edited = prompt.edit(&Bytes::copy_from_slice(bytes), model, prompt.omits_usage());
        let edited = parse(&edited.concat()).unwrap();
        assert_eq!(
            (edited.model.as_deref(), edited.omits_usage()),
            (model, false)
        );
    }
});
