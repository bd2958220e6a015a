//! Rewrites a request's path and headers for its origin, and maps redirects back. It runs after the
//! cache, so that objects are stored and purged under their public URLs.

use std::rc::Rc;

use http::{HeaderValue, Uri};
use menshen_exchange::headers::names::{HOST, LOCATION};
use menshen_exchange::headers::{Value, apply_edits};
use menshen_exchange::{Caller, Failure, Fetch, Fetching, Request, Response};
use proxy_config::{HeaderEdits, Upstream};

use crate::route::{escape_path, replace_prefix};

pub struct Rewrite {
    next: Rc<dyn Fetch>,
    /// The route's, and the origin's.
    prefixes: Option<(String, String)>,
    headers: HeaderEdits,
}

impl Rewrite {
    /// Returns `next` itself if the route rewrites nothing.
    pub fn layer(path: &str, settings: &Upstream, next: Rc<dyn Fetch>) -> Rc<dyn Fetch> {
        let prefixes = (settings.rewrite.as_deref()).map(|to| (escape_path(path), escape_path(to)));
        let headers = settings.request_headers.clone();
        match prefixes.is_none() && headers.is_empty() {
            true => next,
            false => Rc::new(Self {
                next,
                prefixes,
                headers,
            }),
        }
    }

    async fn run(&self, mut request: Request, caller: &Caller) -> Result<Response, Failure> {
        if let Some((prefix, to)) = &self.prefixes {
            let target = replace_prefix(request.uri(), prefix, to)?.parse();
            *request.uri_mut() = target.map_err(|_| Failure::Malformed("the path is too long"))?;
        }
        let headers = request.headers_mut();
        apply_edits(headers, &self.headers);
        let host = headers.get(HOST).map(HeaderValue::from);

        let mut response = self.next.fetch(request, caller).await?;
        if let Some(location) = response.headers().get(LOCATION)
            && let Some(public) = host.and_then(|host| self.public_location(location, &host))
        {
            response.headers_mut().insert(LOCATION, public);
        }
        Ok(response)
    }

    /// `None` for a location that is not on the origin.
    fn public_location(&self, location: Value<'_>, host: &HeaderValue) -> Option<String> {
        let (text, host) = (location.to_str()?, host.to_str().ok()?);
        let url: Uri = text.parse().ok()?;
        let (start, mut path) = match url.authority().map(|it| it.as_str()) {
            None if text.starts_with('/') && !text.starts_with("//") => {
                (String::new(), text.to_owned())
            }
            Some(named) if named.eq_ignore_ascii_case(host) => {
                let (start, path) = text.split_at(text.find("://")? + "://".len() + named.len());
                (start.to_owned(), path.to_owned())
            }
            _ => return None,
        };
        if let Some((prefix, to)) = &self.prefixes {
            let rest = path.strip_prefix(to)?;
            path = match (prefix.ends_with('/'), to.ends_with('/')) {
                (true, _) => format!("{prefix}{}", rest.trim_start_matches('/')),
                (false, true) => format!("{prefix}/{rest}"),
                (false, false) => format!("{prefix}{rest}"),
            };
        }
        Some(start + &path)
    }
}

impl Fetch for Rewrite {
    fn fetch<'a>(&'a self, request: Request, caller: &'a Caller) -> Fetching<'a> {
        Fetching::new(self.run(request, caller))
    }
}
