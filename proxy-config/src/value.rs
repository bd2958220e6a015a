//! The kinds of value that a key can hold, each with advice for when it is written wrongly.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use ipnet::IpNet;
use toml::de::DeValue;

use crate::InvalidValue;

/// Longer waits are mistakes, and would overflow a deadline.
const MAX_DURATION: Duration = Duration::from_secs(100 * 366 * 86_400);

pub(crate) trait Value: Sized {
    /// A valid value, as it would be written in the file.
    const EXAMPLE: &str;

    fn read(value: &DeValue<'_>) -> Result<Self, InvalidValue>;
}

/// A value that the reference can show as a default.
pub(crate) trait ToToml: Value + PartialEq {
    fn to_toml(&self) -> String;
}

/// A value that is one of a fixed set of words.
pub(crate) trait Choice: Clone + PartialEq + 'static {
    const EXAMPLE: &str;
    const WORDS: &[(&str, Self)];
}

impl<T: Choice> Value for T {
    const EXAMPLE: &str = <T as Choice>::EXAMPLE;

    fn read(value: &DeValue<'_>) -> Result<Self, InvalidValue> {
        choice(value, T::WORDS)
    }
}

impl<T: Choice> ToToml for T {
    fn to_toml(&self) -> String {
        word_for(self, T::WORDS)
    }
}

macro_rules! impl_to_toml {
    ($format:literal for $($kind:ty),*) => {$(
        impl ToToml for $kind {
            fn to_toml(&self) -> String {
                format!($format, self)
            }
        }
    )*};
}

impl_to_toml!("{}" for bool, i64, f32, f64);
impl_to_toml!("{:?}" for String, http::HeaderValue);
impl_to_toml!("\"{}\"" for SocketAddr);

/// The word that [`choice`] reads as `value`, in quotes.
pub(crate) fn word_for<T: PartialEq>(value: &T, words: &[(&str, T)]) -> String {
    let found = words.iter().find(|(_, it)| it == value);
    format!("{:?}", found.expect("a default has a word").0)
}

/// `amount` in the first of `units` that divides it, in quotes.
fn with_unit(amount: u128, units: &[(u128, &str)]) -> String {
    let found = units.iter().find(|(size, _)| amount.is_multiple_of(*size));
    let (size, unit) = found.expect("the last unit is 1");
    format!("\"{}{unit}\"", amount / size)
}

pub(crate) fn wrong_type<T: Value>(wanted: &str, found: &DeValue<'_>) -> InvalidValue {
    InvalidValue::new(
        format!("expected {wanted}, found {}", describe(found)),
        format!("write it like {}", T::EXAMPLE),
    )
}

pub(crate) fn describe(value: &DeValue<'_>) -> &'static str {
    match value {
        DeValue::String(_) => "text",
        DeValue::Integer(_) => "a whole number",
        DeValue::Float(_) => "a fraction",
        DeValue::Boolean(_) => "true or false",
        DeValue::Datetime(_) => "a date",
        DeValue::Array(_) => "a list",
        DeValue::Table(_) => "a table",
    }
}

/// The text of a value that is written in quotes.
pub(crate) fn quoted<'a, T: Value>(
    wanted: &str,
    value: &'a DeValue<'_>,
) -> Result<&'a str, InvalidValue> {
    value.as_str().ok_or_else(|| wrong_type::<T>(wanted, value))
}

/// The word of which `written` is most likely a misspelling.
pub(crate) fn closest_match<'a>(
    written: &str,
    words: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let written: String = written.to_lowercase().chars().take(64).collect();
    words
        .into_iter()
        .map(|word| (strsim::jaro_winkler(&written, word), word))
        .filter(|(similarity, _)| *similarity > 0.82)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, word)| word)
}

/// Reads one of a fixed set of words.
pub(crate) fn choice<T: Value + Clone>(
    value: &DeValue<'_>,
    words: &[(&str, T)],
) -> Result<T, InvalidValue> {
    let written = quoted::<T>("a word in quotes", value)?;
    if let Some((_, chosen)) = words.iter().find(|(word, _)| *word == written) {
        return Ok(chosen.clone());
    }
    let suggestion = match closest_match(written, words.iter().map(|(word, _)| *word)) {
        Some(word) => format!("did you mean {word:?}?"),
        None => {
            let all: Vec<_> = words.iter().map(|(word, _)| format!("{word:?}")).collect();
            format!("use {}", all.join(" or "))
        }
    };
    Err(InvalidValue::new(
        format!("{written:?} is not a choice here"),
        suggestion,
    ))
}

