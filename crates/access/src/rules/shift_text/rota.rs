//! A cycle of days on and off, which takes the place of the week.

use std::str::FromStr;

use super::parser::{Parser, Token};
use super::{MinuteRange, add_part};

const MAX_CYCLE: usize = 366;

#[derive(Debug, Clone, PartialEq)]
pub struct Rota {
    written: String,
    /// One for each day of the cycle.
    pub days: Vec<RotaDay>,
}
as_written!(
    Rota,
    "4 on, 4 off; or 2x 07:00-19:00, 2x 19:00-07:00, 4 off"
);

#[derive(Debug, Clone, PartialEq)]
pub enum RotaDay {
    Off,
    /// With the shift's own hours.
    On,
    Hours(Vec<MinuteRange>),
}

impl FromStr for Rota {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let example = r#""4 on, 4 off" or "2x 07:00-19:00, 2x 19:00-07:00, 4 off""#;
        let days = Parser::parse_all(text, example, |reader| {
            let mut days = Vec::new();
            while !reader.is_done() {
                let count = (!reader.is_at_time_range())
                    .then(|| reader.number())
                    .flatten();
                let count = count.map_or(Ok(1), |it| {
                    it.parse::<usize>()
                        .map_err(|_| format!("{it:?} is not a count of days"))
                })?;
                while reader.word(&["x", "day", "days"]) || reader.take(&Token::Dash) {}
                let day = if reader.word(&["off", "rest"]) {
                    RotaDay::Off
                } else if reader.word(&["on", "work"]) {
                    RotaDay::On
                } else {
                    let mut parts = vec![reader.time_range()?];
                    while reader.take(&Token::Plus) && reader.is_at_time_range() {
                        add_part(&mut parts, reader.time_range()?);
                    }
                    RotaDay::Hours(parts)
                };
                if count > MAX_CYCLE - days.len() {
                    return Err(format!("the cycle has over {MAX_CYCLE} days"));
                }
                days.extend(std::iter::repeat_n(day, count));
                reader.separator();
                reader.take(&Token::Dash);
            }
            match days.iter().all(|day| *day == RotaDay::Off) {
                true => Err("no day is worked".to_owned()),
                false => Ok(days),
            }
        })?;
        Ok(Self {
            written: text.trim().to_owned(),
            days,
        })
    }
}
