//! `menshen people add` and `photos`.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use http::Method;
use indicatif::ProgressBar;
use menshen_access::PersonId;
use menshen_devices::photo_file;
use menshen_text::confusable_skeleton;
use serde_json::{Value, json};

use super::{Details, path};
use crate::cli::admin_client::{AdminClient, ApiError};
use crate::cli::output::{cell, printable};

#[derive(clap::Args)]
pub struct Add {
    /// The person's id: any text, so 00123 stays 00123
    id: PersonId,
    /// The name shown at gates and in events
    #[arg(long)]
    name: String,
    /// Record the person's consent to face enrolment
    #[arg(long)]
    consent: bool,
    /// Enrol the face even though it matches another person's
    #[arg(long)]
    twin: bool,
    #[command(flatten)]
    details: Details,
    /// Photos of the person; three work better than one
    #[arg(value_name = "PHOTO")]
    photos: Vec<PathBuf>,
}

#[derive(clap::Args)]
pub struct Replace {
    /// The person's id
    id: PersonId,
    /// Enrol the face even though it matches another person's
    #[arg(long)]
    twin: bool,
    /// Erase the person's face and keep the rest of their record
    #[arg(long, conflicts_with = "photos")]
    none: bool,
    /// The new photos; the old ones are kept if all of these are rejected
    #[arg(value_name = "PHOTO", required_unless_present = "none")]
    photos: Vec<PathBuf>,
}

pub fn add(node: &AdminClient, add: Add) -> Result<()> {
    let (id, path) = (&add.id, path(&add.id));
    add.photos
        .iter()
        .try_for_each(|path| photo_file::check(path))?;
    let existing = match node.get(&path) {
        Err(error) if as_api_error(&error).is_some_and(|refused| refused.status == 404) => {
            Value::Null
        }
        other => other?,
    };
    // A mistyped id must not rename someone else.
    ensure!(
        existing.is_null()
            || existing["name"].as_str().map(confusable_skeleton)
                == Some(confusable_skeleton(&add.name)),
        "the id {id} belongs to \"{}\"; use another id, or that name to add photos of them",
        cell(&existing["name"])
    );
    let consent = add.consent || existing["consent"] == true;
    ensure!(
        consent || add.photos.is_empty(),
        "a face is enrolled only with the person's consent; record it with --consent"
    );
    let mut update = json!(add.details);
    update["name"] = json!(existing["name"].as_str().unwrap_or(&add.name));
    update["consent"] = json!(add.consent.then_some(true));
    let mut person = match existing.is_null() {
        true => {
            node.send_json(Method::PUT, &format!("{path}?only_new=true"), &update)?
                .1
        }
        false => node.update_if_unchanged(&path, &existing, &update)?,
    };

    let refused = enrol(node, &path, &add.photos, add.twin, false, &mut person)?;
    if existing.is_null() && !refused.is_empty() && person["photos"] == 0 {
        let state = match node.call(Method::POST, &format!("{path}/discard"), &[]) {
            Ok(_) => "was not added",
            Err(_) => "is stored with no photo",
        };
        bail!("{}; {id} {state}", refused.join("; "));
    }
    print_result(node, id, &person, &refused)
}

pub fn replace(
    node: &AdminClient,
    Replace {
        id,
        twin,
        none,
        photos,
    }: Replace,
) -> Result<()> {
    photos.iter().try_for_each(|path| photo_file::check(path))?;
    let mut person = match none {
        true => {
            node.call(Method::DELETE, &format!("{}/photos", path(&id)), &[])?
                .1
        }
        false => node.get(&path(&id))?,
    };
    let refused = enrol(node, &path(&id), &photos, twin, true, &mut person)?;
    print_result(node, &id, &person, &refused)
}

fn print_result(
    node: &AdminClient,
    id: &PersonId,
    person: &Value,
    refused: &[String],
) -> Result<()> {
    let photos = match person["photos"].as_u64().unwrap_or(0) {
        1 => "1 photo".to_owned(),
        count => format!("{count} photos"),
    };
    let name = printable(person["name"].as_str().unwrap_or_default());
    node.print(person, &format!("{name} is person {id}, with {photos}."))?;
    ensure!(refused.is_empty(), refused.join("; "));
    Ok(())
}

/// Updates `person` from the node's responses, and returns the reason for each failed photo.
pub fn enrol(
    node: &AdminClient,
    path: &str,
    photos: &[PathBuf],
    twin: bool,
    replace: bool,
    person: &mut Value,
) -> Result<Vec<String>> {
    let (upload, mut refused) = (format!("{path}/photos?twin={twin}"), Vec::new());
    let mut method = if replace { Method::PUT } else { Method::POST };
    let progress = ProgressBar::new(photos.len() as u64);
    for photo in photos {
        match node.call(method.clone(), &upload, &photo_file::read(photo)?) {
            Ok((_, enrolled)) => (*person, method) = (enrolled, Method::POST),
            Err(error) if is_photo_error(&error) => {
                refused.push(format!("{photo:?} was refused: {error}"));
            }
            Err(error) => {
                refused.push(format!("{photo:?} was not enrolled: {error}"));
                break;
            }
        }
        progress.inc(1);
    }
    progress.finish_and_clear();
    Ok(refused)
}

/// If so, the next photo may still succeed.
pub fn is_photo_error(error: &anyhow::Error) -> bool {
    as_api_error(error).is_some_and(|refused| refused.status < 500 && refused.status != 401)
}

pub fn as_api_error(error: &anyhow::Error) -> Option<&ApiError> {
    error.downcast_ref()
}
