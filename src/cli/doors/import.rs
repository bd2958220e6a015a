//! Uploads a leave, rota or holiday file, and prints the outcome of its rows.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use http::Method;
use menshen_access::Month;
use menshen_devices::photo_file;
use menshen_spreadsheet::Encoding;
use menshen_text::dates::DateOrder;
use serde::Serialize;
use serde_json::json;

use crate::cli::admin_client::{ALTERED_DAY_COLUMNS, AdminClient, query};
use crate::cli::output::print_line;

#[derive(clap::Args, Serialize)]
#[group(skip)]
pub struct Import {
    /// The file to import
    #[serde(skip)]
    file: PathBuf,
    /// Preview each row and the past days that it alters, without changing anything
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    #[serde(flatten)]
    reading: SheetFlags,
}

/// How to read a CSV or xlsx file.
#[derive(clap::Args, Serialize)]
pub struct SheetFlags {
    /// The sheet to read, if the workbook has several that fit
    #[arg(long, value_name = "NAME")]
    pub sheet: Option<String>,
    /// The order of day and month in dates such as 03/04/2099
    #[arg(long, value_enum, value_name = "ORDER")]
    pub date_order: Option<DateOrder>,
    /// The encoding of a CSV file that is not UTF-8, such as gbk, big5, shift_jis, euc-kr or
    /// windows-1252 [default: the campus's]
    #[arg(long, value_name = "LABEL")]
    pub encoding: Option<Encoding>,
}

impl Import {
    pub fn send(
        &self,
        node: &AdminClient,
        route: &str,
        confirm: bool,
        month: Option<Month>,
    ) -> Result<()> {
        let mut options = json!(self);
        (options["confirm"], options["month"]) = (json!(confirm), json!(month));
        let (_, report) = node.call(
            Method::POST,
            &query(route, options),
            &photo_file::read(&self.file)?,
        )?;
        let rows = || report["rows"].as_array().into_iter().flatten();
        let [changed, unchanged, skipped, rejected] =
            ["changed", "unchanged", "skipped", "rejected"]
                .map(|outcome| rows().filter(|it| it["outcome"] == outcome).count());
        if !node.json {
            let shown = rows().filter(|it| {
                self.dry_run || it["outcome"] == "skipped" || it["outcome"] == "rejected"
            });
            for (list, fields) in [
                (
                    &shown.cloned().collect(),
                    &["row", "id", "outcome", "detail"][..],
                ),
                (&report["days"], &ALTERED_DAY_COLUMNS),
            ] {
                if !list[0].is_null() {
                    node.print_table(list, fields).and(print_line(""))?;
                }
            }
        }
        let end = if self.dry_run {
            " This was a dry run, and nothing was changed."
        } else {
            ""
        };
        node.print(&report, &format!("Rows: {changed} changed, {unchanged} unchanged, {skipped} skipped, {rejected} rejected.{end}"))?;
        ensure!(
            rejected == 0,
            "{rejected} of the rows were refused; mend them, and run it again"
        );
        Ok(())
    }
}
