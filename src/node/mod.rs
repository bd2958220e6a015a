//! Threads, sockets, signals, reloads, upgrades and the drain: wiring only.

mod admin_server;
#[cfg(feature = "faces")]
mod doors;
mod listeners;
mod plugin;
#[cfg(not(feature = "faces"))]
mod proxy_only;
mod reload;
mod renewal;
mod route_guards;
mod run;
mod services;
mod socket_handoff;
mod start;
mod systemd;
mod upgrade;
mod upgrade_ipc;
mod worker;

#[cfg(feature = "faces")]
pub use doors::Doors;
pub use plugin::Plugin;
#[cfg(not(feature = "faces"))]
pub use proxy_only::ProxyOnly as Doors;
pub use reload::warnings;
pub use route_guards::GuardedRoutes;
pub use socket_handoff::InheritedSockets;
pub use start::Node;
