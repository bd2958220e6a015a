//! A correction as it is asked for, with times of day, and its place in the working day.

use jiff::Timestamp;
use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use serde::Deserialize;
use utoipa::ToSchema;

use super::frame::Frame;
use crate::store::{Correction, Moment, TokenId};

const MAX_NOTE_CHARS: usize = 500;

/// One with nothing but a note undoes the earlier ones.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Amendment {
    /// The day on which the shift starts.
    pub date: Date,
    /// Such as 08:55.
    first_in: Option<String>,
    /// On a night shift, 06:00 is the next morning.
    last_out: Option<String>,
    /// They were away with leave.
    #[serde(default)]
    excused: bool,
    /// Why.
    note: String,
}

impl Amendment {
    pub fn place(self, frame: &Frame, zone: &TimeZone, by: TokenId) -> Result<Correction, String> {
        if self.note.trim().is_empty() || self.note.chars().count() > MAX_NOTE_CHARS {
            return Err(format!(
                "a correction needs a note, of 1 to {MAX_NOTE_CHARS} characters"
            ));
        } else if self.date.year() < 1970 {
            return Err("a date is from 1970 on".to_owned());
        }
        let within = |text: &String| {
            let time: Time = (format!("{text:0>5}").parse())
                .map_err(|_| format!("{text:.64} is not a time of day; write it like 08:55"))?;
            let dates = [Ok(self.date), self.date.tomorrow(), self.date.yesterday()];
            let mut times = (dates.into_iter().flatten())
                .map(|date| Moment::Clock(date.to_datetime(time)).start(zone));
            (times.find(|time| frame.bounds.contains(time)))
                .ok_or_else(|| format!("{time} is not within that working day"))
        };
        let first_in = self.first_in.as_ref().map(within).transpose()?;
        let last_out = self.last_out.as_ref().map(within).transpose()?;
        if last_out.is_some() && first_in >= last_out {
            return Err("last_out must be after first_in".to_owned());
        }
        Ok(Correction {
            date: self.date,
            first_in,
            last_out,
            excused: self.excused,
            note: self.note,
            by,
            made_at: Timestamp::now(),
        })
    }
}
