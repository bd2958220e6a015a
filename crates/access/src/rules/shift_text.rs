//! Parses a shift's hours, breaks and rota from the text that people write.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use menshen_text::{json_text, normalize_name};

const DAY: i32 = 24 * 60;
const MAX_CHARS: usize = 400;
const MAX_CYCLE: usize = 366;
pub const AMBIGUOUS_HOUR_ERROR: &str = "an hour such as 5:00 could be in the afternoon or the early morning, so write 17:00, 05:00 or 5pm";
const DAYS: [&str; 7] = [
    "monday",
    "tuesday",
    "wednesday",
    "thursday",
    "friday",
    "saturday",
    "sunday",
];
const SPELLINGS: &[(&str, &str)] = &[
    ("星期", "周"),
    ("礼拜", "周"),
    ("周一", " mon "),
    ("周二", " tue "),
    ("周三", " wed "),
    ("周四", " thu "),
    ("周五", " fri "),
    ("周六", " sat "),
    ("周日", " sun "),
    ("周天", " sun "),
    ("周末", " weekends "),
    ("工作日", " weekdays "),
    ("每天", " daily "),
    ("every day", " daily "),
    ("a.m.", "am"),
    ("p.m.", "pm"),
    ("noon", "12:00"),
    ("midnight", "00:00"),
    ("next day", " next "),
    ("次日", " next "),
    ("(+1)", " next "),
    ("休息", " off "),
    ("休", " off "),
    (" to ", "-"),
    (" through ", "-"),
    ("至", "-"),
    ("到", "-"),
    ("–", "-"),
    ("—", "-"),
    ("~", "-"),
    ("〜", "-"),
    ("、", ","),
    ("×", " x "),
    (" and ", "+"),
];

/// Minutes from the midnight that starts the working day. They may run past the next midnight.
pub type MinuteRange = Range<i32>;
/// One flag for each weekday, from Monday.
type Week = [bool; 7];

#[derive(Debug, Clone, PartialEq)]
enum Token {
    /// With any `:` or `.` between its digits.
    Number(String),
    Word(String),
    Dash,
    Comma,
    Plus,
}

struct Parser {
    tokens: Vec<Token>,
    at: usize,
    /// A time was parsed that may have been meant on a 12-hour clock.
    is_ambiguous: bool,
}

impl Parser {
    /// Runs `read`, which must consume the whole text.
    fn parse_all<T>(
        text: &str,
        example: &str,
        read: impl FnOnce(&mut Self) -> Result<T, String>,
    ) -> Result<T, String> {
        if text.chars().count() > MAX_CHARS {
            return Err(format!(
                "days and times have at most {MAX_CHARS} characters"
            ));
        }
        let plain = (SPELLINGS.iter())
            .fold(normalize_name(text).to_lowercase(), |text, (from, to)| {
                text.replace(from, to)
            });
        let mut reader = Self {
            tokens: tokens(&plain),
            at: 0,
            is_ambiguous: false,
        };
        let read = read(&mut reader).and_then(|read| match reader.tokens.get(reader.at) {
            None if reader.is_ambiguous => Err(AMBIGUOUS_HOUR_ERROR.to_owned()),
            None => Ok(read),
            Some(Token::Word(rest) | Token::Number(rest)) => {
                Err(format!("{rest:?} is out of place"))
            }
            Some(_) => Err("a mark is out of place".to_owned()),
        });
        read.map_err(|why| format!("in {text:?}, {why}; write it like {example}"))
    }

    fn take(&mut self, token: &Token) -> bool {
        let is_next = self.tokens.get(self.at) == Some(token);
        self.at += usize::from(is_next);
        is_next
    }

    fn word(&mut self, words: &[&str]) -> bool {
        words
            .iter()
            .any(|word| self.take(&Token::Word((*word).to_owned())))
    }

    fn number(&mut self) -> Option<String> {
        let Token::Number(digits) = self.tokens.get(self.at)?.clone() else {
            return None;
        };
        self.at += 1;
        Some(digits)
    }

