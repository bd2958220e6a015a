//! Parses a shift's hours, breaks and rota from the text that people write.

macro_rules! as_written {
    ($name:ident, $description:literal) => {
        menshen_text::json_text!($name, $description);

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(&self.written)
            }
        }
    };
}

mod breaks;
mod hours;
mod parser;
mod rota;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub use breaks::{Break, BreakTime};
pub use hours::ShiftHours;
pub use parser::AMBIGUOUS_HOUR_ERROR;
pub use rota::{Rota, RotaDay};

const DAY: i32 = 24 * 60;

/// Minutes from the midnight that starts the working day. They may run past the next midnight.
pub type MinuteRange = Range<i32>;
/// One flag for each weekday, from Monday.
type Week = [bool; 7];

/// Appends a range to a day. One that starts before the first range is moved to the next morning,
/// if that makes the day shorter.
fn add_part(parts: &mut Vec<MinuteRange>, part: MinuteRange) {
    let is_morning = parts
        .first()
        .zip(parts.last())
        .is_some_and(|(first, last)| {
            part.start < first.start
                && part.start + DAY >= last.end
                && part.end + DAY - first.start < last.end - part.start
        });
    let shift = DAY * i32::from(is_morning);
    parts.push(part.start + shift..part.end + shift);
}

/// As in `08:00-12:00, 13:30-17:30`.
pub fn format_ranges(parts: &[MinuteRange]) -> String {
    let time = |minute: i32| format!("{:02}:{:02}", minute % DAY / 60, minute % 60);
    let written = parts
        .iter()
        .map(|it| format!("{}-{}", time(it.start), time(it.end)));
    Vec::from_iter(written).join(", ")
}
