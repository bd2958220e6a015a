//! A door contact or an exit button: a GPIO line, or a program that prints its state.

use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use crate::gpio::Line;

const SAMPLE_INTERVAL: Duration = Duration::from_millis(15);
/// A level counts once this many samples in a row have it, since contacts bounce.
const STEADY_SAMPLES: u8 = 3;
const MAX_LINE: u64 = 256;

#[derive(Debug, Clone, Deserialize)]
#[serde(
    untagged,
    expecting = "write a GPIO line, such as \"gpiochip0:27\", or a program and its arguments as a list"
)]
pub enum Contact {
    Line(Line),
    Program(Vec<String>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// Active while the door is open. Its switch is then open too, so a cut wire raises an alarm.
    Door,
    /// Active while it is pressed, which closes its switch, so a cut wire opens nothing.
    Button,
}

impl Contact {
    /// Calls `on_state` with whether it is active, at least at each change, until that returns false
    /// or the program ends.
    pub fn watch(&self, role: Role, mut on_state: impl FnMut(bool) -> bool) -> Result<()> {
        let argv = match self {
            Self::Program(argv) => argv,
            Self::Line(line) => {
                let (is_high, mut level, mut steady) = (line.input()?, false, 0u8);
                loop {
                    let now = is_high()?;
                    (level, steady) = (
                        now,
                        if now == level {
                            steady.saturating_add(1)
                        } else {
                            1
                        },
                    );
                    if steady == STEADY_SAMPLES && !on_state(level == (role == Role::Door)) {
                        return Ok(());
                    }
                    std::thread::sleep(SAMPLE_INTERVAL);
                }
            }
        };
        let (program, arguments) = argv.split_first().context("it names no program")?;
        let started = Command::new(program)
            .args(arguments)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn();
        let mut child = started.with_context(|| format!("cannot run {program:?}"))?;
        let read = read_states(
            child.stdout.take().context("it has no output")?,
            role,
            on_state,
        );
        if !matches!(read, Ok(true)) {
            let _ = child.kill();
        }
        let status = child.wait()?;
        ensure!(
            !read? || status.success(),
            "{program:?} ended with {status}"
        );
        Ok(())
    }
}

/// Returns whether the output has ended.
fn read_states(
    output: impl Read,
    role: Role,
    mut on_state: impl FnMut(bool) -> bool,
) -> Result<bool> {
    let (mut output, mut line) = (BufReader::new(output), String::new());
    let [active, inactive] = match role {
        Role::Door => ["open", "closed"],
        Role::Button => ["pressed", "released"],
    };
    while (&mut output).take(MAX_LINE).read_line(&mut line)? > 0 {
        let is_active = match &*std::mem::take(&mut line).trim().to_lowercase() {
            "" => continue,
            word if word == "1" || word == active => true,
            word if word == "0" || word == inactive => false,
            word => bail!("it printed {word:?}, and not {active}, {inactive}, 1 or 0"),
        };
        if !on_state(is_active) {
            return Ok(false);
        }
    }
    Ok(true)
}
