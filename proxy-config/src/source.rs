//! The text that a config was read from, for showing to an operator.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// Any text in or under these keys may be a secret.
const SECRET_KEYS: [&str; 17] = [
    "api_keys",
    "basic_auth",
    "body",
    "client_secret",
    "dns_hook",
    "eab_key",
    "headers",
    "match_headers",
    "nats_password",
    "password",
    "previous_secret",
    "replace",
    "request_headers",
    "response_headers",
    "secret",
    "webhook_token",
    "otlp",
];
const HIDDEN: &str = "\"…\"";

#[derive(Clone, Default)]
pub struct Source(pub(crate) Option<Arc<str>>);

/// Two configs that mean the same are equal, however they are written.
impl PartialEq for Source {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Source")
    }
}

/// A key or a string, and whether to hide it.
type Word = (Range<usize>, bool);

impl Source {
    /// Comments go too, since an old secret is often left in one.
    pub fn redacted(&self) -> Option<String> {
        let (text, mut words) = (self.0.as_deref()?, Vec::new());
        collect_table(
            DeTable::parse(text).ok()?.get_ref(),
            ("", false),
            &mut words,
        );
        words.sort_by_key(|(span, _)| span.start);
        words.push((text.len()..text.len(), false));
        let (mut shown, mut at) = (String::new(), 0);
        for (span, is_hidden) in words {
            let between = text.get(at..span.start)?.split('\n');
            shown +=
                &Vec::from_iter(between.map(|line| line.split('#').next().unwrap_or_default()))
                    .join("\n");
            shown += if is_hidden {
                HIDDEN
            } else {
                text.get(span.clone())?
            };
            at = span.end;
        }
        let mut lines = Vec::from_iter(shown.trim().lines().map(str::trim_end));
        lines.dedup_by(|a, b| a.is_empty() && b.is_empty());
        Some(lines.join("\n"))
    }
}

fn collect_table(table: &DeTable<'_>, (parent, is_secret): (&str, bool), words: &mut Vec<Word>) {
    for (key, value) in table {
        let name = key.get_ref().as_ref();
        // A receiver's path is often its password.
        let is_receiver = matches!(
            (parent, name),
            ("webhook" | "mqtt", "url") | ("warm_up", "webhook")
        );
        words.push((key.span(), false));
        collect(
            value,
            (
                name,
                is_secret || is_receiver || SECRET_KEYS.contains(&name),
            ),
            words,
        );
    }
}

fn collect(value: &Spanned<DeValue<'_>>, place: (&str, bool), words: &mut Vec<Word>) {
    match value.get_ref() {
        DeValue::Table(table) => collect_table(table, place, words),
        DeValue::Array(items) => items.iter().for_each(|it| collect(it, place, words)),
        DeValue::String(text) => {
            let may_hold_login = text.contains("://") && text.contains('@')
                || text.contains('?') && place.0 != "regex";
            words.push((value.span(), place.1 || may_hold_login));
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_and_comments_are_left_out_and_the_rest_stays_as_written() {
        let text = r##"
# old = "SECRET"
workers = 2 # SECRET
fleet = { nats = ["nats://a:SECRET@b", "nats://c"], nats_password = 'SECRET' }
[[webhook]]
url = "https://hooks.test/SECRET"
secret = """
SECRET"""
zones = ["#1"]
[[site]]
"hosts" = ["a.test"]


[[site.route]]
api_keys = { "a#b" = "SECRET", file = "SECRET" }
origins = [{ url = "http://b", request_headers.set.authorization = "SECRET" }]
health_check.path = "/up?key=SECRET"
"##;
        let shown = r##"workers = 2
fleet = { nats = ["…", "nats://c"], nats_password = "…" }
[[webhook]]
url = "…"
secret = "…"
zones = ["#1"]
[[site]]
"hosts" = ["a.test"]

[[site.route]]
api_keys = { "a#b" = "…", file = "…" }
origins = [{ url = "http://b", request_headers.set.authorization = "…" }]
health_check.path = "…""##;
        assert_eq!(Source(Some(text.into())).redacted().unwrap(), shown);
    }
}
