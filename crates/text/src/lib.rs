//! Text as people type it: dates in many spellings, and names that look alike. No I/O.

pub mod dates;
mod formula;
mod json;
mod spelling;

pub use formula::defuse;
pub use spelling::{appearance, is_slip, letters, nearest, tidy};
