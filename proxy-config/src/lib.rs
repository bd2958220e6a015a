//! Parses Menshen's TOML configuration into a validated [`Config`], or reports every mistake with
//! its line and column. It needs no async runtime and no network.

mod access;
mod acme;
mod balance;
mod cache;
mod conditions;
mod config;
mod cors;
mod credentials;
mod delivery;
mod diff;
mod direct_response;
mod error;
mod failover;
mod files;
mod fleet;
mod foreign_syntax;
mod headers;
mod hosts;
mod key;
mod limits;
mod listener;
mod llm;
mod origin;
mod parents;
mod pattern;
mod peak;
mod quota;
mod recognition;
mod reference;
mod replace;
mod rewrite;
mod route;
mod schedule;
mod secret;
mod section;
mod site;
mod telemetry;
mod template;
mod text;
mod uplink;
mod upstream;
mod value;
mod warm_up;

pub use access::{AddressRules, ApiKey, Auth, CLIENT_SUBJECT_HEADER, ForwardAuth, KEY_NAME_HEADER};
pub use acme::Acme;
pub use balance::{
    Affinity, Balance, Breaker, GRPC_HEALTH_PATH, HashOn, HealthCheck, MAX_ORIGINS, UpstreamMember,
};
pub use cache::{Cache, CacheRules};
pub use conditions::Conditions;
pub use config::{
    Config, DEFAULT_ADMIN, DEFAULT_DATA_DIR, DEFAULT_LISTEN, MAX_WORKERS, ServeFlags,
};
pub use cors::Cors;
pub use credentials::{BasicAuth, Jwt, KeySource, SignedUrls};
pub use delivery::{DECISIONS, Delivery, DeliveryFilter, EVENT_TYPES, Mqtt, Webhook};
pub use direct_response::{FixedResponse, Redirect};
pub use error::{ConfigError, Diagnostic, InvalidValue};
pub use failover::Failover;
pub use files::{ErrorPages, Files};
pub use fleet::{Fleet, FleetRole, Password};
pub use headers::{API_KEY_HEADERS, HeaderEdits, VariableHeader, is_credential};
pub use hosts::HostMap;
pub use limits::Limits;
pub use listener::{Congestion, Listener, QuicStack};
pub use llm::{Llm, MAX_MODEL_NAME, ModelPattern, OriginModels, is_model_name};
pub use origin::{Origin, OriginHost, OriginProtocol};
pub use pattern::PathPattern;
pub use peak::{Peak, TimeWindow};
pub use quota::{LimitKey, LimitKind, Quota, Rate};
pub use recognition::*;
pub use replace::Replacement;
pub use rewrite::Rewrite;
pub use route::{Route, Service};
pub use schedule::{QueueOrder, Scheduling};
pub use site::{CertificateFiles, CertificateSource, HostPattern, Site};
pub use telemetry::{ACCESS_LOG_FIELDS, LogFormat, Otlp, Telemetry};
pub use template::{Piece, Template, Variable};
pub use text::{DecodeTextError, decode_text, read_bytes, read_text};
pub use uplink::Uplink;
pub use upstream::Upstream;
pub use value::parse_address;
pub use warm_up::WarmUp;