    fn separator(&mut self) {
        while self.take(&Token::Comma) || self.take(&Token::Plus) {}
    }

    fn is_done(&self) -> bool {
        self.at == self.tokens.len()
    }

    /// As in `9-` or `9am-`, and not `4 on` or `4-on`.
    fn is_at_time_range(&self) -> bool {
        let is_next_day = |token: &Token| *token == Token::Word("next".to_owned());
        match &self.tokens[self.at..] {
            [Token::Number(_), Token::Dash, end, ..] => {
                matches!(end, Token::Number(_)) || is_next_day(end)
            }
            [Token::Number(_), Token::Word(half), Token::Dash, ..] => half == "am" || half == "pm",
            _ => false,
        }
    }

    fn day(&mut self) -> Option<usize> {
        let Token::Word(word) = self.tokens.get(self.at)? else {
            return None;
        };
        let stem = word
            .strip_suffix('s')
            .filter(|it| it.len() > 2)
            .unwrap_or(word);
        let day = DAYS
            .iter()
            .position(|day| stem.len() > 1 && day.starts_with(stem))?;
        self.at += 1;
        Some(day)
    }

    fn days(&mut self) -> Result<Option<Week>, String> {
        let mut week = None;
        loop {
            let (first, last) = if self.word(&["weekdays", "weekday"]) {
                (0, 4)
            } else if self.word(&["weekends", "weekend"]) {
                (5, 6)
            } else if self.word(&["daily", "everyday"]) {
                (0, 6)
            } else if let Some(first) = self.day() {
                match self.take(&Token::Dash) {
                    true => (first, self.day().ok_or("a range of days has no end")?),
                    false => (first, first),
                }
            } else {
                return Ok(week);
            };
            for step in 0..=(7 + last - first) % 7 {
                week.get_or_insert([false; 7])[(first + step) % 7] = true;
            }
            self.separator();
        }
    }

    /// Returns the minute of the day, and whether "pm" (true) or "am" (false) was written.
    fn time(&mut self) -> Result<(i32, Option<bool>), String> {
        let digits = self
            .number()
            .ok_or_else(|| match self.tokens.get(self.at) {
                Some(Token::Word(word)) => format!("{word:?} is no day of the week or time"),
                _ => "a time is missing".to_owned(),
            })?;
        let (hours, minutes) = match digits.split_once([':', '.']) {
            Some((hours, minutes)) => (hours, minutes.strip_suffix(":00").unwrap_or(minutes)),
            None if digits.len() > 2 => digits.split_at(digits.len() - 2),
            None => (&digits[..], "00"),
        };
        let is_pm =
            (self.word(&["pm"]).then_some(true)).or_else(|| self.word(&["am"]).then_some(false));
        let read = hours.parse::<u8>().ok().zip(
            minutes
                .parse::<u8>()
                .ok()
                .filter(|it| minutes.len() == 2 && *it < 60),
        );
        let (hours, minutes) = read
            .filter(|(hours, _)| *hours <= if is_pm.is_some() { 12 } else { 48 })
            .ok_or_else(|| format!("{digits:?} is not a time of day"))?;
        let hours = is_pm.map_or(hours, |is_pm| hours % 12 + 12 * u8::from(is_pm));
        Ok((i32::from(hours) * 60 + i32::from(minutes), is_pm))
    }

    fn time_range(&mut self) -> Result<MinuteRange, String> {
        let is_unpadded = |reader: &Self| matches!(reader.tokens.get(reader.at), Some(Token::Number(it)) if !it.starts_with('0'));
        let starts_unpadded = is_unpadded(self);
        let (mut start, said_half) = self.time()?;
        if !self.take(&Token::Dash) {
            return Err("there is no start and end with a hyphen between".to_owned());
        }
        let is_next_day = self.word(&["next"]);
        let ends_unpadded = is_unpadded(self);
        let (end, ends_pm) = self.time()?;
        let is_next_day = is_next_day || self.word(&["next"]);
        if said_half.is_none() && ends_pm == Some(true) && start + DAY / 2 < end {
            start += DAY / 2;
        }
        // As in 9:00-5:00, and 1:00-5:00.
        let may_end_pm = end < start && start < 13 * 60 && end < 10 * 60;
        let may_be_all_pm =
            starts_unpadded && said_half.is_none() && start < 6 * 60 && end < DAY / 2;
        self.is_ambiguous |=
            ends_unpadded && ends_pm.is_none() && !is_next_day && (may_end_pm || may_be_all_pm);
        if start >= DAY {
            Err("a start is before 24:00".to_owned())
        } else {
            Ok(start..end + DAY * i32::from(end < DAY && (is_next_day || end <= start)))
        }
    }

