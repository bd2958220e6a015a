//! A route's rules for rewriting text in response bodies.

use crate::section::Section;

const MAX_RULES: usize = 64;
const MAX_FROM: usize = 1 << 10;
const MAX_TO: usize = 4 << 10;

/// Literal text, and what takes its place.
#[derive(Debug, Clone, PartialEq)]
pub struct Replacement {
    pub from: String,
    pub to: String,
}

impl Replacement {
    pub(crate) fn read_all(route: &mut Section<'_>) -> Vec<Self> {
        let mut earlier = Vec::new();
        let rules = route
            .key("site.route.replace", "Rewrites text in response bodies.")
            .doc_link("compression.md")
            .tables(|section| {
                let rule = Self::read(section)?;
                if earlier.contains(&rule.from) {
                    section.reject("from", "an earlier rule has this text", "keep one of them");
                } else if earlier.len() < MAX_RULES {
                    earlier.push(rule.from.clone());
                }
                Some(rule)
            });
        if rules.len() > MAX_RULES {
            route.reject(
                "replace",
                format!("{} rules are too many", rules.len()),
                format!("use at most {MAX_RULES}"),
            );
        }
        rules
    }

    fn read(section: &mut Section<'_>) -> Option<Self> {
        section.require("from", "from = \"the text to find\"");
        section.require("to", "to = \"its replacement\", or to = \"\" to remove it");
        let from = section
            .key("from", "The literal text to find.")
            .get::<String>();
        let to = section.key("to", "Its replacement.").get::<String>();
        let (from, to) = (from?, to?);
        if !(1..=MAX_FROM).contains(&from.len()) {
            section.reject(
                "from",
                format!("the text has {} bytes", from.len()),
                format!("use 1 to {MAX_FROM} bytes"),
            );
        } else if from.contains(['\r', '\n']) {
            // The end of a streamed event would be held back, in case a match began there.
            section.reject(
                "from",
                "the text has a line break",
                "write a rule for each line",
            );
        }
        if to.len() > MAX_TO {
            section.reject(
                "to",
                format!("the text has {} bytes", to.len()),
                format!("use at most {MAX_TO} bytes"),
            );
        }
        Some(Self { from, to })
    }
}
