//! Admin client calls for stored records: paged lists, conditional updates and downloads.

use std::io;
use std::path::Path;

use anyhow::Context;
use http::Method;
use indicatif::{ProgressBar, ProgressStyle};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde_json::Value;

use super::files::PendingFile;
use crate::cli::admin_client::{AdminClient, CALL_TIMEOUT};

impl AdminClient {
    /// Collects the list `field` from every page. `path` comes from
    /// [`query`](crate::cli::admin_client::query).
    pub fn get_all(&self, path: &str, field: &str) -> anyhow::Result<Vec<Value>> {
        let mut all = Vec::new();
        self.each_page(path, |mut page| {
            all.extend(
                page[field]
                    .as_array_mut()
                    .into_iter()
                    .flat_map(std::mem::take),
            )
        })?;
        Ok(all)
    }

    pub fn each_page(&self, path: &str, mut take: impl FnMut(Value)) -> anyhow::Result<()> {
        let mut next = Some(path.to_owned());
        while let Some(own) = next {
            let page = self.get(&own)?;
            next =
                (page["next"].as_str()).map(|next| format!("{path}&after={}", path_segment(next)));
            take(page);
        }
        Ok(())
    }

    /// Sends the version in `read` as `If-Match`.
    pub fn update_if_unchanged(
        &self,
        path: &str,
        read: &Value,
        fields: &impl Serialize,
    ) -> anyhow::Result<Value> {
        let (body, version) = (serde_json::to_vec(fields)?, read["version"].as_str());
        let response = self.send((Method::PUT, path), version, &body, Some(CALL_TIMEOUT))?;
        Ok(self.parse_response(response)?.1)
    }

    /// Returns the size. There is no timeout, and the file appears only once it is complete.
    pub fn download(&self, method: Method, path: &str, file: &Path) -> anyhow::Result<u64> {
        let mut draft = PendingFile::create(file)?;
        let response = self.send((method, path), None, &[], None)?;
        if !response.status().is_success() {
            return self.parse_response(response).map(|_| 0);
        }
        let progress =
            ProgressBar::no_length().with_style(ProgressStyle::with_template("{spinner} {bytes}")?);
        let size = io::copy(
            &mut progress.wrap_read(response.into_body().into_reader()),
            &mut draft,
        );
        progress.finish_and_clear();
        let size = size.with_context(|| format!("{file:?} was not saved"))?;
        draft.persist().map(|()| size)
    }

    /// Saves a table as CSV or xlsx, by the file's extension.
    pub fn save_sheet(
        &self,
        route: &str,
        mut fields: Value,
        file: &Path,
        what: &str,
    ) -> anyhow::Result<()> {
        fields["format"] = super::files::sheet_format(file)?.into();
        let bytes = self.download(
            Method::GET,
            &crate::cli::admin_client::query(route, fields),
            file,
        )?;
        self.print(
            &serde_json::json!({ "bytes": bytes }),
            &format!("Saved {what} as {file:?}."),
        )
    }
}

pub fn path_segment(id: &str) -> String {
    utf8_percent_encode(id, NON_ALPHANUMERIC).to_string()
}
