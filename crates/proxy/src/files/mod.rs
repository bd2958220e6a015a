//! Serves a route's `files`. docs/files.md describes what clients see.

pub mod accel;
mod disk;
pub mod guards;
mod hot;
mod media_type;
mod respond;

use std::borrow::Cow;
use std::cell::RefCell;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use http::{Method, StatusCode};
use menshen_exchange::headers::names::SEC_FETCH_DEST;
use menshen_exchange::{Caller, Failure, Fetch, Fetching, Phase, Refusal, Request, Response};
use menshen_runtime::log::Throttle;
use percent_encoding::percent_decode_str;
use proxy_config::{Rewrite, Route, Site};

pub use self::disk::Disk;
use self::disk::{Folder, Found};
use self::hot::HotFiles;
use crate::direct_response::redirect_response;
use crate::route::{self, PathMapping};

/// How often a file that is being written is read before the request fails.
const READ_TRIES: usize = 3;

pub struct Files {
    folder: Arc<Folder>,
    disk: Arc<Disk>,
    /// `None` if the whole path names the file.
    mapping: Option<PathMapping>,
    /// Whether a folder's URL must end in a slash, for the relative links of its index.
    adds_slash: bool,
    hot: RefCell<HotFiles>,
    log: Throttle,
}

/// From a request's path to the path below the folder. `None` if they are the same.
pub fn path_mapping(route: &Route, settings: &proxy_config::Files) -> Option<PathMapping> {
    let strips =
        (!route.conditions.is_pattern() && route.path != "/").then(|| Rewrite::Prefix("/".into()));
    let rewrite = settings.rewrite.as_ref().or(strips.as_ref());
    rewrite.map(|it| PathMapping::new(route, it))
}

fn not_found() -> Failure {
    Refusal::new(StatusCode::NOT_FOUND, "not_found", "there is no such file").into()
}

fn failure(error: &io::Error) -> Failure {
    let (status, code, detail) = match error.kind() {
        io::ErrorKind::PermissionDenied => (
            StatusCode::FORBIDDEN,
            "forbidden",
            "the node may not read this file",
        ),
        io::ErrorKind::UnexpectedEof => (
            StatusCode::SERVICE_UNAVAILABLE,
            "file_changed",
            "the file is being written",
        ),
        _ => (
            StatusCode::INTERNAL_SERVER_ERROR,
            "file_unreadable",
            "the file cannot be read",
        ),
    };
    Refusal::new(status, code, detail).into()
}

impl Files {
    pub fn new(
        (site, route): (&Site, &Route),
        settings: &proxy_config::Files,
        disk: &Arc<Disk>,
        private: &Arc<[PathBuf]>,
    ) -> Self {
        Self {
            mapping: path_mapping(route, settings),
            adds_slash: !route.conditions.exact
                && settings
                    .rewrite
                    .as_ref()
                    .is_none_or(|it| it.as_prefix().is_some()),
            folder: Arc::new(Folder {
                settings: settings.clone(),
                private: private.clone(),
                hidden: guards::Hidden::for_route(site, route),
            }),
            disk: disk.clone(),
            hot: RefCell::default(),
            log: Throttle::default(),
        }
    }

