//! Keeps a file that one route guards from being served by another.

use std::borrow::Cow;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use http::StatusCode;
use menshen_exchange::{Failure, Request, Response};
use percent_encoding::percent_decode_str;
use proxy_config::{PathPattern, Rewrite, Route, Service};

use crate::direct_response::redirect_response;
use crate::encoding::Coding;
use crate::pipeline::Site;
use crate::route;

/// What the site's stricter or internal routes serve, which one route therefore must not.
#[derive(Default)]
pub struct Hidden {
    /// Links are not yet resolved, since a release may switch them.
    paths: Vec<PathBuf>,
    /// Each with its route's folder.
    patterns: Vec<(PathBuf, PathPattern)>,
    /// The route's own exact path or pattern, if that names whole paths below its folder.
    own: Option<(String, Option<PathPattern>)>,
}

impl Hidden {
    pub fn for_route(site: &proxy_config::Site, route: &Route) -> Self {
        let mut hidden = Self::default();
        for other in &site.routes {
            let Service::Files(files) = &other.service else {
                continue;
            };
            if std::ptr::eq(other, route) {
                let is_direct = route.conditions.is_pattern() && files.rewrite.is_none();
                hidden.own =
                    is_direct.then(|| (route.path.clone(), route.conditions.regex.clone()));
            } else if files.internal || !route.is_as_strict_as(other) {
                let whole = other.conditions.exact.then_some(&*other.path);
                let below = files.rewrite.as_ref().map_or(whole, Rewrite::as_prefix);
                let below = below.filter(|_| files.root.is_dir());
                hidden.paths.push(below.map_or(files.root.clone(), |it| {
                    files.root.join(it.trim_start_matches('/'))
                }));
                hidden
                    .patterns
                    .extend((other.conditions.regex.clone()).map(|it| (files.root.clone(), it)));
            }
        }
        hidden
    }

    /// Blocks. Both paths are canonical. A route whose own folder is a guarded one, or lies inside
    /// it, is meant to serve it, and so is one whose pattern names the file.
    pub fn covers(&self, root: &Path, file: &Path) -> bool {
        let is_copy = Coding::ALL
            .iter()
            .any(|it| file.extension() == Some(it.extension().as_ref()));
        self.covers_exactly(root, file)
            || is_copy && self.covers_exactly(root, &file.with_extension(""))
    }

    fn covers_exactly(&self, root: &Path, file: &Path) -> bool {
        let url_below = |folder: &Path| {
            Some([b"/", file.strip_prefix(folder).ok()?.as_os_str().as_bytes()].concat())
        };
        let is_named =
            (self.own.as_ref().zip(url_below(root))).is_some_and(|((path, regex), url)| {
                (regex.as_ref()).map_or(path.as_bytes() == url, |it| it.matches(&url))
            });
        let matches = |(folder, pattern): &(PathBuf, PathPattern)| {
            let folder = folder
                .canonicalize()
                .ok()
                .filter(|it| !(is_named && it == root));
            folder
                .and_then(|it| url_below(&it))
                .is_some_and(|url| pattern.matches(&url))
        };
        let mut paths = self.paths.iter().filter_map(|it| it.canonicalize().ok());
        paths.any(|it| file.starts_with(&it) && !root.starts_with(&it))
            || self.patterns.iter().any(matches)
    }
}

/// A folder's URL also serves its index, and a compressed copy gives away its original. A request for a guarded
/// index is redirected to it, where the guard can ask for a password.
pub fn check_other_urls(
    site: &Site,
    own: &Route,
    request: &Request,
) -> Result<Option<Response>, Failure> {
    let Service::Files(files) = &own.service else {
        return Ok(None);
    };
    let is_guarded = |path: &str| {
        let mut other = Request::default();
        other.head.headers = request.headers().clone();
        let Ok(target) = path.parse() else {
            return true;
        };
        *other.uri_mut() = target;
        match site.routes.select(&mut other, |_| false) {
            Ok(route) => !own.is_as_strict_as(&route.settings),
            Err(failure) => failure != Failure::NoRoute,
        }
    };
    let mut target = request.uri().clone();
    route::make_canonical(&mut target)?;
    let decoded = Cow::<[u8]>::from(percent_decode_str(target.path()));
    if decoded.ends_with(b"/") {
        let mut indexes = (files.index.iter())
            .map(|it| format!("{}{}", target.path(), route::escape(it.as_bytes())));
        let guarded = indexes.find(|it| is_guarded(it));
        return guarded
            .map(|it| redirect_response(StatusCode::TEMPORARY_REDIRECT, it))
            .transpose();
    }
    if files.clean_urls && Path::new(target.path()).extension().is_none() {
        let page = format!("{}.html", target.path());
        if is_guarded(&page) {
            return redirect_response(StatusCode::TEMPORARY_REDIRECT, page).map(Some);
        }
    }
    let original = Coding::ALL.iter().find_map(|it| {
        decoded
            .strip_suffix(it.extension().as_bytes())?
            .strip_suffix(b".")
    });
    match original.is_some_and(|it| is_guarded(&route::escape(it))) {
        true => Err(super::not_found()),
        false => Ok(None),
    }
}
