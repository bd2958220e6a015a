//! GPIO lines, through Linux's character devices.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

/// `gpiochip0:17`, or the name that `gpioinfo` shows. A leading `!` inverts it.
#[derive(Debug, Clone, PartialEq, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Line {
    place: Place,
    is_inverted: bool,
}

#[derive(Debug, Clone, PartialEq)]
enum Place {
    Offset(PathBuf, u32),
    Named(String),
}

impl FromStr for Line {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let place = text.trim_start_matches('!').trim();
        let place = match place
            .rsplit_once(':')
            .map(|(chip, offset)| (chip, offset.parse()))
        {
            Some((chip, Ok(offset))) => Place::Offset(PathBuf::from("/dev").join(chip), offset),
            None if place.contains(|c: char| !c.is_ascii_digit()) => Place::Named(place.to_owned()),
            _ => {
                return Err(format!(
                    "{text:?} is no GPIO line; write it like \"gpiochip0:17\", or as `gpioinfo` names it"
                ));
            }
        };
        Ok(Self {
            place,
            is_inverted: text.starts_with('!'),
        })
    }
}

impl TryFrom<String> for Line {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Place::Offset(chip, offset) => write!(f, "line {offset} of {}", chip.display()),
            Place::Named(name) => write!(f, "the GPIO line {name:?}"),
        }
    }
}

pub type Output = Box<dyn Fn(bool) -> anyhow::Result<()> + Send>;
/// Returns whether the line is high.
pub type Input = Box<dyn Fn() -> anyhow::Result<bool> + Send>;

#[cfg(target_os = "linux")]
impl Line {
    fn request(
        &self,
        set_up: impl FnOnce(&mut gpiocdev::request::Builder),
    ) -> anyhow::Result<gpiocdev::Request> {
        use anyhow::Context;
        let mut request = gpiocdev::Request::builder();
        match &self.place {
            Place::Offset(chip, offset) => request.on_chip(chip).with_line(*offset),
            Place::Named(name) => {
                let found = gpiocdev::find_named_line(name);
                request.with_found_line(
                    &found
                        .with_context(|| format!("no chip that this user may open has {self}"))?,
                )
            }
        };
        set_up(request.with_consumer("menshen"));
        if self.is_inverted {
            request.as_active_low();
        }
        request
            .request()
            .map_err(|cause| anyhow::anyhow!("cannot use {self}: {cause}"))
    }

    /// It starts inactive.
    pub fn output(&self) -> anyhow::Result<Output> {
        use gpiocdev::line::Value;
        let request = self.request(|it| _ = it.as_output(Value::Inactive))?;
        Ok(Box::new(move |is_active| {
            Ok(request.set_lone_value(is_active.into())?)
        }))
    }

    /// It is pulled up, so that a switch to ground is all the wiring that it needs.
    pub fn input(&self) -> anyhow::Result<Input> {
        let request =
            self.request(|it| _ = it.as_input().with_bias(gpiocdev::line::Bias::PullUp))?;
        Ok(Box::new(move || Ok(request.lone_value()?.into())))
    }
}

#[cfg(not(target_os = "linux"))]
impl Line {
    pub fn output(&self) -> anyhow::Result<Output> {
        anyhow::bail!("{self} needs Linux")
    }

    pub fn input(&self) -> anyhow::Result<Input> {
        anyhow::bail!("{self} needs Linux")
    }
}
