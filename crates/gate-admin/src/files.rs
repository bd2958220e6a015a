//! Sends a table as a file.

use axum::response::{IntoResponse, Response};
use http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use menshen_exchange::Problem;
use menshen_exchange::problem::internal;
use menshen_spreadsheet::{Sheet, Value};
use menshen_store::Store;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const XLSX: &str = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet";

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Csv,
    Xlsx,
}

/// A cell with the clock time in that zone.
pub fn time_cell(time: Option<Timestamp>, zone: &TimeZone) -> Value {
    time.map_or(Value::Blank, |it| Value::DateTime(zone.to_datetime(it)))
}

pub fn text_cell(text: Option<&str>) -> Value {
    text.map_or(Value::Blank, Value::text)
}

pub fn header(names: &[&str]) -> Vec<String> {
    names.iter().map(|it| (*it).to_owned()).collect()
}

impl Format {
    /// CSV includes only the first sheet. `name` must be plain ASCII.
    pub async fn send<T: Send + 'static>(
        self,
        (name, store): (&str, &Store),
        content: T,
        sheets: fn(&T) -> Vec<Sheet<'_>>,
    ) -> Result<Response, Problem> {
        let scratch = store.folder().to_owned();
        let write = move || {
            let mut sheets = sheets(&content);
            match self {
                Self::Csv => menshen_spreadsheet::csv(sheets.remove(0)).map_err(internal),
                Self::Xlsx => menshen_spreadsheet::xlsx(sheets, &scratch).map_err(internal),
            }
        };
        let file = tokio::task::spawn_blocking(write)
            .await
            .map_err(internal)??;
        let (kind, extension) = match self {
            Self::Csv => ("text/csv; charset=utf-8", "csv"),
            Self::Xlsx => (XLSX, "xlsx"),
        };
        let name = format!("attachment; filename=\"{name}.{extension}\"");
        Ok(([(CONTENT_TYPE, kind), (CONTENT_DISPOSITION, &name)], file).into_response())
    }
}
