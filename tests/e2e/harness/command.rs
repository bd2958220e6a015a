//! Runs the real binary's commands.

use std::path::Path;
use std::process::Stdio;

use serde_json::Value;
use tokio::process::Command;

use super::within;

/// The binary, with a cleared environment so that it cannot contact other machines.
pub fn menshen(folder: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_menshen"));
    command
        .env_clear()
        .env("HOME", folder)
        .env("MENSHEN_MIRROR", "http://127.0.0.1:1");
    command
        .current_dir(folder)
        .stdin(Stdio::null())
        .kill_on_drop(true);
    command
}

#[derive(Debug)]
pub struct Output {
    pub success: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    /// Asserts that the command failed, and returns its stderr.
    #[track_caller]
    pub fn expect_failure(&self) -> &str {
        assert!(!self.success, "{self:?}");
        &self.stderr
    }
}

pub async fn run(command: &mut Command) -> Output {
    let output = within(120, command.output()).await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Output {
        success: output.status.success(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}
