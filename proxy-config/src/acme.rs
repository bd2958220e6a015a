//! The authority that issues certificates for sites with `tls = "acme"`.

use std::path::PathBuf;

use http::Uri;

use crate::section::Section;

const LETS_ENCRYPT: &str = "https://acme-v02.api.letsencrypt.org/directory";

#[derive(Debug, Clone, PartialEq)]
pub struct Acme {
    pub directory: String,
    pub email: Option<String>,
    pub ca: Option<PathBuf>,
    pub dns_hook: Option<PathBuf>,
    /// The id and the base64url key of an account that the authority already knows.
    pub external_account: Option<(String, String)>,
}

impl Acme {
    pub(crate) fn read(section: &mut Section<'_>) -> Self {
        let agreed = section
            .key("agree_to_terms", "`true` accepts its terms of service.")
            .describe_default("Required")
            .get();
        if agreed != Some(true) {
            let problem = "an authority issues nothing until its terms of service are accepted";
            let suggestion = "read them, and add agree_to_terms = true";
            section.reject("agree_to_terms", problem, suggestion);
        }
        let directory = section
            .key("directory", "Its ACME directory.")
            .get_or(LETS_ENCRYPT.to_owned());
        if !(directory.parse::<Uri>()).is_ok_and(|url| url.scheme_str() == Some("https")) {
            let suggestion = format!("write it like {LETS_ENCRYPT:?}");
            section.reject("directory", "this is not an https URL", suggestion);
        }
        let id = section
            .key("eab_key_id", "The key id for external account binding.")
            .get();
        let key = section
            .key(
                "eab_key",
                "Its HMAC key, in base64url, as text or a secret.",
            )
            .secret();
        if section.has("eab_key_id") != section.has("eab_key") {
            section.reject(
                "eab_key",
                "it needs both eab_key_id and eab_key",
                "copy both from the authority",
            );
        }
        Self {
            external_account: id.zip(key),
            directory,
            email: section.key("email", "The account's contact address.").get(),
            ca: section
                .key("ca", "Certificates to trust.")
                .describe_default("The system's")
                .file(),
            dns_hook: section
                .key(
                    "dns_hook",
                    "A program that sets DNS records, for wildcards.",
                )
                .file(),
        }
    }
}
