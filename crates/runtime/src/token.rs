//! Generates bearer tokens, and loads the owner's token from the data folder.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use aws_lc_rs::constant_time::verify_slices_are_equal;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use zeroize::Zeroizing;

use crate::files::{read_secret, write_secret};

pub const OWNER_TOKEN_FILE: &str = "admin.token";

/// An operator may write the owner's token themselves, but not a guessable one.
const MIN_TOKEN_CHARS: usize = 16;

/// 256 random bits, so an unsalted hash of it is safe to store and to look up.
pub struct Token(Zeroizing<String>);

impl Token {
    pub fn generate() -> Self {
        let mut bytes = Zeroizing::new([0; 32]);
        aws_lc_rs::rand::fill(&mut *bytes).expect("aws-lc aborts if the system has no entropy");
        // The prefix lets secret scanners recognise it, and avoids a leading "-" like a flag's.
        Self(format!("msn_{}", URL_SAFE_NO_PAD.encode(*bytes)).into())
    }

    pub fn load_or_create_owner(data_dir: &Path) -> Result<Self> {
        let file = data_dir.join(OWNER_TOKEN_FILE);
        let failed = || format!("cannot use {}", file.display());
        let token = match read_secret(&file).with_context(failed)? {
            Some(text) => Self(text),
            None => {
                let token = Self::generate();
                write_secret(&file, token.reveal()).with_context(failed)?;
                token
            }
        };
        ensure!(
            token.0.len() >= MIN_TOKEN_CHARS && token.0.bytes().all(|b| b.is_ascii_graphic()),
            "{} must hold one token of at least {MIN_TOKEN_CHARS} ASCII characters; \
             remove the file to have a new one made",
            file.display()
        );
        Ok(token)
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }

    /// In constant time.
    pub fn matches(&self, offered: &str) -> bool {
        verify_slices_are_equal(self.0.as_bytes(), offered.as_bytes()).is_ok()
    }
}
