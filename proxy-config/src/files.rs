//! A folder of static files, and the pages that browsers get for the node's errors.

use std::path::{Path, PathBuf};

use http::StatusCode;

use crate::section::Section;
use crate::{InvalidValue, PathPattern, Rewrite, read_text};

const PAGE: &str = "files.md";
const MAX_ERROR_PAGE: usize = 1 << 20;

#[derive(Debug, Clone, PartialEq)]
pub struct Files {
    /// A folder, or one file for every path of the route.
    pub root: PathBuf,
    pub index: Vec<String>,
    /// Below `root`, without a leading slash.
    pub fallback: Option<String>,
    /// Gives the path below `root`.
    pub rewrite: Option<Rewrite>,
    /// `/about` is `about.html`.
    pub clean_urls: bool,
    pub dot_files: bool,
    pub outside_links: bool,
    pub compress: bool,
    /// Only an origin's `X-Accel-Redirect` reaches it.
    pub internal: bool,
}

impl Files {
    pub fn new(root: PathBuf) -> Self {
        Self {
            root,
            index: vec!["index.html".into()],
            fallback: None,
            rewrite: None,
            clean_urls: false,
            dot_files: false,
            outside_links: false,
            compress: false,
            internal: false,
        }
    }

    pub(crate) fn read(route: &mut Section<'_>, regex: Option<&PathPattern>) -> Option<Self> {
        let root = route
            .key("files", "Serves this folder, or this one file.")
            .doc_link(PAGE)
            .path();
        let index: Vec<String> = route
            .key("index", "The files that answer for a folder.")
            .describe_default("`[\"index.html\"]`")
            .doc_link(PAGE)
            .list();
        let fallback: Option<String> = route
            .key("fallback", "The file for a path that is none.")
            .doc_link(PAGE)
            .get();
        let mut flag = |name, about| route.key(name, about).doc_link(PAGE).get_or(false);
        let clean_urls = flag("clean_urls", "Serves `about.html` for `/about`.");
        let dot_files = flag("dot_files", "Serves names that begin with a dot.");
        let outside_links = flag("outside_links", "Follows links that leave the folder.");
        let internal = flag("internal", "Serves only an origin's `X-Accel-Redirect`.");
        let Some(root) = root else {
            for key in [
                "index",
                "fallback",
                "clean_urls",
                "dot_files",
                "outside_links",
                "internal",
            ] {
                if route.has(key) && !route.has("files") {
                    route.reject(key, "this route serves no files", "add files = \"FOLDER\"");
                }
            }
            return None;
        };
        // The config's own folder is "" if it is the working one.
        match (root.canonicalize(), route.folder.join(".").canonicalize()) {
            (Err(cause), _) => {
                let problem = format!("cannot open {root:?}: {cause}");
                route.reject(
                    "files",
                    problem,
                    "a relative path starts at the config's folder",
                );
            }
            (Ok(root), Ok(own)) if own.starts_with(&root) => {
                let problem = "this would serve the config, and the secrets beside it";
                route.reject("files", problem, "put the site in a folder of its own");
            }
            _ => {}
        }
        if index
            .iter()
            .any(|name| name.contains('/') || name.starts_with('.'))
        {
            route.reject(
                "index",
                "these must be plain names",
                "write it like [\"index.html\"]",
            );
        }
        let fallback = fallback.map(|path| path.trim_start_matches('/').to_owned());
        if (fallback.as_ref()).is_some_and(|path| {
            path.split('/')
                .any(|it| it.is_empty() || it == ".." || it.starts_with(['=', '@', '$']))
        }) {
            route.reject(
                "fallback",
                "this is no file in the folder",
                "write it like \"/index.html\"",
            );
        }
        let default = Self::new(root);
        Some(Self {
            index: Some(index)
                .filter(|it| !it.is_empty())
                .unwrap_or(default.index),
            rewrite: Rewrite::read(route, regex),
            compress: crate::upstream::read_compress(route),
            fallback,
            clean_urls,
            dot_files,
            outside_links,
            internal,
            root: default.root,
        })
    }
}

/// HTML by status.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ErrorPages(Vec<(StatusCode, std::sync::Arc<str>)>);

impl ErrorPages {
    pub fn get(&self, status: StatusCode) -> Option<&str> {
        self.0
            .iter()
            .find(|(it, _)| *it == status)
            .map(|(_, page)| &**page)
    }

    /// A page that is not beside the config is looked for in `files`.
    pub(crate) fn read(section: &mut Section<'_>, files: Option<&Path>) -> Self {
        const EXAMPLE: &str = "{ 502 = \"502.html\" }";
        let pages = section
            .key(
                "error_pages",
                "HTML files for the node's own errors, by status.",
            )
            .doc_link("files.md#error-pages")
            .entries(EXAMPLE, |status, value, folder| {
                let status = status
                    .parse::<StatusCode>()
                    .ok()
                    .filter(|it| (400..600).contains(&it.as_u16()));
                let (Some(status), Some(name)) = (status, value.as_str()) else {
                    let suggestion = format!("write it like {EXAMPLE}");
                    return Err(InvalidValue::new(
                        "expected an error status and a file",
                        suggestion,
                    ));
                };
                let served = files.map(|root| root.join(name.trim_start_matches('/')));
                let file = served
                    .filter(|_| !folder.join(name).exists())
                    .unwrap_or(folder.join(name));
                match read_text(&file) {
                    Ok(page) if page.len() <= MAX_ERROR_PAGE => Ok((status, page.into())),
                    Ok(_) => Err(InvalidValue::new(
                        format!("{file:?} is over 1 MiB"),
                        "shorten it",
                    )),
                    Err(cause) => Err(InvalidValue::new(
                        format!("cannot read {file:?}: {cause}"),
                        "a relative path starts at the config's folder",
                    )),
                }
            });
        Self(pages)
    }
}
