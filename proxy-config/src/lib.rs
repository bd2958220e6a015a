//! Menshen's configuration: TOML in, a validated [`Config`] or every mistake with its place out.
//! No runtime and no network.

mod cache;
mod config;
mod encoding;
mod error;
mod hosts;
mod limits;
mod listener;
mod origin;
mod recognition;
mod route;
mod section;
mod site;
mod text;
mod value;

pub use cache::{Cache, CacheRules};
pub use config::{Config, DEFAULT_ADMIN, DEFAULT_DATA_DIR, DEFAULT_LISTEN, Flags, MAX_WORKERS};
pub use encoding::Replacement;
pub use error::{ConfigError, Diagnostic, Invalid};
pub use hosts::HostMap;
pub use limits::Limits;
pub use listener::{Congestion, Listener, QuicStack};
pub use origin::{Origin, OriginProtocol};
pub use recognition::*;
pub use route::{Route, Service, Upstream};
pub use site::{CertificateFiles, HostPattern, Site};
pub use text::read_text;
pub use value::parse_address;
