//! `/v1/people/{id}/archive`: all data held on one person, for a subject-access request.

use std::io::{Cursor, Write};

use axum::Extension;
use axum::extract::State;
use axum::response::IntoResponse;
use http::StatusCode;
use http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use jiff::Timestamp;
use jiff::civil::Date;
use menshen_access::{Person, PersonId, PersonKey};
use menshen_exchange::Problem;
use menshen_exchange::problem::internal;
use menshen_gate_server::PublishedEvent;
use menshen_people::TokenScope;
use menshen_store::{Db, EventQuery, RetainedAttempt, StoreError, local_time};
use serde_json::{Value, json};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use crate::path_id::Id;
use crate::{AdminState, CallerGrant, attempts, attendance, audit, people, phones};

const MAX_BYTES: usize = 256 << 20;
const EVENTS_PAGE_SIZE: usize = 5000;

/// Paths in the zip, with their contents.
type Files = Vec<(String, Vec<u8>)>;

fn json_file(name: &str, value: Value) -> (String, Vec<u8>) {
    (format!("{name}.json"), format!("{value:#}\n").into_bytes())
}

/// Export all data held on a person, including photos, as a zip
#[utoipa::path(get, path = "/v1/people/{id}/archive", responses((status = 200, content_type = "application/zip")))]
pub async fn export(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<PersonId>,
) -> Result<impl IntoResponse, Problem> {
    let (_permit, grant) = (admin.file_permit.acquire().await, by.clone());
    let read = admin.store.read_bulk(move |db| {
        let person = TokenScope::load(db, &grant)?.get_for_read(db, &id)?;
        Ok::<_, Problem>((
            person.key,
            db.retained_attempts_of(person.key)?,
            collect_files(db, person)?,
        ))
    });
    let (key, kept, mut files): (_, Vec<RetainedAttempt>, _) = read.await?;
    let mut attempts = Vec::new();
    for attempt in kept {
        let frames = admin
            .store
            .read_spooled(attempt.capture.frames.clone())
            .await?;
        for (frame, count) in frames.iter().zip(1..) {
            let extension = attempts::image_type(frame)
                .rsplit('/')
                .next()
                .unwrap_or_default();
            files.push((
                format!("attempts/{}-{count}.{extension}", attempt.number.0),
                frame.to_vec(),
            ));
        }
        if files.iter().map(|(_, bytes)| bytes.len()).sum::<usize>() > MAX_BYTES {
            let detail = "with its kept attempts it would be over 256 MiB; save and delete some with `menshen attempts`";
            return Err(Problem::new(StatusCode::CONFLICT, "too_large", detail));
        }
        // The person must not learn who else the attempt resembles.
        attempts.push(attempts::to_view(RetainedAttempt {
            resembles: None,
            ..attempt
        }));
    }
    files.push(json_file("attempts", json!(attempts)));
    admin
        .write_audit(by, "person.archive", Some(key), json!({}))
        .await?;
    let zipped = tokio::task::spawn_blocking(move || zip(files))
        .await
        .map_err(internal)?;
    let headers = [
        (CONTENT_TYPE, "application/zip"),
        (CONTENT_DISPOSITION, "attachment; filename=\"person.zip\""),
    ];
    Ok((headers, zipped.map_err(internal)?))
}

fn collect_files(db: &Db, person: Person) -> Result<Files, StoreError> {
    let (key, profile) = (person.key, person.profile.clone());
    let corrections = attendance::corrections::list_for_person(db, &person)?;
    let mut record = json!(people::to_view(db, person)?);
    record["consent_withdrawn_at"] = json!(profile.withdrawn_at);
    record["learning_consented_at"] = json!(profile.learning_consented_at);
    record["former_cards"] = json!(profile.former_cards);
    record["last_roster"] = json!(profile.listing);
    record["history"] = json!(crate::history::person_history(&profile))["history"].take();
    let mut closed = Vec::new();
    for month in db.months_naming(&profile.id)? {
        closed.extend(
            db.timesheet::<Value>(month, key)?
                .map(|it| json!({ "month": month, "timesheet": it })),
        );
    }
    let days = db.day_records(key, &(Date::ZERO..=Date::MAX))?;
    let own = db
        .phones_of(key)?
        .into_iter()
        .filter_map(|it| Some((it.phone.clone()?, it)));
    let phones: Vec<_> = own
        .map(|(phone, gate)| phones::to_view(db, gate, phone))
        .collect::<Result<_, _>>()?;
    let templates = db
        .templates(key)?
        .into_iter()
        .map(|it| json!({ "model": it.model, "vector": *it.vector }));
    let mut files = vec![
        json_file("person", record),
        json_file("events", events(db, key)?.into()),
        json_file("corrections", json!(corrections)),
        json_file("leave-and-rota", json!(days)),
        json_file("closed-months", closed.into()),
        json_file("phones", json!(phones)),
        json_file("templates", templates.collect()),
        json_file("audit", audit_entries(db, key)?.into()),
    ];
    for ((added_at, crop), count) in db.crops(key)?.into_iter().zip(1..) {
        files.push((
            format!("photos/{count}-{:.10}.jpg", local_time(added_at, 0)),
            crop.to_vec(),
        ));
    }
    Ok(files)
}

fn events(db: &Db, person: PersonKey) -> Result<Vec<Value>, StoreError> {
    let query = EventQuery {
        newest_first: false,
        time: Timestamp::UNIX_EPOCH..Timestamp::MAX,
        person: Some(person),
        gate: None,
        zones: Vec::new(),
        decision: None,
        event_type: None,
        limit: EVENTS_PAGE_SIZE,
    };
    let (mut all, mut after) = (Vec::new(), None);
    loop {
        let page;
        (page, after) = db.find_events(&query, after)?;
        all.extend(
            page.iter()
                .map(|event| json!(PublishedEvent::from_event(event, true))),
        );
        if after.is_none() {
            return Ok(all);
        }
    }
}

fn audit_entries(db: &Db, person: PersonKey) -> Result<Vec<Value>, StoreError> {
    let (mut all, mut next) = (Vec::new(), Some(0));
    while let Some(after) = next {
        let page;
        (page, next) = db.audit_entries(after, Timestamp::MIN, Some(person), false)?;
        all.extend(page.into_iter().map(|entry| json!(audit::to_view(entry))));
    }
    Ok(all)
}

fn zip(files: Files) -> zip::result::ZipResult<Vec<u8>> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in files {
        zip.start_file(name, SimpleFileOptions::default().unix_permissions(0o600))?;
        zip.write_all(&bytes)?;
    }
    Ok(zip.finish()?.into_inner())
}
