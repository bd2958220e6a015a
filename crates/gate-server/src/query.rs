//! The parameters of `POST recognize`.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use http::Uri;
use jiff::Timestamp;
use menshen_access::{Direction, PersonId, Purpose, Region};

use crate::GateError;

const NAMES: &str =
    "purpose, direction, card, qr, claim, crop, region, captured_at, deadline_ms and door";

#[derive(Debug, Default, PartialEq, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Query {
    pub purpose: Option<Purpose>,
    pub direction: Option<Direction>,
    pub claim: Option<PersonId>,
    pub card: Option<String>,
    pub qr: Option<String>,
    pub crop: Option<bool>,
    #[param(value_type = Option<String>, example = "0.2,0,0.6,1")]
    pub region: Option<Region>,
    pub captured_at: Option<Timestamp>,
    deadline_ms: Option<u32>,
    /// From a phone: the code that it has scanned at a door.
    pub door: Option<String>,
}

impl Query {
    /// A misspelt parameter is rejected, or attendance would silently be recorded as access.
    pub fn parse(uri: &Uri) -> Result<Self, GateError> {
        let mut query = Self::default();
        for (name, value) in form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()) {
            let read = match &*name {
                "purpose" => set(&mut query.purpose, &value),
                "direction" => set(&mut query.direction, &value),
                "claim" => set(&mut query.claim, &value),
                "card" => set(&mut query.card, &value),
                "qr" => set(&mut query.qr, &value),
                "crop" => set(&mut query.crop, &value),
                "region" => set(&mut query.region, &value),
                // An offset's "+" arrives as a space unless it was escaped.
                "captured_at" => set(&mut query.captured_at, &value.replace(' ', "+")),
                "door" => set(&mut query.door, &value),
                "deadline_ms" => set(&mut query.deadline_ms, &value),
                _ => Err(format!("there is none such; the parameters are {NAMES}")),
            };
            let name: String = name.chars().take(64).collect();
            read.map_err(|why| GateError::BadRequest(format!("parameter {name:?}: {why:.200}")))?;
        }
        Ok(query)
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.deadline_ms.map(|ms| Duration::from_millis(ms.into()))
    }
}

fn set<T: FromStr<Err: Display>>(slot: &mut Option<T>, value: &str) -> Result<(), String> {
    match slot.replace(value.parse().map_err(|error: T::Err| error.to_string())?) {
        Some(_) => Err("give it once".to_owned()),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(query: &str) -> Result<Query, GateError> {
        Query::parse(&format!("/?{query}").parse().unwrap())
    }

    #[test]
    fn a_time_may_have_its_plus_escaped_or_not() {
        for plus in ["+", "%2B"] {
            let query = parse(&format!("captured_at=2026-12-25T08:41:03{plus}08:00")).unwrap();
            assert_eq!(query.captured_at, "2026-12-25T00:41:03Z".parse().ok());
        }
    }

    #[test]
    fn a_wrong_parameter_is_refused_by_name() {
        for (query, cause) in [
            ("purpos=access", "the parameters are"),
            ("purpose=access&purpose=visitor", "once"),
            ("direction=up", "in, out"),
            ("claim=", "1 to 128"),
            ("deadline_ms=-1", "deadline_ms"),
            ("captured_at=2026-12-25T08:41:03", "offset"),
        ] {
            let message = format!("{:?}", parse(query).unwrap_err());
            assert!(message.contains(cause), "{message}");
        }
    }
}
