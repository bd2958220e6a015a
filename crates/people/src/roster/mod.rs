//! Staff rosters in spreadsheets: parsing, importing and exporting.

mod apply;
mod columns;
mod export;
mod headings;
mod merge;
mod missing;
mod new_id;
mod photo_matching;
mod report;
mod rows;
#[cfg(test)]
mod tests;

pub use apply::{ImportOptions, import};
pub use columns::ID_HEADINGS;
pub use export::sheet;
pub use headings::{Heading, headings};
pub use photo_matching::{is_photo, match_photos};
pub use report::{Effect, Outcome, Report, RowReport};
pub use rows::{ReadOptions, Roster, RosterError};
