//! Config errors, with their positions and suggested fixes.

use std::fmt;
use std::path::PathBuf;

/// A config error without its position in the file.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{problem}; {suggestion}")]
pub struct InvalidValue {
    pub problem: String,
    pub suggestion: String,
}

impl InvalidValue {
    pub(crate) fn new(problem: impl Into<String>, suggestion: impl Into<String>) -> Self {
        Self {
            problem: problem.into(),
            suggestion: suggestion.into(),
        }
    }
}

/// One mistake in a file. Lines and columns count characters from 1.
#[derive(Debug, Clone, PartialEq)]
pub struct Diagnostic {
    pub line: usize,
    pub column: usize,
    pub problem: String,
    pub suggestion: String,
}

impl Diagnostic {
    pub(crate) fn at(text: &str, offset: usize, invalid: InvalidValue) -> Self {
        let before = &text[..text.floor_char_boundary(offset)];
        let line_start = before.rfind('\n').map_or(0, |newline| newline + 1);
        Self {
            line: before.matches('\n').count() + 1,
            column: before[line_start..].chars().count() + 1,
            problem: invalid.problem,
            suggestion: invalid.suggestion,
        }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            line,
            column,
            problem,
            suggestion,
        } = self;
        write!(f, "{line}:{column}: {problem}; {suggestion}")
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {}: {cause}", file.display())]
    Unreadable {
        file: PathBuf,
        cause: std::io::Error,
    },
    /// Displays as one `file:line:column:` line for each mistake, which editors can follow.
    #[error("{}", lines(file, mistakes))]
    Mistakes {
        file: PathBuf,
        mistakes: Vec<Diagnostic>,
    },
}

fn lines(file: &std::path::Path, mistakes: &[Diagnostic]) -> String {
    let lines: Vec<_> = mistakes
        .iter()
        .map(|mistake| format!("{}:{mistake}", file.display()))
        .collect();
    lines.join("\n")
}
