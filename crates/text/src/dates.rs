//! Parses dates in the formats that people type. An ambiguous date is rejected.

use jiff::civil::{Date, Time};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// 15-Jan-20 is in this century. From this year on, it could be a past hiring or a future expiry.
const FIRST_AMBIGUOUS_YEAR: i16 = 50;

/// How to read 03/04/2099.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum DateOrder {
    Dmy,
    Mdy,
}

/// A day with no time.
pub fn day(text: &str) -> Result<Date, String> {
    match parse(text, None)? {
        (day, None) => Ok(day),
        _ => Err(format!("{text:?} has a time; write the day alone")),
    }
}

/// The day, and the time if one is written.
pub fn parse(text: &str, order: Option<DateOrder>) -> Result<(Date, Option<Time>), String> {
    // Chinese keyboards produce full-width digits and punctuation.
    let narrow = |c: char| match c {
        '！'..='～' => char::from_u32(c as u32 - 0xfee0).unwrap_or(c),
        _ => c.to_ascii_lowercase(),
    };
    let plain: String = text.trim().chars().map(narrow).collect();
    let unreadable = || format!("{text:?} is not a date; write it like 2099-01-31");
    let Some(colon) = plain.find(':') else {
        return date(&plain, text, order)?
            .map(|day| (day, None))
            .ok_or_else(unreadable);
    };
    let day = plain[..colon].trim_end_matches(|c: char| c.is_ascii_digit());
    let time = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"];
    let time = (time.iter()).find_map(|form| Time::strptime(form, &plain[day.len()..]).ok());
    let clock = date(day.trim_end_matches('t'), text, order)?.zip(time);
    (clock.map(|(date, time)| (date, Some(time)))).ok_or_else(unreadable)
}

fn date(plain: &str, text: &str, order: Option<DateOrder>) -> Result<Option<Date>, String> {
    let parts = plain.split([' ', '-', '/', '.', ',', '年', '月', '日', '号']);
    let parts: Vec<_> = parts.filter(|part| !part.is_empty()).collect();
    let named = |word: &str| {
        let month = (MONTHS.iter()).position(|month| word.len() >= 3 && month.starts_with(word));
        month.map(|month| month as i8 + 1)
    };
    let small = |part: &str| {
        let ordinal = ["st", "nd", "rd", "th"]
            .iter()
            .find_map(|end| part.strip_suffix(end));
        ordinal.unwrap_or(part).parse::<i8>().ok()
    };
    let short_year = || format!("{text:?} has a year of two digits; write it like 2099-01-31");
    let (year, month, day) = match parts[..] {
        [all] if all.len() == 8 && all.is_ascii() => {
            (&all[..4], small(&all[4..6]), small(&all[6..]))
        }
        [all] if all.len() == 5 && all.parse::<u32>().is_ok() => {
            return Err(format!(
                "{text:?} is a spreadsheet's count of days; format it as a date"
            ));
        }
        [year, month, day] if year.len() == 4 && year.parse::<i16>().is_ok() => {
            (year, named(month).or(small(month)), small(day))
        }
        [first, second, year]
            if year.len() == 2 && order.is_none() && named(first).or(named(second)).is_none() =>
        {
            return Err(short_year());
        }
        [month, day, year] | [day, month, year] if named(month).is_some() => {
            (year, named(month), small(day))
        }
        [first, second, year] => {
            let (first, second) = (small(first), small(second));
            match order {
                Some(DateOrder::Dmy) => (year, second, first),
                Some(DateOrder::Mdy) => (year, first, second),
                // Nobody who writes dots puts the month first.
                None if plain.contains('.') || first > Some(12) => (year, second, first),
                None if second > Some(12) || first == second => (year, first, second),
                None if first.is_none() || second.is_none() => return Ok(None),
                None => {
                    return Err(format!(
                        "{text:?} could have the day or the month first; write it like \
                         2099-01-31, or give a roster's date order, dmy or mdy"
                    ));
                }
            }
        }
        _ => return Ok(None),
    };
    let year = match (year.len(), year.parse::<i16>().ok()) {
        (2, Some(FIRST_AMBIGUOUS_YEAR..)) => return Err(short_year()),
        (2, Some(year)) => Some(2000 + year),
        (_, year) => year.filter(|year| *year >= 1900),
    };
    Ok((|| Date::new(year?, month?, day?).ok())())
}
