//! Threads, sockets, signals, reloads, upgrades and the drain: wiring only.

mod control;
mod guards;
mod inheritance;
mod kin;
mod ports;
mod reload;
mod renewal;
mod run;
mod services;
mod start;
mod systemd;
mod upgrade;
mod warm_up;
mod worker;

pub use guards::Guards;
pub use inheritance::Inheritance;
pub use reload::warnings;
pub use services::Services;
pub use start::Node;
pub use worker::runtime;
