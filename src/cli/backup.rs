//! `menshen backup`, and the two commands that work on a stopped node's data folder.

use std::path::PathBuf;

use anyhow::{Context, Result};
use http::Method;
use proxy_config::{Config, DEFAULT_DATA_DIR};
use serde_json::{Value, json};

use super::admin_client::{AdminClient, Target};
use super::output::print_line;
use crate::store::{self, StoreSettings};

#[derive(clap::Args)]
pub struct BackupArgs {
    /// The new file
    file: PathBuf,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// The backup
    file: PathBuf,
    /// The master key that it was made under [default: the node's]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    #[command(flatten)]
    node: Stopped,
}

#[derive(clap::Args)]
pub struct RotateArgs {
    /// Use the key in this file, or make it there, and leave the old file alone
    #[arg(long, value_name = "FILE")]
    new_key: Option<PathBuf>,
    #[command(flatten)]
    node: Stopped,
}

#[derive(clap::Args)]
struct Stopped {
    /// The node's config, which names its data folder and its key
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The node's data folder [default: the config's, or data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Stopped {
    fn settings(&self) -> Result<StoreSettings> {
        let Some(file) = &self.config else {
            let folder = self.data_dir.as_deref();
            return Ok(StoreSettings::in_folder(
                folder.unwrap_or(DEFAULT_DATA_DIR.as_ref()),
            ));
        };
        let mut config = Config::load(file)?;
        config.data_dir = self.data_dir.clone().unwrap_or(config.data_dir);
        Ok(StoreSettings::of(&config)?)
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

pub fn restore(RestoreArgs { file, key, node }: RestoreArgs) -> Result<()> {
    let settings = node.settings()?;
    store::restore(
        &file,
        key.as_ref().unwrap_or(&settings.master_key),
        &settings,
    )
    .with_context(|| format!("cannot restore {file:?}"))?;
    let folder = &settings.folder;
    let text = format!(
        "Restored {file:?} into {folder:?}. Whoever was erased, revoked, suspended or blocked \
         after the backup was made is back, and so is a face whose consent was withdrawn: do that again."
    );
    node.print(json!({ "data_dir": folder.to_string_lossy() }), text)
}

pub fn rotate(RotateArgs { new_key, node }: RotateArgs) -> Result<()> {
    let rotated = store::rotate(&node.settings()?, new_key.as_deref())?;
    let (new, old) = (&rotated.new_key, &rotated.old_key);
    let named = new_key.map_or("", |_| ", which master_key_file must now name");
    let text = format!(
        "The store is now under the key in {new:?}{named}. The old key is in {old:?}: earlier \
         backups need it, so move it to a safe place, and destroy it with the last of them."
    );
    let files = json!({ "new_key": new.to_string_lossy(), "old_key": old.to_string_lossy() });
    node.print(files, text)
}
