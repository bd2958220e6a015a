//! `menshen embedder`: inspect, upgrade or roll back the model that makes templates.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use http::Method;
use menshen_people::migration::{ChannelOrder, FaceAlignment, MAX_MODEL_BYTES, Uploaded};
use serde_json::Value;

use crate::cli::admin_client::{AdminArgs, AdminClient};
use crate::cli::output::cell;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    target: AdminArgs,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the active embedder and the progress of an upgrade
    Status,
    /// Build templates with a new embedder in the background, and switch when everyone has one
    Upgrade {
        /// An ONNX model whose input is a face of about 112×112, scaled as (pixel - mean) / std
        file: PathBuf,
        /// The cosine similarity that 1 in 10,000 pairs of strangers reaches with this model
        #[arg(long, value_name = "COSINE")]
        stranger_score: f32,
        /// The face alignment that the model expects
        #[arg(long, default_value = "arcface")]
        alignment: FaceAlignment,
        /// The order of the model's colour channels
        #[arg(long, default_value = "rgb")]
        channels: ChannelOrder,
        /// The value subtracted from each pixel [default: 127.5]
        #[arg(long)]
        mean: Option<f32>,
        /// The value that each pixel is then divided by [default: 128]
        #[arg(long)]
        std: Option<f32>,
        /// Switch even if some people have no new template; they will not be recognised
        #[arg(long)]
        force: bool,
    },
    /// Cancel an upgrade in progress, or else return to the previous embedder
    Rollback {
        /// Switch even if some people have no template for the previous embedder
        #[arg(long)]
        force: bool,
    },
}

pub fn run(args: Args) -> Result<()> {
    let node = AdminClient::new(&args.target)?;
    let (_, state) = match args.command {
        Command::Status => node.call(Method::GET, "embedder", &[])?,
        Command::Rollback { force } => node.call(
            Method::POST,
            &format!("embedder/rollback?force={force}"),
            &[],
        )?,
        Command::Upgrade {
            file,
            stranger_score,
            alignment,
            channels,
            mean,
            std,
            force,
        } => {
            let unreadable = || format!("cannot read {}", file.display());
            ensure!(
                file.metadata().with_context(unreadable)?.len() <= MAX_MODEL_BYTES as u64,
                "a model file has at most {} MiB",
                MAX_MODEL_BYTES >> 20
            );
            let (_, stored) = node.call(
                Method::POST,
                "embedder/files",
                &std::fs::read(&file).with_context(unreadable)?,
            )?;
            let uploaded = Uploaded {
                sha256: cell(&stored["sha256"]),
                alignment,
                channels,
                mean,
                std,
                stranger_score,
            };
            node.send_json(Method::PUT, &format!("embedder?force={force}"), &uploaded)?
        }
    };
    node.print(&state, &describe(&state))
}

fn describe(state: &Value) -> String {
    let name = |which: &str| match state[which]["sha256"].as_str() {
        Some(hash) => format!("embedder {hash:.12}"),
        None => "the config's embedder".to_owned(),
    };
    let mut text = format!("Deciding with {}.", name("active"));
    if let Some(progress) = state["progress"].as_object() {
        text += &format!(" Changing to {}", name("target"));
        text += &match (&progress["obstacle"], &progress["people"]) {
            (Value::Null, people) if people == 0 => {
                "; `menshen embedder status` shows how far that is.".to_owned()
            }
            (Value::Null, people) => {
                format!(": {} of {people} people are ready.", progress["ready"])
            }
            (obstacle, _) => format!(", but {}.", cell(obstacle)),
        };
    }
    text
}
