//! Attendance reports and imports. An open month is worked out from the store each time that it is
//! asked for, so a punch that comes late is in the next report.

mod export;
mod gaps;
pub mod import;
mod report;

pub use export::sheets;
pub use gaps::stored_gaps;
pub use report::{Alteration, Filter, Reporter};
