//! `/v1/roster`: importing and exporting people as a spreadsheet.

use axum::extract::{Request, State};
use axum::response::Response;
use axum::{Extension, Json};
use bytes::Bytes;
use http::StatusCode;
use menshen_access::{CampusId, Grant};
use menshen_admin::input;
use menshen_admin::input::Params;
use menshen_exchange::Problem;
use menshen_exchange::problem::{bad_request, internal};
use menshen_people::roster;
use menshen_people::roster::{Heading, ImportOptions, ReadOptions, Report, Roster, RosterError};
use menshen_spreadsheet::{Encoding, Encodings};
use menshen_store::{Db, name_problem};
use menshen_text::dates::DateOrder;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};

use crate::files::Format;
use crate::{Admin, AdminState, CallerGrant};

#[derive(Clone, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ImportQuery {
    /// Report what would happen, and change nothing.
    dry_run: Option<bool>,
    /// The sheet to read, if several in the workbook have a roster.
    sheet: Option<String>,
    date_order: Option<DateOrder>,
    /// Default: UTF-8, or else the campus's encoding.
    encoding: Option<Encoding>,
    /// Maps headings to fields, such as Badge=card;Notes=ignore.
    columns: Option<String>,
    /// The campus that the roster is for. Default: `default`.
    campus: Option<CampusId>,
    /// Also apply changes that widen someone's access.
    allow_widening: Option<bool>,
    /// Also apply changes that widen access or undo manual edits.
    overwrite: Option<bool>,
    /// End the access of people who were in an earlier roster and are missing from this one.
    end_missing: Option<bool>,
    /// The most people whom `end_missing` may affect. Default: ten, or a tenth of the rows if that
    /// is more.
    most_missing: Option<usize>,
}

impl ImportQuery {
    pub fn is_dry_run(&self) -> bool {
        self.dry_run == Some(true)
    }
}

/// Add and change people from a CSV, TSV or xlsx file
#[utoipa::path(post, path = "/v1/roster", params(ImportQuery),
    request_body(content_type = "application/octet-stream"), responses((status = 200, body = Report)))]
#[tracing::instrument(skip_all)]
pub async fn import(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Params(options): Params<ImportQuery>,
    request: Request,
) -> Result<Json<Report>, Problem> {
    let _permit = admin.file_permit.acquire().await;
    let file = read_body(request).await?;
    let (roster, options) = admin.read_roster(file, options, Roster::read).await?;
    Ok(Json(admin.import_roster(by, roster, options).await?))
}

#[derive(Serialize, ToSchema)]
pub struct Headings {
    headings: Vec<Heading>,
}

/// Show a roster's headings, and the field that each is taken for
#[utoipa::path(post, path = "/v1/roster/headings", params(ImportQuery),
    request_body(content_type = "application/octet-stream"), responses((status = 200, body = Headings)))]
pub async fn headings(
    State(admin): AdminState,
    Params(options): Params<ImportQuery>,
    request: Request,
) -> Result<Json<Headings>, Problem> {
    let _permit = admin.file_permit.acquire().await;
    let file = read_body(request).await?;
    let (headings, _) = admin.read_roster(file, options, roster::headings).await?;
    Ok(Json(Headings { headings }))
}

pub async fn read_body(request: Request) -> Result<Bytes, Problem> {
    input::read_limited_body(request, menshen_spreadsheet::MAX_BYTES, "a roster").await
}

impl Admin {
    pub(super) async fn read_roster<T: Send + 'static>(
        &self,
        file: Bytes,
        options: ImportQuery,
        read: fn(&[u8], &ReadOptions) -> Result<T, RosterError>,
    ) -> Result<(T, ImportOptions), Problem> {
        let named = options.campus.unwrap_or_default();
        let campus = move |db: &Db| {
            Ok::<_, Problem>(
                db.campus_settings(&db.campus_names()?.require(&named).map_err(name_problem)?)?,
            )
        };
        let campus = self.store.read_bulk(campus).await?;
        let read_options = ReadOptions {
            sheet: options.sheet,
            date_order: options.date_order,
            encodings: Encodings {
                explicit: options.encoding,
                fallback: campus.encoding.and_then(|label| label.parse().ok()),
            },
            mapping: options
                .columns
                .unwrap_or_default()
                .parse()
                .map_err(bad_request)?,
        };
        let roster = tokio::task::spawn_blocking(move || read(&file, &read_options));
        let roster = roster.await.map_err(internal)?.map_err(|error| {
            Problem::new(
                StatusCode::UNPROCESSABLE_ENTITY,
                "bad_roster",
                error.to_string(),
            )
        })?;
        let import_options = ImportOptions {
            dry_run: options.dry_run == Some(true),
            allow_widening: options.allow_widening == Some(true),
            overwrite: options.overwrite == Some(true),
            end_missing: options.end_missing == Some(true),
            most_missing: options.most_missing,
            campus: campus.id,
            progress: Default::default(),
        };
        Ok((roster, import_options))
    }

    pub(super) async fn import_roster(
        &self,
        by: Grant,
        roster: Roster,
        options: ImportOptions,
    ) -> Result<Report, Problem> {
        tracing::debug!(rows = roster.rows.len(), "read the roster; applying it");
        // Audited even in a dry run, because the report contains personal data.
        let detail = json!({ "rows": roster.rows.len(), "terms": options });
        self.write_audit(by.clone(), "people.import", None, detail)
            .await?;
        Ok(roster::import(&self.store, roster, by, options).await?)
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ExportQuery {
    /// Default: csv.
    format: Option<Format>,
}

/// Export everyone but visitors, as a roster
#[utoipa::path(get, path = "/v1/roster", params(ExportQuery), responses((status = 200, description = "The file")))]
pub async fn export(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Params(ExportQuery { format }): Params<ExportQuery>,
) -> Result<Response, Problem> {
    let _permit = admin.file_permit.acquire().await;
    let format = format.unwrap_or(Format::Csv);
    let mut people = admin.visible_people(&by, |it| it.visit.is_none()).await?;
    let detail = json!({ "format": format, "people": people.len() });
    admin.write_audit(by, "people.export", None, detail).await?;
    people.sort_by(|a, b| a.profile.id.cmp(&b.profile.id));
    let file = format.send(("people", &admin.store), people, |it| {
        vec![roster::sheet(it)]
    });
    file.await
}
