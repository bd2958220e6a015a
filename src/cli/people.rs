//! `menshen people`: add, list and erase.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{anyhow, bail, ensure};
use http::Method;
use indicatif::ProgressBar;
use serde_json::{Value, json};

use super::admin_client::{AdminClient, Refused, Target, cell, segment};
use super::output::printable;
use crate::store::PersonId;

/// The most that a node can be set to take.
const MAX_PHOTO_BYTES: u64 = 256 << 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Add a person, or more photos of one
    Add(Add),
    /// List everyone
    List,
    /// Erase a person and their face, for good
    Erase { id: PersonId },
}

#[derive(clap::Args)]
struct Add {
    /// Any text; 00123 stays 00123
    id: PersonId,
    /// The name that gates and events show
    #[arg(long)]
    name: String,
    /// Record that they consent to their face being enrolled
    #[arg(long)]
    consent: bool,
    /// Enrol the face even though it matches another person's
    #[arg(long)]
    twin: bool,
    /// Photos of them; three work better than one
    #[arg(value_name = "PHOTO")]
    photos: Vec<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let node = AdminClient::new(&args.target)?;
    match args.command {
        Command::Add(person) => add(&node, person),
        Command::List => list(&node),
        Command::Erase { id } => {
            let (_, receipt) = node.call(Method::DELETE, &path(&id), &[])?;
            node.print(&receipt, &format!("Erased {id}."))
        }
    }
}

fn path(id: &PersonId) -> String {
    format!("people/{}", segment(id.as_str()))
}

fn add(node: &AdminClient, add: Add) -> anyhow::Result<()> {
    let (id, path) = (&add.id, path(&add.id));
    for photo in &add.photos {
        let found = fs::metadata(photo).map_err(|cause| unreadable(photo, cause))?;
        ensure!(
            !found.is_dir(),
            "{photo:?} is a folder; name the photos in it"
        );
    }
    let known = match node.get(&path) {
        Err(error) if refusal(&error).is_some_and(|refused| refused.status == 404) => Value::Null,
        other => other?,
    };
    // A mistyped id must not rename someone else.
    ensure!(
        known.is_null() || known["name"] == add.name,
        "the id {id} belongs to \"{}\"; use another id, or that name to add photos of them",
        cell(&known["name"])
    );
    let consent = add.consent || known["consent"] == true;
    ensure!(
        consent || add.photos.is_empty(),
        "a face is enrolled only with the person's consent; record it with --consent"
    );
    let update = json!({ "name": add.name, "consent": add.consent.then_some(true) });
    let (_, mut person) = node.call(Method::PUT, &path, update.to_string().as_bytes())?;

    let (upload, mut refused) = (format!("{path}/photos?twin={}", add.twin), Vec::new());
    let progress = ProgressBar::new(add.photos.len() as u64);
    for photo in &add.photos {
        match node.call(Method::POST, &upload, &read(photo)?) {
            Ok((_, enrolled)) => person = enrolled,
            Err(error) if refusal(&error).is_some_and(|refused| refused.status < 500) => {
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
    if known.is_null() && !refused.is_empty() && person["photos"] == 0 {
        let undone = node.call(Method::DELETE, &path, &[]);
        let state = if undone.is_ok() {
            "was not added"
        } else {
            "is stored with no photo"
        };
        bail!("{}; {id} {state}", refused.join("; "));
    }

    let photos = match person["photos"].as_u64().unwrap_or(0) {
        1 => "1 photo".to_owned(),
        count => format!("{count} photos"),
    };
    let name = printable(&add.name);
    node.print(&person, &format!("{name} is person {id}, with {photos}."))?;
    ensure!(refused.is_empty(), refused.join("; "));
    Ok(())
}

fn refusal(error: &anyhow::Error) -> Option<&Refused> {
    error.downcast_ref()
}

fn unreadable(photo: &Path, cause: std::io::Error) -> anyhow::Error {
    anyhow!("cannot read {photo:?}: {cause}")
}

fn read(photo: &Path) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(photo)
        .and_then(|file| file.take(MAX_PHOTO_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|cause| unreadable(photo, cause))?;
    Ok(bytes)
}

fn list(node: &AdminClient) -> anyhow::Result<()> {
    let (mut people, mut path) = (Vec::new(), "people".to_owned());
    loop {
        let mut page = node.get(&path)?;
        if let Some(more) = page["people"].as_array_mut() {
            people.append(more);
        }
        match page["next"].as_str() {
            Some(next) => path = format!("people?after={}", segment(next)),
            None => break,
        }
    }
    people.sort_by(|a, b| a["id"].as_str().cmp(&b["id"].as_str()));
    node.print_table(&people.into(), &["id", "name", "consent", "photos"])
}
