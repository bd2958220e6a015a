//! Tests of the store's guarantees, on real files.

mod attempts;
mod audit;
mod authorization;
mod captures;
mod formats;
mod privacy;
mod retention;
mod writing;

use std::time::Duration;

use tempfile::TempDir;

use super::testing::*;
use super::*;
