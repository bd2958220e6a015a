//! When a request that an origin has received moves on to another origin.

use std::time::Duration;

use http::StatusCode;
use toml::de::DeValue;

use crate::InvalidValue;
use crate::section::Section;
use crate::value::Value;

const PAGE: &str = "llm.md#failover";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Failover {
    pub statuses: Vec<StatusCode>,
    pub first_token_timeout: Option<Duration>,
}

impl Failover {
    pub fn is_on(&self) -> bool {
        !self.statuses.is_empty() || self.first_token_timeout.is_some()
    }

    pub(crate) fn read(route: &mut Section<'_>) -> Self {
        let statuses = route
            .key(
                "retry_on",
                "Statuses that send any request to another origin.",
            )
            .doc_link(PAGE)
            .list();
        Self {
            statuses: statuses.into_iter().map(|ErrorStatus(it)| it).collect(),
            first_token_timeout: route
                .key(
                    "first_token_timeout",
                    "A stream that takes longer to begin goes to another origin.",
                )
                .doc_link(PAGE)
                .get(),
        }
    }
}

struct ErrorStatus(StatusCode);

impl Value for ErrorStatus {
    const EXAMPLE: &str = "429";

    fn read(value: &DeValue<'_>) -> Result<Self, InvalidValue> {
        let number = i64::read(value)?;
        let status = u16::try_from(number)
            .ok()
            .filter(|it| (400..600).contains(it));
        let status = status.and_then(|it| StatusCode::from_u16(it).ok());
        status.map(Self).ok_or_else(|| {
            InvalidValue::new(format!("{number} is not an error status"), "use 400 to 599")
        })
    }
}