impl Value for bool {
    const EXAMPLE: &str = "true or false, without quotes";

    fn read(value: &DeValue<'_>) -> Result<Self, InvalidValue> {
        value
            .as_bool()
            .ok_or_else(|| wrong_type::<Self>("true or false", value))
    }
}

impl Value for String {
    const EXAMPLE: &str = "\"text\", in quotes";

    fn read(value: &DeValue<'_>) -> Result<Self, InvalidValue> {
        quoted::<Self>("text", value).map(str::to_owned)
    }
}

impl Value for i64 {
    const EXAMPLE: &str = "4, without quotes";

    fn read(value: &DeValue<'_>) -> Result<Self, InvalidValue> {
        let number = value
            .as_integer()
            .ok_or_else(|| wrong_type::<Self>("a whole number", value))?;
        i64::from_str_radix(number.as_str(), number.radix())
            .map_err(|_| InvalidValue::new("the number is too large", "use a smaller one"))
    }
}

impl Value for f64 {
    const EXAMPLE: &str = "0.5, without quotes";

    fn read(value: &DeValue<'_>) -> Result<Self, InvalidValue> {
        match value {
            DeValue::Integer(_) => i64::read(value).map(|whole| whole as f64),
            DeValue::Float(number) => (number.as_str().parse().ok())
                .filter(|number: &f64| number.is_finite())
                .ok_or_else(|| InvalidValue::new("the number is not finite", "write it like 0.5")),
            _ => Err(wrong_type::<Self>("a number", value)),
        }
    }
}

impl Value for f32 {
    const EXAMPLE: &str = f64::EXAMPLE;

    fn read(value: &DeValue<'_>) -> Result<Self, InvalidValue> {
        f64::read(value).map(|number| number as f32)
    }
}

impl Value for Duration {
    const EXAMPLE: &str = "\"10s\", \"500ms\" or \"5m\"";

    fn read(value: &DeValue<'_>) -> Result<Self, InvalidValue> {
        let text = quoted::<Self>("a duration with its unit", value)?;
        let problem = match humantime::parse_duration(text) {
            Ok(Duration::ZERO) => "is no time at all",
            Ok(duration) if duration > MAX_DURATION => "is over 100 years",
            Ok(duration) => return Ok(duration),
            Err(_) => "is not a duration",
        };
        Err(InvalidValue::new(
            format!("{text:?} {problem}"),
            format!("write it like {}", Self::EXAMPLE),
        ))
    }
}

impl ToToml for Duration {
    fn to_toml(&self) -> String {
        const UNITS: [(u128, &str); 5] = [
            (86_400_000, "d"),
            (3_600_000, "h"),
            (60_000, "m"),
            (1000, "s"),
            (1, "ms"),
        ];
        match self.as_millis() {
            0 => "\"0s\"".to_owned(),
            millis => with_unit(millis, &UNITS),
        }
    }
}

#[derive(PartialEq)]
pub(crate) struct DurationOrZero(pub Duration);

impl Value for DurationOrZero {
    const EXAMPLE: &str = Duration::EXAMPLE;

    fn read(value: &DeValue<'_>) -> Result<Self, InvalidValue> {
        match value.as_str().map(humantime::parse_duration) {
            Some(Ok(Duration::ZERO)) => Ok(Self(Duration::ZERO)),
            _ => Duration::read(value).map(Self),
        }
    }
}

impl ToToml for DurationOrZero {
    fn to_toml(&self) -> String {
        self.0.to_toml()
    }
}

/// A count of bytes, bare or with a unit.
#[derive(PartialEq)]
pub(crate) struct Size(pub u64);

impl Value for Size {
    const EXAMPLE: &str = "\"32KiB\" or \"8MiB\"";

