//! `menshen backup`, and the commands that work directly on a data folder.

use std::fmt::Display;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use http::Method;
use menshen_runtime::token::OWNER_TOKEN_FILE;
use menshen_store::{NewerStore, StoreSettings};
use proxy_config::{Config, DEFAULT_DATA_DIR};
use serde_json::{Value, json};

use crate::cli::admin_client::{AdminArgs, AdminClient};
use crate::cli::output::print_line;

/// JSON has them all.
const MAX_NAMED: usize = 50;

#[derive(clap::Args)]
pub struct BackupArgs {
    /// The backup file to create
    file: PathBuf,
    #[command(flatten)]
    target: AdminArgs,
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// The backup file
    file: PathBuf,
    /// The master key of the backup [default: the key of --later, or the node's]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// The old data folder, whose later erasures, revocations, blocks, rules and records are kept
    /// [default: the key's folder]
    #[arg(long, value_name = "DIR")]
    later: Option<PathBuf>,
    /// Restore even if the old data folder is lost, which then undoes those later changes
    #[arg(long)]
    accept_stale: bool,
    #[command(flatten)]
    node: StoppedNodeArgs,
}

#[derive(clap::Args)]
pub struct MoveArgs {
    /// A persistent folder that is not copied or backed up with the data folder
    #[arg(value_name = "DIR")]
    to: PathBuf,
    #[command(flatten)]
    node: StoppedNodeArgs,
}

#[derive(clap::Args)]
pub struct RotateArgs {
    /// Use the key in this file, creating it if missing, and leave the old key file unchanged
    #[arg(long, value_name = "FILE")]
    new_key: Option<PathBuf>,
    #[command(flatten)]
    node: StoppedNodeArgs,
}

#[derive(clap::Args)]
struct StoppedNodeArgs {
    /// The node's config file, which names its data folder and master key
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The node's data folder [default: the config's, or `data`]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl StoppedNodeArgs {
    fn settings(&self) -> Result<StoreSettings> {
        let Some(file) = &self.config else {
            let folder = self.data_dir.as_deref();
            return Ok(StoreSettings::in_folder(
                folder.unwrap_or(DEFAULT_DATA_DIR.as_ref()),
            ));
        };
        let mut config = Config::load(file)?;
        config.data_dir = self.data_dir.clone().unwrap_or(config.data_dir);
        Ok(StoreSettings::from_config(&config)?)
    }

    fn print(&self, value: Value, text: String) -> Result<()> {
        print_line(&if self.json { value.to_string() } else { text })
    }
}

pub fn backup(BackupArgs { file, target }: BackupArgs) -> Result<()> {
    let node = AdminClient::new(&target)?;
    let bytes = node.download(Method::POST, "backup", &file)?;
    let text = format!(
        "Saved {bytes} bytes as {file:?}. It opens only with the node's master key, which is not \
         in it: keep a copy of that key in another place."
    );
    node.print(&json!({ "bytes": bytes }), &text)
}

pub fn restore(args: RestoreArgs) -> Result<()> {
    let (file, settings) = (&args.file, args.node.settings()?);
    let of_later = (args.later.as_deref()).map(|it| StoreSettings::in_folder(it).master_key);
    let key = (args
        .key
        .as_ref()
        .or(of_later.as_ref().filter(|it| it.exists())))
    .unwrap_or(&settings.master_key);
    let beside_key = std::path::absolute(key)?.with_file_name("");
    let old_folder = args.later.as_deref().unwrap_or(&beside_key);
    let later = NewerStore {
        folder: Some(old_folder),
        accepts_stale: args.accept_stale,
    };
    let restored = menshen_store::restore(
        (file, key),
        &settings,
        later,
        &[
            OWNER_TOKEN_FILE,
            menshen_admin::GUARDS_FILE,
            menshen_keys::KEYS_FILE,
        ],
    )
    .with_context(|| format!("cannot restore {file:?}"))?;
    let folder = &settings.folder;
    let mut lines = vec![format!("Restored {file:?} into {folder:?}.")];
    lines.push(String::from(match restored.is_stale {
        true => "Every erasure, revocation, block, lockdown and change of rule since the backup is undone: make those again.",
        false => "Whatever was taken away since the backup stays away, and attendance, the events and the audit log go on. Cards, photos, gates, tokens and visitors that were added since, and new names, are only in the old folder.",
    }));
    let usage_error = (restored.has_newer_store)
        .then(|| menshen_diagnostics::catch_up_history(folder, old_folder).err())
        .flatten()
        .map(|it| format!("{it:#}"));
    lines.extend(usage_error.iter().map(|why| {
        format!(
            "Usage and spending are as of the backup, since the later ones cannot be read: {why}"
        )
    }));
    lines.extend(list(
        "Enrol these people again, or import them with --allow-widening",
        &restored.incomplete_people,
    ));
    lines.extend(list("Add these gates again", &restored.missing_gates));
    let reply = json!({
        "data_dir": folder.to_string_lossy(),
        "stale": restored.is_stale,
        "incomplete_people": restored.incomplete_people,
        "missing_gates": restored.missing_gates,
        "usage_error": usage_error,
    });
    args.node.print(reply, lines.join("\n"))
}

fn list(title: &str, ids: &[impl Display]) -> Option<String> {
    let named = Vec::from_iter(ids.iter().take(MAX_NAMED).map(ToString::to_string)).join(", ");
    match ids.len() {
        0 => None,
        1..=MAX_NAMED => Some(format!("{title}: {named}.")),
        all => Some(format!("{title}: {named} and {} more.", all - MAX_NAMED)),
    }
}

pub fn move_key(MoveArgs { to, node }: MoveArgs) -> Result<()> {
    let settings = node.settings()?;
    let current = StoreSettings::in_folder(&settings.folder).master_key;
    ensure!(
        current == settings.master_key,
        "the config's master_key_file names the key; move that file, and change the config"
    );
    ensure!(
        current.exists(),
        "there is no {current:?}; is --data-dir right?"
    );
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&to)
        .with_context(|| format!("cannot create {to:?}"))?;
    ensure!(
        !to.canonicalize()?
            .starts_with(settings.folder.canonicalize()?),
        "{to:?} is in the data folder"
    );
    let key = menshen_store::move_key(&settings.folder, &to)?;
    let text = format!(
        "The master key is now {key:?}, and the data folder says so. Without it, neither the store nor a backup opens."
    );
    node.print(json!({ "key": key.to_string_lossy() }), text)
}

pub fn rotate(RotateArgs { new_key, node }: RotateArgs) -> Result<()> {
    let rotated = menshen_store::rotate(&node.settings()?, new_key.as_deref())?;
    let (new, old) = (&rotated.new_key, &rotated.old_key);
    let named = new_key.map_or("", |_| ", which master_key_file must now name");
    let text = format!(
        "The store is now under the key in {new:?}{named}. The old key is in {old:?}: earlier \
         backups need it, so move it to a safe place, and destroy it with the last of them."
    );
    let files = json!({ "new_key": new.to_string_lossy(), "old_key": old.to_string_lossy() });
    node.print(files, text)
}