    /// As in `30m`, `1h`, `1h30m` or `0.5 hours`. A bare number is minutes.
    fn duration(&mut self) -> Result<i32, String> {
        let mut total = None;
        while let Some(digits) = self.number() {
            let count = digits
                .parse::<f32>()
                .map_err(|_| format!("{digits:?} is not a length of time"))?;
            let is_hours = self.word(&["h", "hr", "hrs", "hour", "hours", "小时"]);
            self.word(&["m", "min", "mins", "minute", "minutes", "分钟"]);
            *total.get_or_insert(0.0) += if is_hours { 60.0 * count } else { count };
        }
        let minutes = total.filter(|it| (1.0..=DAY as f32).contains(it));
        minutes
            .map(|it| it.round() as i32)
            .ok_or("a length is from a minute to a day".to_owned())
    }
}

fn tokens(text: &str) -> Vec<Token> {
    let (mut all, mut rest) = (Vec::new(), text);
    while let Some(first) = rest.chars().next() {
        let run = |holds: fn(char) -> bool| &rest[..rest.find(|c| !holds(c)).unwrap_or(rest.len())];
        let word = match first {
            '0'..='9' => {
                run(|c| c.is_ascii_digit() || c == ':' || c == '.').trim_end_matches([':', '.'])
            }
            _ if first.is_alphabetic() => run(char::is_alphabetic),
            _ => &rest[..first.len_utf8()],
        };
        all.extend(match first {
            '0'..='9' => Some(Token::Number(word.to_owned())),
            '-' => Some(Token::Dash),
            ',' | ';' | '/' => Some(Token::Comma),
            '+' | '&' => Some(Token::Plus),
            ' ' | ':' | '.' | '(' | ')' => None,
            _ => Some(Token::Word(word.to_owned())),
        });
        rest = &rest[word.len()..];
    }
    all
}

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

macro_rules! as_written {
    ($name:ident, $description:literal) => {
        json_text!($name, $description);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.written)
            }
        }
    };
}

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

