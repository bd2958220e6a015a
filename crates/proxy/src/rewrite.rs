//! Rewrites a request's path and headers for its origin, and maps redirects and cookies back. It runs after the
//! cache, so that objects are stored and purged under their public URLs.

use std::rc::Rc;

use http::{HeaderValue, Uri};
use menshen_exchange::headers::names::{HOST, LOCATION, SET_COOKIE, VARY, X_FORWARDED_PROTO};
use menshen_exchange::headers::{
    Value, apply_edits, list_contains, list_items, remove_with_aliases,
};
use menshen_exchange::{Caller, Failure, Fetch, Fetching, Request, Response};
use proxy_config::{HeaderEdits, Route, Upstream};

use crate::header_variables;
use crate::route::PathMapping;

pub struct Rewrite {
    next: Rc<dyn Fetch>,
    mapping: Option<PathMapping>,
    headers: HeaderEdits,
}

impl Rewrite {
    /// Returns `next` itself if the route rewrites nothing.
    pub fn layer(route: &Route, settings: &Upstream, next: Rc<dyn Fetch>) -> Rc<dyn Fetch> {
        let mapping = settings
            .rewrite
            .as_ref()
            .map(|it| PathMapping::new(route, it));
        let headers = settings.request_headers.clone();
        match mapping.is_none() && headers.is_empty() {
            true => next,
            false => Rc::new(Self {
                next,
                mapping,
                headers,
            }),
        }
    }

    async fn run(&self, mut request: Request, caller: &Caller) -> Result<Response, Failure> {
        let variables = (!self.headers.variable.is_empty()).then(|| {
            // By now only the node or a trusted proxy can have written it.
            let is_secure =
                list_items(request.headers(), X_FORWARDED_PROTO).next() == Some(b"https");
            header_variables::render(&self.headers.variable, &request, caller, is_secure)
        });
        if let Some(mapping) = &self.mapping {
            let target = mapping.apply(request.uri())?.parse();
            *request.uri_mut() = target.map_err(|_| Failure::Malformed("the path is too long"))?;
        }
        let headers = request.headers_mut();
        for entry in self.headers.variable.iter().filter(|it| it.replaces) {
            remove_with_aliases(headers, &entry.name);
        }
        apply_edits(headers, &self.headers);
        variables.iter().for_each(|it| headers.append_all(it));
        let host = headers.get(HOST).map(HeaderValue::from);

        let mut response = self.next.fetch(request, caller).await?;
        if let Some(location) = response.headers().get(LOCATION)
            && let Some(public) = host.and_then(|host| self.public_location(location, &host))
        {
            response.headers_mut().insert(LOCATION, public);
        }
        let headers = response.headers_mut();
        if self.mapping.is_some() && headers.contains_key(SET_COOKIE) {
            let cookies = Vec::from_iter(
                headers
                    .get_all(SET_COOKIE)
                    .map(|it| self.public_cookie(it.as_bytes())),
            );
            headers.remove(SET_COOKIE);
            headers.extend(cookies.iter().map(|it| (SET_COOKIE, &it[..])));
        }
        // No cache sees these headers, so none could tell the variants apart.
        if self
            .headers
            .variable
            .iter()
            .any(|it| list_contains(headers, VARY, it.name.as_str()))
        {
            headers.insert(VARY, "*");
        }
        Ok(response)
    }

    /// The public spelling of one of the origin's paths. `None` if the route does not lead there.
    fn public_path(&self, path: &str) -> Option<String> {
        let Some(PathMapping::Prefix { from, to }) = &self.mapping else {
            return Some(path.to_owned());
        };
        let rest = path.strip_prefix(to)?;
        Some(match (from.ends_with('/'), to.ends_with('/')) {
            (true, _) => format!("{from}{}", rest.trim_start_matches('/')),
            (false, true) => format!("{from}/{rest}"),
            (false, false) => format!("{from}{rest}"),
        })
    }

    /// `Path=/` stays, since it covers the route already, and other pages may read the cookie.
    fn public_cookie(&self, cookie: &[u8]) -> Vec<u8> {
        let public = |attribute: &[u8]| {
            let (name, path) = str::from_utf8(attribute).ok()?.split_once('=')?;
            let path = Some(path.trim())
                .filter(|it| name.trim().eq_ignore_ascii_case("path") && *it != "/")?;
            let of_folder = || {
                Some(
                    self.public_path(&format!("{path}/"))?
                        .trim_end_matches('/')
                        .to_owned(),
                )
            };
            let path = self.public_path(path).or_else(of_folder)?;
            Some(format!("{name}={}", if path.is_empty() { "/" } else { &path }).into_bytes())
        };
        let parts = cookie.split(|byte| *byte == b';').enumerate();
        let parts =
            parts.map(|(index, part)| public(part).filter(|_| index > 0).unwrap_or(part.into()));
        Vec::from_iter(parts).join(&b';')
    }

    /// `None` for a location that is not on the origin.
    fn public_location(&self, location: Value<'_>, host: &HeaderValue) -> Option<String> {
        let (text, host) = (location.to_str()?, host.to_str().ok()?);
        let url: Uri = text.parse().ok()?;
        let (start, path) = match url.authority().map(|it| it.as_str()) {
            None if text.starts_with('/') && !text.starts_with("//") => {
                (String::new(), text.to_owned())
            }
            Some(named) if named.eq_ignore_ascii_case(host) => {
                let (start, path) = text.split_at(text.find("://")? + "://".len() + named.len());
                (start.to_owned(), path.to_owned())
            }
            _ => return None,
        };
        Some(start + &self.public_path(&path)?)
    }
}

impl Fetch for Rewrite {
    fn fetch<'a>(&'a self, request: Request, caller: &'a Caller) -> Fetching<'a> {
        Fetching::new(self.run(request, caller))
    }
}
