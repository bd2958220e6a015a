//! What a node does ahead of each peak.

use std::time::Duration;

use crate::section::Section;
use crate::{Password, Window};

#[derive(Debug, Clone, PartialEq)]
pub struct WarmUp {
    pub peaks: Vec<Window>,
    pub lead: Duration,
    pub webhook: Option<String>,
    pub webhook_token: Option<Password>,
}

impl WarmUp {
    pub(crate) fn read(section: &mut Section<'_>) -> Self {
        section.require("peaks", "peaks = [\"mon-fri 07:30-09:00\"]");
        let webhook = section.get::<String>("webhook");
        let is_web = |url: http::Uri| matches!(url.scheme_str(), Some("http" | "https"));
        if webhook
            .as_ref()
            .is_some_and(|url| !url.parse().is_ok_and(is_web))
        {
            let suggestion = "write it like \"https://ops.example.com/peak\"";
            section.reject("webhook", "this is not an http or https URL", suggestion);
        }
        let lead = section.time(
            "lead",
            Duration::from_secs(60)..=Duration::from_secs(6 * 3600),
        );
        Self {
            peaks: section.list("peaks"),
            lead: lead.unwrap_or(Duration::from_secs(1800)),
            webhook_token: section.secret("webhook_token").map(Password),
            webhook,
        }
    }
}