/// As in `08:00-12:00, 13:30-17:30`.
pub fn format_ranges(parts: &[MinuteRange]) -> String {
    let time = |minute: i32| format!("{:02}:{:02}", minute % DAY / 60, minute % 60);
    let written = parts
        .iter()
        .map(|it| format!("{}-{}", time(it.start), time(it.end)));
    Vec::from_iter(written).join(", ")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// On Monday and on Saturday, in hours.
    fn read(texts: &[&str]) -> [String; 2] {
        let all = Vec::from_iter(texts.iter().map(|it| it.parse::<ShiftHours>().unwrap()));
        let hours =
            |part: &MinuteRange| format!("{}-{}", part.start as f32 / 60.0, part.end as f32 / 60.0);
        [0, 5].map(|day| Vec::from_iter(ShiftHours::on(&all, day).iter().map(hours)).join(" "))
    }

    #[test]
    fn hours_are_read_in_their_ordinary_spellings() {
        for text in [
            "mon-fri 09:00-17:30",
            "Monday to Friday 9am to 5:30pm",
            "Mon–Fri: 9.00–17.30",
            "weekdays 0900-1730",
            "周一至周五 ９：００～１７：３０",
            "9:00 - 17:30 Mon-Fri",
            "mon,tue,wed-fri, 09:00:00-17:30:00",
            "Mo-Fr 9-5:30 p.m.",
        ] {
            assert_eq!(read(&[text]), ["9-17.5", ""], "{text}");
        }
        for (texts, days) in [
            (&["08:00-12:00, 13:30-17:30"][..], ["8-12 13.5-17.5"; 2]),
            (&["13:30-17:30", "08:00-12:00"], ["13.5-17.5 8-12"; 2]),
            (
                &["mon 08:00-12:00 13:00-17:00; sat 9-13"],
                ["8-12 13-17", "9-13"],
            ),
            (&["08:00-08:00"], ["8-32"; 2]),
            (&["00:00-24:00"], ["0-24"; 2]),
            (&["20:00-次日08:00"], ["20-32"; 2]),
            (&["22:00-30:00"], ["22-30"; 2]),
            (&["10pm-6am"], ["22-30"; 2]),
            (&["1-5pm"], ["13-17"; 2]),
            (&["22:00-02:00", "03:00-06:00"], ["22-26 27-30"; 2]),
        ] {
            assert_eq!(read(texts), days, "{texts:?}");
        }
        for (text, why) in [
            ("mnday 9:00-17:00", "mnday"),
            ("9:60-17:00", "9:60"),
            ("", "missing"),
            ("9:00", "hyphen"),
        ] {
            assert!(
                text.parse::<ShiftHours>().unwrap_err().contains(why),
                "{text}"
            );
        }
    }

    #[test]
    fn times_that_may_be_of_a_12_hour_clock_are_marked_or_refused() {
        for text in [
            "9-5",
            "9:00-5:30",
            "9am-5:00",
            "12:00-1:00",
            "1:00-5:00",
            "2-10",
        ] {
            assert!(text.parse::<ShiftHours>().unwrap().is_ambiguous, "{text}");
            assert!(
                text.parse::<Break>().unwrap_err().contains("afternoon"),
                "{text}"
            );
            assert!(
                text.parse::<Rota>().unwrap_err().contains("afternoon"),
                "{text}"
            );
        }
        for text in [
            "11:00-01:00",
            "8:00-8:00",
            "5:00-13:00",
            "22:00-6:00",
            "6:00-11:00",
            "9-5pm",
            "9:00-5:00 next day",
        ] {
            assert!(!text.parse::<ShiftHours>().unwrap().is_ambiguous, "{text}");
        }
    }

    #[test]
    fn breaks_and_rotas_are_read() {
        let read = |text: &str| {
            text.parse::<Break>()
                .map(|it| (it.time, it.is_paid))
                .unwrap()
        };
        assert_eq!(read("12:00-13:00"), (BreakTime::Fixed(720..780), false));
        assert_eq!(
            read("15 min paid"),
            (
                BreakTime::Floating {
                    minutes: 15,
                    after: 0
                },
                true
            )
        );
        assert_eq!(
            read("0.5h unpaid after 6 hours"),
            (
                BreakTime::Floating {
                    minutes: 30,
                    after: 360
                },
                false
            )
        );

        let days = |text: &str| text.parse::<Rota>().unwrap().days;
        for text in [
            "2 on, 1 off",
            "2on1off",
            "2-on-1-off",
            "on on off",
            "2 days on / 1 day off",
        ] {
            assert_eq!(
                days(text),
                [RotaDay::On, RotaDay::On, RotaDay::Off],
                "{text}"
            );
        }
        let split = RotaDay::Hours(vec![480..720, 840..1080]);
        assert_eq!(
            days("2x 8:00-12:00 + 14:00-18:00, off"),
            [split.clone(), split, RotaDay::Off]
        );
    }

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn any_text_is_refused_or_gives_time_that_passes(text in "((mon|sat|on|off|pm|x|after|次日|[0-9]{1,4}|[-:,+. ]|é)){0,12}") {
            let _ = (text.parse::<Break>(), text.parse::<Rota>());
            for part in text.parse().map(|it| ShiftHours::on(&[it], 0)).unwrap_or_default() {
                prop_assert!(0 <= part.start && part.start < part.end && part.end <= 4 * DAY);
            }
        }
    }
}
