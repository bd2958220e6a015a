//! Reads a secret that is given inline, in a file, or in an environment variable.

use std::path::Path;

use toml::de::DeValue;

use crate::{InvalidValue, read_text};

const SYNTAX_HINT: &str = "write \"text\", { file = \"name\" } or { env = \"NAME\" }; \
    the last two may add prefix = \"Bearer \"";

/// No error includes the secret.
pub(crate) fn read(value: &DeValue<'_>, folder: &Path) -> Result<String, InvalidValue> {
    let malformed = || {
        InvalidValue::new(
            "this is neither text nor a place to read it from",
            SYNTAX_HINT,
        )
    };
    if let Some(text) = value.as_str() {
        return Ok(text.to_owned());
    }
    let (mut prefix, mut found) = ("", None);
    for (key, value) in value.as_table().ok_or_else(malformed)? {
        let value = value.get_ref().as_str().ok_or_else(malformed)?;
        match key.get_ref().as_ref() {
            "prefix" => prefix = value,
            "file" if found.is_none() => found = Some(from_file(&folder.join(value))?),
            "env" if found.is_none() => found = Some(from_environment(value)?),
            _ => return Err(malformed()),
        }
    }
    match found.ok_or_else(malformed)?.trim() {
        "" => Err(InvalidValue::new("the secret is empty", "fill it in")),
        secret => Ok(format!("{prefix}{secret}")),
    }
}

fn from_file(file: &Path) -> Result<String, InvalidValue> {
    read_text(file).map_err(|cause| {
        let problem = format!("cannot read {file:?}: {cause}");
        InvalidValue::new(problem, "a relative path starts at the config's folder")
    })
}

fn from_environment(name: &str) -> Result<String, InvalidValue> {
    std::env::var(name).map_err(|_| {
        let problem = format!("the environment has no text in {name:?}");
        InvalidValue::new(problem, "set it for `serve` and for `check`")
    })
}
