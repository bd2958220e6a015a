//! Attendance routes: the report, and the shifts, calendars, leave and corrections behind it.

pub mod calendars;
pub mod corrections;
pub mod effective_dates;
pub mod imports;
pub mod leave;
pub mod months;
mod planning;
pub mod report;
pub mod rota;
mod scope;
pub mod shifts;
mod unreported;
