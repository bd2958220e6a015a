//! `menshen completions` and `menshen man`, both generated from the command definitions.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;

use super::Command;

#[derive(clap::Args)]
pub struct Completions {
    /// The shell to generate completions for
    shell: clap_complete::Shell,
}

#[derive(clap::Args)]
pub struct Man {
    /// The folder to write to; each command gets a page, such as menshen-people-add.1
    folder: PathBuf,
}

pub fn completions(args: Completions) -> Result<()> {
    // Buffered, because the generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Command::command(), "menshen", &mut script);
    super::output::print_line(String::from_utf8(script)?.trim_end())
}

pub fn man(Man { folder }: Man) -> Result<()> {
    let written = std::fs::create_dir_all(&folder)
        .and_then(|()| clap_mangen::generate_to(Command::command(), &folder));
    written.with_context(|| format!("cannot write to {}", folder.display()))
}
