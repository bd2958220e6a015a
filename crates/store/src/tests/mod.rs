//! The store's promises, tested on real files.

mod attempts;
mod audit;
mod captures;
mod formats;
mod keeping;
mod passing;
mod privacy;
mod writing;

use std::time::Duration;

use tempfile::TempDir;

use super::testing::*;
use super::*;