    fn read(value: &DeValue<'_>) -> Result<Self, InvalidValue> {
        let text = match value {
            DeValue::Integer(_) => &i64::read(value)?.to_string(),
            _ => quoted::<Self>("a size", value)?,
        };
        let digits = text
            .find(|c: char| !c.is_ascii_digit())
            .unwrap_or(text.len());
        let written = text[digits..].trim();
        if matches!(written, "Kb" | "Mb" | "Gb" | "Kib" | "Mib" | "Gib") {
            return Err(InvalidValue::new(
                format!("{text:?} could be bits or bytes"),
                format!("give bytes, as in {}", Self::EXAMPLE),
            ));
        }
        let unit = match written.to_ascii_lowercase().as_str() {
            "" | "b" => Some(1),
            "kb" => Some(1_000),
            "mb" => Some(1_000_000),
            "gb" => Some(1_000_000_000),
            "kib" => Some(1 << 10),
            "mib" => Some(1 << 20),
            "gib" => Some(1 << 30),
            _ => None,
        };
        unit.and_then(|unit| text[..digits].parse::<u64>().ok()?.checked_mul(unit))
            .map(Size)
            .ok_or_else(|| {
                InvalidValue::new(
                    format!("{text:?} is not a size"),
                    format!("write it like {}", Self::EXAMPLE),
                )
            })
    }
}

impl ToToml for Size {
    fn to_toml(&self) -> String {
        let units = [
            (1 << 30, "GiB"),
            (1 << 20, "MiB"),
            (1 << 10, "KiB"),
            (1, "B"),
        ];
        with_unit(self.0.into(), &units)
    }
}

/// Parses an address to listen on. `localhost` stands for 127.0.0.1.
pub fn parse_address(text: &str) -> Result<SocketAddr, InvalidValue> {
    if let Ok(address) = text.parse() {
        return Ok(address);
    }
    let (host, port) = text.rsplit_once(':').unwrap_or(("", text));
    let suggestion = match (text.parse::<IpAddr>(), host, port.parse::<u16>()) {
        (_, "localhost", Ok(port)) => return Ok((Ipv4Addr::LOCALHOST, port).into()),
        (Ok(ip), ..) => format!("add a port, as in \"{}\"", SocketAddr::new(ip, 8443)),
        (_, "" | "*", Ok(port)) => {
            format!(
                "write \"127.0.0.1:{port}\" for this machine alone, or \"[::]:{port}\" for every interface"
            )
        }
        _ if text.contains("://") => "leave out the scheme, as in \"127.0.0.1:8443\"".to_owned(),
        (_, host, Err(_)) if host.parse::<IpAddr>().is_ok() => {
            "use a port from 0 to 65535".to_owned()
        }
        _ => format!(
            "write an IP address and a port, like {}",
            SocketAddr::EXAMPLE
        ),
    };
    Err(InvalidValue::new(
        format!("{text:?} is not an address"),
        suggestion,
    ))
}

impl Value for SocketAddr {
    const EXAMPLE: &str = "\"127.0.0.1:8443\" or \"[::]:443\"";

    fn read(value: &DeValue<'_>) -> Result<Self, InvalidValue> {
        parse_address(quoted::<Self>("an address", value)?)
    }
}

impl Value for IpNet {
    const EXAMPLE: &str = "\"192.0.2.7\" or \"192.0.2.0/24\"";

    fn read(value: &DeValue<'_>) -> Result<Self, InvalidValue> {
        let text = quoted::<Self>("an address range", value)?;
        text.parse()
            .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
            .map_err(|_| {
                InvalidValue::new(
                    format!("{text:?} is not an address range"),
                    format!("write it like {}", Self::EXAMPLE),
                )
            })
    }
}

/// Whether it needs no escaping in a header, a metric label or a shell command.
pub(crate) fn is_name(text: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    (1..=64).contains(&text.len()) && text.bytes().all(is_plain)
}

impl Value for IpAddr {
    const EXAMPLE: &str = "\"192.0.2.7\"";

    fn read(value: &DeValue<'_>) -> Result<Self, InvalidValue> {
        let text = quoted::<Self>("an IP address", value)?;
        text.parse().map_err(|_| {
            let suggestion = format!("write it like {}", Self::EXAMPLE);
            InvalidValue::new(format!("{text:?} is not an IP address"), suggestion)
        })
    }
}
