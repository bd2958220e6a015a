//! Keeps a file that one route guards from being served by another.

use std::borrow::Cow;
use std::path::PathBuf;

use http::StatusCode;
use menshen_exchange::{Failure, Request, Response};
use percent_encoding::percent_decode_str;
use proxy_config::{Route, Service};

use crate::direct_response::redirect_response;
use crate::encoding::Coding;
use crate::pipeline::Site;
use crate::route;

/// The folders and files that the site's stricter or internal routes serve.
pub fn guarded_paths(site: &proxy_config::Site, route: &Route) -> Vec<PathBuf> {
    let others = site.routes.iter().filter(|it| !std::ptr::eq(*it, route));
    let guarded = others.filter_map(|other| {
        let Service::Files(files) = &other.service else {
            return None;
        };
        let is_one_file = other.conditions.exact && files.rewrite.is_none() && files.root.is_dir();
        (files.internal || !route.is_as_strict_as(other)).then(|| match is_one_file {
            true => files.root.join(other.path.trim_start_matches('/')),
            false => files.root.clone(),
        })
    });
    guarded.collect()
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
