//! The gate program, offline and unattended, and phones used as gates.

mod alarms;
mod commissioning;
mod faults;
mod nodes;
mod offline;
mod phones;
pub mod support;
mod unattended;

use serde_json::{Value, json};

use self::support::*;
use crate::building::present;
use crate::harness::*;
use crate::recognition::photos::*;
use crate::recognition::support::*;
