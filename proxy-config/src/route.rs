//! A path prefix, and what answers under it.

use toml::de::DeValue;

use crate::section::Section;
use crate::value::{Value, choice, quoted};
use crate::{
    AddressRules, Auth, Conditions, Cors, HeaderEdits, Invalid, Quota, Redirect, Reply, Uplink,
    Upstream, foreign_syntax, quota,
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
    /// It is meant to have no guard, though it may have had one.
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
    Reply(Reply),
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

    /// Whether it admits only those whom it knows.
    pub fn is_guarded(&self) -> bool {
        self.auth.is_some() || self.addresses.has_allow()
    }

    /// Whether it answers everything with an error.
    pub fn is_closed(&self) -> bool {
        matches!(&self.service, Service::Reply(reply) if reply.status.as_u16() >= 400)
    }

    /// Whether it refuses any request at all.
    pub fn restricts(&self) -> bool {
        self.auth.is_some()
            || !(self.addresses.is_empty() && self.quotas.is_empty())
            || self.max_body.is_some()
            || self.is_closed()
    }

    /// Whether it is sure to refuse everyone whom the other does.
    pub fn is_as_strict_as(&self, other: &Self) -> bool {
        self.is_closed()
            || !other.is_closed()
                && (other.auth.is_none() || self.auth == other.auth)
                && (other.addresses.is_empty() || self.addresses == other.addresses)
    }

    /// Each set of servers that it calls.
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
        let path = section.get::<Prefix>("path");
        let (conditions, auth) = (Conditions::read(section), Auth::read(section));
        let mut service = Service::read(section, uplinks);
        match &mut service {
            Some(Service::Gates) if auth.is_some() => {
                let suggestion = "leave out api_keys and forward_auth";
                section.reject("service", "the gate API has tokens of its own", suggestion);
            }
            Some(Service::Proxy(upstream)) => upstream.cache.iter_mut().for_each(|rules| {
                // The origin may answer each caller differently, and not say so in `Vary`.
                rules.key_headers.extend(auth.iter().flat_map(Auth::told));
                rules.route = conditions.to_string();
            }),
            _ => {}
        }
        let (addresses, public) = (AddressRules::read(section), section.get("public"));
        if public == Some(true) && (auth.is_some() || addresses.has_allow()) {
            let suggestion = "remove this line, or its api_keys, forward_auth and allow";
            section.reject("public", "this route has a guard", suggestion);
        }
        Some(Self {
            conditions,
            auth,
            addresses,
            public: public.unwrap_or(false),
            quotas: Quota::read_all(section, quota::OF_ROUTE),
            max_body: section.size("max_body", 0..=1 << 50),
            cors: section.table("site.route.cors", Cors::read),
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
        // Each is asked for, so that a misspelling of it gets a suggestion.
        let own = [
            section.get("service").map(|BuiltIn::Gates| Self::Gates),
            Redirect::read(section).map(Self::Redirect),
            Reply::read(section).map(Self::Reply),
        ];
        if given.first().is_some_and(|key| *key != "origins") {
            return own.into_iter().flatten().next();
        }
        section.require(
            "origins",
            "origins = [\"http://127.0.0.1:3000\"], or service = \"gates\", a redirect or a reply",
        );
        Some(Self::Proxy(Box::new(Upstream::read(section, uplinks))))
    }
}

#[derive(Clone, Copy)]
enum BuiltIn {
    Gates,
}

impl Value for BuiltIn {
    const EXAMPLE: &str = "\"gates\"";

    fn read(value: &DeValue<'_>) -> Result<Self, Invalid> {
        choice(value, &[("gates", Self::Gates)])
    }
}

pub(crate) struct Prefix(pub String);

impl Value for Prefix {
    const EXAMPLE: &str = "\"/api/\"";

    fn read(value: &DeValue<'_>) -> Result<Self, Invalid> {
        let path = quoted::<Self>("a path", value)?;
        foreign_syntax::check_path(path)?;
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
        Err(Invalid::new(
            format!("{path:?} is not a path prefix"),
            suggestion,
        ))
    }
}
