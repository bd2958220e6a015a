//! `/v1/roster`: people from and to a spreadsheet.

use axum::extract::{Request, State};
use axum::response::Response;
use axum::{Extension, Json};
use http::StatusCode;
use serde::Deserialize;
use serde_json::json;
use utoipa::IntoParams;

use super::files::Format;
use super::input::{self, Params};
use super::problems::internal;
use super::{By, Shared};
use crate::exchange::Problem;
use crate::people::roster::{self, DateOrder, Report, Roster};
use crate::sheet;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Reading {
    /// Say what would happen, and change nothing.
    dry_run: Option<bool>,
    /// Which of a workbook's sheets, if several have a roster.
    sheet: Option<String>,
    date_order: Option<DateOrder>,
}

/// Add and change people from a CSV, TSV or xlsx file
#[utoipa::path(post, path = "/v1/roster", params(Reading),
    request_body(content_type = "application/octet-stream"), responses((status = 200, body = Report)))]
pub async fn import(
    State(admin): Shared,
    Extension(by): By,
    Params(Reading {
        dry_run,
        sheet,
        date_order,
    }): Params<Reading>,
    request: Request,
) -> Result<Json<Report>, Problem> {
    let _turn = admin.sheets.acquire().await;
    let file = input::read(request, sheet::MAX_BYTES, "a roster").await?;
    let read = move || Roster::read(&file, sheet.as_deref(), date_order);
    let roster = tokio::task::spawn_blocking(read).await.map_err(internal)?;
    let roster = roster.map_err(|error| {
        Problem::new(
            StatusCode::UNPROCESSABLE_ENTITY,
            "bad_roster",
            error.to_string(),
        )
    })?;
    Ok(Json(
        roster::import(&admin.store, roster, by, dry_run == Some(true)).await?,
    ))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Writing {
    /// Left out: csv.
    format: Option<Format>,
}

/// Export everyone but visitors, as a roster
#[utoipa::path(get, path = "/v1/roster", params(Writing), responses((status = 200, description = "The file")))]
pub async fn export(
    State(admin): Shared,
    Extension(by): By,
    Params(Writing { format }): Params<Writing>,
) -> Result<Response, Problem> {
    let (_turn, format) = (admin.sheets.acquire().await, format.unwrap_or(Format::Csv));
    let mut people = admin.everyone(&by, |it| it.visit.is_none()).await?;
    let detail = json!({ "format": format, "people": people.len() });
    admin.log(by, "people.export", None, detail).await?;
    let sheets = move || {
        people.sort_by(|a, b| a.profile.id.cmp(&b.profile.id));
        vec![roster::sheet(&people)]
    };
    format.send("people", sheets).await
}
