//! Parses Menshen's TOML configuration into a validated [`Config`], or reports every mistake with
//! its line and column. It needs no async runtime and no network.

mod access;
mod acme;
mod balance;
mod cache;
mod conditions;
mod config;
mod cors;
mod diff;
mod direct_response;
mod error;
mod fleet;
mod foreign_syntax;
mod headers;
mod hosts;
mod key;
mod limits;
mod listener;
mod origin;
mod peak;
mod quota;
mod recognition;
mod reference;
mod replace;
mod route;
mod schedule;
mod secret;
mod section;
mod site;
mod telemetry;
mod text;
mod uplink;
mod upstream;
mod value;
mod warm_up;

pub use access::{AddressRules, ApiKey, Auth, ForwardAuth, KEY_NAME_HEADER};
pub use acme::Acme;
pub use balance::{Balance, Breaker, HashOn, HealthCheck, MAX_ORIGINS, UpstreamMember};
pub use cache::{Cache, CacheRules};
pub use conditions::Conditions;
pub use config::{
    Config, DEFAULT_ADMIN, DEFAULT_DATA_DIR, DEFAULT_LISTEN, MAX_WORKERS, ServeFlags,
};
pub use cors::Cors;
pub use direct_response::{FixedResponse, Redirect};
pub use error::{ConfigError, Diagnostic, InvalidValue};
pub use fleet::{Fleet, FleetRole, Password};
pub use headers::{HeaderEdits, is_credential};
pub use hosts::HostMap;
pub use limits::Limits;
pub use listener::{Congestion, Listener, QuicStack};
pub use origin::{Origin, OriginHost, OriginProtocol};
pub use peak::{Peak, TimeWindow};
pub use quota::{LimitKey, LimitKind, Quota, Rate};
pub use recognition::*;
pub use replace::Replacement;
pub use route::{Route, Service};
pub use schedule::{QueueOrder, Scheduling};
pub use site::{CertificateFiles, CertificateSource, HostPattern, Site};
pub use telemetry::{Otlp, Telemetry};
pub use text::{DecodeTextError, decode_text, read_bytes, read_text};
pub use uplink::Uplink;
pub use upstream::Upstream;
pub use value::parse_address;
pub use warm_up::WarmUp;
