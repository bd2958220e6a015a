//! What a node does ahead of each peak.

use std::time::Duration;

use crate::section::Section;
use crate::{Password, TimeWindow};

#[derive(Debug, Clone, PartialEq)]
pub struct WarmUp {
    pub peaks: Vec<TimeWindow>,
    pub lead: Duration,
    pub webhook: Option<String>,
    pub webhook_token: Option<Password>,
}

impl WarmUp {
    pub(crate) fn read(section: &mut Section<'_>) -> Self {
        section.require("peaks", "peaks = [\"mon-fri 07:30-09:00\"]");
        let peaks = section
            .key("peaks", "Times such as `\"mon-fri 07:30-09:00\"`.")
            .list();
        let leads = Duration::from_secs(60)..=Duration::from_secs(6 * 3600);
        let lead = section
            .key("lead", "How early it starts.")
            .duration_or(leads, Duration::from_secs(1800));
        let webhook = section
            .key("webhook", "A URL called before and after each peak.")
            .get::<String>();
        let is_http = |url: http::Uri| matches!(url.scheme_str(), Some("http" | "https"));
        if webhook
            .as_ref()
            .is_some_and(|url| !url.parse().is_ok_and(is_http))
        {
            let suggestion = "write it like \"https://ops.example.com/peak\"";
            section.reject("webhook", "this is not an http or https URL", suggestion);
        }
        Self {
            peaks,
            lead,
            webhook_token: section
                .key("webhook_token", "Its bearer token, a secret.")
                .secret()
                .map(Password),
            webhook,
        }
    }
}
