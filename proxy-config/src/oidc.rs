//! Signing in to the console through an OpenID Connect provider.

use std::net::IpAddr;
use std::path::PathBuf;

use http::Uri;

use crate::Password;
use crate::section::Section;

const OIDC_ROLES: [&str; 6] = [
    "owner",
    "operator",
    "auditor",
    "enroller",
    "guard",
    "subscriber",
];
const PAGE: &str = "console.md#signing-in-with-openid-connect";

#[derive(Debug, Clone, PartialEq)]
pub struct Oidc {
    pub issuer: String,
    pub client_id: String,
    pub client_secret: Option<Password>,
    pub ca: Option<PathBuf>,
    pub scope: String,
    pub groups_claim: String,
    /// Someone in several of these groups gets the first.
    pub roles: Vec<GroupRole>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct GroupRole {
    pub group: String,
    pub role: String,
    pub zones: Vec<String>,
}

/// Whether a secret may be sent there: over TLS, or to this machine.
pub fn is_private_channel(url: &str) -> bool {
    url.parse().is_ok_and(|url: Uri| {
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
        let is_local = host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
        url.scheme_str() == Some("https") || url.scheme_str() == Some("http") && is_local
    })
}

impl Oidc {
    pub(crate) fn read(top: &mut Section<'_>, is_edge: bool) -> Option<Self> {
        let oidc = top
            .key("oidc", "A provider that signs people in to the console.")
            .doc_link(PAGE)
            .table(Self::read_table);
        if is_edge && top.has("oidc") {
            top.reject(
                "oidc",
                "an edge takes its tokens from the centre",
                "move this to the centre's config",
            );
        }
        oidc.flatten()
    }

    fn read_table(section: &mut Section<'_>) -> Option<Self> {
        section.require("issuer", "issuer = \"https://login.example.com\"");
        let issuer = section
            .key("issuer", "The provider's issuer URL.")
            .get::<String>();
        if issuer.as_ref().is_some_and(|it| !is_private_channel(it)) {
            section.reject(
                "issuer",
                "this is no https:// URL",
                "only a provider on loopback may use http://",
            );
        }
        section.require("client_id", "client_id = \"menshen\"");
        let client_id = section
            .key("client_id", "The console's id at the provider.")
            .get();
        let client_secret = section
            .key("client_secret", "Its secret, unless it is a public client.")
            .secret();
        let ca = section
            .key("ca", "Certificates to trust.")
            .describe_default("The system's")
            .file();
        let scope = section
            .key(
                "scope",
                "What to ask for. Some providers need `groups` added.",
            )
            .get_or("openid profile email".to_owned());
        let groups_claim = section
            .key("groups_claim", "The claim that lists someone's groups.")
            .get_or("groups".to_owned());
        section.require("role", "[[oidc.role]], with a group and a role");
        let roles = section
            .key(
                "role",
                "Someone in several of these groups gets the first one's role.",
            )
            .tables(GroupRole::read);
        Some(Self {
            issuer: issuer?,
            client_id: client_id?,
            client_secret: client_secret.map(Password),
            ca,
            scope,
            groups_claim,
            roles,
        })
    }
}

impl GroupRole {
    fn read(section: &mut Section<'_>) -> Option<Self> {
        section.require("group", "group = \"security\"");
        let group = section.key("group", "A group at the provider.").get();
        section.require("role", "role = \"guard\"");
        let role = section.key("role", "Its members' role.").get::<String>();
        let zones: Vec<String> = section
            .key("zones", "Limits them to these zones.")
            .describe_default("All")
            .list();
        if role.as_deref().is_some_and(|it| !OIDC_ROLES.contains(&it)) {
            section.reject(
                "role",
                "this is no role of the console",
                format!("use {}", OIDC_ROLES.join(", ")),
            );
        } else if role.as_deref() == Some("owner") && !zones.is_empty() {
            section.reject(
                "zones",
                "an owner cannot be limited to zones",
                "use the role operator",
            );
        }
        Some(Self {
            group: group?,
            role: role?,
            zones,
        })
    }
}
