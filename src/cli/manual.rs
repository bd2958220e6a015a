//! `menshen completions` and `menshen man`, both made from the commands themselves.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;

use super::Command;

#[derive(clap::Args)]
pub struct Completions {
    shell: clap_complete::Shell,
}

#[derive(clap::Args)]
pub struct Man {
    /// It gets a page for each command, as menshen-people-add.1
    folder: PathBuf,
}

pub fn completions(args: Completions) -> Result<()> {
    // It would panic at a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Command::command(), "menshen", &mut script);
    super::output::print_line(String::from_utf8(script)?.trim_end())
}

pub fn man(Man { folder }: Man) -> Result<()> {
    let written = std::fs::create_dir_all(&folder)
        .and_then(|()| clap_mangen::generate_to(Command::command(), &folder));
    written.with_context(|| format!("cannot write to {}", folder.display()))
}
