//! A shift's breaks, at fixed times or at any time.

use std::str::FromStr;

use super::parser::Parser;
use super::{MinuteRange, Week};

#[derive(Debug, Clone, PartialEq)]
pub struct Break {
    written: String,
    pub week: Week,
    pub time: BreakTime,
    pub is_paid: bool,
}
as_written!(
    Break,
    "12:00-13:00, mon-thu 15:00-15:15 paid, or 30m after 6h"
);

#[derive(Debug, Clone, PartialEq)]
pub enum BreakTime {
    Fixed(MinuteRange),
    /// At any time, on a day with more than `after` minutes of work.
    Floating {
        minutes: i32,
        after: i32,
    },
}

impl FromStr for Break {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Parser::parse_all(
            text,
            r#""12:00-13:00", "15:00-15:15 paid" or "30m after 6h""#,
            |reader| {
                let mut is_paid = false;
                let mut pay = |reader: &mut Parser| {
                    is_paid |= reader.word(&["paid", "带薪"]);
                    reader.word(&["unpaid"]);
                };
                pay(reader);
                let week = reader.days()?.unwrap_or([true; 7]);
                let time = if reader.is_at_time_range() {
                    BreakTime::Fixed(reader.time_range()?)
                } else {
                    let minutes = reader.duration()?;
                    pay(reader);
                    let after = reader
                        .word(&["after"])
                        .then(|| reader.duration())
                        .transpose()?;
                    BreakTime::Floating {
                        minutes,
                        after: after.unwrap_or(0),
                    }
                };
                pay(reader);
                Ok(Self {
                    written: text.trim().to_owned(),
                    week,
                    time,
                    is_paid,
                })
            },
        )
    }
}
