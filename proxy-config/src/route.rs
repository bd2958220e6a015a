//! A route: a path prefix, and the service that handles its requests.

use toml::de::DeValue;

use crate::section::Section;
use crate::value::{Choice, Value, quoted};
use crate::{
    AddressRules, Auth, Conditions, Cors, FixedResponse, HeaderEdits, InvalidValue, Quota,
    Redirect, Uplink, Upstream, foreign_syntax, quota,
};

#[derive(Debug, Clone, PartialEq)]
pub struct Route {
    /// Unescaped, with no dot segments or doubled slashes.
    pub path: String,
    pub conditions: Conditions,
    pub service: Service,
    pub quotas: Vec<Quota>,
    pub addresses: AddressRules,
    pub auth: Option<Auth>,
    pub public: bool,
    pub max_body: Option<usize>,
    pub cors: Option<Cors>,
    pub response_headers: HeaderEdits,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Service {
    Proxy(Box<Upstream>),
    Gates,
    Redirect(Redirect),
    Reply(FixedResponse),
    /// The page that `serve` shows when it is given no origin.
    Welcome,
}

impl Route {
    pub(crate) fn new(path: &str, service: Service) -> Self {
        Self {
            path: path.to_owned(),
            conditions: Conditions::default(),
            service,
            quotas: Vec::new(),
            addresses: AddressRules::default(),
            auth: None,
            public: true,
            max_body: None,
            cors: None,
            response_headers: HeaderEdits::default(),
        }
    }

    /// Its path and conditions, which no other route of its site has.
    pub fn name(&self) -> String {
        format!("{}{}", self.path, self.conditions)
    }

    /// Whether it needs authentication or an allowed address.
    pub fn is_guarded(&self) -> bool {
        self.auth.is_some() || self.addresses.has_allow()
    }

    /// Whether it gives a fixed error response to every request.
    pub fn rejects_all(&self) -> bool {
        matches!(&self.service, Service::Reply(reply) if reply.status.as_u16() >= 400)
    }

    /// Whether it can reject any request.
    pub fn has_restrictions(&self) -> bool {
        self.auth.is_some()
            || !(self.addresses.is_empty() && self.quotas.is_empty())
            || self.max_body.is_some()
            || self.rejects_all()
    }

    /// Whether it certainly rejects every client that `other` rejects.
    pub fn is_as_strict_as(&self, other: &Self) -> bool {
        self.rejects_all()
            || !other.rejects_all()
                && (other.auth.is_none() || self.auth == other.auth)
                && (other.addresses.is_empty() || self.addresses == other.addresses)
    }

    /// Its origins, and its forward-auth server.
    pub fn upstreams(&self) -> impl Iterator<Item = &Upstream> {
        let origins = match &self.service {
            Service::Proxy(upstream) => Some(&**upstream),
            _ => None,
        };
        origins.into_iter().chain(match &self.auth {
            Some(Auth::Forward(auth)) => Some(&auth.server),
            _ => None,
        })
    }

    pub(crate) fn read(section: &mut Section<'_>, uplinks: &[Uplink]) -> Option<Self> {
        section.require("path", "path = \"/\"");
        let path = section
            .key("path", "A prefix; the longest match wins.")
            .doc_link("routes.md#matching")
            .get::<Prefix>();
        let (conditions, auth) = (Conditions::read(section), Auth::read(section));
        let addresses = AddressRules::read(section);
        let public = section
            .key("public", "Lets a reload remove the route's guard.")
            .doc_link("routes.md#guards")
            .get_or(false);
        let max_body = section
            .key("max_body", "A larger request body gets 413.")
            .doc_link("routes.md")
            .size(0..=1 << 50);
        let mut service = Service::read(section, uplinks);
        match &mut service {
            Some(Service::Gates) if auth.is_some() => {
                let suggestion = "leave out api_keys and forward_auth";
                section.reject("service", "the gate API has tokens of its own", suggestion);
            }
            Some(Service::Proxy(upstream)) => upstream.cache.iter_mut().for_each(|rules| {
                // The origin may answer each caller differently, and not say so in `Vary`.
                rules
                    .key_headers
                    .extend(auth.iter().flat_map(Auth::identity_headers));
                rules.route = conditions.to_string();
            }),
            _ => {}
        }
        if public && (auth.is_some() || addresses.has_allow()) {
            let suggestion = "remove this line, or its api_keys, forward_auth and allow";
            section.reject("public", "this route has a guard", suggestion);
        }
        Some(Self {
            conditions,
            auth,
            addresses,
            public,
            quotas: Quota::read_all(section, quota::ROUTE_TABLES),
            max_body,
            cors: section
                .key("site.route.cors", "The node answers CORS preflights.")
                .doc_link("routes.md")
                .table(Cors::read),
            response_headers: HeaderEdits::read(section, "site.route.response_headers"),
            path: path?.0,
            service: service?,
        })
    }
}

impl Service {
    fn read(section: &mut Section<'_>, uplinks: &[Uplink]) -> Option<Self> {
        let keys = ["service", "redirect", "reply", "origins"];
        let given = Vec::from_iter(keys.into_iter().filter(|key| section.has(key)));
        if let [first, second, ..] = given[..] {
            let problem = format!("a route has either a {first} or {second}");
            section.reject(second, problem, "split it into two routes");
        }
        // Each is declared, so that a misspelling of it gets a suggestion.
        let local = [
            section
                .key(
                    "service",
                    "`\"gates\"` serves the gate API, which has its own tokens.",
                )
                .doc_link("gate-api.md")
                .get()
                .map(|BuiltInService::Gates| Self::Gates),
            Redirect::read(section).map(Self::Redirect),
            FixedResponse::read(section).map(Self::Reply),
        ];
        if given.first().is_some_and(|key| *key != "origins") {
            return local.into_iter().flatten().next();
        }
        section.require(
            "origins",
            "origins = [\"http://127.0.0.1:3000\"], or service = \"gates\", a redirect or a reply",
        );
        Some(Self::Proxy(Box::new(Upstream::read(section, uplinks))))
    }
}

#[derive(Clone, PartialEq)]
enum BuiltInService {
    Gates,
}

impl Choice for BuiltInService {
    const EXAMPLE: &str = "\"gates\"";
    const WORDS: &[(&str, Self)] = &[("gates", Self::Gates)];
}

pub(crate) struct Prefix(pub String);

impl Value for Prefix {
    const EXAMPLE: &str = "\"/api/\"";

    fn read(value: &DeValue<'_>) -> Result<Self, InvalidValue> {
        let path = quoted::<Self>("a path", value)?;
        foreign_syntax::reject_patterns(path)?;
        let suggestion = if !path.starts_with('/') {
            "start it with a slash"
        } else if path.contains('*') {
            "leave out the *: a path already matches everything that starts with it"
        } else if path.contains(['?', '#']) {
            "leave out the query"
        } else if path.contains(['%', '\\']) || path.contains(char::is_control) {
            "write the characters themselves, with no escapes"
        } else if ["//", "/./", "/../"].iter().any(|part| path.contains(part)) {
            "leave out dot segments and doubled slashes"
        } else {
            return Ok(Self(path.to_owned()));
        };
        Err(InvalidValue::new(
            format!("{path:?} is not a path prefix"),
            suggestion,
        ))
    }
}
