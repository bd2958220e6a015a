//! When the peak profile is on. Each zone sets how far the profile may relax its checks.

use std::time::Duration;

use toml::de::DeValue;

use crate::InvalidValue;
use crate::section::Section;
use crate::value::{Value, quoted};

const DAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];
const MINUTES_IN_DAY: u16 = 24 * 60;

#[derive(Debug, Clone, PartialEq)]
pub struct Peak {
    pub schedule: Vec<TimeWindow>,
    pub start_load: Option<f64>,
    pub end_load: f64,
    pub hold: Duration,
    pub detector_side: u32,
}

/// A span of local time. One that ends before it starts runs on into the next day.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct TimeWindow {
    /// The days on which it starts, from Monday.
    days: [bool; 7],
    start: u16,
    end: u16,
}

impl Default for Peak {
    fn default() -> Self {
        Self {
            schedule: Vec::new(),
            start_load: None,
            end_load: 0.0,
            // Longer than the lull between two lifts or buses.
            hold: Duration::from_secs(30),
            // A face that is a quarter of the frame's width is still found in one pass.
            detector_side: 192,
        }
    }
}

impl Peak {
    pub(crate) fn read(section: &mut Section<'_>) -> Self {
        let default = Self::default();
        if !section.has("start_load") {
            let either = "schedule = [\"mon-fri 07:30-09:00\"], or start_load = 0.8";
            section.require("schedule", either);
        }
        let schedule = section
            .key("schedule", "Times such as `\"mon-fri 07:30-09:00\"`.")
            .describe_default("Required without `start_load`")
            .list();
        let start_load = section
            .key("start_load", "The engine's busy share that starts it.")
            .get::<f64>();
        let end_load = section
            .key("end_load", "The share that ends it.")
            .describe_default("Half of `start_load`")
            .get::<f64>();
        match (start_load, end_load) {
            (Some(start), _) if start <= 0.0 || start > 1.0 => {
                let problem = format!("{start} is not a share of the engine's time");
                section.reject("start_load", problem, "write 80% as 0.8");
            }
            (Some(start), Some(end)) if !(0.0..start).contains(&end) => {
                let problem = format!("{end} would never let the profile settle");
                section.reject("end_load", problem, format!("use 0 to under {start}"));
            }
            (None, Some(_)) if !section.has("start_load") => {
                section.reject("end_load", "nothing starts by load", "add start_load = 0.8");
            }
            _ => {}
        }
        Self {
            schedule,
            start_load,
            // The profile itself may halve the load, and that must not end it.
            end_load: end_load.unwrap_or(start_load.unwrap_or(0.0) / 2.0),
            hold: section
                .key("hold", "How long the load must stay that low.")
                .get_or(default.hold),
            detector_side: section
                .key(
                    "detector_side",
                    "The detector's largest first pass, in pixels.",
                )
                .count_or(128..=320, default.detector_side as usize)
                as u32,
        }
    }
}

impl TimeWindow {
    /// In minutes from midnight of the start day. The range may extend past the next midnight.
    pub fn minutes(&self) -> std::ops::Range<u16> {
        self.start..self.end + u16::from(self.end < self.start) * MINUTES_IN_DAY
    }

    /// `day` counts from 0 on Monday.
    pub fn starts_on(&self, day: usize) -> bool {
        self.days[day % 7]
    }

    /// `day` counts from 0 on Monday, and `minute` from midnight.
    pub fn contains(&self, day: usize, minute: u16) -> bool {
        let (today, yesterday) = (self.days[day % 7], self.days[(day + 6) % 7]);
        match self.start < self.end {
            true => today && (self.start..self.end).contains(&minute),
            false => (today && minute >= self.start) || (yesterday && minute < self.end),
        }
    }
}

impl std::str::FromStr for TimeWindow {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let invalid = |why: String| {
            let suggestion = format!("write it like {}", Self::EXAMPLE);
            InvalidValue::new(format!("in {text:?}, {why}"), suggestion)
        };
        let (days, times) = text.split_at(text.find(char::is_numeric).unwrap_or(text.len()));
        let days = read_days(days.trim()).map_err(invalid)?;
        let (start, end) = (times.split_once('-'))
            .ok_or_else(|| invalid("there is no start and end with a hyphen between".into()))?;
        let start = read_minute(start).map_err(invalid)?;
        let end = read_minute(end).map_err(invalid)?;
        if start == end || start == MINUTES_IN_DAY {
            return Err(invalid("no time passes; a whole day is 00:00-24:00".into()));
        }
        Ok(Self { days, start, end })
    }
}

fn read_days(list: &str) -> Result<[bool; 7], String> {
    let mut days = [list.is_empty(); 7];
    let day = |name: &str| {
        (DAYS
            .iter()
            .position(|day| day.eq_ignore_ascii_case(name.trim())))
        .ok_or_else(|| format!("{:?} is not one of {}", name.trim(), DAYS.join(", ")))
    };
    for range in list.split_terminator(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last) = (day(first)?, day(last)?);
        for step in 0..=(7 + last - first) % 7 {
            days[(first + step) % 7] = true;
        }
    }
    Ok(days)
}

fn read_minute(time: &str) -> Result<u16, String> {
    let read = || {
        let (hours, minutes) = time.trim().split_once(':').filter(|(_, m)| m.len() == 2)?;
        let (hours, minutes) = (hours.parse::<u8>().ok()?, minutes.parse::<u8>().ok()?);
        let minute = u16::from(hours) * 60 + u16::from(minutes);
        (minutes < 60 && minute <= MINUTES_IN_DAY).then_some(minute)
    };
    read().ok_or_else(|| format!("{:?} is not a time from 00:00 to 24:00", time.trim()))
}

impl Value for TimeWindow {
    const EXAMPLE: &str = "\"mon-fri 07:30-09:00\", \"sat,sun 22:00-02:00\" or \"17:30-19:00\"";

    fn read(value: &DeValue<'_>) -> Result<Self, InvalidValue> {
        quoted::<Self>("days and times", value)?.parse()
    }
}
