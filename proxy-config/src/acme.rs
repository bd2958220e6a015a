//! The authority that issues certificates for sites with `tls = "acme"`.

use std::path::PathBuf;

use http::Uri;

use crate::section::Section;

const LETS_ENCRYPT: &str = "https://acme-v02.api.letsencrypt.org/directory";

#[derive(Debug, Clone, PartialEq)]
pub struct Acme {
    pub directory: String,
    pub email: Option<String>,
    /// Trusted for the directory in place of the system's roots.
    pub ca: Option<PathBuf>,
    /// Sets and clears the DNS records that prove a wildcard.
    pub dns_hook: Option<PathBuf>,
}

impl Acme {
    pub(crate) fn read(section: &mut Section<'_>) -> Self {
        if section.get("agree_to_terms") != Some(true) {
            let problem = "an authority issues nothing until its terms of service are accepted";
            let suggestion = "read them, and add agree_to_terms = true";
            section.reject("agree_to_terms", problem, suggestion);
        }
        let directory: String = section.get("directory").unwrap_or(LETS_ENCRYPT.to_owned());
        if !(directory.parse::<Uri>()).is_ok_and(|url| url.scheme_str() == Some("https")) {
            let suggestion = format!("write it like {LETS_ENCRYPT:?}");
            section.reject("directory", "this is not an https URL", suggestion);
        }
        Self {
            directory,
            email: section.get("email"),
            ca: section.file("ca"),
            dns_hook: section.file("dns_hook"),
        }
    }
}
