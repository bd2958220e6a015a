//! Routes with `llm`, `retry_on` and `resume`.

mod failover;
mod idempotency;
mod keys;
mod memory;
mod models;
mod resume;
pub mod support;
mod tokens;

use http::Method;
use serde_json::{Value, json};

use self::support::*;
use crate::harness::*;
