//! Attendance reports and imports. Open months are computed from the store on every request, so a
//! late punch appears in the next report.

mod export;
mod gaps;
pub mod import;
mod report;

pub use export::sheets;
pub use gaps::stored_gaps;
pub use report::{Alteration, Filter, Reporter};
