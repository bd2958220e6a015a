//! Reads days, times and lengths of time in their ordinary spellings.

use menshen_text::normalize_name;

use super::{DAY, MinuteRange, Week};

const MAX_CHARS: usize = 400;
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

#[derive(Debug, Clone, PartialEq)]
pub enum Token {
    /// With any `:` or `.` between its digits.
    Number(String),
    Word(String),
    Dash,
    Comma,
    Plus,
}

pub struct Parser {
    tokens: Vec<Token>,
    at: usize,
    /// A time was parsed that may have been meant on a 12-hour clock.
    pub is_ambiguous: bool,
}

impl Parser {
    /// Runs `read`, which must consume the whole text.
    pub fn parse_all<T>(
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

    pub fn take(&mut self, token: &Token) -> bool {
        let is_next = self.tokens.get(self.at) == Some(token);
        self.at += usize::from(is_next);
        is_next
    }

    pub fn word(&mut self, words: &[&str]) -> bool {
        words
            .iter()
            .any(|word| self.take(&Token::Word((*word).to_owned())))
    }

    pub fn number(&mut self) -> Option<String> {
        let Token::Number(digits) = self.tokens.get(self.at)?.clone() else {
            return None;
        };
        self.at += 1;
        Some(digits)
    }

    pub fn separator(&mut self) {
        while self.take(&Token::Comma) || self.take(&Token::Plus) {}
    }

    pub fn is_done(&self) -> bool {
        self.at == self.tokens.len()
    }

    /// As in `9-` or `9am-`, and not `4 on` or `4-on`.
    pub fn is_at_time_range(&self) -> bool {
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

    pub fn days(&mut self) -> Result<Option<Week>, String> {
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

    pub fn time_range(&mut self) -> Result<MinuteRange, String> {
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
    pub fn duration(&mut self) -> Result<i32, String> {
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
