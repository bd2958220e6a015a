//! A route's CORS policy.

use std::time::Duration;

use http::{HeaderName, Method};
use toml::de::DeValue;

use crate::section::Section;
use crate::value::{Value, quoted};
use crate::{InvalidValue, Origin};

#[derive(Debug, Clone, PartialEq)]
pub struct Cors {
    /// Serialised as in a browser's `Origin` header. `*` allows any.
    pub origins: Vec<String>,
    /// Empty for any, as is `headers`.
    pub methods: Vec<Method>,
    pub headers: Vec<HeaderName>,
    pub expose: Vec<HeaderName>,
    pub credentials: bool,
    pub max_age: Duration,
}

impl Cors {
    pub fn allows_any_origin(&self) -> bool {
        self.origins.iter().any(|origin| origin == "*")
    }

    pub(crate) fn read(section: &mut Section<'_>) -> Self {
        section.require(
            "origins",
            &format!("origins = [{}]", AllowedOrigin::EXAMPLE),
        );
        let origins = section
            .key("origins", "`Origin` values that may call, or `\"*\"`.")
            .list();
        let cors = Self {
            origins: origins.into_iter().map(|AllowedOrigin(it)| it).collect(),
            methods: section
                .key("methods", "Methods that they may use.")
                .describe_default("All")
                .list(),
            headers: section
                .key("headers", "Headers that they may send.")
                .describe_default("All")
                .list(),
            expose: section.key("expose", "Headers that they may read.").list(),
            credentials: section
                .key("credentials", "Lets them send credentials.")
                .get_or(false),
            max_age: section
                .key("max_age", "How long browsers cache a preflight.")
                .get_or(Duration::from_secs(600)),
        };
        if cors.credentials && cors.allows_any_origin() {
            let problem = "any site could then act as a signed-in user";
            section.reject("credentials", problem, "list the origins in place of \"*\"");
        }
        cors
    }
}

struct AllowedOrigin(String);

impl Value for AllowedOrigin {
    const EXAMPLE: &str = "\"https://app.example.com\"";

    fn read(value: &DeValue<'_>) -> Result<Self, InvalidValue> {
        let origin: Origin = match quoted::<Self>("a URL", value)? {
            "*" => return Ok(Self("*".to_owned())),
            text if text.contains('*') => {
                let problem = format!("{text:?} has a wildcard");
                return Err(InvalidValue::new(
                    problem,
                    "list each origin, or give \"*\" alone",
                ));
            }
            text => text.parse()?,
        };
        Ok(Self(format!(
            "{}://{}",
            origin.scheme(),
            origin.authority()
        )))
    }
}
