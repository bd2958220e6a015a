//! Text as people type it: dates in many spellings, and names that look alike. No I/O.

pub mod dates;
mod formula;
mod json;
mod spelling;

pub use formula::escape_formula;
pub use spelling::{closest_match, confusable_skeleton, is_likely_typo, loose_key, normalize_name};
