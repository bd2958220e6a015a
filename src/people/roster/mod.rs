//! A list of staff in a spreadsheet: read into changes, applied, and written out again.

mod apply;
mod columns;
mod dates;
mod export;
mod rows;
#[cfg(test)]
mod tests;

pub use apply::{Outcome, Report, RowReport, import};
pub use dates::DateOrder;
pub use export::sheet;
pub use rows::Roster;
