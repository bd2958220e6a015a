//! A route: a path prefix, and the service that handles its requests.

use toml::de::DeValue;

use crate::section::Section;
use crate::value::{Choice, Value, quoted};
use crate::{
    AddressRules, Auth, Conditions, Cors, ErrorPages, Files, FixedResponse, HeaderEdits,
    InvalidValue, PathPattern, Quota, Redirect, Uplink, Upstream, foreign_syntax, quota,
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
    pub error_pages: ErrorPages,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Service {
    Proxy(Box<Upstream>),
    Files(Box<Files>),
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
            error_pages: ErrorPages::default(),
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

    /// Its origins, its parents, and the server that its `auth` asks.
    pub fn upstreams(&self) -> impl Iterator<Item = &Upstream> {
        let origins = match &self.service {
            Service::Proxy(upstream) => Some(&**upstream),
            _ => None,
        };
        let parents = origins.and_then(|it| it.parents.as_deref());
        [origins, parents, self.auth.as_ref().and_then(Auth::server)]
            .into_iter()
            .flatten()
    }

    pub(crate) fn read(section: &mut Section<'_>, uplinks: &[Uplink]) -> Option<Self> {
        if !section.has("regex") {
            section.require("path", "path = \"/\"");
        }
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
        let mut service = Service::read(section, uplinks, conditions.regex.as_ref());
        match &mut service {
            Some(Service::Gates) if auth.is_some() => {
                let suggestion = "leave out this route's keys, passwords or other check";
                section.reject("service", "the gate API has tokens of its own", suggestion);
            }
            Some(Service::Gates) if conditions.regex.is_some() => {
                section.reject("regex", "the gate API needs a prefix", "give it a path");
            }
            Some(Service::Proxy(upstream))
                if upstream.parents.is_some()
                    && matches!(auth, Some(Auth::Keys { .. } | Auth::Basic(_))) =>
            {
                let problem =
                    "each key or user has objects of its own, which a parent cannot share";
                section.reject("parents", problem, "remove this line, or use signed_urls");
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
            let suggestion = "remove this line, or the guard";
            section.reject("public", "this route has a guard", suggestion);
        }
        let path =
            (conditions.regex.as_ref().map(PathPattern::literal_prefix)).or(path.map(|it| it.0));
        let files = match &service {
            Some(Service::Files(files)) => Some(&*files.root),
            _ => None,
        };
        let mut cors = section
            .key("site.route.cors", "The node answers CORS preflights.")
            .doc_link("routes.md")
            .table(Cors::read);
        if let (Some(cors), Some(Service::Proxy(upstream))) = (&mut cors, &service)
            && upstream.grpc_web
        {
            let status = ["grpc-status", "grpc-message", "grpc-status-details-bin"];
            cors.expose
                .extend(status.map(http::HeaderName::from_static));
        }
        Some(Self {
            error_pages: ErrorPages::read(section, files),
            conditions,
            auth,
            addresses,
            public,
            quotas: Quota::read_all(section, quota::ROUTE_TABLES),
            max_body,
            cors,
            response_headers: HeaderEdits::read(section, "site.route.response_headers"),
            path: path?,
            service: service?,
        })
    }
}

impl Service {
    fn read(
        section: &mut Section<'_>,
        uplinks: &[Uplink],
        regex: Option<&PathPattern>,
    ) -> Option<Self> {
        let keys = ["service", "redirect", "reply", "files", "origins"];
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
            Redirect::read(section, regex).map(Self::Redirect),
            FixedResponse::read(section).map(Self::Reply),
            Files::read(section, regex).map(|it| Self::Files(it.into())),
        ];
        if given.first().is_some_and(|key| *key != "origins") {
            return local.into_iter().flatten().next();
        }
        section.require(
            "origins",
            "origins = [\"http://127.0.0.1:3000\"], or service = \"gates\", files, a redirect or a reply",
        );
        Some(Self::Proxy(Box::new(Upstream::read(
            section, uplinks, regex,
        ))))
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
