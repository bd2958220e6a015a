//! The table of tokens and generations that `usage` and `doctor` share.

use menshen_diagnostics::TokenUsage;

use super::time;
use crate::cli::output::{printable, table};

const COLUMNS: [&str; 10] = [
    "GENERATIONS",
    "TOKENS IN",
    "CACHED",
    "TOKENS OUT",
    "ESTIMATED",
    "FIRST TOKEN",
    "TOKENS/S",
    "COMPLETED",
    "RESUMED",
    "FAILED OVER",
];

pub fn token_table<'a, const N: usize>(
    names: [&str; N],
    rows: impl Iterator<Item = ([&'a str; N], &'a TokenUsage)>,
) -> String {
    let or_dash = |text: Option<String>| text.unwrap_or("-".into());
    let share = |part: u64, whole: u64| {
        or_dash((whole > 0).then(|| format!("{:.1}%", part as f64 * 100.0 / whole as f64)))
    };
    let rows = rows.map(|(names, it)| {
        let counts = [
            it.generations,
            it.input_tokens,
            it.cached_tokens,
            it.output_tokens,
            it.estimated_tokens,
        ];
        let rest = [
            or_dash(it.first_token_ms.map(time)),
            or_dash(it.tokens_per_second.map(|speed| format!("{speed:.0}"))),
            share(it.completed, it.generations),
            share(it.resumed, it.generations),
            share(it.failed_over, it.generations + it.failed_over),
        ];
        (names.into_iter().map(printable))
            .chain(counts.map(|it| it.to_string()))
            .chain(rest)
            .collect()
    });
    table(&[&names[..], &COLUMNS].concat(), rows)
}
