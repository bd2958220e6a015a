//! Attendance: who came when, against their shift. Nothing of it is stored but events and
//! corrections, so a match that comes late is in the next report.

mod amendment;
mod day;
mod export;
mod frame;
mod report;
#[cfg(test)]
mod tests;

pub use amendment::Amendment;
pub use export::{days_sheet, totals_sheet};
pub use report::{Attendance, Reporter};
