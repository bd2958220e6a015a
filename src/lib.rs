//! Menshen: a QUIC/HTTP3 streaming edge proxy with face recognition inside it.

pub mod admin;
pub mod auth;
pub mod cli;
pub mod decide;
pub mod exchange;
pub mod gates;
pub mod node;
pub mod people;
pub mod store;