    /// The path below the folder.
    fn name<'a>(&self, request: &'a Request) -> Result<Cow<'a, [u8]>, Failure> {
        let path = request.uri().path();
        if route::is_plain(path) {
            let rest = match &self.mapping {
                None => Some(path),
                Some(PathMapping::Prefix { from, to }) if to == "/" && from.ends_with('/') => {
                    path.strip_prefix(from)
                }
                Some(_) => None,
            };
            if let Some(rest) = rest {
                return Ok(rest.trim_start_matches('/').as_bytes().into());
            }
        }
        let mut target = request.uri().clone();
        route::make_canonical(&mut target)?;
        let target = self
            .mapping
            .as_ref()
            .map_or(Ok(target.to_string()), |it| it.apply(&target))?;
        let path = Vec::from_iter(percent_decode_str(
            target.split('?').next().unwrap_or_default(),
        ));
        let name = &path[path.iter().take_while(|byte| **byte == b'/').count()..];
        let is_hidden = |segment: &[u8]| match segment {
            b"." | b".." => true,
            b".well-known" => false,
            _ => segment.starts_with(b".") && !self.folder.settings.dot_files,
        };
        match name.split(|byte| *byte == b'/').any(is_hidden) {
            true => Err(not_found()),
            false => Ok(name.to_vec().into()),
        }
    }

    fn answer(
        &self,
        found: &Found,
        request: &Request,
        caller: &Caller,
    ) -> Result<Response, Failure> {
        if found.is_index && self.adds_slash && !request.uri().path().ends_with('/') {
            let mut target = request.uri().clone();
            route::make_canonical(&mut target)?;
            let query = target
                .query()
                .map(|it| format!("?{it}"))
                .unwrap_or_default();
            let location = format!("{}/{query}", target.path().trim_end_matches('/'));
            return redirect_response(StatusCode::PERMANENT_REDIRECT, location);
        }
        // A page in place of a missing script or image would only hide the cause.
        let is_part_of_page = |it: &[u8]| {
            matches!(
                it,
                b"script" | b"style" | b"image" | b"font" | b"audio" | b"video"
            )
        };
        if found.is_fallback
            && request
                .headers()
                .get(SEC_FETCH_DEST)
                .is_some_and(|it| is_part_of_page(it.as_bytes()))
        {
            return Err(not_found());
        }
        respond::respond(found, request, caller, &self.disk)
    }

    fn answer_from_memory(
        &self,
        request: &Request,
        caller: &Caller,
    ) -> Result<Option<Response>, Failure> {
        if !matches!(*request.method(), Method::GET | Method::HEAD) || caller.websocket {
            return Err(Failure::MethodNotAllowed("GET, HEAD".into()));
        }
        let mut hot = self.hot.borrow_mut();
        let found = hot.get(&self.name(request)?, caller.context.started);
        found.map(|it| self.answer(it, request, caller)).transpose()
    }

    async fn answer_from_disk(
        &self,
        request: Request,
        caller: &Caller,
    ) -> Result<Response, Failure> {
        let name = self.name(&request)?;
        let (disk, folder, owned) = (self.disk.clone(), self.folder.clone(), name.to_vec());
        let finding = self.disk.run(move || {
            let mut tries = std::iter::repeat_with(|| disk.find(&folder, &owned)).take(READ_TRIES);
            let is_final = |it: &io::Result<_>| {
                !it.as_ref()
                    .is_err_and(|it| it.kind() == io::ErrorKind::UnexpectedEof)
            };
            tries
                .find(is_final)
                .unwrap_or(Err(io::ErrorKind::UnexpectedEof.into()))
        });
        let found = finding.await.map(|it| it.map(Arc::new));
        caller.context.lap(Phase::Edge);
        (self.hot.borrow_mut()).update(
            &name,
            found.as_ref().ok().and_then(Option::as_ref),
            Instant::now(),
        );
        let found = found.map_err(|error| {
            if self.log.allows() {
                let (folder, name) = (&self.folder.settings.root, String::from_utf8_lossy(&name));
                tracing::warn!(trace_id = %caller.context.trace_id(), "cannot read {name:?} in {folder:?}: {error}");
            }
            failure(&error)
        })?;
        self.answer(&*found.ok_or_else(not_found)?, &request, caller)
    }
}

impl Fetch for Files {
    fn fetch<'a>(&'a self, request: Request, caller: &'a Caller) -> Fetching<'a> {
        match self.answer_from_memory(&request, caller) {
            Ok(Some(response)) => Fetching::ready(response),
            Ok(None) => Fetching::new(self.answer_from_disk(request, caller)),
            Err(failure) => Fetching::new(async { Err(failure) }),
        }
    }
}
