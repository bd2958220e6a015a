//! Keeps a user's text from running as a spreadsheet formula.

use std::borrow::Cow;

/// Prefixes an apostrophe to text that a spreadsheet would run as a formula.
pub fn escape_formula(text: &str) -> Cow<'_, str> {
    match text
        .trim_start()
        .starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
    {
        true => format!("'{text}").into(),
        false => text.into(),
    }
}
