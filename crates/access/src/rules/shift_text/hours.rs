//! The hours that a shift works on each day of the week.

use std::str::FromStr;

use super::parser::Parser;
use super::{MinuteRange, Week, add_part};

#[derive(Debug, Clone, PartialEq)]
pub struct ShiftHours {
    written: String,
    parts: Vec<(Week, MinuteRange)>,
    /// The first release stored ambiguous hours, so they still parse. Setting them is refused.
    pub is_ambiguous: bool,
}
as_written!(ShiftHours, "mon-fri 08:00-12:00, 13:30-17:30");

impl FromStr for ShiftHours {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let example = r#""mon-fri 09:00-18:00" or "08:00-12:00, 13:30-17:30""#;
        let read_parts = |reader: &mut Parser| {
            let (mut parts, mut week, mut are_days_first) = (Vec::new(), [true; 7], false);
            let mut undated = 0;
            loop {
                match reader.days()? {
                    // As in "09:00-18:00 mon-fri".
                    Some(days) if !are_days_first && !parts.is_empty() => {
                        parts[undated..]
                            .iter_mut()
                            .for_each(|(week, _)| *week = days);
                        undated = parts.len();
                        if reader.is_done() {
                            return Ok(parts);
                        }
                    }
                    Some(days) => (week, are_days_first) = (days, true),
                    None => {}
                }
                parts.push((week, reader.time_range()?));
                reader.separator();
                if reader.is_done() && undated > 0 {
                    return Err("it is not clear which days the times are for".to_owned());
                } else if reader.is_done() {
                    return Ok(parts);
                }
            }
        };
        let (parts, is_ambiguous) = Parser::parse_all(text, example, |reader| {
            Ok((
                read_parts(reader)?,
                std::mem::take(&mut reader.is_ambiguous),
            ))
        })?;
        Ok(Self {
            written: text.trim().to_owned(),
            parts,
            is_ambiguous,
        })
    }
}

impl ShiftHours {
    /// The ranges on this weekday, from 0 for Monday. Overlaps are not merged.
    pub fn on(all: &[Self], day: usize) -> Vec<MinuteRange> {
        let own = all
            .iter()
            .flat_map(|it| &it.parts)
            .filter(|(week, _)| week[day]);
        let (mut parts, mut run, mut last) = (Vec::new(), Vec::new(), None);
        for (week, part) in own {
            if last.replace(week) != Some(week) {
                parts.append(&mut run);
            }
            add_part(&mut run, part.clone());
        }
        parts.append(&mut run);
        parts
    }

    /// The ranges on the first weekday named.
    pub fn typical(all: &[Self]) -> Vec<MinuteRange> {
        let first = all
            .first()
            .and_then(|it| it.parts.first()?.0.iter().position(|is_on| *is_on));
        first.map(|day| Self::on(all, day)).unwrap_or_default()
    }
}
