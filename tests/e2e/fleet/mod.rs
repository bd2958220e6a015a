//! A centre and its edges, over a real NATS server with the config that we ship.

mod down;
mod embedder;
mod erasure;
mod faces;
mod isolation;
mod joining;
mod llm;
mod model;
mod passages;
mod recognition;
mod rollout;
mod streams;
pub mod support;
mod up;
mod warm_up;

use serde_json::{Value, json};

use self::support::*;
use crate::building::present;
use crate::harness::*;
use crate::recognition::photos::*;
use crate::recognition::support::*;
