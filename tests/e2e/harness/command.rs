//! Runs the real binary's commands.

use std::path::Path;
use std::process::Stdio;

use serde_json::Value;
use tokio::process::Command;

use super::{Node, assert_contains, within};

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

    #[track_caller]
    pub fn assert_fails_with(&self, cause: &str) {
        assert_contains(self.expect_failure(), cause);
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

/// `line` is split at spaces. `~` stands for a space inside an argument.
pub async fn try_command(node: &Node, line: &str) -> Output {
    let words: Vec<_> = line.split(' ').map(|word| word.replace('~', " ")).collect();
    node.run(&Vec::from_iter(words.iter().map(String::as_str)))
        .await
}

pub async fn command(node: &Node, line: &str) -> Output {
    let output = try_command(node, line).await;
    assert!(output.success, "{line}: {output:?}");
    output
}

pub async fn json_of(node: &Node, line: &str) -> Value {
    command(node, &format!("{line} --json")).await.json()
}

/// Asserts that the command succeeds, and has this text on stdout.
pub async fn prints(node: &Node, line: &str, text: &str) {
    let output = command(node, line).await;
    assert!(output.stdout.contains(text), "{line}: {output:?}");
}

/// The same for stderr.
pub async fn warns(node: &Node, line: &str, text: &str) {
    let output = command(node, line).await;
    assert!(output.stderr.contains(text), "{line}: {output:?}");
}

/// Asserts that the command fails, and names this cause.
pub async fn refuses(node: &Node, line: &str, cause: &str) {
    let output = try_command(node, line).await;
    assert!(!output.success, "{line}: {output:?}");
    assert!(output.stderr.contains(cause), "{line}: {output:?}");
}

/// The objects that a command lists.
pub async fn rows_of(node: &Node, line: &str) -> Vec<Value> {
    json_of(node, line).await.as_array().unwrap().clone()
}

/// The [`columns`] of what a command lists.
pub async fn columns_of(node: &Node, line: &str, fields: &[&str]) -> Vec<String> {
    columns(&json_of(node, line).await, fields)
}

/// Each field of each object, joined by spaces.
pub fn columns(list: &Value, fields: &[&str]) -> Vec<String> {
    let cell = |value: &Value| value.as_str().map_or(value.to_string(), str::to_owned);
    let row = |row: &Value| Vec::from_iter(fields.iter().map(|it| cell(&row[it]))).join(" ");
    list.as_array().unwrap().iter().map(row).collect()
}

/// A command that needs no running node.
pub async fn offline(node: &Node, line: &str) -> Output {
    run(menshen(&node.path("")).args(line.split(' '))).await
}

/// What the admin API has at `/v1/PATH`.
pub async fn get(node: &Node, path: &str) -> Value {
    node.admin().get(&format!("/v1/{path}")).await.json()
}
